"""Shapes that a model works out from other shapes, as exporters write them, stay formulas and so need no new build."""

import numpy as np
import pytest

import binding
from graphs import Case, assert_close, runtime_session
from test_varying_operators import check_in_one_build

SHAPE = "s = Shape(x);"
REAL = f"{SHAPE} f = Cast<to=1>(s);"
FILL = "n = Cast<to=7>(r); c = ConstantOfShape(n); t = ReduceSum<keepdims=0>(x); Add(c, t)"


def real(steps, **constants):
    """`steps` make the sizes r of a result from those of x, which are f."""
    return Case(f"{REAL} {steps}; {FILL}", x=(21, 10), **constants)


CASES = {
    "pads of F.pad": Case(
        f"{SHAPE} m = Mod(s, THREE); l = Concat<axis=0>(m, s); p = Reshape(l, PAIRS);"
        "r = Slice(p, LAST, FAR, ZERO, LAST);"
        "t = Transpose(r); pads = Reshape(t, LAST); Pad(x, pads)",
        x=(7, 5),
        THREE=3,
        PAIRS=[-1, 2],
        LAST=[-1],
        FAR=[1 - 2**63],
        ZERO=[0],
    ),
    "the last of a row": Case("l = Slice(x, LAST, END, LAST); Div(x, l)", x=(7, 5), LAST=[-1], END=[2**63 - 1]),
    "a product": Case(f"{SHAPE} n = ReduceProd(s); Reshape(x, n)", x=(7, 5)),
    "a square": Case(
        f"{SHAPE} n = ReduceMax(s); e = Tile(n, TWO); p = Sub(e, s); q = Concat<axis=0>(p, p); Pad(x, q)",
        x=(7, 5),
        TWO=[2],
    ),
    "an assignment": Case(
        f"{SHAPE} n = ScatterND(s, AT, NEW); z = ReduceSum(x, I); Expand(z, n)",
        x=(7, 5),
        AT=[[1]],
        NEW=[4],
        I=[1],
    ),
    "through int32": Case(
        f"{SHAPE} i = Cast<to=6>(s); j = Gather(i, SWAP); n = Cast<to=7>(j); Reshape(x, n)", x=(7, 5), SWAP=[1, 0]
    ),
    "a real range": Case(
        f"{REAL} n = Gather(f, LAST); r = Range(ZERO, n, ONE); Mul(x, r)",
        x=(7, 5),
        LAST=1,
        ZERO=0.0,
        ONE=1.0,
        oracle="reference",
    ),
    "a ceiling": real("d = Div(f, SEVEN); r = Ceil(d)", SEVEN=7.0),
    "a window's count": real("a = Sub(f, K); d = Div(a, S); e = Add(d, S); r = Floor(e)", K=5.0, S=3.0),
    "truncation below zero": real("a = Sub(f, K); d = Div(a, S); i = Cast<to=7>(d); r = Abs(i)", K=14.0, S=3.0),
    "a half": real("h = Mul(f, H); r = Max(h, TWO)", H=0.5, TWO=2.0),
}
# In float32, 10 * 0.7 is 7, though 0.7 is a little less than it says; 41 / 41 is 1, but (1 / 41) * 41 is not.
ROUNDED = {
    "a tenth": real("r = Mul(f, K)", K=0.7),
    "a quotient multiplied": real("d = Div(f, K); r = Mul(d, K)", K=41.0),
    "a root": real("r = Sqrt(f)"),
}


def run_at_many_shapes(case):
    """Gives how many of them needed a build of their own."""
    oracle, own = runtime_session(case.model("free")), 0
    with binding.Model(case.model("free"), "cuda", dims={"x0": (1, 30, 30), "x1": (1, 30, 30)}) as model:
        for shape in ((21, 10), (1, 2), (14, 15), (2, 29), (8, 7)):
            x = np.random.default_rng(0).random(shape, np.float32)
            assert_close(model.run({"x": x}), {"y": oracle.run(None, {"x": x})[0]}, context=f"at {shape}")
            own += model.stats().specialised
    return own


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_one_flexible_build_serves_every_shape(name):
    assert run_at_many_shapes(CASES[name]) == 0


@pytest.mark.parametrize("name", [name for name in CASES if name != "the last of a row"])  # which may have none
def test_the_sizes_may_come_from_the_data(name):
    check_in_one_build(CASES[name], "all")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ROUNDED)
def test_a_size_that_rounding_decides_is_not_guessed(name):
    assert run_at_many_shapes(ROUNDED[name]) == 5
