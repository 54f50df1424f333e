"""The edges of types: bfloat16 and uint64, which are computed as float and as int64, and the range of float16."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

import binding
import stoker
from graphs import Case, assert_close, normal
from operator_cases import CASES
from operator_cases.elementwise import COMPARISONS, together

TOP = 2**63
WHOLE = np.uint64([0, 1, 2, 7, 63, 64, 2**32, 2**53 + 1, TOP - 1, TOP, TOP + 1, TOP + 2**39 + 1, 2**64 - 2, 2**64 - 1])
UINT64, BFLOAT16 = onnx.TensorProto.UINT64, onnx.TensorProto.BFLOAT16


def run(case, device="cpu", precision="default", dims="fixed"):
    with binding.Model(case.model(dims), device, precision) as model:
        return model.run({} if dims == "constant" else case.inputs)


def assert_exact(case, device, **expected):
    for dims in ("fixed", "constant"):
        found = run(case, device, dims=dims)
        for name, array in expected.items():
            np.testing.assert_array_equal(found[name], array, f"{name} with {dims} inputs", strict=True)


def test_uint64_arithmetic_is_that_of_pythons_integers(device):
    rules = {
        "Add": lambda a, b: a + b,
        "Sub": lambda a, b: a - b,
        "Mul": lambda a, b: a * b,
        "Div": lambda a, b: b and a // b,
        "Mod": lambda a, b: b and a % b,
        "Min": min,
        "Max": max,
        "BitwiseXor": lambda a, b: a ^ b,
        'BitShift<direction="LEFT">': lambda a, b: a << min(b, 64),
        'BitShift<direction="RIGHT">': lambda a, b: a >> min(b, 64),
        "Clip(a,LOW,HIGH)": lambda a, _: min(max(a, 7), TOP + 1),
        "BitwiseNot(a)": lambda a, _: ~a,
    }
    a, b = np.meshgrid(WHOLE, WHOLE)
    case = together(" ".join(rules), "a, b", a=a, b=b, LOW=np.uint64(7), HIGH=np.uint64(TOP + 1))
    pairs = list(zip(a.ravel().tolist(), b.ravel().tolist(), strict=True))
    expected = np.uint64([rule(*pair) % 2**64 for rule in rules.values() for pair in pairs])
    assert_exact(case, device, y=expected.reshape(-1, len(WHOLE)))


def test_uint64_is_ordered_with_its_top_bit(device):
    a, b = WHOLE[:, None], WHOLE
    assert_exact(together(COMPARISONS, "a, b", a=a, b=b), device, y=np.r_[a == b, a < b, a > b, a <= b, a >= b])


def test_uint64_is_cast_as_numpy_casts_it(device):
    reals = np.float64([0, 0.9, 7.5, 2.0**53, TOP - 1024, TOP, TOP + 2048, 2**64 - 2048])
    text = f"f = Cast<to=1>(x); d = Cast<to=11>(x); i = Cast<to=6>(x); b = Cast<to=9>(x); u = Cast<to={UINT64}>(r)"
    expected = {"f": np.float32(WHOLE), "d": np.float64(WHOLE), "i": WHOLE.astype(np.int32), "b": WHOLE != 0}
    assert_exact(Case(text, x=WHOLE, r=reals), device, **expected, u=np.uint64(reals))


def retyped(case, old, new, change):
    """The case with its operands of one type changed."""
    arrays = {name: change(a).astype(new) if a.dtype == old else a for name, a in case.arrays.items()}
    return Case(case.text, opset=case.opset, oracle=case.oracle, keep=case.keep, **arrays)


@pytest.mark.parametrize(
    "text",
    [
        "ReduceMax(x)",
        "ArgMax(x)",
        "v, y = TopK(x, K)",
        "Unique(x)",
        "Abs(x)",
        "Pow(x, x)",
        'Resize<mode="linear">(x, , , K)',
        'ScatterElements<reduction="max">(x, I, x)',
    ],
)
def test_an_operator_that_would_take_uint64_for_signed_refuses_it(text):
    with pytest.raises(binding.Error, match="input 'x' is uint64, which this operator does not support"):
        run(Case(text, x=WHOLE, K=[2], I=np.arange(len(WHOLE))))


def test_uint64_is_moved_whole(device):
    text = "g = Gather(x, I); p = Pad(g, PADS, FILL); s = ScatterElements(p, AT, u); Tile(s, TWICE)"
    case = Case(text, x=WHOLE, I=[13, 9, 1], PADS=[1, 1], FILL=WHOLE[-2], AT=[3], u=WHOLE[10:11], TWICE=[2])
    assert_exact(case, device, y=np.tile(WHOLE[[12, 13, 9, 10, 12]], 2))


def test_a_cast_to_bfloat16_rounds_as_ml_dtypes_does(device):
    high = np.arange(0, 2**16, 3, dtype=np.uint32)[:, None] << 16
    x = (high | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32)
    with np.errstate(invalid="ignore"):
        expected = np.float32(x.astype(bfloat16))
    found = run(Case(f"y = Cast<to={BFLOAT16}>(x); wide = Cast<to=1>(y)", x=x, keep=["y"]), device)
    np.testing.assert_array_equal(np.float32(found["y"]), expected)
    np.testing.assert_array_equal(found["wide"], expected)


def test_the_operator_cases_give_in_bfloat16_what_they_give_in_float32():
    """Both get the same, rounded operands. ONNX fixes some types, as of Resize's scales, so not all can load."""
    compared = 0
    for case in CASES:
        if not any(array.dtype == np.float32 for array in case.arrays.values()):
            continue
        with np.errstate(all="ignore"):
            narrow, wide = (retyped(case, np.float32, new, bfloat16) for new in (bfloat16, np.float32))
        try:
            found = run(narrow)
        except binding.Error as error:
            assert re.search("is b?float(16|32)", str(error)), str(case)  # noqa: PT017
            continue
        with np.errstate(all="ignore"):
            expected = {name: array.astype(found[name].dtype) for name, array in run(wide).items()}
        assert_close(found, expected, 2e-2, str(case))
        compared += 1
    assert compared > 200


