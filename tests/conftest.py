"""Fixtures and marks that all the tests share.

STOKER_BUILD    the build folder (default ./build)
STOKER_SHARED   the folder that holds material/ (default ../shared)
STOKER_ZOO      a folder of the benchmark models' exports (default: PyTorch makes them in the build folder)
STOKER_EMULATE  1 runs the `gpu` tests, but for the `heavy` ones, on the emulator
STOKER_TENSORRT 1 gives the tests that take `executor` to TensorRT too
"""

import ctypes
import fcntl
import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import binding
import opaque

sys.path.insert(0, str(binding.BUILD / "python"))  # the package, as it was built

SHARED = Path(os.environ.get("STOKER_SHARED", binding.ROOT.parent / "shared"))


@functools.cache
def has_real_gpu():
    """Asks the driver itself, so that a fault in the library cannot pass for a missing GPU."""
    if binding.EMULATED:
        return False
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, or the emulator")
    config.addinivalue_line("markers", "heavy: its GPU case is too slow for the emulator")


def pytest_runtest_setup(item):
    if not item.get_closest_marker("gpu"):
        return
    if binding.EMULATED and item.get_closest_marker("heavy"):
        pytest.skip("too heavy for the emulator")
    if not binding.EMULATED and not has_real_gpu():
        pytest.skip("NO GPU: this test did not run")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """GPU runs are rare, so one that left a test out must not look green."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and item.get_closest_marker("gpu") and has_real_gpu():
        report.outcome = "failed"
        report.longrepr = f"a GPU test was skipped on a machine with a GPU: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """Keeps the user's cache out of it, and points every child process at the emulator when that is in use."""
    base = tmp_path_factory.getbasetemp()
    common = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base  # so that workers share their kernels
    os.environ.setdefault("STOKER_CACHE_DIR", str(common / "cache"))
    os.environ.setdefault("STOKER_TUNING", "off")
    if binding.EMULATED:
        binding.library()  # which loads the emulator, for the package too
        folders = [str(binding.EMULATOR), os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))


@pytest.fixture(autouse=True)
def context_for_gpu_tests(request):
    if request.node.get_closest_marker("gpu") and has_real_gpu():
        keep_primary_context()


@functools.cache
def keep_primary_context():
    """Otherwise the driver ends it with each test's last model, and takes a third of a second to make it again."""
    assert ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["stoker", "opaque"] + ["tensorrt"] * (os.environ.get("STOKER_TENSORRT") == "1"))
def executor(request, monkeypatch):
    """What runs the test's models: Stoker, the tests' own module behind TensorRT's table, or TensorRT."""
    if request.param == "tensorrt" and not request.node.get_closest_marker("gpu"):
        pytest.skip("TensorRT needs a GPU")
    if request.param == "opaque":
        monkeypatch.setenv("STOKER_TENSORRT_MODULE", str(opaque.MODULE))
    monkeypatch.setattr(binding, "EXECUTOR", "stoker" if request.param == "stoker" else "tensorrt")


@pytest.fixture(scope="session")
def material():
    """The folder of other people's models and pictures."""
    folder = SHARED / "material"
    if not folder.is_dir():
        pytest.skip(f"the test material is not in {folder}; set STOKER_SHARED")
    return folder


@pytest.fixture(scope="session")
def zoo():
    """Gives the file of one of peers/zoo.py's models by name: from STOKER_ZOO, or else exported once and kept."""

    def find(name):
        if "STOKER_ZOO" in os.environ:
            return Path(os.environ["STOKER_ZOO"]) / f"{name}.onnx"
        script, path = SHARED / "peers" / "zoo.py", binding.BUILD / "zoo" / f"{name}.onnx"
        path.parent.mkdir(exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock, tempfile.TemporaryDirectory(dir=path.parent) as folder:
            fcntl.flock(lock, fcntl.LOCK_EX)  # against the other workers of pytest-xdist
            if not path.exists():
                if not script.exists() or not all(map(importlib.util.find_spec, ("torchvision", "onnxscript"))):
                    pytest.skip(f"{name} needs {script}, torchvision and onnxscript, or else STOKER_ZOO")
                subprocess.run([sys.executable, script, folder, name], check=True)
                Path(folder, path.name).replace(path)
        return path

    return find


@pytest.fixture(scope="session")
def cli():
    """Runs the command and gives its CompletedProcess, as text. It must end with `status`, unless that is None.

    `env` adds to the environment; other keywords go to subprocess.run().
    """

    def run(*arguments, status=0, env=None, **keywords):
        command = [binding.BUILD / "stoker", *map(str, arguments)]
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "surrogateescape", "timeout": 600}
        result = subprocess.run(command, env=os.environ | (env or {}), check=False, **(defaults | keywords))
        assert status is None or result.returncode == status, f"status {result.returncode}: {result.stderr}"
        return result

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must fail with one line that holds `message`, and change no file."""

    def run(message, *arguments, status=1, **keywords):
        before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
        result = cli(*arguments, status=status, **keywords)
        assert result.stdout == ""
        (line,) = result.stderr.splitlines()
        assert line.startswith("stoker: ")
        assert message in line
        assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before

    return run
