"""Small ONNX models from a line of text, the oracles' results for them, and the comparison.

    Case("a = Conv<pads=[1,1,1,1]>(x, W); Relu(a)", x=(1, 3, 8, 8), W=(4, 3, 3, 3))

Nodes are in ONNX's own syntax. The last may leave out "y =". Every value that no node reads is an output. An operand
with a capital name is a constant, and any other is an input. A tuple is the shape of normal float32 values, a function
draws from the generator that it is given, and numbers and lists are int64 or float32.
"""

import functools
import re
import zlib

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

OPSET = 22
TYPE_TOLERANCES = {"bfloat16": 8e-3, "float16": 4e-3, "float32": 2e-5, "float64": 1e-12}
GPU_PRODUCT_TOLERANCES = {"exact": 0, "default": 5e-3, "fp16": 1e-2}


def normal(*shape, dtype=np.float32, scale=1.0):
    return lambda random: (random.standard_normal(shape) * scale).astype(dtype)


def uniform(low, high, *shape, dtype=np.float32):
    return lambda random: random.uniform(low, high, shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int64):
    """From `low` to `high`, inclusive."""
    return lambda random: random.integers(low, high, shape, endpoint=True).astype(dtype)


def as_array(operand, random):
    if isinstance(operand, tuple):
        operand = normal(*operand)
    if callable(operand):
        return np.asarray(operand(random))
    array = np.asarray(operand)
    plain = not isinstance(operand, np.ndarray | np.generic)
    return array.astype(np.float32) if plain and array.dtype == np.float64 else array


def attributes(**values):
    """The text of a node's attributes. None and empty lists are left out."""

    def spell(value):
        return f'"{value}"' if isinstance(value, str) else str(np.asarray(value).tolist())

    parts = [f"{name}={spell(value)}" for name, value in values.items() if value is not None and np.size(value)]
    return f"<{', '.join(parts)}>" if parts else ""


def field(number, content):
    """A length-delimited field of Protocol Buffers, for files that the onnx package cannot write."""
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


class Case:
    """`keep` names further outputs.

    `oracle` is "reference" where ONNX Runtime departs from the standard, and a function of the operands where
    neither serves, as for an opset that their older releases do not know. It gives "y", or a dict of the outputs.
    """

    def __init__(self, text, *, opset=OPSET, oracle="runtime", keep=(), **operands):
        self.text, self.opset, self.oracle, self.keep, self.operands = text, opset, oracle, keep, operands

    def __str__(self):
        listed = (f"{n}={'x'.join(map(str, a.shape))}:{a.dtype.str[1:]}" for n, a in self.arrays.items())
        return f"{self.text} {' '.join(listed)} opset={self.opset}"

    @functools.cached_property
    def arrays(self):
        random = np.random.default_rng(zlib.crc32(self.text.encode()))
        return {name: as_array(operand, random) for name, operand in self.operands.items()}

    @functools.cached_property
    def nodes(self):
        lines = [line.strip() for line in self.text.split(";")]
        return [onnx.parser.parse_node(line if re.match(r"[\w, ]+=", line) else f"y = {line}") for line in lines]

    @property
    def inputs(self):
        return {name: array for name, array in self.arrays.items() if not name[0].isupper()}

    def model(self, dims="fixed"):
        """The inputs' `dims` are "fixed", "free" or "unknown"; with "constant" they become constants."""
        inputs = {} if dims == "constant" else self.inputs

        def declare(name, array):
            shape = {"fixed": array.shape, "free": [f"{name}{i}" for i in range(array.ndim)], "unknown": None}[dims]
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)

        read = {name for node in self.nodes for name in node.input} - set(self.keep)
        graph = helper.make_graph(
            self.nodes,
            "case",
            [declare(name, array) for name, array in inputs.items()],
            [helper.make_empty_tensor_value_info(n) for node in self.nodes for n in node.output if n and n not in read],
            [numpy_helper.from_array(array, name) for name, array in self.arrays.items() if name not in inputs],
        )
        opsets = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        return helper.make_model(graph, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()], ir_version=10)

    def expected(self):
        """ONNX Runtime's outputs, or those of ONNX's reference where it has no kernel for these types."""
        if callable(self.oracle):
            result = self.oracle(*self.arrays.values())
            return result if isinstance(result, dict) else {"y": result}
        model = self.model()
        names = [output.name for output in model.graph.output]
        if self.oracle == "runtime":
            try:
                return dict(zip(names, runtime_session(model).run(None, self.inputs), strict=True))
            except NoKernel:
                pass
        with np.errstate(all="ignore"):
            return dict(zip(names, ReferenceEvaluator(model).run(None, self.inputs), strict=True))

    def tolerance(self, device="cpu", precision="default"):
        """What the operands' types and the precision allow, beyond the rounding of each output's own type."""
        rounding = max((TYPE_TOLERANCES.get(array.dtype.name, 0) for array in self.arrays.values()), default=0)
        return max(rounding, GPU_PRODUCT_TOLERANCES[precision] if device == "cuda" and self.has_product else 0)

    @property
    def has_product(self):
        return any(re.search("Conv|Gemm|MatMul|Einsum|Attention|RNN|GRU|LSTM", node.op_type) for node in self.nodes)


def runtime_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def assert_close(found, expected, tolerance=0.0, context=""):
    """Compares dicts of outputs element by element, since a norm would hide one wrong corner.

    A real may be off by the tolerance times the sum of its own size and the output's typical size.
    """
    assert list(found) == list(expected)
    for name, array in expected.items():
        wanted, where = np.asarray(array), f"output {name} {context}"
        assert (found[name].dtype, found[name].shape) == (wanted.dtype, wanted.shape), where
        if wanted.dtype.name not in TYPE_TOLERANCES:
            np.testing.assert_array_equal(found[name], wanted, err_msg=where)
            continue
        relative, wanted = max(tolerance, TYPE_TOLERANCES[wanted.dtype.name]), wanted.astype(np.float64)
        sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
        typical = np.quantile(sizes, 0.8) if sizes.size else 0.1
        np.testing.assert_allclose(found[name].astype(np.float64), wanted, relative, relative * typical, err_msg=where)