@pytest.mark.parametrize("precision", ["default", "fp16"])
@pytest.mark.parametrize("scale", [1, 1e6])
def test_a_network_in_bfloat16_keeps_its_range(device, precision, scale):
    text = "a = Conv<pads=[1,1,1,1]>(x, W); r = Relu(a); p = Flatten(r); m = MatMul(p, V); LayerNormalization(m, G)"
    shapes = {"x": (2, 16, 4, 4), "W": (16, 16, 3, 3), "V": (256, 48), "G": (48,)}
    case = Case(text, **{n: normal(*s, dtype=bfloat16, scale=scale if n == "W" else 1) for n, s in shapes.items()})
    expected = retyped(case, bfloat16, np.float32, np.float32).expected()["y"].astype(bfloat16)
    assert_close(run(case, device, precision), {"y": expected}, 1e-2)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_weights_that_would_vanish_in_float16_stay_wide(device, dtype):
    case = Case(
        "m = MatMul(x, W); LayerNormalization<epsilon=1e-30>(m, G)",
        x=normal(8, 72, dtype=dtype),
        W=normal(72, 48, dtype=dtype, scale=1e-9),
        G=normal(48, dtype=dtype),
    )
    expected = retyped(case, dtype, np.float32, np.float32).expected()["y"].astype(dtype)
    assert_close(run(case, device, "fp16"), {"y": expected}, 1e-2)


def test_weights_too_many_to_fold_may_pass_the_range_of_float16(device):
    case = Case("w = Mul(A, B); MatMul(x, w)", x=(16, 1040), A=normal(1040, 1, scale=300), B=normal(1, 1040, scale=300))
    assert_close(run(case, device, "fp16"), case.expected(), 1e-2)


def test_the_command_reads_and_writes_both_types_as_numpy_does(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.array([1.5, -2, ml_dtypes.finfo(bfloat16).max], bfloat16)
    onnx.save(Case("y = Neg(x); v = BitwiseNot(u)", x=x, u=WHOLE).model(), "m.onnx")
    np.save("x.npy", x)
    np.save("u.npy", WHOLE)
    cli("run", "m.onnx", "--input=x=x.npy", "--input=u=u.npy", "--output=y.npz")
    with np.load("y.npz") as outputs:
        assert outputs["y"].view(bfloat16).tolist() == (-x).tolist()
        np.testing.assert_array_equal(outputs["v"], ~WHOLE, strict=True)


def test_python_takes_a_bfloat16_tensor_of_pytorch_on_the_host(tmp_path):
    torch = pytest.importorskip("torch")
    x = torch.arange(6).reshape(2, 3).bfloat16().T
    onnx.save(Case("Neg(x)", x=np.zeros((3, 2), bfloat16)).model(), tmp_path / "m.onnx")
    assert stoker.load(tmp_path / "m.onnx", "cpu").run({"x": x})["y"].tolist() == (-x).tolist()
