"""Checks and times a detector in fp16 on a folder of JPEG files: python -m bench.detecting MODEL FOLDER [COPIES]

It times the folder's first file alone, from its bytes to its boxes, and `stoker detect` over COPIES links to the files,
with the JSON written. An untrained detector scores every candidate high, so each is also timed with a threshold that
leaves as many boxes as a trained one finds in a busy picture.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from bench.cases import BUILD

DEFAULT_SCORE, USUAL_BOXES, DEFAULT_COPIES = 0.25, 30, 20_000
PIPE_BYTES = 1 << 20
SCORE_TOLERANCE, CORNER_TOLERANCE = 0.02, 2
# Rounding can change which of two nearly equal boxes survives.
LEAST_MATCHED = 0.8
Boxes = list[dict[str, Any]]


def detect(model: str, path: Path, score: float, *options: str) -> list[str | Path]:
    return [BUILD / "stoker", "detect", model, path, "--score", str(score), *options]


def check(found: Boxes, wanted: Boxes, title: str) -> None:
    def matches(a: dict[str, Any], b: dict[str, Any]) -> bool:
        near = np.abs(np.subtract(a["box"], b["box"])).max() <= CORNER_TOLERANCE
        return bool(a["class"] == b["class"] and abs(a["score"] - b["score"]) <= SCORE_TOLERANCE and near)

    best = wanted[: USUAL_BOXES // 2]
    matched = sum(any(matches(box, other) for other in found) for box in best)
    if not best or matched < LEAST_MATCHED * len(best):
        sys.exit(f"{title}: only {matched} of the CPU's best {len(best)} boxes were found")


def run_folder(command: list[str | Path], copies: int) -> tuple[float, Boxes]:
    """Gives the pictures a second from the first results to the last, which leaves out loading, and the first boxes."""
    marks, lines, start = [], 0, b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0, pipesize=PIPE_BYTES) as process:
        while process.stdout and (piece := process.stdout.read(PIPE_BYTES)):
            start += b"" if lines else piece
            lines += piece.count(b"\n")
            marks.append((time.perf_counter(), lines))
    if process.returncode or lines != copies:
        sys.exit(f"stoker detect gave {lines} of {copies} results")
    # The first lines come in a burst, after work that this clock has not seen.
    early, done = next(mark for mark in marks if mark[1] >= copies // 4)
    return (copies - done) / (marks[-1][0] - early), json.loads(start.partition(b"\n")[0])["detections"]


def main(model: str, folder: Path, copies: int) -> None:
    files = sorted(folder.resolve().glob("*.jpg"))

    def boxes(*options: str) -> Boxes:
        found: Boxes = json.loads(subprocess.check_output(detect(model, files[0], DEFAULT_SCORE, *options)))[
            "detections"
        ]
        return found

    wanted, on_gpu = boxes("--device=cpu"), ("--device=cuda", "--precision=fp16")
    check(boxes(*on_gpu), wanted, "alone")
    scores = [wanted[USUAL_BOXES]["score"]] if len(wanted) > USUAL_BOXES else []
    print("| Score | Boxes | One file, ms | One frame on the GPU, ms | A folder, pictures a second |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as links:
        for i in range(copies):
            Path(links, f"{i:07}.jpg").symlink_to(files[i % len(files)])
        for score in (*scores, DEFAULT_SCORE):
            alone = json.loads(subprocess.check_output([BUILD / "programs/one_picture", model, files[0], str(score)]))
            rate, found = run_folder(detect(model, Path(links), score, *on_gpu), copies)
            check(found, wanted, "in a batch")
            times = f"{alone['file_ms']:.3f} | {alone['frame_ms']:.3f}"
            print(f"| {score:.3f} | {alone['boxes']} | {times} | {rate:,.0f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else DEFAULT_COPIES)
