"""Every combination of the attributes that decide an operator's geometry. Both executors share that code."""

import itertools

import numpy as np
import pytest

import binding
from graphs import Case, assert_close, attributes, integers, normal

RULES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
SAMPLERS = [
    *({"nearest_mode": rounding} for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    *({"mode": mode, "antialias": antialias} for mode in ("linear", "cubic") for antialias in (0, 1)),
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
]
PADDINGS = [{"auto_pad": mode} for mode in ("VALID", "SAME_UPPER", "SAME_LOWER")] + [
    {"pads": pads} for pads in ([0, 0], [1, 0], [1, 1])
]


def check(case, tolerance=0.0, device="cpu"):
    assert_close(
        binding.run(case.model(), case.inputs, device=device, threads=1), case.expected(), tolerance, str(case)
    )


@pytest.mark.heavy
@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: attributes(**sampler))
@pytest.mark.parametrize("rule", RULES)
def test_resize_is_the_references_on_odd_sizes(rule, sampler, device):
    operator = f"Resize{attributes(coordinate_transformation_mode=rule, **sampler)}"
    region = [0.13, -0.21, 0.77, 1.09]  # which only tf_crop_and_resize reads
    for sizes in ([13, 3], [2, 17], [5, 7]):
        check(Case(f"{operator}(x, R,, N)", x=(5, 11), R=region, N=sizes, oracle="reference"), device=device)
    check(Case(f"{operator}(x, R, S)", x=(5, 12), R=region, S=[3.0, 0.25], oracle="reference"), device=device)


@pytest.mark.parametrize("sampler", SAMPLERS[:4], ids=lambda sampler: attributes(**sampler))
def test_the_resize_rule_that_the_reference_lacks_is_onnx_runtimes(sampler):
    operator = f"Resize{attributes(coordinate_transformation_mode='tf_half_pixel_for_nn', **sampler)}"
    check(Case(f"{operator}(x, E, E, N)", x=(1, 1, 5, 11), E=np.float32([]), N=[1, 1, 14, 4], opset=11))


@pytest.mark.parametrize("padding", PADDINGS, ids=str)
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
def test_pools_place_their_windows(operator, padding):
    for size, kernel, stride, ceil in itertools.product((4, 5, 6), (2, 3), (1, 2, 3), (0, 1)):
        if "auto_pad" in padding and (ceil or stride > kernel):
            continue
        for counted in (0, 1) if operator == "AveragePool" else (None,):
            settings = {"kernel_shape": [kernel], "strides": [stride], "ceil_mode": ceil, "count_include_pad": counted}
            check(Case(f"{operator}{attributes(**settings, **padding)}(x)", x=(1, 2, size)))


@pytest.mark.parametrize("padding", PADDINGS, ids=str)
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_convolutions_place_their_windows(operator, padding):
    for size, kernel, stride in itertools.product((4, 5, 6), (1, 2, 3, 4), (1, 2, 3)):
        if operator == "Conv" or "auto_pad" not in padding or stride <= kernel:
            check(Case(f"{operator}{attributes(strides=[stride], **padding)}(x, W)", x=(1, 2, size), W=(2, 2, kernel)))


@pytest.mark.parametrize("step", [-3, -1, 1, 2, 2**62])
def test_slice_clamps_its_bounds(step):
    bounds = [-(2**63), -6, -5, -1, 0, 1, 4, 5, 2**31 - 2]
    for start, end in itertools.product(bounds, bounds):
        check(Case("Slice(x, B, E, A, S)", x=np.arange(5), B=[start], E=[end], A=[0], S=[step]))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_continues_a_row_past_its_own_length(mode):
    for size, before, after in itertools.product((1, 2, 4), (0, 1, 9), (0, 3, 8)):
        check(Case(f'Pad<mode="{mode}">(x, P)', x=(size,), P=[before, after], oracle=lambda x, p: np.pad(x, p, mode)))


def test_regions_of_every_size_are_onnx_runtimes():
    corners = normal(60, 4, scale=9)
    for mode, rule, ratio in itertools.product(("avg", "max"), ("half_pixel", "output_half_pixel"), (0, 1, 3)):
        settings = {"mode": mode, "coordinate_transformation_mode": rule, "sampling_ratio": ratio}
        text = f"RoiAlign{attributes(output_height=3, output_width=2, **settings)}(x, r, i)"
        check(Case(text, x=(2, 2, 5, 6), r=lambda random: np.sort(corners(random)), i=integers(0, 1, 60)), 1e-4)


@pytest.mark.parametrize("length", [1, 2, 8, 13, 64, 143, 400, 4096])
def test_a_transform_of_any_length_is_numpys(length):
    def oracle(x, _):
        spectrum = np.fft.ifft(x @ [1, 1j], axis=0)
        return np.stack([spectrum.real, spectrum.imag], -1)

    check(Case("DFT<inverse=1>(x,, A)", x=normal(length, 3, 2, dtype=np.float64), A=0, oracle=oracle))


def test_determinants_of_singular_and_large_matrices():
    for x in (np.float64([[0, 1, 2], [0, 3, 4], [0, 5, 7]]), np.eye(5)[::-1], normal(2, 40, 40, dtype=np.float64)):
        check(Case("Det(x)", x=x, oracle=np.linalg.det), 1e-10)


@pytest.mark.heavy
@pytest.mark.parametrize("precision", ["default", "fp16"])
@pytest.mark.parametrize(
    ("operator", "x", "w"),
    [
        ("MatMulInteger", (2, 33, 1025), (1025, 17)),
        ("MatMulInteger", (3, 5, 256), (2, 1, 256, 4)),
        ("MatMulInteger", (700,), (700, 3)),
        ("ConvInteger<pads=[1,1,1,1]>", (2, 100, 6, 7), (5, 100, 3, 3)),
        ("ConvInteger<group=4>", (1, 4, 6, 7), (4, 1, 3, 3)),
        ("ConvInteger", (1, 2, 18, 19), (3, 2, 17, 17)),
    ],
    ids=str,
)
def test_products_of_bytes_are_exact_where_float32_is_not(operator, x, w, precision, device):
    x, w = integers(253, 255, *x, dtype=np.uint8), integers(253, 255, *w, dtype=np.uint8)
    case = Case(f"{operator}(x, W)", x=x, W=w, oracle="reference")
    assert_close(binding.run(case.model(), case.inputs, device=device, precision=precision), case.expected())
