"""GridSample and grid_sampler in every mode, on the CPU; operator_cases/exports.py has the GPU's cases."""

import itertools

import numpy as np
import pytest

import binding
from graphs import Case, assert_close, attributes, integers, normal, uniform

MODES, PADDINGS = ["linear", "nearest", "cubic"], ["zeros", "border", "reflection"]
SAMPLERS = list(itertools.product(MODES, PADDINGS, (0, 1)))


def check(case):
    assert_close(binding.run(case.model(), case.inputs, threads=1), case.expected(), context=str(case))


def grid_sample(mode, padding, aligned, **operands):
    return Case(f"GridSample{attributes(mode=mode, padding_mode=padding, align_corners=aligned)}(x, g)", **operands)


def grid_sampler(mode, padding, aligned, **operands):
    numbers = {"interpolation_mode": MODES.index(mode), "padding_mode": PADDINGS.index(padding)}
    return Case(f"mmdeploy.grid_sampler{attributes(align_corners=aligned, **numbers)}(x, g)", **operands)


@pytest.mark.parametrize("sampler", SAMPLERS, ids=str)
def test_grid_sample_is_onnx_runtimes(sampler):
    check(grid_sample(*sampler, x=(2, 3, 5, 7), g=uniform(-5, 5, 2, 6, 9, 2)))
    ties = np.float32(np.mgrid[-24:25, -24:25].T[None] / 8)
    check(grid_sample(*sampler, x=(1, 1, 4, 5), g=ties))
    check(grid_sample(*sampler, x=(2, 2, 6), g=uniform(-1, 1, 2, 5, 1), oracle="reference"))
    check(grid_sample(*sampler, x=(1, 1, 3, 2, 4), g=uniform(-1, 1, 1, 2, 1, 2, 3), oracle="reference"))


@pytest.mark.parametrize("sampler", SAMPLERS, ids=str)
@pytest.mark.parametrize("operator", [grid_sample, grid_sampler])
def test_sampling_is_pytorchs(operator, sampler):
    torch = pytest.importorskip("torch")
    mode, padding, aligned = sampler

    def oracle(x, g):
        name = mode if mode == "nearest" else f"bi{mode}"
        return torch.nn.functional.grid_sample(torch.tensor(x), torch.tensor(g), name, padding, bool(aligned)).numpy()

    shapes = [((5, 7), np.float32), ((1, 2), np.float64), ((3, 4, 5), np.float32)]
    for sizes, dtype in shapes[: 2 if mode == "cubic" else 3]:
        g = uniform(-3, 3, 2, *[4] * len(sizes), len(sizes), dtype=dtype)
        check(operator(*sampler, x=normal(2, 3, *sizes, dtype=dtype), g=g, oracle=oracle))


@pytest.mark.parametrize(
    ("padding", "expected"), [("zeros", [0, 0, 2, 3, 4, 0, 0]), ("reflection", [2, 1, 2, 3, 4, 4, 4])]
)
def test_grid_sampler_rounds_a_tie_away_from_zero_after_padding(padding, expected):
    g = np.float32([[[[x / 2, 0] for x in range(-3, 4)]]])  # from -1.5 to 4.5, in elements
    case = grid_sampler("nearest", padding, 0, x=np.float32([[[[1, 2, 3, 4]]]]), g=g)
    assert binding.run(case.model(), case.inputs)["y"].ravel().tolist() == expected


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("padding", "expected"), [("zeros", [0, 0, 0, 0]), ("border", [1, 1, 3, 3])])
def test_points_far_outside_read_the_padding(mode, padding, expected):
    g = np.float32([[[-np.inf], [-1e30], [1e30], [np.inf], [np.nan]]])
    case = grid_sample(mode, padding, 0, x=np.float32([[[1, 2, 3]]]), g=g)
    assert binding.run(case.model(), case.inputs)["y"].ravel()[:4].tolist() == expected


def test_nearest_keeps_large_integers_whole():
    x = integers(2**60, 2**61, 1, 1, 3)
    check(grid_sample("nearest", "zeros", 1, x=x, g=[[[1.0], [0.0], [-1.0]]], oracle=lambda x, _: x[..., ::-1]))


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("mmdeploy.grid_sampler<padding_mode=3>(x, g)", x=(1, 1, 2, 2), g=(1, 2, 2, 2)), "padding_mode is 3"),
        (Case("GridSample(x, g)", x=(1, 1, 2, 2), g=(1, 2, 2, 3)), "coordinates of a point"),
        (Case("GridSample(x, g)", x=(1, 1, 0, 2), g=(1, 2, 2, 2)), "the input is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_sampled_is_refused_by_name(case, words):
    with pytest.raises(binding.Error, match=words):
        binding.run(case.model(), case.inputs)
