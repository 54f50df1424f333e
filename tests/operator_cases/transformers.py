"""Einsum, attention, and the norms and activations of transformers."""

import numpy as np

from graphs import Case, integers, normal, uniform

HALF = np.float16
HEADS = {"q": (2, 4, 5, 8), "k": (2, 2, 7, 8), "v": (2, 2, 7, 6)}
CLOSED_ROW = np.bool_([[1, 0, 1, 1, 0, 1, 1], [0] * 7, [1] * 7, [0] * 6 + [1], [1] + [0] * 6])


def einsum(equation, **operands):
    return Case(f'Einsum<equation="{equation}">({", ".join(operands)})', **operands, oracle="reference")


CASES = [
    einsum("bhqd,bkhd->bhqk", a=(2, 3, 5, 8), b=(2, 7, 3, 8)),
    einsum("...ij, jK, Kl", a=(2, 3, 4, 5), B=(5, 6), c=(6, 2)),
    einsum("iij,kl->ki", a=integers(-9, 9, 3, 3, 4), b=integers(-9, 9, 2, 5)),
    Case("Attention(q, k, v, m)", **HEADS, m=CLOSED_ROW, opset=23, oracle="reference"),
    Case(
        "y, a, b, s = Attention<is_causal=1, q_num_heads=2, kv_num_heads=2, softcap=2.0, qk_matmul_output_mode=3>"
        "(q, k, v, m, p, r)",
        q=(2, 3, 16),
        k=(2, 3, 16),
        v=(2, 3, 8),
        m=(2, 1, 3, 7),
        p=(2, 2, 4, 8),
        r=(2, 2, 4, 4),
        opset=23,
        oracle="reference",
    ),
    Case("Attention<is_causal=1, scale=0.2>(q, k, v,,,, n)", **HEADS, n=[7, 6], opset=24, oracle="reference"),
    Case("RotaryEmbedding(x, C, S, p)", x=(2, 3, 4, 8), C=(9, 4), S=(9, 4), p=integers(0, 8, 2, 4), opset=23),
    Case(
        "RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=4>(x, C, S)",
        x=(2, 3, 12),
        C=(2, 3, 2),
        S=(2, 3, 2),
        opset=23,
    ),
    Case("RMSNormalization(x, S)", x=normal(2, 5, 48, scale=1000, dtype=HALF), S=normal(48, dtype=HALF), opset=23),
    Case("SimplifiedLayerNormalization<axis=1, epsilon=0.1>(x, S)", x=(3, 20), S=(20,)),
    Case(
        "a = SwiGLU(x, g); GeGLU(a, g)",
        x=(3, 9),
        g=(3, 9),
        opset=29,
        oracle=lambda x, g: Case(
            "s = Sigmoid(x); t = Mul(s, x); a = Mul(t, g); u = Gelu(a); Mul(u, g)", x=x, g=g
        ).expected(),
    ),
    Case(
        "y, s = LinearAttention<q_num_heads=4, kv_num_heads=2>(q, k, v, p, d, b)",
        q=(2, 3, 16),
        k=(2, 3, 8),
        v=(2, 3, 6),
        p=(2, 2, 4, 3),
        d=uniform(-1, 0, 2, 3, 8),
        b=uniform(0, 1, 2, 3, 2),
        opset=27,
        oracle="reference",
    ),
    Case(
        'y, s = CausalConvWithState<activation="silu">(x, W, B, p)',
        x=(2, 4, 5),
        W=(4, 1, 3),
        B=(4,),
        p=(2, 4, 2),
        opset=27,
        oracle="reference",
    ),
    Case(
        "GroupedMatMul(x, W, i, B)",
        x=(3, 8),
        W=(4, 8, 5),
        i=integers(0, 3, 3, 2),
        B=(4, 5),
        opset=29,
        oracle=lambda x, w, i, b: np.einsum("mk,mskn->msn", x, w[i]) + b[i],
    ),
    Case("MeanVarianceNormalization(x)", x=(3, 2, 4, 5)),
]
