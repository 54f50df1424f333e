"""stoker verify: its verdict, its figures against NumPy's, the node that it blames, and its made-up inputs.

Departures are made from honest rounding: a product that is not exact, and then a node that magnifies its error.
"""

import ctypes
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import binding
from graphs import Case, integers, normal

WEIGHTS = {"x": (16, 48), "W": normal(48, 48, scale=0.15), "V": normal(48, 48, scale=0.15)}
NETWORK = Case("a = MatMul(x, W); r = Relu(a); b = MatMul(r, V); Softmax(b)", keep=["b"], **WEIGHTS)
PLUGIN = binding.BUILD / "programs" / "odd_plugin.so"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def given(case):
    for name, array in case.inputs.items():
        np.save(f"{name}.npy", array)
    return [f"--input={name}={name}.npy" for name in case.inputs]


@pytest.fixture
def verify(cli):
    def run(case, *arguments, status=0, device="cuda", dims="fixed"):
        if case:
            onnx.save(case.model(dims), "m.onnx")
        result = cli("verify", "m.onnx", "--json", "--device", device, "--precision=fp16", *arguments, status=status)
        report = json.loads(result.stdout)
        assert report["passed"] == (status == 0) == (report["departure"] is None)
        return report

    return run


def blamed(report):
    return [(node["name"], node["operator"]) for node in report["departure"]["nodes"]]


@pytest.mark.parametrize(("precision", "tolerance"), [("exact", 1e-4), ("default", 5e-3), ("fp16", 1e-2)])
def test_the_errors_are_those_of_the_unchanged_model(cli, verify, device, precision, tolerance):
    options = [*given(NETWORK), "--precision", precision]
    report = verify(NETWORK, *options, device=device)
    assert (report["precision"], report["tolerance"]) == (precision, tolerance)
    cli("run", "m.onnx", *options, "--device", device, "--output", "found.npz")
    cli("run", "m.onnx", *options, "--device", "cpu", "--output", "cpu.npz")
    with np.load("found.npz") as found, np.load("cpu.npz") as cpu:
        errors = {n: np.linalg.norm(found[n].astype(float) - cpu[n]) / np.linalg.norm(cpu[n]) for n in cpu}
    assert {output["name"]: output["error"] for output in report["outputs"]} == pytest.approx(errors, rel=1e-3)


def test_people_get_a_table(cli, device):
    onnx.save(Case("Log(x)", x=(3,)).model(), "m.onnx")
    np.save("x.npy", np.float32([-1, 0, 2]))
    lines = cli("verify", "m.onnx", "--device", device, "--input", "x.npy").stdout.splitlines()
    assert lines[1].startswith("y       float32  [3]")
    assert lines[1].endswith("ok, with 2 NaN or infinite in both")
    assert lines[-1].startswith(f"passed on {device}")


@pytest.mark.gpu
@pytest.mark.parametrize("dims", ["fixed", "free"])
def test_the_node_inside_a_kernel_is_named(cli, verify, dims):
    text = "a = MatMul(x, W); b = MatMul(a, V); c = Mul(b, K); s = Sin(c); n = Abs(s); MatMul(n, W)"
    case = Case(text, K=3e3, **WEIGHTS)
    options = [*given(case), *(["--dim=x0=1:2:40", "--dim=x1=48"] if dims == "free" else [])]
    report = verify(case, *options, status=1, dims=dims)
    assert blamed(report) == [("#3", "Sin")]
    assert report["departure"]["input_error"] < 1e-2 < report["departure"]["error"]
    result = cli("verify", "m.onnx", "--device=cuda", "--precision=fp16", *options, status=1)
    assert "departs" in result.stdout
    assert result.stderr.startswith("stoker: the first node to depart is '#3' (Sin): 's' has an error of")


@pytest.mark.gpu
def test_a_departure_that_does_no_harm_is_not_blamed(verify):
    harmless = "a = MatMul(x, W); c = Mul(a, K); s = Sin(c); t = MatMul(s, TINY); h = Add(t, x)"
    case = Case(
        f"{harmless}; b = MatMul(h, V); d = Mul(b, K); Cos(d)", K=3e3, TINY=normal(48, 48, scale=1e-4), **WEIGHTS
    )
    assert blamed(verify(case, status=1)) == [("#7", "Cos")]


