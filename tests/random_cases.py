"""Seeded random graphs. A seed gives the same Case on every machine.

Each method of Builder adds a node or a few to a value, or gives up with False if the value does not suit it. All keep
values near 1 and are continuous, so that rounding stays small however they are chained.
"""

import math
from random import Random

import numpy as np

from graphs import Case, attributes, normal, uniform

MAX_ELEMENTS = 6000
ROUND_CHANNELS, ODD_CHANNELS = [8, 16, 24, 32], [1, 2, 3, 5, 12, 19]


class Builder:
    def __init__(self, seed, dtype):
        self.random, self.dtype = Random(seed), dtype
        self.lines, self.operands, self.shapes = [], {}, {}

    def case(self, **keywords):
        return Case("; ".join(self.lines), **keywords, **self.operands)

    def between(self, low, high, count=None):
        return self.random.randint(low, high) if count is None else [self.between(low, high) for _ in range(count)]

    def pick(self, *choices):
        return self.random.choice(choices)

    def channels(self):
        return self.random.choice(self.pick(ROUND_CHANNELS, ODD_CHANNELS))

    def constant(self, operand):
        name = f"C{len(self.operands)}"
        self.operands[name] = operand
        return name

    def input(self, shape, scale=1.0):
        name = f"x{len(self.operands)}"
        self.operands[name], self.shapes[name] = normal(*shape, dtype=self.dtype, scale=scale), tuple(shape)
        return name

    def weights(self, shape, depth=1):
        scale = depth**-0.5
        return (
            self.input(shape, scale)
            if self.between(0, 7) == 0
            else self.constant(normal(*shape, dtype=self.dtype, scale=scale))
        )

    def add(self, operator, inputs, *shapes, **settings):
        names = [f"v{len(self.lines)}_{i}" for i in range(len(shapes))]
        self.lines.append(f"{', '.join(names)} = {operator}{attributes(**settings)}({', '.join(inputs)})")
        self.shapes.update(zip(names, map(tuple, shapes), strict=True))
        return names[-1]

    def axis(self, shape):
        return self.between(-len(shape), len(shape) - 1)

    def window(self, sizes, dilate=True):
        """The attributes of a window that fits, and the sizes of its output."""
        settings, output = {"kernel_shape": [], "strides": [], "dilations": [], "pads": [0] * 2 * len(sizes)}, []
        plain = self.between(0, 2) == 0
        for i, size in enumerate(sizes):
            span = math.inf
            while size + settings["pads"][i] + settings["pads"][i + len(sizes)] < span:
                kernel, stride, dilation = self.between(1, 4), self.pick(1, 1, 2, 3), self.pick(1, 1, 2)
                pads = self.between(0, kernel - 1, 2)
                if plain:
                    kernel, stride, pads = 3, 1, [1, 1]
                dilation = dilation if dilate and not plain and size > 2 else 1
                settings["pads"][i :: len(sizes)] = pads
                span = (kernel - 1) * dilation + 1
            for name, value in (("kernel_shape", kernel), ("strides", stride), ("dilations", dilation)):
                settings[name].append(value)
            output.append((size + sum(pads) - span) // stride + 1)
        return settings, output

    def groups(self, channels):
        """A number of groups, and the filters of each."""
        groups = self.pick(1, 1, channels, self.pick(*(n for n in range(1, channels + 1) if channels % n == 0)))
        return groups, self.channels() if groups < 3 else self.pick(1, 1, 2)

    def conv(self, x, shape):
        if not 3 <= len(shape) <= 5:
            return False
        settings, sizes = self.window(shape[2:]) if self.between(0, 2) else ({}, shape[2:])
        kernel = settings.get("kernel_shape", [1] * len(sizes))
        groups, filters = self.groups(shape[1])
        depth = [shape[1] // groups, *kernel]
        inputs = [x, self.weights([groups * filters, *depth], math.prod(depth)), self.weights([groups * filters])]
        self.drop_optional(inputs)
        return self.add("Conv", inputs, [shape[0], groups * filters, *sizes], group=groups, **settings)

    def drop_optional(self, inputs):
        if self.between(0, 2) == 0:
            self.shapes.pop(inputs[-1], None)
            del self.operands[inputs.pop()]

    def conv_transpose(self, x, shape):
        if not 3 <= len(shape) <= 5:
            return False
        rank = len(shape) - 2
        kernel, strides, dilations = self.between(1, 4, rank), self.between(1, 3, rank), self.between(1, 2, rank)
        extra = [self.between(0, stride - 1) for stride in strides]
        pads = [self.between(0, (k - 1) // 2) for k in kernel * 2]
        full = (np.array(shape[2:]) - 1) * strides + (np.array(kernel) - 1) * dilations + 1 + extra
        groups, filters = self.groups(shape[1])
        inputs = [x, self.weights([shape[1], filters, *kernel], shape[1] / groups), self.weights([groups * filters])]
        self.drop_optional(inputs)
        result = [shape[0], groups * filters, *(full - pads[:rank] - pads[rank:]).tolist()]
        settings = {"strides": strides, "dilations": dilations, "pads": pads, "output_padding": extra}
        return self.add("ConvTranspose", inputs, result, group=groups, **settings)

    def matmul(self, x, shape):
        columns, batch = self.channels(), [self.pick(1, n) for n in shape[self.between(0, len(shape)) : -2]]
        return self.add("MatMul", [x, self.weights([*batch, shape[-1], columns], shape[-1])], [*shape[:-1], columns])

    def gemm(self, x, shape):
        if len(shape) != 2:
            x, shape = self.add("Flatten", [x], flat := [shape[0], math.prod(shape[1:])]), flat
        flip_a, flip_b, columns = self.between(0, 1), self.between(0, 1), self.channels()
        rows, depth = shape[::-1] if flip_a else shape
        b = self.weights([columns, depth] if flip_b else [depth, columns], depth)
        inputs = [x, b, self.weights(self.pick([columns], [rows, 1], [rows, columns], [1]))]
        self.drop_optional(inputs)
        settings = {"transA": flip_a, "transB": flip_b, "alpha": self.pick(1.0, 0.5), "beta": self.pick(1.0, -0.5)}
        return self.add("Gemm", inputs, [rows, columns], **settings)

    def pool(self, x, shape):
        if not 3 <= len(shape) <= 5:
            return False
        if self.between(0, 4) == 0:
            return self.add(self.pick("GlobalAveragePool", "GlobalMaxPool"), [x], shape[:2] + (1,) * len(shape[2:]))
        settings, sizes = self.window(shape[2:])
        if self.between(0, 1):
            return self.add("MaxPool", [x], [*shape[:2], *sizes], **settings)
        return self.add("AveragePool", [x], [*shape[:2], *sizes], count_include_pad=self.between(0, 1), **settings)

    def resize(self, x, shape):
        if len(shape) != 4:
            return False
        scales = [1, 1, *self.between(1, 3, 2)]
        inputs = [x, "", self.constant(np.float32(scales))]
        return self.add("Resize", inputs, np.multiply(shape, scales).tolist(), mode=self.pick("nearest", "linear"))

    def unary(self, x, shape):
        operator = self.pick("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSwish", "Neg", "Identity", "Softmax")
        result = self.add(operator, [x], shape, axis=self.axis(shape) if operator == "Softmax" else None)
        return self.add("Mul", [x, result], shape) if operator == "Sigmoid" and self.between(0, 1) else result

    def binary(self, x, shape):
        fitting = [
            n for n, s in self.shapes.items() if len(s) == len(shape) and np.all(np.isin(s, 1) | np.equal(s, shape))
        ]
        other = self.pick(*fitting, None)
        other = other or self.weights([self.pick(1, n) for n in shape[self.between(0, len(shape) - 1) :]])
        operator = self.pick("Add", "Add", "Mul", "Max", "Min")
        return self.add(operator, self.random.sample([x, other], 2), shape)

    def norm(self, x, shape):
        if len(shape) < 2:
            return False
        parameters = [self.constant(uniform(0.5, 1.5, shape[1], dtype=self.dtype)) for _ in range(4)]
        return self.add("BatchNormalization", [x, *parameters], shape)

    def reduce(self, x, shape):
        axes = self.random.sample(range(len(shape)), self.between(1, min(2, len(shape))))
        keep = int(len(axes) == len(shape) or self.between(0, 2) > 0)
        result = [1 if i in axes else n for i, n in enumerate(shape) if keep or i not in axes]
        operator = self.pick("ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp")
        return self.add(operator, [x, self.constant(axes)], result, keepdims=keep)

    def transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        return self.add("Transpose", [x], [shape[i] for i in order], perm=order)

    def reshape(self, x, shape):
        kept = self.between(0, len(shape) - 1)
        result, rest = list(shape[:kept]), math.prod(shape[kept:])
        for _ in range(self.between(0, max(4 - kept, 0))):
            result.append(self.pick(*(n for n in range(1, min(rest, 32) + 1) if rest % n == 0)))
            rest //= result[-1]
        return self.add("Reshape", [x, self.constant([0] * kept + result[kept:] + [-1])], [*result, rest])

    def slice(self, x, shape):
        axis, step = self.axis(shape), self.pick(1, 1, 2, 3, -1, -2)
        start, end = self.between(-shape[axis] - 1, shape[axis] + 1, 2)
        count = len(range(shape[axis])[start:end:step])
        inputs = count and [x, *(self.constant([value]) for value in (start, end, axis, step))]
        return inputs and self.add("Slice", inputs, resized(shape, axis, count))

    def split(self, x, shape):
        axis = self.pick(min(1, len(shape) - 1), self.axis(shape))
        if shape[axis] < 2:
            return False
        first = self.pick(shape[axis] // 2, self.between(1, shape[axis] - 1))
        sizes = [first, shape[axis] - first]
        return self.add("Split", [x, self.constant(sizes)], *(resized(shape, axis, n) for n in sizes), axis=axis)

    def concat(self, x, shape):
        axis = self.pick(min(1, len(shape) - 1), self.axis(shape))
        fitting = [n for n, s in self.shapes.items() if len(s) == len(shape) and resized(s, axis, shape[axis]) == shape]
        inputs = [x, *self.random.choices(fitting, k=self.between(1, 3))]
        self.random.shuffle(inputs)
        return self.add("Concat", inputs, resized(shape, axis, sum(self.shapes[n][axis] for n in inputs)), axis=axis)

    def pad(self, x, shape):
        axis, mode = self.axis(shape), self.pick("constant", "constant", "edge", "reflect")
        pads = self.between(0, min(2, shape[axis] - 1), 2)
        inputs = [x, self.constant(pads), "", self.constant([axis])]
        return self.add("Pad", inputs, resized(shape, axis, shape[axis] + sum(pads)), mode=mode)

    def gather(self, x, shape):
        axis = self.axis(shape)
        indices = self.between(-shape[axis], shape[axis] - 1, self.between(1, 5))
        return self.add("Gather", [x, self.constant(indices)], resized(shape, axis, len(indices)), axis=axis)

    def tile(self, x, shape):
        repeats = resized([1] * len(shape), self.axis(shape), self.between(2, 3))
        return self.add("Tile", [x, self.constant(list(repeats))], np.multiply(shape, repeats).tolist())


def resized(shape, axis, size):
    result = list(shape)
    result[axis] = size
    return tuple(result)


MOVES = ["transpose", "reshape", "slice", "split", "concat", "concat", "pad", "gather", "tile"]
LAYERS = ["conv", "conv", "conv", "pool", "unary", "unary", "binary", "binary", "norm", "concat", "split", "resize"]
# What a kind of graph is made of, and its most nodes.
KINDS = {
    "network": ([*LAYERS, *LAYERS, "conv_transpose", "slice", "pad"], 12),
    "half": ([*LAYERS, "transpose", "matmul", "reduce"], 5),
    "moves": ([*MOVES, "binary"], 8),
    "mixed": ([*LAYERS, *MOVES, "conv_transpose", "matmul", "gemm", "reduce", "reduce"], 10),
    **{name: ([name], 1) for name in ("conv", "conv_transpose", "matmul", "gemm", "pool", "reduce")},
}


def random_case(kind, seed):
    builder = Builder(f"{kind} {seed}", np.float16 if kind == "half" else np.float32)
    methods, most = KINDS[kind]
    spatial = 2 if kind == "network" else builder.pick(1, 2, 2, 3)
    x = builder.input([builder.pick(1, 1, 2), builder.channels(), *builder.between(1, 16 // spatial + 1, spatial)])
    count = builder.between((most + 1) // 2, most)
    while count:
        small = [name for name, shape in builder.shapes.items() if math.prod(shape) <= MAX_ELEMENTS and name[0] == "v"]
        source = builder.pick(*small[-1:] * (len(small) + 1), *small, x)
        count -= bool(getattr(builder, builder.pick(*methods))(source, builder.shapes[source]))
    return builder.case(keep=[name for name in builder.shapes if builder.between(0, 15) == 0])
