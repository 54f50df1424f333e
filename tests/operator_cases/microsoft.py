"""The fused operators that ONNX Runtime's optimiser writes."""

import numpy as np

from graphs import Case, integers, uniform

INT = np.int32
PROJECTION = {"x": (2, 5, 16), "W": uniform(-0.5, 0.5, 16, 48), "B": (48,)}
NORM = {"x": (2, 3, 16), "G": (16,), "B": (16,)}


def fused(text, **operands):
    outputs, equals, call = text.rpartition(" = ")
    return Case(f"{outputs}{equals}com.microsoft.{call}", **operands)


def unpacked(x):
    """ONNX Runtime takes packed heads only on a GPU."""
    q, k, v = (x[:, :, :, part].reshape(*x.shape[:2], -1) for part in range(3))
    return fused("MultiHeadAttention<num_heads=2>(q, k, v)", q=q, k=k, v=v).expected()


CASES = [
    fused("Attention<num_heads=2>(x, W, B, m)", **PROJECTION, m=INT([5, 3])),
    fused(
        "y, c = Attention<num_heads=4, unidirectional=1>(x, W, B, m, p)",
        **PROJECTION,
        m=INT([[1] * 8, [1, 0, 1, 1, 1, 1, 1, 0]]),
        p=(2, 2, 4, 3, 4),
    ),
    fused(
        "y, a, b = MultiHeadAttention<num_heads=2, scale=0.3>(q, k, v, B, m, s, p, r)",
        q=(2, 3, 8),
        k=(2, 4, 8),
        v=(2, 4, 8),
        B=(24,),
        m=INT([[1, 1, 0, 1, 1, 1], [1, 1, 1, 1, 0, 0]]),
        s=(1, 2, 3, 6),
        p=(2, 2, 2, 4),
        r=(2, 2, 2, 4),
    ),
    fused("MultiHeadAttention<num_heads=2>(x)", x=(2, 5, 2, 3, 4), oracle=unpacked),
    fused("RotaryEmbedding(x, p, C, S)", x=(2, 3, 16), p=[4], C=(9, 4), S=(9, 4)),
    fused("y,,, t = SkipLayerNormalization<epsilon=1e-5>(x, s, G, B, C)", **NORM, s=(3, 16), C=(16,)),
    fused("SkipSimplifiedLayerNormalization<epsilon=1e-5>(x, s, G, B)", **NORM, s=(2, 3, 16)),
    fused(
        "y, n, e = EmbedLayerNormalization(i, t, W, P, T, G, B, m)",
        i=integers(0, 19, 2, 4, dtype=INT),
        t=integers(0, 1, 2, 4, dtype=INT),
        W=(20, 8),
        P=(16, 8),
        T=(2, 8),
        G=(8,),
        B=(8,),
        m=INT([[1, 1, 1, 1], [1, 1, 0, 0]]),
    ),
    Case(
        "a = com.microsoft.Gelu(x); b = com.microsoft.BiasGelu(x, B); c = com.microsoft.FastGelu(x, B); "
        "d = com.microsoft.QuickGelu(x); Concat<axis=0>(a, b, c, d)",
        x=(3, 9),
        B=(9,),
    ),
    fused("FusedMatMul<alpha=0.5, transB=1, transBatchA=1, transBatchB=1>(a, b)", a=(5, 2, 3, 4), b=(6, 2, 3, 4)),
    fused('FusedGemm<activation="LeakyRelu", activation_alpha=0.2, alpha=2.0>(a, W, B)', a=(3, 4), W=(4, 5), B=(5,)),
    fused(
        'FusedConv<activation="Clip", activation_params=[-1.0, 6.0], pads=[1,1,1,1]>(x, W, B, z)',
        x=(1, 3, 4, 5),
        W=(4, 3, 3, 3),
        B=(4,),
        z=(1, 4, 4, 5),
    ),
    fused(
        "MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, W, S, Z)",
        x=(2, 3, 40),
        W=integers(0, 255, 6, 3, 8, dtype=np.uint8),
        S=uniform(0.1, 0.3, 6, 3),
        Z=integers(0, 255, 6, 2, dtype=np.uint8),
    ),
]
