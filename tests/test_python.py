"""The Python package on host tensors: models, pictures and the ONNX backend."""

import gc
import json
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

import binding
import stoker
from graphs import Case, assert_close
from test_detector import random_output
from vision import colour_classifier, detector_giving, jpeg, pillow_pixels, plain_jpeg, scene, seeing_detector

TYPES = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
TYPES += ["bfloat16", "float16", "float32", "float64"]
AFFINE = Case("a = Mul(x, W); Add(a, B)", x=(2, 3, 4, 5), W=(3, 4, 5), B=(5,))
OVERLAPPING = np.float32([[[0, 0, 1, 1], [0, 0, 1, 0.9], [5, 5, 6, 6]]])
NMS = Case("NonMaxSuppression(boxes, scores, MOST, IOU, LEAST)", boxes=OVERLAPPING, scores=[[[0.9, 0.8, 0.7]]],
           MOST=[3], IOU=[0.5], LEAST=[0.1])  # fmt: skip


def saved(folder, model, name="modèle 1"):
    path = folder / f"{name}.onnx"
    onnx.save(model, path)
    return path


def every_type():
    """A case that passes on one input of each type, and a rank 0."""
    arrays = {name: (np.arange(6).reshape(2, 3) % 5).astype(name) for name in TYPES}
    arrays["int64"] += 2**40
    arrays["scalar"] = np.array(2.5, np.float32)
    return Case("; ".join(f"{name}_out = Transpose({name})" for name in arrays), **arrays)


def run_script(script, *arguments):
    environment = os.environ | {"PYTHONPATH": str(binding.BUILD / "python")}
    subprocess.run([sys.executable, "-c", script, *map(str, arguments)], env=environment, check=True, timeout=120)


