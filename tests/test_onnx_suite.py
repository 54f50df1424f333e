"""ONNX's own node tests, unedited, through stoker.backend. Each is right or refused, for a reason listed here.

`pytest -s` shows the count and the refusals.
"""

import collections
import functools
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import stoker
import stoker.backend
from graphs import runtime_session

LEAST_SHARE = 0.85
SHARDS = 28
LEFT_OUT = re.compile(r"ai\.onnx\.ml|ai\.onnx\.preview\.training|:Random|:Bernoulli|:Multinomial")
# What docs/limits.md and docs/operators.md rule out.
LIMITS = {
    r"is (float[468]e\w+|u?int[24])": "the type {}",
    r"(\w+) \(.* is uint64, which this operator": "uint64 in {}",
    r"cast to ONNX's type (\d+)": "a cast to ONNX's type {}",
    r"not supported: (BitCast|DequantizePacked|FlexAttention|ImageDecoder|TfIdfVectorizer) \([^)]*\)$": "{}",
    r"opset (\d) is": "opset {}",
}
# It counts what ceil_mode adds as padding. ONNX Runtime and PyTorch do not, and neither does Stoker.
# So it is held to ONNX Runtime's answer, and does not count as passed.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
if np.lib.NumpyVersion(onnx.__version__) < "1.24.0":  # which corrected these answers
    DISPUTED |= {f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")}
    DISPUTED |= {"test_maxunpool_export_with_output_shape"}


def is_counted(test):
    """Whether its inputs and outputs are numeric tensors, and it is not about training, randomness or ai.onnx.ml."""
    graph = test.model.graph
    types = {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)}
    if types & {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING} or "training" in test.name:
        return False
    return not any(LEFT_OUT.search(f"{node.domain}:{node.op_type}") for node in graph.node)


@functools.cache
def suite():
    with warnings.catch_warnings(action="ignore"):
        return [test for test in collect_testcases() if is_counted(test)]


def as_arrays(values):
    return [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v) for v in values]


def outcome(test, device):
    """None if it passes, else why it is refused. The suite's tolerances are too tight for TF32."""
    try:
        model = stoker.backend.prepare(test.model, device, precision="exact", threads=1)
        for inputs, outputs in test.data_sets:
            given = {port.name: array for port, array in zip(test.model.graph.input, as_arrays(inputs), strict=True)}
            answers = runtime_session(test.model).run(None, given) if test.name in DISPUTED else as_arrays(outputs)
            for found, wanted in zip(model.run(given), answers, strict=True):
                # Its float16 answers are rounded after every step, and ours once.
                rtol, atol = (4e-3, 4e-3) if wanted.dtype == np.float16 else (test.rtol, max(test.atol, 1e-6))
                assert found.dtype == wanted.dtype
                if wanted.dtype.name == "bfloat16":
                    np.testing.assert_allclose(np.float32(found), np.float32(wanted), 3e-2, 3e-2, strict=True)
                else:
                    np.testing.assert_allclose(found, wanted, rtol, atol, strict=True)
    except stoker.Error as error:
        for pattern, reason in LIMITS.items():
            if match := re.search(pattern, str(error)):
                return reason.format(match[1])
        raise
    return "an answer that ONNX Runtime disputes" if test.name in DISPUTED else None


def outcomes(tests, device):
    found, failures = {}, []
    for test in tests:
        try:
            found[test.name] = outcome(test, device)
        except (AssertionError, stoker.Error) as error:
            failures.append(f"{test.name}: {' '.join(str(error).split())[:300]}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    return found


def test_most_node_tests_pass_and_the_rest_are_refused_by_name():
    """One test for them all, since making the suite takes longer than running it."""
    reasons = collections.Counter(outcomes(suite(), "CPU").values())
    passed = reasons.pop(None)
    print(f"\nonnx {onnx.__version__}: {passed} of {len(suite())} pass, {passed / len(suite()):.1%}. The others:")
    print("\n".join(f"{count:5} for {reason}" for reason, count in reasons.most_common()))
    assert passed >= LEAST_SHARE * len(suite())


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("shard", range(SHARDS))
def test_the_gpu_passes_the_node_tests_that_the_cpu_does(shard):
    tests = suite()[shard::SHARDS]
    assert outcomes(tests, "CUDA") == outcomes(tests, "CPU")
