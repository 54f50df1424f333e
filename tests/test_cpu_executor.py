"""The CPU executor at sizes where it works in several blocks, tiles, kernels and threads, against ONNX Runtime."""

import numpy as np
import pytest

import binding
from graphs import Case, assert_close, integers, normal

PADS = "pads=[1,1,1,1]"
# A product before the one under test leaves its operand in the arena, where it can be multiplied as it lies.
STEM = "a = Conv(x, S); r = Relu(a)"

CASES = [
    # Tiles of positions and of columns, with remainders.
    Case(f"Conv<{PADS}>(x, W, B)", x=(2, 5, 23, 29), W=(270, 5, 3, 3), B=(270,)),
    Case("Conv<strides=[2,3],dilations=[3,2],group=3>(x, w)", x=(2, 12, 61, 67), w=(21, 4, 2, 3)),
    Case(f"{STEM}; Conv<strides=[2,1],group=2>(r, W)", x=(2, 3, 45, 31), S=(24, 3, 1, 1), W=(34, 12, 3, 2)),
    Case(f"{STEM}; Conv<group=4>(r, W)", x=(1, 3, 45, 31), S=(24, 3, 1, 1), W=(20, 6, 1, 1)),
    Case("ConvTranspose<strides=[2,2]>(x, W)", x=(1, 9, 35, 33), W=(9, 11, 3, 3)),
    Case("MatMul(a, b)", a=(3, 1030, 37), b=(3, 37, 19)),
    Case("MatMul(A, b)", A=(70, 300), b=(300, 530)),
    Case("MatMul(a, b)", a=(5, 300, 333), b=(333,)),
    Case("MatMul(a, B)", a=normal(300, 70, dtype=np.float16), B=normal(70, 33, dtype=np.float16)),
    # Thin products.
    Case(f"Conv<{PADS},group=261>(x, W)", x=(1, 261, 19, 21), W=(261, 1, 3, 3)),
    Case("Conv<group=7,strides=[2,1]>(x, w)", x=(2, 14, 47, 45), w=(21, 2, 3, 2)),
    Case(f"{STEM}; Conv<group=32,dilations=[2,2]>(r, W)", x=(1, 3, 41, 39), S=(32, 3, 1, 1), W=(64, 1, 3, 3)),
    # Concatenations, which are split at their seams.
    Case("Concat<axis=1>(a, b, c, a)", a=(90, 1, 37), b=(90, 7, 37), c=(90, 20, 37)),
    Case("c = Concat<axis=1>(a, b); d = Concat<axis=0>(c, e); Exp(d)", a=(700, 3), b=(700, 270), e=(33, 273)),
    Case(f"Concat<axis=1>({', '.join(['a, b'] * 300)})", a=(20, 3), b=(20, 1)),
    Case(f"c = Concat<axis=1>(a, b); Conv<{PADS}>(c, W)", a=(1, 3, 40, 40), b=(1, 18, 40, 40), W=(8, 21, 3, 3)),
    # Short last axes, strides, padding and narrow types.
    Case("Transpose<perm=[0,2,3,1]>(x)", x=integers(0, 255, 2, 3, 150, 301, dtype=np.uint8)),
    Case("Mul(x, y0)", x=(70001, 2), y0=(2,)),
    Case("Slice(x, S, E, A, P)", x=(300, 900), S=[-1, -1], E=[-999, -999], A=[0, 1], P=[-1, -3]),
    Case("Pad(x, P)", x=normal(40, 50, 33, dtype=np.float64), P=[2, 1, 0, 3, 4, 0]),
    Case("Gather(x, i)", x=(500, 300), i=integers(-500, 499, 400)),
    # Reductions along the lanes, across them, and inside other arithmetic.
    Case("Softmax<axis=-1>(x)", x=(130, 1001)),
    Case("Softmax<axis=0>(x)", x=(130, 1001)),
    Case("ReduceMean(x, A)", x=(67, 9, 301), A=[0, 2]),
    Case("ArgMax<axis=1>(x)", x=(70, 777)),
    Case(f"AveragePool<kernel_shape=[3,3],{PADS}>(x)", x=(1, 20, 50, 70)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.text[:60])
def test_a_large_case_is_right_on_any_number_of_threads(case):
    results = []
    for threads, offset in (1, 0), (3, 1):
        with binding.Model(case.model(), threads=threads) as model:
            results.append(model.run(case.inputs, offset=offset))
    assert_close(results[0], case.expected(), case.tolerance())
    np.testing.assert_equal(*results)


def test_a_bad_index_is_reported_from_any_thread():
    case = Case("Gather(x, i)", x=(10,), i=integers(0, 9, 300_000))
    with binding.Model(case.model(), threads=3) as model:
        for place in 0, 150_000, -1:
            indices = case.inputs["i"].copy()
            indices[place] = 10
            with pytest.raises(binding.Error, match="an index is out of range"):
                model.run(case.inputs | {"i": indices})
        assert_close(model.run(case.inputs), case.expected())
