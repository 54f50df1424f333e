"""Attention and the norms: right in every spelling, at every length and under every mask, and fused on a GPU."""

import math

import numpy as np
import onnxruntime
import pytest

import binding
from networks import Network

TOLERANCES = {"exact": 1e-5, "default": 2e-3, "fp16": 3e-3}
LOWEST = np.finfo(np.float32).min


def error(found, wanted):
    return np.linalg.norm(np.float64(found) - wanted) / np.linalg.norm(wanted)


def oracle(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options).run(None, inputs)[0]


def check(network, output, device, precision):
    """Gives the number of kernels."""
    model = network.serialise(output)
    with binding.Model(model, device, precision) as loaded:
        assert error(loaded.run(network.inputs)[output], oracle(model, network.inputs)) < TOLERANCES[precision]
        return loaded.stats().kernels


# Attention, on [batch, heads, tokens, depth]


def keys_last(n, k):
    return n.node("Transpose", k, perm=[0, 1, 3, 2])


def torchscript(n, q, k, v, mask, depth):
    scores = n.node("Div", n.node("MatMul", q, keys_last(n, k)), n.real(np.sqrt(depth)))
    return n.node("MatMul", n.node("Softmax", n.node("Add", scores, mask), axis=-1), v)


def dynamo(n, q, k, v, mask, depth):
    """Each operand gets the root of the scale, and a row with no key gives zeros."""
    q, k = (n.node("Mul", x, n.real(depth**-0.25)) for x in (q, keys_last(n, k)))
    weights = n.node("Softmax", n.node("Add", n.node("MatMul", q, k), mask), axis=3)
    return n.node("MatMul", n.node("Where", n.node("IsNaN", weights), n.real(0), weights), v)


def paddle(n, q, k, v, mask, depth):
    scores = n.node("MatMul", n.node("Mul", n.real(depth**-0.5), q), keys_last(n, k))
    scores = n.node("Where", n.node("Less", mask, n.real(0)), n.real(-1e4), n.node("Identity", scores))
    return n.node("MatMul", n.node("Dropout", n.node("Softmax", scores, axis=-1)), v)


def mirrored(n, q, k, v, mask, depth):
    """The keys multiply the queries, and the scores are capped."""
    scores = keys_last(n, n.node("MatMul", k, keys_last(n, q)))
    scores = n.node("Mul", n.node("Tanh", n.node("Mul", scores, n.real(0.2 / np.sqrt(depth)))), n.real(5))
    return n.node("MatMul", n.node("Softmax", n.node("Add", mask, scores), axis=-1), v)


SPELLINGS = [torchscript, dynamo, paddle, mirrored]


def padding(n, batch, keys, value):
    mask = n.input(batch, 1, 1, keys)
    n.inputs[mask][...] = np.where(np.arange(keys) <= n.random.integers(keys, size=(batch, 1, 1, 1)), 0, value)
    return mask


@pytest.mark.gpu
@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(8, 96))])
def test_attention_of_any_spelling_and_size_is_one_right_kernel(seed, monkeypatch):
    n = Network(seed)
    batch, heads, queries, keys = n.pick(1, 2), n.pick(1, 3), n.pick(1, 7, 40, 130), n.pick(2, 19, 64, 200)
    depth = n.pick(3, 16, 20, 32, 64, 80, 256)
    shapes = (queries, depth), (keys, depth), (keys, n.pick(depth, depth, 5, 136))
    operands = [n.input(batch, heads, *shape) for shape in shapes]
    mask = n.pick(padding(n, batch, keys, -1e4), n.input(1, heads, queries, keys))
    monkeypatch.setenv("STOKER_TUNING", f"random:{seed}")
    output = SPELLINGS[seed % 4](n, *operands, mask, depth)
    assert check(n, output, "cuda", ("fp16", "default", "exact")[seed % 3]) == 1


@pytest.mark.parametrize(("tokens", "depth"), [(9, 300), (1, 16), (5, 1)])
def test_attention_is_right_at_the_edges_of_what_is_fused(device, tokens, depth):
    n = Network(0)
    output = torchscript(n, *(n.input(1, 2, tokens, depth) for _ in range(3)), padding(n, 1, tokens, -1e4), depth)
    check(n, output, device, "fp16")


@pytest.mark.parametrize("spelling", [torchscript, dynamo])
def test_masks_of_any_size_give_the_float32_result(device, spelling):
    n = Network(1)
    operands = [n.input(2, 2, 40, 16) for _ in range(3)]
    mask = n.input(2, 1, 1, 40)
    output = spelling(n, *operands, mask, 16)
    model = n.serialise(output)
    # The first sentence starts with masked keys, and the second has no other.
    masked = np.stack([(np.arange(40) < 18) | (np.arange(40) > 30), np.full(40, True)]).reshape(2, 1, 1, 40)
    with binding.Model(model, device, "fp16") as loaded:
        for value in (-1e4, -1e12, LOWEST, -np.inf):
            n.inputs[mask][...] = np.where(masked, value, 0)
            np.testing.assert_allclose(loaded.run(n.inputs)[output], oracle(model, n.inputs), atol=5e-3)
        assert not any("file's types" in line for line in loaded.log)


