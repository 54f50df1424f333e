"""ONNX's own node tests, on the CPU: each one is either right or refused as unsupported, for a reason listed here."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import binding
from operator_cases import CASES

SUPPORTED = {node.op_type for case in CASES for node in case.nodes if not node.domain}
# What docs/limits.md and docs/operators.md rule out.
LIMITS = re.compile(
    r"is (string|uint64|bfloat16|float[468]e\w+|u?int[24]|a sequence|optional)"
    r"|cast to ONNX's type|reduction is|training.mode|opset \d is"
)
# The suite feeds shapes, axes and the like as inputs, where exporters write constants.
NEEDS_CONSTANTS = re.compile(r"depends on the values of the model's inputs|must be (a|the) constant")
# It counts what ceil_mode adds as padding. ONNX Runtime and PyTorch do not, and test_operator_sweeps.py follows them.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}


def as_arrays(ports, values):
    arrays = (numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v) for v in values)
    return {port.name: array for port, array in zip(ports, arrays, strict=True)}


def with_constants(model, inputs, kept):
    """The model with all but its first `kept` inputs made constants, and the inputs that are left."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    del result.graph.input[kept:]
    result.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in list(inputs.items())[kept:])
    return result, dict(list(inputs.items())[:kept])


def run(model, inputs):
    for kept in range(len(inputs), 0, -1):
        try:
            return binding.run(*with_constants(model, inputs, kept), threads=1)
        except binding.Error as error:
            if not NEEDS_CONSTANTS.search(error.message):
                raise
    return binding.run(*with_constants(model, inputs, 0), threads=1)


def check(test):
    """Whether the test ran."""
    try:
        if not all(port.type.HasField("tensor_type") for port in test.model.graph.input):
            binding.Model(test.model)
        for inputs, outputs in test.data_sets:
            found = run(test.model, as_arrays(test.model.graph.input, inputs))
            for name, wanted in as_arrays(test.model.graph.output, outputs).items():
                rtol, atol = (4e-3, 4e-3) if wanted.dtype == np.float16 else (test.rtol, max(test.atol, 1e-6))
                np.testing.assert_allclose(found[name], wanted, rtol, atol, strict=True)
    except binding.Error as error:
        if error.status != binding.UNSUPPORTED or not LIMITS.search(error.message):
            raise
        return False
    return True


def test_onnx_node_tests():
    """One test for them all, since making the suite takes longer than running it."""
    with warnings.catch_warnings(action="ignore"):
        suite = [test for test in collect_testcases() if {node.op_type for node in test.model.graph.node} <= SUPPORTED]
    suite = [test for test in suite if test.name not in DISPUTED]
    passed, failures = [], []
    for test in suite:
        try:
            passed += [test.name] * check(test)
        except (AssertionError, binding.Error) as error:
            failures.append(f"{test.name}: {' '.join(str(error).split())[:300]}")
    print(f"{len(passed)} of {len(suite)} pass, and {len(suite) - len(passed) - len(failures)} are refused")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    assert len(passed) > 1100
    assert sum(name.startswith("test_gridsample") for name in passed) >= 18
