"""Any kernel that the tuner may pick must be right: seeded layers run with seeded picks among their candidates."""

import numpy as np
import onnxruntime
import pytest

import binding
from networks import Network

pytestmark = pytest.mark.gpu
TOLERANCES = {"exact": 1e-5, "default": 2e-3, "fp16": 3e-3}


def plain(n):
    a, b, c = n.pick(1, 3, 4), n.pick(8, 20, 24, 64, 144), n.pick(5, 16, 40, 80)
    x = n.silu(n.conv(n.picture(a), a, b, n.pick(3, 5, 7), n.pick(1, 2)))
    x = n.node("Relu", n.conv(x, b, c, n.pick(1, 3, 3), n.pick(1, 1, 2), n.pick(1, 1, 2)))
    return n.conv(x, c, n.pick(1, 6, 32))


def residual(n):
    wide, narrow, stride = n.pick(32, 72, 256), n.pick(16, 24, 64), n.pick(1, 2)
    x = n.node("Relu", n.conv(n.picture(8), 8, wide))
    y = n.conv(n.node("Relu", n.conv(x, wide, narrow, 3, stride, group=n.pick(1, 1, 2))), narrow, wide)
    x = n.node("Relu", n.node("Add", y, n.conv(x, wide, wide, 1, stride)))
    return n.node("Add", x, n.conv(x, wide, wide))


def pyramid(n):
    channels = n.pick(12, 16, 48)
    parts = [n.silu(n.conv(n.picture(4), 4, channels))]
    for _ in range(3):
        parts.append(n.node("MaxPool", parts[-1], kernel_shape=[5, 5], pads=[2] * 4))
    return n.conv(n.node("Concat", *parts, axis=1), 4 * channels, 16, n.pick(1, 3))


def excited(n):
    channels, hidden = n.pick(24, 96, 240), n.pick(4, 10, 16)
    x = n.silu(n.conv(n.input(n.pick(1, 1, 2), 8, *[n.pick(7, 14, 28, 48)] * 2), 8, channels))
    x = n.silu(n.conv(x, channels, channels, n.pick(3, 5), n.pick(1, 2), group=channels))
    gate = n.conv(n.silu(n.conv(n.node("GlobalAveragePool", x), channels, hidden)), hidden, channels)
    return n.conv(n.node("Mul", x, n.node("Sigmoid", gate)), channels, 16)


def bundled(n):
    """Few positions and many channels, so that blocks take slices of those through several layers."""
    channels, side = n.pick(192, 240, 400), n.pick(5, 7, 14)
    wide = n.silu(n.conv(n.input(1, 24, side, n.pick(side, 6)), 24, channels, n.pick(1, 1, 3)))
    x = n.silu(n.conv(wide, channels, channels, n.pick(3, 5), n.pick(1, 2), group=channels))
    if n.pick(True, False):
        x = n.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
    x = n.node("Mul", n.pick(x, wide), n.node("GlobalAveragePool", x))
    return n.conv(x, channels, 16)


def matrices(n):
    rows, depth, columns = n.pick(1, 17, 100), n.pick(7, 64, 1000), n.pick(3, 48, 130)
    weights = n.constant(n.random.standard_normal((depth, columns), dtype=np.float32) / np.float32(np.sqrt(depth)))
    x = n.node("Softmax", n.node("MatMul", n.input(2, rows, depth), weights))
    return n.node("MatMul", x, n.input(2, columns, n.pick(5, 24)))


def reductions(n):
    x = n.input(n.pick(1, 3), n.pick(2, 40, 2501), n.pick(1, 8, 33))
    axes = n.pick([1], [1, 2], [0, 1])
    centred = n.node("Sub", x, n.node("ReduceMax", x, axes=axes))
    return n.node("ReduceMean", n.node("Exp", centred), axes=axes)


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(3, 24))])
@pytest.mark.parametrize("build", [plain, residual, pyramid, excited, bundled, matrices, reductions])
def test_any_candidate_matches_onnx_runtime(build, seed, monkeypatch):
    network = Network(seed)
    output = build(network)
    model = network.serialise(output)
    [wanted] = onnxruntime.InferenceSession(model).run(None, network.inputs)
    precision = ("fp16", "default", "exact", "fp16")[seed % 4]
    monkeypatch.setenv("STOKER_TUNING", f"random:{seed}")
    found = binding.run(model, network.inputs, device="cuda", precision=precision)[output]
    assert np.linalg.norm(found - wanted) / np.linalg.norm(wanted) < TOLERANCES[precision]


@pytest.mark.parametrize("precision", TOLERANCES)
def test_an_infinity_stays_one_through_a_short_sum(precision):
    network = Network(0)
    output = network.node("MatMul", network.input(20, 8), network.constant(np.full((8, 4), 0.5, np.float32)))
    network.inputs["x0"][3, 2] = np.inf
    found = binding.run(network.serialise(output), network.inputs, device="cuda", precision=precision)[output]
    assert np.array_equal(found[3], [np.inf] * 4)
    assert np.isfinite(np.delete(found, 3, axis=0)).all()
