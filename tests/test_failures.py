"""Any allocation, call on a file or call to the driver may fail. tests/programs/failures.c says what must then hold.

STOKER_FAILURES=all gives every call its turn, where the default samples those of the slower cases. With `cold`, every
kernel is also compiled anew in each round.
"""

import os
import subprocess

import numpy as np
import onnx
import pytest

import binding
import decoding
from graphs import Case, integers
from vision import jpeg, scene, seeing_detector

THOROUGH = os.environ.get("STOKER_FAILURES", "")
# Its numbers are whole, so that every kernel gives the same bytes, and its input is large enough to be staged.
LAYERS = Case(
    "t = Transpose(W); s = Slice(x, Z, E, A); p = MatMul(s, t); Relu(p)",
    x=(1, 6000),
    W=integers(-2, 2, 4, 100, dtype=np.float32),
    Z=[0],
    E=[100],
    A=[1],
)


def model_files(folder):
    model = LAYERS.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(model, {"auteur": "Zoë"})
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    return [folder / "m.onnx", folder / "m.stoker"]


def decode_files(folder):
    picture = scene(24, 16)
    files = [jpeg(picture), jpeg(picture, progressive=True), decoding.saved(picture, "PNG", exif=decoding.exif(6))]
    # Not a lossless one: Debian 12's libwebp frees a wild pointer when it has no memory for its Huffman tables.
    files.append(decoding.saved(picture, "WEBP"))
    for number, content in enumerate(files):
        (folder / str(number)).write_bytes(content)
    return [folder / str(number) for number in range(len(files))]


def detect_files(folder):
    model = seeing_detector()
    onnx.helper.set_model_props(model, {"names": "{0: 'vélo', 1: 'car', 2: 'bus'}"})
    onnx.save(model, folder / "m.onnx")
    (folder / "labels.txt").write_text("café\ntea\nmilk\n")
    return [folder / "m.onnx", folder / "labels.txt", *decode_files(folder)[:3]]


EMULATED = pytest.mark.skipif(not binding.EMULATED, reason="the emulator is not in use; set STOKER_EMULATE=1")
# By the kind of call that fails, the strides of the three kinds of work. With 0 there is no such call.
ON_CPU = {"allocation": (17, 1, 17), "famine": (59, 1, 59), "file": (1, 0, 1)}
ON_GPU = {
    "allocation": (211, 23, 307),
    "famine": (401, 41, 601),
    "file": (11, 7, 29),
    "driver": (23, 7, 47),
    "gpu-memory": (5, 3, 17),
}
TRIALS = [
    pytest.param(work, kind, device, stride, marks=marks)
    for device, table, marks in (("cpu", ON_CPU, ()), ("cuda", ON_GPU, EMULATED))
    for kind, strides in table.items()
    for work, stride in zip(("model", "decode", "detect"), strides, strict=True)
    if stride
]


@pytest.mark.parametrize(("work", "kind", "device", "stride"), TRIALS)
def test_a_failure_is_an_error_that_leaks_nothing_and_the_next_call_works(tmp_path, work, kind, device, stride):
    files = globals()[f"{work}_files"](tmp_path)
    threads = 3 if kind == "famine" else 1
    command = [binding.BUILD / "programs/failures", work, kind, device, threads, 1 if THOROUGH else stride, *files]
    cold = {"STOKER_COLD_CACHE": "1", "STOKER_CACHE_DIR": str(tmp_path / "cache")} if THOROUGH == "cold" else {}
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, env=os.environ | cold)
    assert result.returncode == 0, result.stderr
    rounds, refusals = map(int, result.stdout.split())
    print(f"{rounds} rounds, {refusals} errors")
    assert rounds > 1
    assert not list(tmp_path.rglob("*.tmp"))
