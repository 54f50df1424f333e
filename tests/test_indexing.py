"""Scatters, running totals, Unique and Einsum at the sizes and in the forms that one case each cannot cover."""

import itertools

import numpy as np
import pytest

import binding
from graphs import Case, assert_close, attributes, integers, normal

MERGES = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def check(case, device="cpu"):
    assert_close(binding.run(case.model(), case.inputs, device=device), case.expected(), context=str(case))


def scatter_rows(merge):
    def oracle(x, indices, updates):
        y = x.copy()
        if merge == "none":
            y[indices[:, 0]] = updates  # NumPy assigns in order
        else:
            MERGES[merge].at(y, indices[:, 0], updates)
        return y

    return oracle


@pytest.mark.parametrize("merge", ["none", *MERGES])
@pytest.mark.parametrize("dtype", [np.int8, np.int64, bool])
def test_scatters_merge_every_update_of_a_place(merge, dtype):
    for places, count in itertools.product((1, 7, 400), (0, 1, 32, 33, 65, 1100)):
        low, high = (0, 1) if dtype is bool else (-100, 100)
        x, u = integers(low, high, places, 2, dtype=dtype), integers(low, high, count, 2, dtype=dtype)
        i = integers(-places, places - 1, count, 1)
        check(Case(f'ScatterND<reduction="{merge}">(x, i, u)', x=x, i=i, u=u, oracle=scatter_rows(merge)))


@pytest.mark.heavy
@pytest.mark.parametrize("merge", ["none", "add"])
def test_a_large_scatter_is_quick_and_the_same_in_every_run(merge, device):
    """Comparing each place with each update would take 10^10 steps."""
    operands = {"x": (100_000, 2), "i": integers(0, 49_999, 100_000, 1), "u": (100_000, 2)}
    case = Case(f'ScatterND<reduction="{merge}">(x, i, u)', **operands, oracle=scatter_rows(merge))
    with binding.Model(case.model(), device) as model:
        runs = [model.run(case.inputs) for _ in range(3)]
    assert_close(runs[0], case.expected())
    assert len({run["y"].tobytes() for run in runs}) == 1


INDEXERS = [
    Case("Gather(x, i)", x=(5, 3), i=[4, 0]),
    Case("ScatterElements(x, i, u)", x=(5,), i=[4, 0], u=(2,)),
    Case("GatherElements(x, i)", x=(5,), i=[4, 0]),
    Case("GatherND(x, i)", x=(5, 3), i=[[4, 0]]),
    Case('ScatterND<reduction="add">(x, i, u)', x=(5,), i=[[4], [0]], u=(2,)),
    Case("TensorScatter(x, u, i)", x=(2, 5, 3), u=(2, 1, 3), i=[4, 0], opset=24, oracle="reference"),
    Case("MaxUnpool<kernel_shape=[2]>(x, i)", x=(1, 1, 2), i=[[[2, 0]]]),
    Case("ReverseSequence(x, i)", x=(4, 2), i=[4, 1]),
    Case("RoiAlign(x, r, i)", x=(5, 1, 3, 3), r=[[0.0, 0, 2, 2]], i=[4]),
    Case("RotaryEmbedding(x, C, S, i)", x=(1, 1, 2, 4), C=(5, 2), S=(5, 2), i=[[4, 0]], opset=23),
    Case("SoftmaxCrossEntropyLoss(x, i)", x=(2, 5), i=[4, 0]),
]


@pytest.mark.parametrize(
    "case", [pytest.param(case, id=case.text, marks=[pytest.mark.heavy] * (i > 1)) for i, case in enumerate(INDEXERS)]
)
def test_an_index_out_of_range_fails_its_own_run_alone(case, device):
    with binding.Model(case.model(), device) as model:
        for wrong in (5, -6, 2**32, -(2**63)):
            indices = case.inputs["i"].copy()
            indices.flat[0] = wrong
            with pytest.raises(binding.Error, match=rf"\({case.nodes[0].op_type}\): .*(out of range|the cache's end)"):
                model.run(case.inputs | {"i": indices})
            assert_close(model.run(case.inputs), case.expected())