@pytest.mark.gpu
def test_a_departure_that_a_sum_dilutes_is_still_found(verify):
    faulty = "a = MatMul(x, W); c = Mul(a, K); s = Sin(c); t = MatMul(s, SMALL); h = Add(t, x)"
    rest = "b = MatMul(h, EYE); Sub(b, HALF)"  # which doubles the error of values from 0 to 1
    eye = np.eye(48, dtype=np.float32)
    case = Case(f"{faulty}; {rest}", K=3e4, SMALL=eye * 0.0045, EYE=eye, HALF=0.5, **WEIGHTS)
    assert blamed(verify(case, status=1)) == [("#2", "Sin")]


@pytest.mark.gpu
def test_the_tolerance_can_be_set_and_layouts_do_not_mislead(verify):
    text = "n = Neg(x); t = Transpose<perm=[0,1,3,2]>(n); a = Conv<pads=[1,1,1,1]>(t, W); Conv(a, V)"
    case = Case(text, x=(1, 8, 3, 5), W=(16, 8, 3, 3), V=(8, 16, 1, 1))
    verify(case)
    assert blamed(verify(case, "--tolerance=1e-6", status=1)) == [("#2", "Conv")]


@pytest.mark.gpu
def test_a_departure_that_vanishes_when_its_kernel_is_taken_apart_names_the_kernel(cli, verify):
    # `s` is float16 only as long as it is no output.
    case = Case("e = Exp(x); s = ReduceSum<keepdims=0>(e, AXES); MatMul(s, W)", x=(4, 48, 3), AXES=[2], W=(48, 48))
    assert blamed(verify(case, "--tolerance=2e-5", status=1)) == [("#0", "Exp"), ("#1", "ReduceSum")]
    result = cli("verify", "m.onnx", "--device=cuda", "--precision=fp16", "--tolerance=2e-5", status=1)
    assert result.stderr.endswith("only while these nodes are fused: '#0' (Exp), '#1' (ReduceSum)\n")


@pytest.mark.gpu
@pytest.mark.parametrize(("sign", "culprit"), [(1, "Sin"), (-1, "Cos")])
def test_a_branch_that_is_not_taken_is_not_blamed(verify, sign, culprit):
    then = "t () => (float[16,48] p) { s = Sin(c) p = MatMul(s, V) }"
    otherwise = "e () => (float[16,48] q) { u = Cos(c) q = MatMul(u, V) }"
    choice = (
        f"m = ReduceSum<keepdims=0>(z); g = Greater(m, ZERO); If<then_branch = {then}, else_branch = {otherwise}>(g)"
    )
    case = Case(
        f"a = MatMul(x, W); c = Mul(a, K); {choice}", K=3e3, ZERO=0.0, z=np.full(999, sign, np.float32), **WEIGHTS
    )
    model = case.model()
    del model.graph.output[:-1]  # which only the branches read
    onnx.save(model, "m.onnx")
    assert [operator for _, operator in blamed(verify(None, *given(case), status=1))] == [culprit]


def test_a_made_up_input_may_decide_a_shape(cli, verify, device):
    case = Case("Expand(x, shape)", x=(3,), shape=[2, 1])
    assert verify(case, device=device)["outputs"][0]["shape"] == [1, 3]
    cli("bench", "m.onnx", "--runs=1", "--device", device)


@pytest.mark.gpu
def test_a_nan_on_one_side_never_passes(verify):
    case = Case("a = Abs(x); u = odd.Unlike(a); Neg(u)", x=(4,))
    report = verify(case, "--plugin", PLUGIN, "--tolerance=1e300", status=1)
    assert report["outputs"][0]["error"] is None
    assert blamed(report) == [("#1", "Unlike")]


