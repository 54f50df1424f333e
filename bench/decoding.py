"""Times JPEG decoding on the GPU beside nvJPEG: python -m bench.decoding PHOTOS [FOLDER...]

PHOTOS is a folder of photos, which are timed at quality 75 and 98 and as a mosaic of 24 megapixels. The JPEGs of each
further folder are timed as they are.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import cycle, product
from pathlib import Path

from PIL import Image

from bench.cases import BUILD

LARGE, TILE = (6000, 4000), (450, 300)


def saved(images: list[Image.Image], quality: int, folder: Path) -> list[Path]:
    paths = [folder / f"{quality}-{i}.jpg" for i in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save(path, quality=quality)
    return paths


def sets(photos: Path, others: list[Path], scratch: Path) -> Iterator[tuple[str, list[Path]]]:
    for folder in others:
        yield folder.name, sorted(folder.glob("*.jpg"))
    images = [Image.open(path).convert("RGB") for path in sorted(photos.glob("*.jpg"))]
    for quality in (75, 98):
        yield f"photos, quality {quality}", saved(images, quality, scratch)
    mosaic = Image.new("RGB", LARGE)
    for corner, image in zip(product(*map(range, (0, 0), LARGE, TILE)), cycle(images), strict=False):
        mosaic.paste(image, (corner[0], corner[1]))
    yield "24 megapixels, quality 90", saved([mosaic], 90, scratch)


def main(photos: Path, *others: Path) -> None:
    print("| Pictures | KB each | Batch | A second | nvJPEG's best | One alone, ms | nvJPEG's best |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for title, paths in sets(photos, list(others), Path(scratch)):
            row = json.loads(subprocess.check_output([BUILD / "programs/decoding", *paths]))
            kilobytes = sum(path.stat().st_size for path in paths) / len(paths) / 1000
            print(
                f"| {title} | {kilobytes:,.0f} | {row['batch']} | {row['rate']:,} | {row['nvjpeg_rate']:,} "
                f"| {row['alone_ms']:.3f} | {row['nvjpeg_alone_ms']:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
