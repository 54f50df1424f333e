"""Running the command in a process of its own, to see what it makes and whether it needs the compiler."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import binding


class Process:
    """The loader's log shows whether it opened NVRTC, which both compiling and tuning need."""

    def __init__(self, *arguments, program=binding.BUILD / "stoker", **environment):
        self.log = Path(tempfile.mkdtemp(dir=".")).resolve() / "loader"
        environment = os.environ | {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(self.log)} | environment
        command = [program, *map(str, arguments)]
        self.process = subprocess.Popen(command, env=environment, stdout=-1, stderr=-1, text=True)

    def wait(self):
        self.stdout, errors = self.process.communicate(timeout=600)
        assert self.process.returncode == 0, errors
        self.compiled = "libnvrtc" in Path(f"{self.log}.{self.process.pid}").read_text()
        return self


def stoker(*arguments, **environment):
    return Process(*arguments, **environment).wait()


def start_run(model, *options, output="y.npz", **environment):
    return Process("run", model, "--device=cuda", "--input=x.npy", "--output", output, *options, **environment)


def run(model, *options, **environment):
    """Runs x.npy on the GPU. Gives the outputs, and whether it compiled."""
    compiled = start_run(model, *options, **environment).wait().compiled
    return outputs_in("y.npz"), compiled


def outputs_in(path):
    with np.load(path) as archive:
        return dict(archive)


def as_another_release():
    """Process's keywords for a copy of the command, beside a library that differs only in its version."""
    version = binding.library().stoker_version()
    library = (binding.BUILD / "libstoker.so").resolve()
    folder = Path(tempfile.mkdtemp(dir=".")).resolve()
    changed = library.read_bytes().replace(version + b"\0", b"9" * len(version) + b"\0")
    (folder / f"libstoker.so.{version.decode().split('.')[0]}").write_bytes(changed)
    return {"program": shutil.copy(binding.BUILD / "stoker", folder)}
