"""How often a calibrated ImageNet classifier keeps its top class.

python -m bench.agreement MODEL FOLDER [DEVICE [fp8]]

It calibrates on crops of every third JPEG file of FOLDER, and compares with float32 on crops of the others.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from bench.cases import BUILD

sys.path.insert(0, str(BUILD / "python"))
import stoker

SIDE, CALIBRATING, JUDGED = 224, 50, 1000
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def crops(files: list[Path], count: int, seed: int) -> Iterator[NDArray[np.float32]]:
    """Random squares of 60 to 100% of the shorter side."""
    photos, random = (
        [ImageOps.exif_transpose(Image.open(file)).convert("RGB") for file in files],
        np.random.default_rng(seed),
    )
    for i in range(count):
        photo = photos[i % len(photos)]
        side = int(min(photo.size) * random.uniform(0.6, 1))
        x, y = (int(random.integers(0, length - side + 1)) for length in photo.size)
        pixels = np.asarray(
            photo.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (x, y, x + side, y + side)), np.float32
        )
        yield np.ascontiguousarray(((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None], np.float32)


def main(model: str, folder: str, device: str = "cpu", precision: str = "int8") -> None:
    files = sorted(Path(folder).glob("*.jpg"))
    wide = stoker.load(model, device, precision="exact")
    name, output = wide.inputs[0].name, wide.outputs[0].name
    samples = [{name: crop} for crop in crops(files[::3], CALIBRATING, 0)]
    narrow, report = stoker.calibrate(model, samples, device, "fp8" if precision == "fp8" else "int8")
    in_bytes = sum(tensor["type"] != "wide" for tensor in report["tensors"])
    print(f"{in_bytes} of {len(report['tensors'])} tensors are in bytes, with an error of {report['error']:.1e}.")
    agreed = sum(
        wide.run({name: crop})[output].argmax() == narrow.run({name: crop})[output].argmax()
        for crop in crops([file for i, file in enumerate(files) if i % 3], JUDGED, 1)
    )
    print(f"The top class agrees on {agreed / JUDGED:.1%} of {JUDGED} crops.")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4, 5) or sys.argv[4:] not in ([], ["fp8"]):
        sys.exit(__doc__)
    main(*sys.argv[1:])
