"""The table of operator cases on both executors, with guard bytes around every input and output."""

import re

import onnx
import pytest

import binding
from graphs import GPU_PRODUCT_TOLERANCES, Case, assert_close
from operator_cases import CASES

ON_GPU = [(case, p) for case in CASES for p in (GPU_PRODUCT_TOLERANCES if case.has_product else ["default"])]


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


def test_the_table_and_the_manual_have_every_operator():
    manual = (binding.ROOT / "docs/operators.md").read_text()
    tested = {node.op_type for case in CASES for node in case.nodes if not node.domain}
    standard, exports = manual.split("## Exports made for TensorRT")
    assert set(re.findall(r"`([A-Z]\w+)`", standard)) == tested
    assert all(f"`{node.op_type}`" in exports for case in CASES for node in case.nodes if node.domain)
    assert supported_operators() == tested


def supported_operators():
    """Those of ONNX's operators of which `inspect` knows anything."""
    supported = set()
    for name in {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}:
        try:
            reasons = [entry["reason"] for entry in binding.inspect(Case(f"{name}()").model())["unsupported"]]
        except binding.Error as error:
            reasons = [error.message]
        if not any("no such operator" in reason for reason in reasons):
            supported.add(name)
    return supported
