"""How often a calibrated ImageNet classifier keeps its top class: python -m bench.agreement MODEL FOLDER [DEVICE]

It calibrates on crops of every third JPEG file of FOLDER, and compares with float32 on crops of the others.
"""

import subprocess
import sys
import tempfile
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


def main(model: str, folder: str, device: str = "cpu") -> None:
    files = sorted(Path(folder).glob("*.jpg"))
    with tempfile.TemporaryDirectory() as samples, tempfile.TemporaryDirectory() as engines:
        for i, crop in enumerate(crops(files[::3], CALIBRATING, 0)):
            np.save(Path(samples, f"{i}.npy"), crop)
        engine = Path(engines, "bytes.stoker")
        options = ["--precision=int8", f"--calibrate={samples}", f"--device={device}"]
        subprocess.run([BUILD / "stoker", "build", model, "-o", engine, *options], check=True)
        pair = stoker.load(model, device, precision="exact"), stoker.load(engine, device)
        agreed = 0
        for crop in crops([file for i, file in enumerate(files) if i % 3], JUDGED, 1):
            wide, narrow = (each.run({each.inputs[0].name: crop})[each.outputs[0].name].argmax() for each in pair)
            agreed += wide == narrow
    print(f"The top class agrees on {agreed / JUDGED:.1%} of {JUDGED} crops.")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
