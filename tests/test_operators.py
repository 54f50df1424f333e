"""The table of operator cases on both executors, with guard bytes around every input and output."""

import pytest

import binding
import operator_table
from graphs import GPU_PRODUCT_TOLERANCES, assert_close
from operator_cases import CASES, EMULATED

ON_GPU = [
    pytest.param(case, precision, marks=[pytest.mark.heavy] * (case not in EMULATED))
    for case in CASES
    for precision in (GPU_PRODUCT_TOLERANCES if case.has_product else ["default"])
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_on_the_cpu(case):
    """However much of the inputs the file states, the results are the same, and fit the shapes that loading told."""
    expected = case.expected()
    for dims in ("fixed", "free", "unknown", "constant"):
        with binding.Model(case.model(dims)) as model:
            found = model.run({} if dims == "constant" else case.inputs)
        assert_close(found, expected, case.tolerance(), f"with {dims} inputs")
        for port in model.outputs:
            shape = found[port.name].shape
            assert port.dtype in (None, found[port.name].dtype)
            assert all(isinstance(told, str) or told == n for told, n in zip(port.shape or shape, shape, strict=True))


@pytest.mark.gpu
@pytest.mark.parametrize(("case", "precision"), ON_GPU, ids=str)
def test_on_the_gpu(case, precision):
    expected = case.expected()
    with binding.Model(case.model(), "cuda", precision) as model:
        for memory in binding.MEMORIES:
            found = model.run(case.inputs, memory)
            assert_close(found, expected, case.tolerance("cuda", precision), f"in {memory} memory")


def test_the_manual_lists_the_operators_of_the_code():
    assert operator_table.MANUAL.read_text() == operator_table.manual(), "run tests/operator_table.py"


def test_every_operator_has_a_case():
    tested = {
        (domain, node.op_type) for case in CASES for node in case.nodes for domain in (node.domain or "ai.onnx", "any")
    }
    assert {(domain, name) for domain, name, *_ in operator_table.rows()} - tested == set()
