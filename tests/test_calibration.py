"""stoker build --calibrate: the scales that it finds, the layers that it leaves wide, and what it refuses."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import binding
import vision
from graphs import Case, normal, runtime_session

NETWORK = Case(
    "a = Conv<pads=[1,1,1,1]>(x, A); b = Relu(a); c = Conv<pads=[1,1,1,1]>(b, B); d = Add(c, b); e = Tanh(d);"
    "f = Conv(e, C); g = Relu(f); h = GlobalAveragePool(g); i = Flatten(h); Gemm(i, D)",
    x=(1, 3, 12, 12),
    A=normal(32, 3, 3, 3, scale=0.2),
    B=normal(32, 32, 3, 3, scale=0.05),
    C=normal(48, 32, 1, 1, scale=0.2),
    D=(48, 16),
)
INT8 = ["--precision=int8", "--device=cpu", "-o", "m.stoker"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(NETWORK.model(), "m.onnx")


def save_samples(folder, shape, count=6):
    Path(folder).mkdir()
    for seed in range(count):
        np.save(f"{folder}/{seed}.npy", np.random.default_rng(seed).standard_normal(shape, np.float32))


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def printed_error(report):
    return float(re.search(r"^y +an output +(\S+)$", report, re.MULTILINE)[1])


def test_the_engine_is_as_near_to_float32_as_the_report_says(cli, device):
    save_samples("my sämples", (3, 12, 12))  # with no axis of the batch
    Path("my sämples/0.npy").rename("my sämples/0.NPY")
    Path("my sämples/notes.txt").write_text("not a sample")
    report = cli("build", "m.onnx", *INT8, "--calibrate", "my sämples").stdout
    assert "3 of 3 tensors have eight bits, from 6 samples" in report
    found = error(binding.run("m.stoker", NETWORK.inputs, device=device)["y"], NETWORK.expected()["y"])
    assert printed_error(report) / 3 < found < min(3 * printed_error(report), 0.02)


def test_pictures_calibrate_as_the_arrays_that_they_become(cli, refused):
    Path("pictures/inner").mkdir(parents=True)
    Path("arrays").mkdir()
    for seed in range(4):
        pixels = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), np.uint8)
        Image.fromarray(pixels).save(f"pictures/inner/{seed}.png")
        np.save(f"arrays/{seed}.npy", (np.float32(pixels[..., ::-1]).transpose(2, 0, 1) - 128) / 64)
    preparation = ["--fit=stretch", "--channels=bgr", "--mean=128", "--scale=1/64"]
    cli("build", "m.onnx", *INT8, "--calibrate=pictures", *preparation)
    from_pictures = Path("m.stoker").read_bytes()
    cli("build", "m.onnx", *INT8, "--calibrate=arrays")
    assert Path("m.stoker").read_bytes() == from_pictures
    Path("pictures/bad.jpg").write_bytes(b"\xff\xd8\xff")
    refused("pictures/bad.jpg: ", "build", "m.onnx", *INT8, "--calibrate=pictures")


def test_a_detector_is_calibrated_from_pictures(cli):
    case = Case(
        "a = Conv<strides=[4,4]>(x, A); b = Relu(a); c = Conv(b, B); d = Sigmoid(c); Reshape(d, S)",
        x=(1, 3, 16, 16),
        A=(16, 3, 4, 4),
        B=normal(18, 16, 1, 1, scale=0.05),
        S=[1, -1, 6],
    )
    onnx.save(case.model(), "m.onnx")
    Path("pictures").mkdir()
    vision.scene(40, 30).save("pictures/a.jpg")
    assert "1 of 1 tensors" in cli("build", "m.onnx", *INT8, "--calibrate=pictures").stdout
    wide, narrow = (
        sorted(
            box["score"]
            for box in json.loads(cli("detect", m, "pictures", "--score=0", "--device=cpu").stdout)["detections"]
        )
        for m in ("m.onnx", "m.stoker")
    )
    assert wide != narrow
    assert narrow == pytest.approx(wide, abs=0.01)


def test_an_engine_keeps_its_scales_through_another_precision(cli):
    save_samples("samples", (1, 3, 12, 12))
    cli("build", "m.onnx", *INT8, "--calibrate=samples")
    cli("build", "m.stoker", "--device=cpu", "--precision=exact", "-o", "wide.stoker")
    assert error(binding.run("wide.stoker", NETWORK.inputs)["y"], NETWORK.expected()["y"]) < 1e-5
    again = binding.run("wide.stoker", NETWORK.inputs, precision="int8")["y"]
    assert np.array_equal(again, binding.run("m.stoker", NETWORK.inputs)["y"])


def test_a_tensor_with_one_huge_channel_is_left_wide(cli):
    spike = np.float32([1000] + [1] * 31)
    case = Case(
        "a = MatMul(x, A); b = Add(a, z); spiked = Mul(b, S); c = MatMul(spiked, B); d = Tanh(c); MatMul(d, A)",
        x=(8, 32),
        z=(8, 32),
        A=normal(32, 32, scale=0.2),
        S=spike,
        B=lambda random: normal(32, 32, scale=0.2)(random) / spike[:, None],
    )
    onnx.save(case.model(), "m.onnx")
    save_samples("x", (8, 32))
    save_samples("z", (8, 32))
    report = cli("build", "m.onnx", *INT8, "--calibrate=x=x", "--calibrate=z=z").stdout
    assert re.findall(r"^(\S+) +left wide", report, re.MULTILINE) == ["spiked"]
    assert error(binding.run("m.stoker", case.inputs)["y"], case.expected()["y"]) < 0.05


def test_any_batch_runs_from_one_calibration(cli, device):
    model = NETWORK.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, "m.onnx")
    save_samples("samples", (2, 3, 12, 12))
    cli("build", "m.onnx", *INT8, "--calibrate=samples", "--dim=batch=1:2:4")
    x = {"x": np.random.default_rng(9).standard_normal((3, 3, 12, 12), np.float32)}
    assert error(binding.run("m.stoker", x, device=device)["y"], runtime_session(model).run(None, x)[0]) < 0.02


def test_what_cannot_be_calibrated_is_refused(refused):
    save_samples("samples", (1, 3, 12, 12))
    save_samples("empty", (), count=0)
    save_samples("wrong", (1, 3, 5, 5))
    save_samples("cut", (1, 3, 12, 12))
    Path("cut/3.npy").write_bytes(Path("cut/3.npy").read_bytes()[:200])
    onnx.save(Case("Relu(x)", x=(1, 3, 12, 12)).model(), "plain.onnx")
    onnx.save(Case("a = QuantizeLinear(x, S); DequantizeLinear(a, S)", x=(1, 3, 12, 12), S=0.1).model(), "qdq.onnx")
    refused("int8 needs scales", "build", "m.onnx", *INT8)
    refused("needs --precision int8", "build", "m.onnx", "-o", "m.stoker", "--calibrate=samples", status=2)
    refused("missing: No such file", "build", "m.onnx", *INT8, "--calibrate=missing")
    refused("empty: the folder holds no", "build", "m.onnx", *INT8, "--calibrate=empty")
    refused("sample 0: ", "build", "m.onnx", *INT8, "--calibrate=wrong")
    refused("cut/3.npy", "build", "m.onnx", *INT8, "--calibrate=cut")
    refused("no layer can have eight bits", "build", "m.onnx", *INT8, "--calibrate=samples", "--tolerance=1e-6")
    refused("no product", "build", "plain.onnx", *INT8, "--calibrate=samples")
    refused("scales of its own", "build", "qdq.onnx", *INT8, "--calibrate=samples")


def test_bytes_add_no_kernel_to_an_attention_layer(cli, device):
    heads = "{0} = MatMul(n, {1}); {0}1 = Add({0}, B); {0}2 = Reshape({0}1, H); {0}3 = Transpose<perm={2}>({0}2);"
    case = Case(
        "n = LayerNormalization(x, B);"
        + "".join(map(heads.format, "qkv", "QKV", ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])))
        + "s = MatMul(q3, k3); p = Softmax(s); a = MatMul(p, v3); b = Transpose<perm=[0,2,1,3]>(a);"
        "c = Reshape(b, R); d = MatMul(c, O); Add(d, x)",
        x=(1, 40, 64),
        B=(64,),
        H=[1, 40, 2, 32],
        R=[1, 40, 64],
        **dict.fromkeys("QKVO", normal(64, 64, scale=0.03)),
    )
    onnx.save(case.model(), "m.onnx")
    save_samples("samples", (1, 40, 64))
    assert "2 of 2 tensors" in cli("build", "m.onnx", *INT8, "--calibrate=samples").stdout
    with binding.Model("m.stoker", device) as model:
        assert error(model.run(case.inputs)["y"] - case.inputs["x"], case.expected()["y"] - case.inputs["x"]) < 0.02
        assert device == "cpu" or model.stats().kernels == 4
