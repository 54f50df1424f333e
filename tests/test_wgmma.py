"""Products on Hopper's wgmma: seeded layers, with seeded picks among the candidates, against ONNX Runtime."""

import re

import numpy as np
import onnxruntime
import pytest

import binding
from graphs import Case, integers, uniform
from networks import Network

pytestmark = pytest.mark.gpu

# Each block must get several tiles. The emulator gets few multiprocessors for that, and a card more pictures.
PICTURES = 3 if binding.EMULATED else 131


@pytest.fixture(autouse=True)
def pipelines(monkeypatch):
    monkeypatch.setenv("STOKER_WGMMA", "always")
    monkeypatch.setenv("STOKER_EMULATE_MULTIPROCESSORS", "2")


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs a model, and checks in its trace that a pipeline took part. Tracing is slow on the emulator."""

    def with_seed(seed, model, inputs, traced=not binding.EMULATED, **options):
        monkeypatch.setenv("STOKER_TUNING", f"random:{seed}")
        monkeypatch.setenv("STOKER_TRACE", str(tmp_path / "trace") if traced else "")
        outputs = binding.run(model, inputs, device="cuda", **options)
        if traced and re.search("sm_90|H[12]00", trace := (tmp_path / "trace").read_text()):
            assert " wgmma " in trace
        return outputs

    return with_seed


def convolutions(n):
    a, b, group = n.pick(32, 96, 128), n.pick(32, 80, 144), n.pick(1, 1, 2)
    x = n.silu(n.conv(n.input(PICTURES, 4, n.pick(7, 14, 19), n.pick(9, 14)), 4, a))
    return n.silu(n.conv(x, a, b, 3, n.pick(1, 1, 2), n.pick(1, 1, 2), group))


def joined(n):
    """An input from two tensors, and a residual."""
    a, b = n.pick(40, 64), n.pick(64, 256)
    x = n.input(PICTURES, 4, 12, n.pick(9, 16))
    y = n.node("Relu", n.conv(x, 4, b))
    both = n.node("Concat", n.node("Relu", n.conv(x, 4, a)), y, axis=1)
    return n.conv(n.node("Relu", n.node("Add", n.conv(both, a + b, b), y)), b, 6)


def matrices(n):
    depth, columns = n.pick(96, 384, 1000), n.pick(20, 130, 192, 512)
    x = n.node("Tanh", n.linear(n.input(PICTURES, n.pick(50, 128), 8), 8, depth))
    return n.linear(x, depth, columns)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(2, 24))])
@pytest.mark.parametrize("build", [convolutions, joined, matrices])
def test_any_pipeline_matches_onnx_runtime(build, seed, run):
    network = Network(seed)
    output = build(network)
    model = network.serialise(output)
    [wanted] = onnxruntime.InferenceSession(model).run(None, network.inputs)
    found = run(seed, model, network.inputs, precision="fp16" if seed % 3 else "default")[output]
    assert np.linalg.norm(found - wanted) < 1e-3 * np.linalg.norm(wanted)


def test_tf32_weights_are_rounded_and_not_cut_off(run):
    weight = np.float32(1 + 2**-10 - 2**-13)
    case = Case("MatMul(x, W)", x=np.ones((128, 128), np.float32), W=np.full((128, 32), weight))
    found = run(0, case.model().SerializeToString(), case.inputs, traced=True)["y"]
    assert np.all(found == 128 * (1 + 2**-10))


@pytest.mark.parametrize(("dtype", "zero_point"), [(np.int8, 0), (np.uint8, 77)])
def test_sums_of_bytes_are_exact(dtype, zero_point, run):
    limits = np.iinfo(dtype)
    case = Case(
        "a = DequantizeLinear(x, S, Z); b = DequantizeLinear<axis=0>(W, T); Gemm<transB=1>(a, b)",
        x=integers(limits.min, limits.max, 100 * PICTURES, 512, dtype=dtype),
        S=0.013,
        Z=dtype(zero_point),
        W=integers(-128, 127, 96, 512, dtype=np.int8),
        T=uniform(0.001, 0.01, 96),
    )
    wanted = case.expected()["y"]
    found = run(zero_point, case.model().SerializeToString(), case.inputs, precision="int8")["y"]
    assert np.linalg.norm(found - wanted) < 2e-6 * np.linalg.norm(wanted)


def test_rows_that_vary_leave_blocks_and_teams_with_no_tile(monkeypatch):
    monkeypatch.setenv("STOKER_TUNING", "off")
    network = Network(0)
    most = 130 * PICTURES
    output = network.linear(network.node("Tanh", network.linear(network.input(most, 8), 8, 128)), 128, 64)
    model = network.serialise(output, {"x0": ["rows", 8]})
    [wanted] = onnxruntime.InferenceSession(model).run(None, network.inputs)
    with binding.Model(model, "cuda", "fp16", dims={"rows": (1, most, most)}) as loaded:
        for rows in (most - 1, most // 2 + 1, 1):
            found = loaded.run({"x0": network.inputs["x0"][:rows]})[output]
            assert np.linalg.norm(found - wanted[:rows]) < 1e-3 * np.linalg.norm(wanted[:rows])


def test_a_mode_that_does_not_exist_is_named(monkeypatch):
    monkeypatch.setenv("STOKER_WGMMA", "yes")
    with pytest.raises(binding.Error, match="STOKER_WGMMA is 'yes'"):
        binding.Model(Case("Neg(x)", x=(2,)).model().SerializeToString(), "cuda")
