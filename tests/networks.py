"""Builds small seeded networks, a node at a time."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Network:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs = [], [], {}

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def input(self, *shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.random.standard_normal(shape, dtype=np.float32)
        return name

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator, *inputs, **attributes):
        self.nodes.append(helper.make_node(operator, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, channels, filters, kernel=1, stride=1, dilation=1, group=1):
        shape = (filters, channels // group, kernel, kernel)
        weights = self.random.standard_normal(shape, dtype=np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))
        bias = self.random.standard_normal(filters, dtype=np.float32)
        window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [kernel // 2 * dilation] * 4}
        return self.node("Conv", x, self.constant(weights), self.constant(bias), group=group, **window)

    def real(self, value):
        return self.constant(np.float32(value))

    def reshape(self, x, *shape):
        return self.node("Reshape", x, self.constant(np.int64(shape)))

    def linear(self, x, channels, columns, bias=True):
        weights = self.random.standard_normal((channels, columns), dtype=np.float32) / np.float32(np.sqrt(channels))
        x = self.node("MatMul", x, self.constant(weights))
        return self.node("Add", self.vector(columns), x) if bias else x

    def vector(self, length):
        return self.constant(self.random.standard_normal(length, dtype=np.float32))

    def silu(self, x):
        return self.node("Mul", x, self.node("Sigmoid", x))

    def picture(self, channels):
        return self.input(self.pick(1, 1, 2), channels, self.pick(5, 7, 14, 20), self.pick(7, 9, 14, 20))

    def serialise(self, output, shapes=None):
        """`shapes` declares some inputs otherwise than their arrays are, such as with free dimensions."""
        shapes = {name: array.shape for name, array in self.inputs.items()} | (shapes or {})
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, "g", inputs, outputs, self.constants)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