@pytest.mark.parametrize("attends", [False, True])
def test_a_softmax_is_right_when_a_mask_is_scaled_with_the_scores(device, attends):
    """The greatest score is a rounded product, and must cancel exactly."""
    n = Network(5)
    q, k, v = (n.input(2, 2, 32, 32) for _ in range(3))
    mask = n.input(2, 1, 1, 32)
    scores = n.node("Add", n.node("MatMul", q, keys_last(n, k)) if attends else n.input(2, 2, 32, 32), mask)
    weights = n.node("Softmax", n.node("Mul", scores, n.real(32**-0.5)), axis=-1)
    output = n.node("MatMul", weights, v) if attends else weights
    model = n.serialise(output)
    with binding.Model(model, device, "fp16") as loaded:
        for value in (-1e12, -1e30, LOWEST):
            n.inputs[mask][...] = np.where(np.arange(32) < [[[[20]]], [[[0]]]], 0, value)
            np.testing.assert_allclose(loaded.run(n.inputs)[output], oracle(model, n.inputs), atol=5e-3)


# The norms, along the last axis


def mean(n, x):
    return n.node("ReduceMean", x, axes=[-1])


def layer_norm(n, x, width):
    return n.node("LayerNormalization", x, n.vector(width), n.vector(width))


def layer_norm_of_pytorch(n, x, width):
    centred = n.node("Sub", x, mean(n, x))
    deviation = n.node("Sqrt", n.node("Add", mean(n, n.node("Pow", centred, n.real(2))), n.real(1e-5)))
    return n.node("Add", n.node("Mul", n.node("Div", centred, deviation), n.vector(width)), n.vector(width))


def layer_norm_of_tensorflow(n, x, width):
    average = mean(n, x)
    centred = n.node("Sub", x, average)
    variance = n.node("Add", mean(n, n.node("Mul", centred, centred)), n.real(1e-5))
    factor = n.node("Mul", n.node("Reciprocal", n.node("Sqrt", variance)), n.vector(width))
    return n.node("Add", n.node("Mul", x, factor), n.node("Sub", n.vector(width), n.node("Mul", average, factor)))


def rms_norm(n, x, width):
    root = n.node("Sqrt", n.node("Add", mean(n, n.node("Pow", x, n.real(2))), n.real(1e-6)))
    return n.node("Mul", n.vector(width), n.node("Mul", x, n.node("Div", n.real(1), root)))


def l2_norm(n, x, _):
    return n.node("LpNormalization", x)


def l2_norm_of_pytorch(n, x, _):
    length = n.node("Clip", n.node("ReduceL2", x, axes=[-1]), n.real(1e-12))
    return n.node("Div", x, n.node("Expand", length, n.node("Shape", x)))


def softmax(n, x, _):
    return n.node("Softmax", x)


NORMS = [layer_norm, layer_norm_of_pytorch, layer_norm_of_tensorflow, rms_norm, l2_norm, l2_norm_of_pytorch]


@pytest.mark.gpu
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(1, 12))])
@pytest.mark.parametrize("norm", [*NORMS, softmax])
def test_a_norm_of_any_spelling_and_width_is_one_right_kernel(norm, seed, monkeypatch):
    n = Network([seed, *norm.__name__.encode()])
    width = n.pick(33, 96, 197, 768, 1000, 4096)
    monkeypatch.setenv("STOKER_TUNING", f"random:{seed}")
    assert check(n, norm(n, n.input(n.pick(1, 2), n.pick(1, 5, 70), width), width), "cuda", "exact") == 1


@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_between_float16_products_is_right_on_values_of_3000(device, norm):
    n = Network(2)
    x = n.input(1, 20, 64)
    n.inputs[x][...] = n.random.uniform(-3000, 3000, (1, 20, 64))
    x = n.node("Add", x, n.linear(x, 64, 64))
    output = n.linear(norm(n, x, 64), 64, 48, bias=False)
    model = n.serialise(output)
    with binding.Model(model, device, "fp16") as loaded:
        assert error(loaded.run(n.inputs)[output], oracle(model, n.inputs)) < 3e-3
        assert not any("file's types" in line for line in loaded.log)


# Whole layers, on [batch, tokens, width]


def gelu(n, x):
    step = n.node("Add", n.node("Erf", n.node("Div", x, n.real(np.sqrt(2)))), n.real(1))
    return n.node("Mul", n.node("Mul", x, step), n.real(0.5))


def gelu_by_tanh(n, x):
    inner = n.node("Add", x, n.node("Mul", n.node("Pow", x, n.real(3)), n.real(0.044715)))
    step = n.node("Add", n.real(1), n.node("Tanh", n.node("Mul", inner, n.real(np.sqrt(2 / np.pi)))))
    return n.node("Mul", x, n.node("Mul", n.real(0.5), step))