class Foreign:
    """A host tensor that speaks DLPack alone."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_a_model_describes_itself(tmp_path):
    source = Case("Relu(x)", x=(2, 3)).model("free")
    helper.set_model_props(source, {"autor": "Müller"})
    model = stoker.load(saved(tmp_path, source), device="cpu", dims={"x0": (1, 2, 4), "x1": 3})
    assert model.inputs == (stoker.Port("x", np.dtype("float32"), ("x0", 3)),)
    assert model.outputs == (("y", np.float32, ("x0", 3)),)
    assert (model.device, model.metadata("autor"), model.metadata("none")) == ("cpu", "Müller", None)
    assert stoker.__version__ == binding.library().stoker_version().decode()
    for rows in (1, 4, 2):
        assert model.run({"x": np.ones((rows, 3), np.float32)})["y"].shape == (rows, 3)
    with pytest.raises(stoker.Error, match="must be from 1 to 4"):
        model.run({"x": np.ones((5, 3), np.float32)})


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_o1_inputs_and_outputs_keep_their_types(tmp_path, device, wrap):
    case = every_type()
    inputs = {name: array if name == "bfloat16" else wrap(array) for name, array in case.inputs.items()}
    outputs = stoker.load(saved(tmp_path, case.model()), device).run(inputs)
    assert list(outputs) == [f"{name}_out" for name in case.inputs]
    for name, array in case.inputs.items():
        assert type(outputs[f"{name}_out"]) is np.ndarray
        np.testing.assert_array_equal(outputs[f"{name}_out"], array.T, strict=True)


def test_o1_a_wrong_input_is_an_error_and_the_model_still_runs(tmp_path):
    model, x = stoker.load(saved(tmp_path, AFFINE.model()), "cpu"), AFFINE.inputs["x"]
    for inputs, message in [
        ({"x": np.float64(x)}, "input 'x' is float64, but the model takes float32"),
        ({"x": np.complex64(x)}, "input 'x' is complex64"),
        ({"x": None}, "input 'x' is object"),
        ({"x": [[1], [2, 3]]}, "input 'x' cannot be read"),
        ({"x": x[0]}, "its rank must be 4"),
        ({"x": np.zeros((1,) * 9, np.float32)}, "has rank 9"),
        ({"X": x}, "no input 'X'; it has 'x'"),
        ({"x": x, "z": x}, "no input 'z'"),
        ({}, "input 'x' is missing"),
    ]:
        with pytest.raises(stoker.Error, match=message):
            model.run(inputs)
    with pytest.raises(TypeError, match=r"a dict of the inputs \['x'\]"):
        model.run(x)
    assert_close(model.run({"x": x}), AFFINE.expected())


def views_of(x):
    """Arrays with the values of `x`, or of a part of it repeated, in other layouts."""
    unaligned = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    unaligned[...] = x
    return [
        np.asfortranarray(x),
        np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2),
        np.repeat(x, 2, axis=3)[..., ::2],
        x[::-1, :, ::-1],
        np.broadcast_to(x[:1, :, :1], x.shape),
        np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),  # read-only
        unaligned,
    ]


@pytest.mark.parametrize("wrap", [np.asarray, Foreign, lambda view: view.astype(">f4")])
def test_o2_views_give_the_result_of_their_values(tmp_path, device, wrap):
    model = stoker.load(saved(tmp_path, AFFINE.model()), device)
    for view in views_of(AFFINE.inputs["x"]):
        assert_close(model.run({"x": wrap(view)}), {"y": view * AFFINE.arrays["W"] + AFFINE.arrays["B"]})


def test_outputs_have_their_true_length_and_outlive_the_model(tmp_path, device):
    model = stoker.load(saved(tmp_path, NMS.model()), device)
    some = model.run(NMS.inputs)
    none = model.run(NMS.inputs | {"scores": np.zeros((1, 1, 3), np.float32)})
    del model
    assert_close(some, NMS.expected())
    assert none["y"].shape == (0, 3)


def test_some_outputs_can_be_asked_for_or_given_memory(tmp_path, device):
    case = Case("a = Neg(x); b = Abs(x); c = NonZero(x)", x=[[0.0, -2.0], [3.0, 0.0]])
    model, expected = stoker.load(saved(tmp_path, case.model()), device), case.expected()
    assert_close(model.run(case.inputs, ["c", "a"]), {name: expected[name] for name in "ca"})
    b, c = np.empty((2, 2), np.float32), np.empty((2, 4), np.int64)
    found = model.run(case.inputs, {"a": None, "b": b, "c": c})
    assert_close(found, expected)
    assert found["b"] is b
    assert np.shares_memory(found["c"], c)
    for outputs, message in [
        ([], "no output is asked for"),
        ("z", "no output 'z'; it has 'a', 'b', 'c'"),
        ({"b": b.T}, "must be a contiguous array"),
        ({"b": c}, r"output 'b' needs float32 of shape \(2, 2\)"),
    ]:
        with pytest.raises(stoker.Error, match=message):
            model.run(case.inputs, outputs)
    assert_close(model.run(case.inputs), expected)


def test_a_model_is_built_ahead_saved_and_logged(tmp_path, device, caplog):
    case = Case("Neg(x)", x=(3,))
    with caplog.at_level("INFO", "stoker"):
        model = stoker.load(saved(tmp_path, case.model("free")), device, dims={"x0": (1, 2, 8)})
        assert (model.build().session_bytes > 0) == (device == "cuda")
        model.specialise(case.inputs)
    assert caplog.messages[0].startswith(f"running on {model.device}")
    assert [caplog.messages[1], caplog.messages[-1]] == ["building for x[2]", "building for x[3]"]
    model.save(tmp_path / "m.stoker")
    assert_close(stoker.load(tmp_path / "m.stoker", device).run(case.inputs), case.expected())


def test_threads_share_a_model(tmp_path, device):
    model = stoker.load(saved(tmp_path, AFFINE.model()), device)
    inputs = [{"x": AFFINE.inputs["x"] + i} for i in range(100)]
    alone = [model.run(given)["y"] for given in inputs]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal([outputs["y"] for outputs in pool.map(model.run, inputs)], alone)


def test_a_run_releases_the_gil(tmp_path):
    """With no switch by the clock, this thread can go on only while the other is inside a run."""
    model = stoker.load(saved(tmp_path, Case("Tanh(x)", x=(1 << 16,)).model()), "cpu", threads=1)
    inputs, seen, runs = {"x": np.zeros(1 << 16, np.float32)}, threading.Event(), []
    model.run(inputs)

    def work():
        while not seen.is_set() and len(runs) < 100_000:
            runs.append(model.run(inputs)["y"].size)

    interval, worker = sys.getswitchinterval(), threading.Thread(target=work)
    sys.setswitchinterval(1000)
    try:
        worker.start()
        seen.set()
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert len(runs) < 100_000


def test_runs_and_failures_leak_no_objects(tmp_path):
    model = stoker.load(saved(tmp_path, NMS.model()), "cpu")
    detector = stoker.Detector(saved(tmp_path, detector_giving(random_output("end2end")), "detector"), device="cpu")
    picture, boxes = plain_jpeg("red"), NMS.inputs["boxes"]

    def work(rounds):
        for _ in range(rounds):
            model.run(NMS.inputs)
            detector.detect([picture, b"junk"])
            stoker.decode(picture)
            with pytest.raises(stoker.Error):
                model.run({"boxes": boxes})
        gc.collect()
        return np.array([sys.getallocatedblocks(), sys.getrefcount(boxes), sys.getrefcount(picture)])

    before = work(50)
    assert (work(300) - before < 150).all()


@pytest.mark.parametrize(
    ("options", "message", "kind"),
    [
        ({"path": "absent.onnx"}, "cannot read 'absent.onnx'", "io"),
        ({"path": "a\0b"}, "holds a NUL", "invalid"),
        ({"device": "tpu"}, "expected auto, cpu, cuda or cuda:N", "invalid"),
        ({"precision": "half"}, "expected default, exact, fp16, int8 or fp8", "invalid"),
        ({"dims": {"x0": (1, 2)}}, r"expected a whole number or \(min, opt, max\)", "invalid"),
        ({"dims": {"batch": 1}}, "no free dimension 'batch'", "invalid"),
    ],
)
def test_a_failed_load_raises_an_error_that_can_cross_processes(tmp_path, options, message, kind):
    with pytest.raises(stoker.Error, match=message) as raised:
        stoker.load(**{"path": saved(tmp_path, AFFINE.model("free")), "device": "cpu"} | options)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.kind) == (str(raised.value), kind)


FORK = """
import os, signal, sys
import numpy as np
import stoker

