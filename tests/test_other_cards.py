"""Kernels for other cards compile with NVRTC, fit their shared memory, and are right on the emulator."""

import numpy as np
import onnx
import pytest

import binding
from graphs import Case, integers, normal

pytestmark = pytest.mark.skipif(not binding.EMULATED, reason="the emulator is not in use; set STOKER_EMULATE=1")

# A patch of input and a head's keys that would fill Hopper's shared memory, and a product of bytes.
LAYERS = Case(
    "c = Conv<pads=[1,1,1,1]>(x, W); s = MatMul(q, k); p = Softmax(s); a = MatMul(p, v);"
    "d = DequantizeLinear(u, S); e = DequantizeLinear(B, S); b = MatMul(d, e)",
    x=(1, 512, 12, 12),
    W=(32, 512, 3, 3),
    q=normal(1, 20, 128, scale=0.1),
    k=(1, 128, 300),
    v=(1, 300, 128),
    u=integers(0, 255, 20, 96, dtype=np.uint8),
    B=integers(-128, 127, 96, 32, dtype=np.int8),
    S=0.01,
)


@pytest.mark.parametrize(
    ("architecture", "precision"), [(75, "int8"), (80, "default"), (89, "int8"), (120, "int8"), (120, "default")]
)
def test_products_and_attention(cli, tmp_path, architecture, precision):
    onnx.save(LAYERS.model(), tmp_path / "m.onnx")
    options = ["--device=cuda", f"--precision={precision}", "--output", tmp_path / "y.npz"]
    for name, array in LAYERS.inputs.items():
        np.save(tmp_path / name, array)
        options += ["--input", f"{name}={tmp_path / name}.npy"]
    cli(
        "run",
        tmp_path / "m.onnx",
        *options,
        env={"STOKER_EMULATE_ARCH": str(architecture), "STOKER_EMULATE_NVRTC": "1"},
    )
    with np.load(tmp_path / "y.npz") as found:
        for name, wanted in LAYERS.expected().items():
            assert np.linalg.norm(found[name] - wanted) < 2e-3 * np.linalg.norm(wanted), name


def test_a_driver_for_cuda_12_is_refused_by_name_and_auto_takes_the_cpu(cli, tmp_path):
    case = Case("Neg(x)", x=(2,))
    onnx.save(case.model(), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", case.inputs["x"])
    command = ["run", tmp_path / "m.onnx", "--input", f"x={tmp_path}/x.npy", "--output", tmp_path / "y.npz"]
    for device, status in (("cuda", 1), ("auto", 0)):
        result = cli(*command, f"--device={device}", status=status, env={"STOKER_EMULATE_VERSION": "12080"})
        assert "it is for 12.8; install 580 or later" in result.stderr
