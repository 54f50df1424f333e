"""Stoker as users install it, away from the checkout.

These tests compile the library afresh and download packages, so only `make test-install` runs them. pip builds the
latest commit, without the changes in the working tree.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import binding
from graphs import Case
from test_detector import CANVAS, assert_same_rows, random_output
from test_ray import check_job_with_a_killed_worker
from vision import detector_giving, plain_jpeg
from vision_oracles import detections

OUTPUT, SIZE = random_output("yolox"), (333, 127)
DETECT = ["detect", "yolox.onnx", "red.jpg", "--head", "yolox"]
CONSUMER = """
cmake_minimum_required(VERSION 4.4)
project(consumer C)
find_package(stoker 0.1 REQUIRED)
add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE stoker::stoker)
"""


def call(*command, check=True, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in ("LD_LIBRARY_PATH", "PYTHONPATH")}
    result = subprocess.run(command, env=inherited | variables, capture_output=True, text=True, check=False)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(autouse=True)
def _users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(detector_giving(OUTPUT), "yolox.onnx")
    onnx.save(Case("Neg(x)", x=(1, 2)).model(), "negate.onnx")
    (tmp_path / "red.jpg").write_bytes(plain_jpeg("red", SIZE))
    shutil.copy(binding.ROOT / "examples/run_model.c", tmp_path)
    (tmp_path / "driver").mkdir()
    (tmp_path / "driver/libcuda.so.1").symlink_to(binding.EMULATOR / "libcuda.so.1")


def assert_detects(*command):
    found = json.loads(call(*command).stdout)["detections"]
    rows = np.array([(*box["box"], box["score"], box["class"]) for box in found])
    assert_same_rows(rows, detections(OUTPUT, "yolox", SIZE, CANVAS, 0.25, 0.45))


def nvidias_folders(command):
    """Where the command finds NVRTC and nvJPEG. On the stand-in for the driver they open, but can run nothing."""
    variables = {"LD_LIBRARY_PATH": "driver", "LD_DEBUG": "libs", "STOKER_CACHE_DIR": "cache"}
    log = call(command, *DETECT, "--device", "cuda", "--decoder", "libjpeg", check=False, **variables).stderr
    log += call(command, *DETECT, "--device", "cuda", "--decoder", "nvjpeg", check=False, **variables).stderr
    opened = [Path(line.partition("calling init: ")[2]).resolve() for line in log.splitlines() if "init: /" in line]
    folders = {path.name.partition(".")[0]: path.parent for path in opened}
    return {folders[name] for name in ("libnvrtc", "libnvrtc-builtins", "libnvjpeg")}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Staged under DESTDIR, so it is not where it was meant to be."""
    stage = tmp_path_factory.mktemp("stage")
    call("make", "-C", binding.ROOT, "install", f"BUILD={binding.BUILD}", "PREFIX=/opt/stoker", f"DESTDIR={stage}")
    yield stage / "opt/stoker"
    shutil.rmtree(stage)


def test_the_installed_command_detects_and_finds_nvrtc_and_nvjpeg(prefix):
    assert_detects(prefix / "bin/stoker", *DETECT)
    assert not any(folder.is_relative_to(binding.ROOT) for folder in nvidias_folders(prefix / "bin/stoker"))


def test_a_c_program_builds_with_pkg_config(prefix):
    flags = call("pkg-config", "--cflags", "--libs", "stoker", PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig")).stdout
    call("cc", "run_model.c", *flags.split(), "-o", "run_model")
    assert "[libstoker.so.0]" in call("readelf", "--dynamic", "run_model").stdout
    assert call("./run_model", "negate.onnx", "1", "-2.5", LD_LIBRARY_PATH=str(prefix / "lib")).stdout == "-1\n2.5\n"


def test_a_c_program_builds_with_cmake(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(CONSUMER)
    call("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", "build")
    assert call("build/run_model", "negate.onnx", "1", "-2.5").stdout == "-1\n2.5\n"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with the wheel in it. `pip install URL` takes these same two steps."""
    env = tmp_path_factory.mktemp("env")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", env, f"git+{binding.ROOT.as_uri()}")
    call(sys.executable, "-m", "venv", "--without-pip", env)
    install_wheel(env)
    yield env
    # These are most of its size, and removing Ray's thousands of small files can take longer than its test.
    for library in list(env.rglob("*.so*")):
        library.unlink()


def install_wheel(env, extra=""):
    (wheel,) = env.glob("stoker-*-cp311-abi3-*.whl")
    call(sys.executable, "-m", "pip", "--python", env / "bin/python", "install", "--no-compile", f"{wheel}{extra}")


def test_pip_builds_a_wheel_from_a_git_url_that_detects(installed):
    (packages,) = installed.glob("lib/python*/site-packages")
    assert (packages / "stoker/py.typed").exists()

    assert_detects(installed / "bin/stoker", *DETECT)
    script = "print(json.dumps(*stoker.Detector('yolox.onnx', head='yolox').detect([open('red.jpg', 'rb').read()])))"
    assert_detects(installed / "bin/python", "-c", f"import json, stoker; {script}")
    assert nvidias_folders(installed / "bin/stoker") == {packages / "nvidia/cu13/lib"}


def test_the_ray_extra_runs_a_job_that_survives_a_killed_worker(installed, cli):
    install_wheel(installed, "[ray]")
    check_job_with_a_killed_worker(installed / "bin/python", cli, 400)