path, device = sys.argv[1:]
inputs = {"x": np.ones((2, 3, 4, 5), np.float32)}

def in_child(task):
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0
    else:
        signal.alarm(60)
        task()
        sys.exit()

def refused(task):
    signal.alarm(1)
    try:
        task()
    except stoker.Error as error:
        assert "spawn" in str(error) and error.kind == "device", error
    else:
        sys.exit("the child used CUDA")
    signal.alarm(60)

assert "libcuda" not in open("/proc/self/maps").read()
assert "onnx" not in sys.modules
in_child(lambda: stoker.load(path, device).run(inputs))
model = stoker.load(path, device)
first = model.run(inputs)["y"]
for task in (lambda: model.run(inputs), lambda: stoker.load(path, device)):
    in_child(task if device == "cpu" else lambda: refused(task))
assert (model.run(inputs)["y"] == first).all()
"""


def test_j3_importing_starts_no_cuda_and_a_forked_child_is_told_to_spawn(tmp_path, device):
    run_script(FORK, saved(tmp_path, AFFINE.model()), device)


def test_decode_gives_pillows_upright_pixels():
    exif = Image.Exif()
    exif[0x112] = 6
    data = jpeg(scene(50, 31), exif=exif)
    for given in (data, bytearray(data), memoryview(data), np.frombuffer(data, np.uint8)):
        np.testing.assert_array_equal(stoker.decode(given, device="cpu"), pillow_pixels(data), strict=True)
    with pytest.raises(stoker.Error, match="ends early"):
        stoker.decode(data[:-200])
    with pytest.raises(TypeError, match="bytes of a JPEG"):
        stoker.decode("photo.jpg")


def assert_matches_command(found, printed, tolerance=1e-6):
    """The command rounds its numbers, and boxes the most."""
    if isinstance(printed, dict):
        assert found.keys() == printed.keys() - {"file"}
        for key in found:
            assert_matches_command(found[key], printed[key], 0.006 if key == "box" else tolerance)
    elif isinstance(printed, list):
        for pair in zip(found, printed, strict=True):
            assert_matches_command(*pair, tolerance)
    else:
        assert found == (pytest.approx(printed, abs=tolerance) if isinstance(found, float) else printed)


@pytest.mark.parametrize(
    ("job", "options"),
    [
        ("detect", {"head": "yolox"}),
        ("detect", {"head": "yolov5", "score": 0.4, "iou": 0.2, "max_detections": 3, "fit": "stretch"}),
        ("classify", {}),
        (
            "classify",
            {"top": 2, "channels": "bgr", "mean": (9, 99, 199), "scale": 0.01, "crop": 0.5, "resize": "opencv"},
        ),
    ],
)
def test_pictures_give_what_the_command_prints(tmp_path, cli, device, job, options):
    detect = job == "detect"
    path = saved(
        tmp_path, detector_giving(random_output(options["head"], classes=3)) if detect else colour_classifier()
    )
    (tmp_path / "labels.txt").write_text("rot\ngrün\nblau\n")
    options = options | {"device": device, "labels": tmp_path / "labels.txt", "decoder": "libjpeg"}
    pictures = {
        tmp_path / f"{i}.jpg": data for i, data in enumerate([jpeg(scene(99, 60)), b"junk", jpeg(scene(20, 70))])
    }
    for file, data in pictures.items():
        file.write_bytes(data)
    flags = [f"--{name.replace('_', '-')}={','.join(map(str, np.ravel(value)))}" for name, value in options.items()]
    printed = [json.loads(line) for line in cli(job, path, *pictures, *flags, status=1).stdout.splitlines()]
    assert printed[0]["detections" if detect else "classes"]

    run = stoker.Detector(path, **options).detect if detect else stoker.Classifier(path, **options).classify
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(run, [pictures.values()] * 6):
            assert_matches_command(found, printed)
    assert run([]) == []


def test_a_detector_refuses_wrong_arguments(tmp_path):
    path = saved(tmp_path, detector_giving(random_output("end2end")))
    for options in ({"head": "ssd"}, {"score": 2}, {"max_detections": -1}, {"mean": (1, 2)}, {"fit": "zoom"}):
        with pytest.raises(stoker.Error, match=next(iter(options))):
            stoker.Detector(path, device="cpu", **options)
    with pytest.raises(TypeError, match="unexpected keyword argument 'lables'"):
        stoker.Detector(path, lables="coco.txt")
    with pytest.raises(TypeError, match="a list of pictures"):
        stoker.Detector(path, device="cpu").detect(plain_jpeg("red"))


def test_frames_of_any_layout_give_the_boxes_of_their_pixels(tmp_path, device):
    detector = stoker.Detector(saved(tmp_path, seeing_detector()), device=device)
    data = jpeg(scene(60, 40))
    pixels, (expected,) = stoker.decode(data), detector.detect([data])
    padded = np.pad(pixels, ((2, 2), (3, 4), (0, 1)))[2:-2, 3:-4, :3]
    layouts = [
        pixels,
        np.hstack([pixels, pixels])[:, 60:],
        padded,
        np.asfortranarray(pixels),
        pixels[::-1].copy()[::-1],
    ]
    assert detector.detect([*layouts, stoker.decode(data, device)], "rgb") == [expected] * 6
    assert detector.detect(np.stack([pixels[..., ::-1]] * 2), pixel_format="bgr") == [expected] * 2

    planes = np.random.default_rng(0).integers(0, 256, (60, 64), np.uint8)[:, :60]
    (expected,) = detector.detect([cv2.cvtColor(planes, cv2.COLOR_YUV2RGB_NV12)], "rgb")
    assert expected["detections"]
    apart = [(planes[:40], planes[40:].copy()), (planes[:40].copy(), planes[40:].reshape(20, 30, 2))]
    assert detector.detect([planes, *apart], "nv12") == [expected] * 3


def test_a_frame_of_the_wrong_kind_fails_alone(tmp_path):
    classifier = stoker.Classifier(saved(tmp_path, colour_classifier()), device="cpu")
    good, grey = np.zeros((6, 8, 3), np.uint8), np.zeros((6, 8), np.uint8)
    wrong = [good / 2, grey, good.transpose(2, 0, 1), good[:0], good[0, 0], np.array(1, np.uint8)]
    *failed, last = classifier.classify([*wrong, good], "bgr")
    assert last["width"] == 8
    assert [result["error"] for result in failed] == [
        "the frame is float64; expected uint8",
        *(f"the frame is {list(frame.shape)}, but one in bgr is [H, W, 3]" for frame in wrong[1:]),
    ]
    *failed, last = classifier.classify([good, grey[:5], grey[:, :7], (grey, grey), grey], "nv12")
    assert (last["width"], last["height"]) == (8, 4)
    assert all("but one in nv12 is" in result["error"] for result in failed)
    with pytest.raises(stoker.Error, match="format is 'yuv'"):
        classifier.classify([good], "yuv")
    for pictures, kind, message in [
        ([good], None, "pixel_format"),
        (good, "rgb", "a list"),
        ([b""], "rgb", "bytes"),
    ]:
        with pytest.raises(TypeError, match=message):
            classifier.classify(pictures, kind)


def test_the_onnx_backend(device):
    backend, x, expected = stoker.backend, AFFINE.inputs["x"], AFFINE.expected()
    assert backend.supports_device(device.upper())
    assert not backend.supports_device("CUDA:999")
    prepared = backend.prepare(AFFINE.model(), device.upper(), rtol=1e-3)
    for inputs in ([x], {"x": x}, x):
        assert_close({"y": prepared.run(inputs)["y"]}, expected)
    assert_close({"y": backend.run_model(AFFINE.model(), [x], device.upper())[0]}, expected)
    (squares,) = backend.run_node(helper.make_node("Mul", ["a", "a"], ["b"]), [x, x], device.upper(), opset_version=17)
    np.testing.assert_array_equal(squares, x * x)
    assert not backend.is_compatible(Case("Unheard(x)", x=(1,)).model())
    with pytest.raises(stoker.Error, match="has 1 inputs, but 2"):
        prepared.run([x, x])