@pytest.mark.gpu
def test_lengths_that_the_data_decides_may_differ(cli, verify):
    # The product gives x back, but for its rounding.
    text = "a = MatMul(x, EYE); g = Greater(a, x); i = NonZero(g); Neg(i)"
    report = verify(Case(text, x=(16, 48), EYE=np.eye(48, dtype=np.float32)), status=1)
    (output,) = report["outputs"]
    assert output["cpu_shape"] == [2, 0] != output["shape"]
    assert blamed(report) == [("#1", "Greater")]
    assert "the CPU's shape is [2, 0]" in cli("verify", "m.onnx", "--device=cuda", "--precision=fp16", status=1).stdout


@pytest.mark.gpu
def test_an_overflow_is_judged_as_it_is_redone(verify):
    case = Case("a = MatMul(x, W); MatMul(a, V)", x=normal(16, 48, scale=1e6), W=(48, 48), V=(48, 48))
    assert verify(case, *given(case))["widened"]


def test_made_up_integers_suit_their_use(cli, verify, device):
    text = "r = Reshape(ids, FLAT); a = Gather(LONG, r); b = Gather<axis=-1>(SHORT, kinds); m = Neg(mask); Abs(pixels)"
    case = Case(
        text,
        ids=integers(0, 1, 2, 200),
        kinds=integers(0, 1, 50, dtype=np.int32),
        mask=integers(0, 1, 2, 16),
        pixels=integers(0, 1, 3, 20, 20, dtype=np.uint8),
        FLAT=[-1],
        LONG=np.arange(20),
        SHORT=[[0, 1]],
    )
    assert [output["error"] for output in verify(case, "--seed=5", device=device)["outputs"]] == [0] * 4
    assert not cli("bench", "m.onnx", "--device", device, "--runs=1", "--output=made.npz").stderr
    with np.load("made.npz") as made:
        assert (set(made["a"]), set(made["b"][0])) == (set(range(20)), {0, 1})
        assert made["m"].tolist() == [[-1] * 14 + [0] * 2] * 2
        assert len(np.unique(made["y"])) > 200


def test_integers_that_are_refused_become_zeros(cli, device):
    case = Case("j = Mul(i, TEN); k = Add(j, START); Gather(T, k)", i=[0], TEN=10, START=0, T=(5,))
    onnx.save(case.model(), "m.onnx")
    assert "they are all 0" in cli("verify", "m.onnx", "--device", device).stderr


def test_the_library_fills_only_a_tensor_that_suits():
    def sample(seed=0, **changes):
        data = np.zeros((16, 48), np.float32)
        fields = {
            "name": b"x",
            "type": 1,
            "rank": 2,
            "shape": data.shape,
            "data": data.ctypes.data,
            "bytes": data.nbytes,
        }
        tensor = binding.Tensor(**fields | changes)
        return binding.library().stoker_model_sample(model.handle, ctypes.byref(tensor), ctypes.c_uint64(seed)), data

    with binding.Model(NETWORK.model()) as model:
        first, again, other = (sample(seed)[1] for seed in (0, 0, 1 << 60))
        assert 0 <= first.min() < first.max() <= 1
        assert (first == again).all()
        assert (first != other).any()
        for wrong in ({"name": b"z"}, {"name": None}, {"type": 7}, {"rank": 9}, {"bytes": 3071}, {"data": None}):
            status, data = sample(**wrong)
            assert (status, data.any()) == (1, False)


def test_wrong_usage_and_bad_files(refused):
    onnx.save(NETWORK.model(), "m.onnx")
    onnx.save(Case("j = Add(i, TEN); Gather(T, j)", i=[0], TEN=10, T=(5,)).model(), "picky.onnx")
    Path("bad.onnx").write_text("no model")
    np.save("x.npy", np.zeros(3))
    refused("argument is missing", "verify", status=2)
    for value in ("-1", "nan", "inf", "much"):
        refused("--tolerance cannot be", "verify", "m.onnx", "--tolerance", value, status=2)
    refused("bad.onnx", "verify", "bad.onnx")
    refused("gone.npy", "verify", "m.onnx", "--input", "gone.npy")
    refused("is float64", "verify", "m.onnx", "--input", "x.npy")
    refused("index is out of range; the model may need real inputs", "verify", "picky.onnx", "--device=cpu")
