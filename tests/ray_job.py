"""A user's Ray job, which kills one of its own workers on the way. It runs in a folder that test_ray.py fills.

It leaves its results in `boxes`, a line in `batches` for each batch that ran, and the dead worker's id in `killed`.
"""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import stoker

assert "ray" not in sys.modules

import stoker.ray  # noqa: E402

HERE = Path.cwd()


class Mortal(stoker.ray.PictureWorker):
    """The first to finish a third batch dies by SIGKILL, before Ray has that batch's results."""

    batches = 0

    def __call__(self, batch):
        results = super().__call__(batch)
        self.batches += 1
        with (HERE / "batches").open("a") as log:
            log.write(json.dumps({"worker": os.getpid(), "files": results["file"].to_pylist()}) + "\n")
        if self.batches == 3:
            try:
                (HERE / "killed").symlink_to(str(os.getpid()))
            except FileExistsError:
                return results
            os.kill(os.getpid(), signal.SIGKILL)
        return results


stoker.ray.PictureWorker = Mortal
boxes = stoker.ray.detect("model/seeing.onnx", ["photos", "missing.jpg"], labels="model/labels.txt", device="cpu")
shutil.rmtree("model")  # as on another machine
Path("boxes").write_text(json.dumps(boxes.take_all()))
