"""The table of operator cases again, with sizes that vary: by the data on both executors, and by the inputs on a GPU.

Every tensor is then a corner of a larger one that is full of poison, so a rule that takes a bound for a size shows.
"""

import re

import numpy as np
import pytest
from onnx import helper, numpy_helper

import binding
from graphs import Case, assert_close, attributes, uniform
from operator_cases import CASES
from random_cases import KINDS, random_case

# The reasons that the manual gives for a build that cannot serve sizes that vary.
RIGID = re.compile(r"the same (size|shape) in every run|depends on the values of the model's inputs|must be a constant")
CHOICES = {"first": lambda rank: range(min(rank, 1)), "last": lambda rank: range(2 * (rank > 2), rank), "all": range}
WITH_INPUTS = [case for case in CASES if any(max(array.shape, default=0) > 1 for array in case.inputs.values())]


def varying_axes(array, choice):
    """An axis of 1 may be meant to broadcast."""
    return [axis for axis in CHOICES[choice](array.ndim) if array.shape[axis] > 1]


def cut_by_the_data(case, choice):
    """The case's model behind a Slice of each input, and inputs for it. None if no axis would vary."""
    model, inputs = case.model(), dict(case.inputs)
    graph = model.graph
    for declared in list(graph.input):
        name, array = declared.name, case.inputs[declared.name]
        if not (axes := varying_axes(array, choice)):
            continue
        margins = [(0, (3 + axis) * (axis in axes)) for axis in range(array.ndim)]
        del inputs[name]
        inputs[f"{name}_all"] = np.pad(array, margins, constant_values=np.nan if array.dtype.kind == "f" else 99)
        inputs[f"{name}_ends"] = np.int64([array.shape[axis] for axis in axes])
        graph.input.remove(declared)
        for part in (f"{name}_all", f"{name}_ends"):
            element = helper.np_dtype_to_tensor_dtype(inputs[part].dtype)
            graph.input.append(helper.make_tensor_value_info(part, element, inputs[part].shape))
        graph.initializer.append(numpy_helper.from_array(np.zeros(len(axes), np.int64), f"{name}_starts"))
        graph.initializer.append(numpy_helper.from_array(np.int64(axes), f"{name}_axes"))
        parts = [f"{name}_{part}" for part in ("all", "starts", "ends", "axes")]
        graph.node.insert(0, helper.make_node("Slice", parts, [name]))
    return (model, inputs) if inputs.keys() != case.inputs.keys() else None


def runs_when_cut(case, choice, device, least=0):
    if case.opset < 10 or not (made := cut_by_the_data(case, choice)):
        return False
    try:
        found = binding.run(*made, device=device, precision="exact")
    except binding.Error as error:
        if error.status == binding.UNSUPPORTED and RIGID.search(error.message):
            return False
        raise
    assert_close(found, case.expected(), max(least, case.tolerance()), f"of {case} with the {choice} axes cut")
    return True


def check_in_one_build(case, choice, tolerance=0.0):
    """A build that took the cut for a constant would not serve a shorter one."""
    source, inputs = cut_by_the_data(case, choice)
    with binding.Model(source) as model:
        assert_close(model.run(inputs), case.expected(), tolerance)
        model.run({name: array - 1 if name.endswith("_ends") else array for name, array in inputs.items()})
        assert len(model.builds) == 1, model.log


@pytest.mark.parametrize("choice", CHOICES)
def test_sizes_that_the_data_decides_on_the_cpu(choice):
    assert sum(runs_when_cut(case, choice, "cpu") for case in WITH_INPUTS) > len(WITH_INPUTS) // 2


@pytest.mark.parametrize("rule", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("more", [{}, {"exclude_outside": 1, "cubic_coeff_a": -0.5}])
def test_cubic_resizing_from_sizes_that_vary(rule, more):
    text = f"Resize{attributes(mode='cubic', coordinate_transformation_mode=rule, **more)}(x, , , N)"
    for sizes in ([13, 3], [2, 17], [7, 2]):
        check_in_one_build(Case(text, x=(1, 2, 5, 7), N=[1, 2, *sizes]), "last", 1e-4)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_sampling_a_picture_whose_size_varies(mode, padding, aligned):
    case = Case(
        f"GridSample{attributes(mode=mode, padding_mode=padding, align_corners=aligned)}(x, G)",
        x=(1, 2, 5, 3),
        G=uniform(-2.5, 2.5, 1, 6, 7, 2),
    )
    case.oracle = lambda *_: binding.run(case.model(), case.inputs)  # which test_grid_sample.py judges
    check_in_one_build(case, "last")


def runs_flexibly(case, choice, precision, least=0):
    model, dims = case.model(), {}
    for declared in model.graph.input:
        array = case.inputs[declared.name]
        for axis in varying_axes(array, choice):
            name = declared.type.tensor_type.shape.dim[axis].dim_param = f"{declared.name}{axis}"
            dims[name] = (0, 0, 2 * array.shape[axis] + 3)
    if not dims:
        return False
    with binding.Model(model, "cuda", precision, dims) as loaded:
        found = loaded.run(case.inputs, "gpu")
        assert_close(
            found,
            case.expected(),
            max(least, case.tolerance("cuda", precision)),
            f"of {case} with the {choice} axes free",
        )
        return not loaded.stats().specialised


def parts(count):
    """The emulator takes the first part alone."""
    return [pytest.param(WITH_INPUTS[i::count], id=str(i), marks=[pytest.mark.heavy] * (i > 0)) for i in range(count)]


@pytest.mark.gpu
@pytest.mark.parametrize("cases", parts(24))
def test_sizes_that_the_data_decides_on_the_gpu(cases):
    assert sum(runs_when_cut(case, "last", "cuda") for case in cases) > len(cases) // 4


@pytest.mark.gpu
@pytest.mark.parametrize("cases", parts(24))
@pytest.mark.parametrize(("choice", "precision"), [("first", "fp16"), ("last", "default"), ("all", "exact")])
def test_flexible_builds(cases, choice, precision):
    assert sum(runs_flexibly(case, choice, precision) for case in cases) > len(cases) // 4


@pytest.mark.parametrize("kind", KINDS)
def test_random_graphs_with_sizes_that_the_data_decides(kind):
    assert sum(runs_when_cut(random_case(kind, seed), list(CHOICES)[seed % 3], "cpu", 1e-4) for seed in range(90)) > 5


@pytest.mark.gpu
def test_random_graphs_in_flexible_builds():
    cases = [(random_case(kind, seed), list(CHOICES)[seed]) for kind in KINDS for seed in (1, 2)]
    cases = cases[::3] if binding.EMULATED else cases
    assert sum(runs_flexibly(case, choice, "exact", 1e-4) for case, choice in cases) > 1