def test_assigning_through_a_mask_takes_any_number_of_updates():
    """As PyTorch exports x[x < t] *= 2."""
    text = "m = Less(x, t); n = NonZero(m); i = Transpose(n); g = GatherND(x, i); u = Add(g, g); ScatterND(x, i, u)"
    for threshold in (-9.0, -1.0, 9.0):
        check(Case(text, x=(9, 11), t=threshold, oracle=lambda x, t: np.where(x < t, 2 * x, x)))


@pytest.mark.parametrize("length", [1, 2, 64, 65, 80, 1025, 1040, 20_000])
def test_running_sums_are_exact_at_every_level(length):
    for exclusive, reverse in itertools.product((0, 1), (0, 1)):
        text = f"CumSum{attributes(exclusive=exclusive, reverse=reverse)}(x, A)"
        check(Case(text, x=integers(-(2**40), 2**40, 2, length, 3), A=1))


@pytest.mark.parametrize("ordered", [0, 1])
def test_unique_finds_elements_and_slices(ordered):
    for shape, axis in [((1,), None), ((40, 50), None), ((70, 5), 0), ((2, 90, 3), 1), ((3, 1, 9), -1)]:
        x = integers(0, 300 if axis is None else 1, *shape)
        check(Case(f"y, f, i, c = Unique{attributes(axis=axis, sorted=ordered)}(x)", x=x))


SIZES = {"i": 2, "j": 3, "k": 4, "l": 5, "B": 2, "o": 1, "z": 0}
EQUATIONS = (
    "ii ii->i ij-> ij->ji i,j i,i ij,ij->ij ij,jk Bij,Bjk->kBi ijk,kjl->li ij,jk,kl,l ij,kl ijj,jk->k ,ij "
    "io,ok iz,zk iz->i Bi,Bj,Bk->Bijk ijk,jl,kl->il ijklB,Blkji->B"
)


@pytest.mark.parametrize("equation", EQUATIONS.split())
def test_einsum_is_numpys(equation):
    terms = equation.partition("->")[0].split(",")
    for dtype in (np.float32, np.float64):
        operands = {f"x{n}": normal(*(SIZES[c] for c in term), dtype=dtype) for n, term in enumerate(terms)}
        text = f'Einsum<equation="{equation}">({", ".join(operands)})'
        check(Case(text, **operands, oracle=lambda *arrays: np.einsum(equation, *arrays)))


@pytest.mark.parametrize("equation", ["...ij,...jk", "...ij,...jk->k...", "a...j,...jk->...ka"])
def test_einsum_broadcasts(equation):
    for a, b in [((2, 3, 3, 5), (3, 5, 2)), ((2, 1, 3, 5), (3, 5, 2)), ((2, 3, 4, 1), (5, 2))]:
        check(Case(f'Einsum<equation="{equation}">(a, b)', a=a, b=b, oracle=lambda a, b: np.einsum(equation, a, b)))


@pytest.mark.parametrize(
    ("equation", "words"),
    [
        ("ij,jk,kl", "malformed at ',kl'"),
        ("ij", "fewer terms"),
        ("ijk,jk", "3 axes, and its input has 2"),
        ("ij,jk->iz", "one that no input has"),
        ("i1,jk", "malformed at '1,jk'"),
        ("ij,ik", "differ: 2 and 3"),
    ],
)
def test_a_wrong_equation_is_refused_with_its_fault(equation, words):
    with pytest.raises(binding.Error, match=words):
        binding.Model(Case(f'Einsum<equation="{equation}">(a, b)', a=(2, 3), b=(3, 4)).model())


@pytest.mark.parametrize("x", [0.0, 2.0])
def test_nonzero_of_a_scalar_has_no_rows(x):
    """As ONNX's text says; ONNX Runtime gives it one."""
    case = Case("NonZero(x)", x=x)
    assert binding.run(case.model(), case.inputs)["y"].shape == (0, x != 0)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_expanded_indices_are_sorted_once(device, reduction):
    """The indices reach only part of the last axis."""
    case = Case(
        f'e = Expand(i, SHAPE); ScatterElements<axis=1, reduction="{reduction}">(x, e, u)',
        x=(2, 50, 64),
        i=lambda random: random.permutation(50)[:40, None] % (50 if reduction == "none" else 9),
        SHAPE=[2, 40, 60],
        u=(2, 40, 60),
    )
    with binding.Model(case.model(), device) as model:
        assert_close(model.run(case.inputs), case.expected(), 1e-5)
        assert model.stats().arena_bytes < 3 * case.inputs["u"].nbytes
