"""The precision fp8, against the E4M3 of ml_dtypes, and calibration from Python."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import binding
import stoker
from graphs import Case, normal, runtime_session
from test_calibration import NETWORK, error, save_samples

E4M3 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def calibrated(case, device="cpu", samples=None, **options):
    onnx.save(case.model(), "m.onnx")
    return stoker.calibrate("m.onnx", samples or [case.inputs], device, "fp8", **{"tolerance": 0.2} | options)


def rounded(x, scale):
    return np.clip(x / scale, -448, 448).astype(E4M3).astype(np.float32) * scale


def test_every_float_rounds_as_in_ml_dtypes(device):
    """Each code, the ties between them and their neighbours, and what is too large."""
    codes = np.arange(127, dtype=np.uint8).view(E4M3).astype(np.float32)
    ties = (codes[1:] + codes[:-1]) / 2
    x = np.concatenate([codes, ties, np.nextafter(ties, 0), np.nextafter(ties, 500), np.float32([470, 1e9, np.inf])])
    x = np.resize(np.concatenate([x, -x]), (64, 16))
    case = Case("MatMul(x, W)", x=x, W=448 * np.eye(16, dtype=np.float32))
    model, report = calibrated(case, device, [{"x": np.resize(codes[:119], x.shape)}])
    assert report["tensors"][0]["scale"] == 1
    assert np.array_equal(model.run({"x": x})["y"], 448 * rounded(x, 1))
    x[5, 3] = np.nan
    assert np.isnan(model.run({"x": x})["y"]).any(axis=1).tolist() == [row == 5 for row in range(64)]


@pytest.mark.parametrize(
    ("product", "x", "weights", "wgmma"),
    [
        ("Conv<pads=[1,1,1,1]>", (2, 32, 9, 7), (24, 32, 3, 3), "off"),
        ("Conv<pads=[1,1,1,1]>", (2, 64, 9, 14), (48, 64, 3, 3), "always"),
        ("Gemm<transB=1>", (1, 200), (40, 200), "off"),
    ],
)
def test_a_product_is_that_of_its_rounded_operands(product, x, weights, wgmma, device, monkeypatch):
    monkeypatch.setenv("STOKER_WGMMA", wgmma)
    monkeypatch.setenv("STOKER_TUNING", "random:1")
    w = np.random.default_rng(1).standard_normal(weights, np.float32)
    case = Case(f"{product}(x, W)", x=x, W=w)
    model, report = calibrated(case, device)
    [tensor] = report["tensors"]
    assert tensor["type"] == "float8"
    largest = np.abs(w).max(axis=tuple(range(1, w.ndim)), keepdims=True)
    inputs = {"x": rounded(case.inputs["x"], np.float32(tensor["scale"]))}
    [wanted] = runtime_session(Case(f"{product}(x, W)", x=x, W=rounded(w, largest / 448)).model()).run(None, inputs)
    # Tensor cores keep fewer bits of such sums than float32 has. Operands that were not rounded would be off by 3e-2.
    assert error(model.run(case.inputs)["y"], wanted) < 2e-3


def test_rows_are_still_known_to_stay_apart():
    model = NETWORK.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, "m.onnx")
    narrow, _ = stoker.calibrate("m.onnx", [NETWORK.inputs], "cpu", "fp8", tolerance=0.2)
    narrow.check_rows(NETWORK.inputs)
    both = narrow.run({"x": np.concatenate([NETWORK.inputs["x"], -NETWORK.inputs["x"]])})["y"]
    assert error(both[:1], narrow.run(NETWORK.inputs)["y"]) < 1e-3


def test_the_command_makes_an_engine_that_keeps_its_kind_of_scales(cli, refused, device):
    onnx.save(NETWORK.model(), "m.onnx")
    save_samples("samples", (3, 12, 12))
    options = ["--device=cpu", "-o", "m.stoker"]
    refused("fp8 needs scales", "build", "m.onnx", "--precision=fp8", *options)
    assert (
        "3 of 3" in cli("build", "m.onnx", "--precision=fp8", *options, "--calibrate=samples", "--tolerance=.2").stdout
    )
    assert 1e-3 < error(binding.run("m.stoker", NETWORK.inputs, device=device)["y"], NETWORK.expected()["y"]) < 0.08
    refused("calibrated for fp8, not int8", "build", "m.stoker", "--precision=int8", "--device=cpu", "-o", "n.stoker")


@pytest.mark.skipif(not binding.EMULATED, reason="the emulator is not in use; set STOKER_EMULATE=1")
def test_it_compiles_from_sm_89_and_is_refused_before(cli):
    calibrated(Case("a = MatMul(x, W); MatMul(a, W)", x=(20, 32), W=normal(32, 32)))[0].save("m.stoker")
    for architecture, status in ((80, 1), (89, 0), (120, 0)):
        card = {"STOKER_EMULATE_ARCH": str(architecture), "STOKER_EMULATE_NVRTC": "1"}
        result = cli("build", "m.stoker", "--device=cuda", "-o", "gpu.stoker", env=card, status=status)
        assert ("needs compute capability 8.9" in result.stderr) == bool(status)


def test_python_finds_the_scales_of_the_command(cli):
    onnx.save(NETWORK.model(), "m.onnx")
    save_samples("samples", (1, 3, 12, 12))
    cli("build", "m.onnx", "--precision=int8", "--device=cpu", "-o", "command.stoker", "--calibrate=samples")
    model, report = stoker.calibrate("m.onnx", [{"x": np.load(f)} for f in sorted(Path("samples").iterdir())], "cpu")
    model.save("python.stoker")
    assert report["samples"] == 6
    assert Path("python.stoker").read_bytes() == Path("command.stoker").read_bytes()


def test_python_names_a_bad_sample_and_passes_on_a_data_sets_exception():
    class Broken(list):
        def __getitem__(self, index):
            raise OSError("the disk is gone")

    with pytest.raises(OSError, match="the disk is gone"):
        calibrated(NETWORK, samples=Broken([0]))
    with pytest.raises(TypeError, match="sample 1 must be a dict"):
        calibrated(NETWORK, samples=[NETWORK.inputs, NETWORK.inputs["x"]])
    with pytest.raises(stoker.Error, match=r"sample 0: .*float64"):
        calibrated(NETWORK, samples=[{"x": np.float64(NETWORK.inputs["x"])}])
    with pytest.raises(stoker.Error, match="at least one sample"):
        stoker.calibrate("m.onnx", [], "cpu")