def self_attention(n, x, mask, width, spelling):
    depth = width // 2
    heads = [n.reshape(n.linear(x, width, width, bias), 0, 0, 2, depth) for bias in (True, False, True)]
    mixed = spelling(n, *(n.node("Transpose", h, perm=[0, 2, 1, 3]) for h in heads), mask, depth)
    return n.linear(n.reshape(n.node("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, width), width, width)


def layer(n, x, mask, width, spelling=torchscript, norm=layer_norm, activation=gelu, norm_first=False):
    """Its hidden width is enough for the last product to be divided."""
    for part in (
        lambda y: self_attention(n, y, mask, width, spelling),
        lambda y: n.linear(activation(n, n.linear(y, width, 768)), 768, width),
    ):
        x = n.node("Add", x, part(norm(n, x, width))) if norm_first else norm(n, n.node("Add", part(x), x), width)
    return x


@pytest.mark.gpu
@pytest.mark.parametrize(
    "seed", [0, 3, 7, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in (1, 2, *range(4, 7), *range(8, 24)))]
)
def test_a_layer_of_any_spelling_is_seven_right_kernels(seed, monkeypatch):
    n = Network(seed)
    batch, tokens, width = n.pick(1, 2), n.pick(9, 35), n.pick(48, 64)
    x, mask = n.input(batch, tokens, width), padding(n, batch, tokens, LOWEST)
    style = SPELLINGS[seed % 4], NORMS[seed // 2 % 4], n.pick(gelu, gelu_by_tanh), seed % 3 == 1
    x = layer(n, layer(n, x, mask, width, *style), mask, width, *style)
    monkeypatch.setenv("STOKER_TUNING", f"random:{seed}")
    assert check(n, x, "cuda", ("fp16", "fp16", "default", "exact")[seed // 3 % 4]) == 14


def sentences(spelling):
    n = Network(3)
    output = layer(n, n.input(1, 1, 48), n.input(1, 1, 1, 1), 48, spelling)
    return n, output, n.serialise(output, {"x0": ["batch", "tokens", 48], "x1": ["batch", 1, 1, "tokens"]})


@pytest.mark.parametrize("precision", ["fp16", pytest.param("default", marks=pytest.mark.heavy)])
@pytest.mark.parametrize(
    "lengths", [(1, 16, 17, 130), pytest.param(range(1, 514), marks=pytest.mark.heavy)], ids=["some", "all"]
)
def test_attention_is_right_at_every_length(device, precision, lengths):
    n, output, model = sentences(dynamo)
    session = onnxruntime.InferenceSession(model)
    with binding.Model(model, device, precision, {"batch": (1, 1, 1), "tokens": (1, 16, 513)}) as loaded:
        for length in lengths if device == "cuda" else lengths[::8]:
            inputs = {"x0": n.random.standard_normal((1, length, 48), np.float32)}
            inputs["x1"] = np.zeros((1, 1, 1, length), np.float32)
            assert error(loaded.run(inputs)[output], session.run(None, inputs)[0]) < TOLERANCES[precision], length
        assert device == "cpu" or len(loaded.builds) == 2


def test_padding_a_sentence_keeps_its_embedding(device):
    n, output, model = sentences(torchscript)
    x = n.random.standard_normal((2, 30, 48), np.float32)
    with binding.Model(model, device, "fp16", {"batch": (1, 4, 4), "tokens": (1, 32, 32)}) as loaded:
        alone = loaded.run({"x0": x[:1, :11], "x1": np.zeros((1, 1, 1, 11), np.float32)})[output][0].mean(0)
        for value in (-1e4, -1e12, LOWEST, -np.inf):
            mask = np.float32(np.where(np.arange(30) < [[11], [30]], 0, value)).reshape(2, 1, 1, 30)
            padded = loaded.run({"x0": x, "x1": mask})[output][0, :11].mean(0)
            assert alone @ padded / np.linalg.norm(alone) / np.linalg.norm(padded) > 0.9999


@pytest.mark.parametrize("norm_first", [True, False])
def test_a_residual_stream_past_65504_is_right(device, norm_first):
    n = Network(4)
    x, mask = n.input(1, 9, 48), padding(n, 1, 9, -1e4)
    x = n.node("Add", n.linear(x, 48, 48), n.constant(np.float32(np.eye(48)[5] * 1e5)))
    check(n, layer(n, x, mask, 48, norm_first=norm_first), device, "fp16")


def test_gelu_is_within_float32_of_the_true_function(device):
    x = np.float32([*np.linspace(-9, 9, 20001), 1e-20, -1e-20, 1e4, -1e4, 1e30, -1e30, np.inf, np.nan])
    network = Network(0)
    output = gelu(network, network.input(len(x)))
    found = binding.run(network.serialise(output), {"x0": x}, device=device)[output]
    wanted = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    np.testing.assert_allclose(found, wanted, rtol=3e-7, atol=2e-7)
