"""Files with scales of their own, in the precision int8. ONNX Runtime's quantiser writes them."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime import quantization

import binding
from graphs import Case, assert_close, integers, runtime_session, uniform
from networks import Network


def convolutions(n):
    a, b, c = n.pick(3, 16), n.pick(16, 24, 64), n.pick(16, 40, 80)
    x = n.node("Relu", n.conv(n.picture(a), a, b, n.pick(3, 5), n.pick(1, 2)))
    x = n.silu(n.conv(n.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), b, c, n.pick(1, 3), 1, n.pick(1, 2)))
    return n.conv(n.conv(x, c, c, 3, group=n.pick(1, 2, c)), c, n.pick(6, 32))


def residual(n):
    wide, narrow = n.pick(32, 72), n.pick(16, 48)
    x = n.node("Relu", n.conv(n.picture(16), 16, wide))
    y = n.conv(n.node("Relu", n.conv(x, wide, narrow, 3)), narrow, wide)
    return n.conv(n.node("Concat", n.node("Relu", n.node("Add", x, y)), x, axis=1), 2 * wide, 16)


def matrices(n):
    def weights(*shape):
        return n.constant(n.random.standard_normal(shape, dtype=np.float32) / np.float32(10))

    rows, depth, columns = n.pick(1, 17, 100), n.pick(24, 64, 1000), n.pick(48, 130)
    x = n.node("Tanh", n.node("MatMul", n.input(rows, depth), weights(depth, columns)))
    return n.node("Gemm", x, weights(20, columns), weights(20), transB=1)


def quantised(network, output, folder):
    class Samples(quantization.CalibrationDataReader):
        left = iter([network.inputs])

        def get_next(self):
            return next(self.left, None)

    types = quantization.QuantType
    activations, weights = network.pick((types.QInt8,) * 2, (types.QUInt8, types.QInt8), (types.QUInt8,) * 2)
    (folder / "float.onnx").write_bytes(network.serialise(output))
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "qdq.onnx",
        Samples(),
        per_channel=network.pick(True, False),
        activation_type=activations,
        weight_type=weights,
        extra_options={
            "ActivationSymmetric": network.pick(True, False),
            "AddQDQPairToWeight": network.pick(True, False),
        },
    )
    return onnx.load(folder / "qdq.onnx")


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(2, 12))])
@pytest.mark.parametrize("build", [convolutions, residual, matrices])
def test_each_operator_is_within_one_step_of_onnx_runtime(build, seed, device, tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_TUNING", f"random:{seed}")
    network = Network(seed)
    output = build(network)
    model = quantised(network, output, tmp_path)
    [wanted] = runtime_session(model).run(None, network.inputs)
    found = binding.run(model.SerializeToString(), network.inputs, device=device, precision="int8")[output]
    assert np.linalg.norm(found - wanted) < 0.03 * np.linalg.norm(wanted)

    # A step that differs changes all that follows, so ONNX Runtime gets Stoker's bytes as each operator's input.
    constants = {tensor.name for tensor in model.graph.initializer}
    names = [n.output[0] for n in model.graph.node if n.op_type == "QuantizeLinear" and n.input[0] not in constants]
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    found = binding.run(model.SerializeToString(), network.inputs, device=device, precision="int8")
    for node in model.graph.node:
        if node.input[0] in names:
            node.input[0] += " given"
    model.graph.initializer.extend(onnx.numpy_helper.from_array(found[name], f"{name} given") for name in names)
    for name, wanted in zip(names, runtime_session(model).run(None, network.inputs), strict=True):
        assert np.abs(found[name].astype(int) - wanted).max() <= 1, name
        assert np.mean(found[name] != wanted) < 0.1, name


@pytest.mark.parametrize(
    ("dtype", "zero_point", "product", "x", "weights"),
    [
        (np.int8, 0, "Conv<pads=[1,1,1,1]>", (2, 32, 9, 7), (24, 32, 3, 3)),
        (np.uint8, 0, "Conv<pads=[3,3,3,3], strides=[2,2]>", (1, 3, 20, 17), (16, 3, 7, 7)),
        (np.uint8, 77, "Conv<pads=[1,1,1,1], group=2>", (1, 40, 6, 7), (36, 20, 3, 3)),
        (np.int8, -5, "Gemm<transB=1>", (33, 2048), (40, 2048)),
    ],
)
def test_sums_of_bytes_are_exact(dtype, zero_point, product, x, weights, device):
    """Float16 or TF32 operands would be a hundred times further off."""
    limits = np.iinfo(dtype)
    case = Case(
        f"a = DequantizeLinear(x, S, Z); b = DequantizeLinear<axis=0>(W, T); {product}(a, b)",
        x=integers(limits.min, limits.max, *x, dtype=dtype),
        S=0.013,
        Z=dtype(zero_point),
        W=integers(-128, 127, *weights, dtype=np.int8),
        T=uniform(0.001, 0.01, weights[0]),
    )
    wanted = case.expected()["y"]
    found = binding.run(case.model().SerializeToString(), case.inputs, device=device, precision="int8")["y"]
    assert np.linalg.norm(found - wanted) < 2e-6 * np.linalg.norm(wanted)


@pytest.mark.parametrize("scale", [1000.0, [1000.0] * 16])
def test_dequantised_weights_beyond_float16_stay_finite(scale, device):
    case = Case(
        "b = DequantizeLinear(W, S); MatMul(x, b)", x=(4, 32), W=integers(-128, 127, 32, 16, dtype=np.int8), S=scale
    )
    found = binding.run(case.model().SerializeToString(), case.inputs, device=device, precision="int8")
    assert_close(found, case.expected(), case.tolerance(device))


def test_a_model_with_no_scales_is_refused(device):
    with pytest.raises(binding.Error, match="int8 needs scales"):
        binding.Model(Case("MatMul(x, W)", x=(4, 32), W=(32, 32)).model().SerializeToString(), device, "int8")


def test_the_weights_of_an_integer_product_are_packed_once(device):
    """A run has the product, and the sum of its parts."""
    weights = integers(-128, 127, 384, 32, dtype=np.int8)
    case = Case("MatMulInteger(x, W, , Z)", x=integers(0, 255, 20, 384, dtype=np.uint8), W=weights, Z=np.int8(3))
    with binding.Model(case.model(), device) as model:
        x, w, zero = map(np.int32, case.arrays.values())  # ONNX Runtime's sums saturate with AVX2
        assert_close(model.run(case.inputs), {"y": x @ (w - zero)})
        assert model.stats().kernels == 2
