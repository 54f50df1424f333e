"""Conv, ConvTranspose, Gemm and MatMul, alone and with what fuses into them. They run in every precision."""

import numpy as np

from graphs import Case, integers, normal, uniform

SAME = "pads=[1,1,1,1]"


def half(*shape):
    return normal(*shape, dtype=np.float16)


def conv(settings, x, w, bias=None, operator="Conv"):
    text = f"{operator}{f'<{settings}>' if settings else ''}(x, W{', B' if bias else ''})"
    return Case(text, x=x, W=w, **({"B": bias} if bias else {}))


def transposed(*arguments):
    return conv(*arguments, operator="ConvTranspose")


CASES = [
    conv(SAME, (1, 32, 9, 10), (48, 32, 3, 3), (48,)),
    conv("", (2, 24, 7, 5), (72, 24, 1, 1)),
    conv("strides=[2,2]", (1, 16, 9, 8), (8, 16, 1, 1)),
    conv("strides=[2,2], pads=[3,3,3,3]", (1, 3, 21, 18), (16, 3, 7, 7), (16,)),
    conv("strides=[1,3], pads=[0,2,1,0]", (3, 13, 6, 11), (7, 13, 2, 3), (7,)),
    conv("dilations=[2,3], pads=[2,3,2,3]", (1, 16, 8, 9), (17, 16, 3, 3)),
    conv("pads=[2,1,0,3]", (1, 9, 3, 4), (10, 9, 1, 1), (10,)),
    conv('auto_pad="SAME_LOWER", strides=[2,2]', (1, 1, 11, 12), (20, 1, 4, 5)),
    conv(SAME, (1, 136, 3, 3), (1, 136, 3, 3), (1,)),
    conv(f"group=2, {SAME}", (2, 32, 5, 6), (40, 16, 3, 3), (40,)),
    conv("group=3, strides=[2,1]", (1, 15, 7, 6), (21, 5, 3, 2)),
    conv(f"group=24, {SAME}", (2, 24, 7, 9), (24, 1, 3, 3), (24,)),
    conv("group=7, strides=[2,2], dilations=[1,2], pads=[1,4,2,4]", (1, 7, 12, 11), (14, 1, 5, 5)),
    conv("strides=[2], pads=[4,1], dilations=[2]", (2, 12, 31), (18, 12, 5), (18,)),
    conv("strides=[1,2,1], pads=[1,0,1,1,1,0], group=2", (1, 10, 4, 5, 6), (12, 5, 3, 2, 3), (12,)),
    conv(SAME, half(1, 16, 6, 7), half(24, 16, 3, 3), half(24)),
    Case(f"Conv<{SAME}>(x, w, b)", x=(1, 11, 6, 5), w=(19, 11, 3, 3), b=(19,)),
    Case("Conv(x, W)", x=normal(1, 2, 4, 5, dtype=float), W=normal(3, 2, 2, 2, dtype=float), oracle="reference"),
    conv("", (0, 3, 4, 4), (2, 3, 3, 3)),
    transposed("strides=[2,2]", (1, 16, 4, 5), (16, 8, 2, 2), (8,)),
    transposed(f"strides=[2,2], {SAME}, output_padding=[1,0]", (2, 9, 5, 4), (9, 5, 3, 3), (5,)),
    transposed("strides=[3,2], dilations=[2,2], pads=[0,3,2,1], group=2", (1, 12, 4, 5), (12, 3, 2, 3), (6,)),
    transposed(f"strides=[2,2], {SAME}, group=6", (1, 6, 5, 5), (6, 1, 4, 4)),
    transposed('strides=[2], auto_pad="SAME_UPPER"', (1, 8, 9), (8, 6, 5)),
    Case("ConvTranspose<strides=[2,1,2], output_shape=[6,4,4]>(x, w)", x=(1, 4, 3, 3, 2), w=(4, 3, 3, 2, 2)),
    Case("Gemm<transB=1>(a, B, C)", a=(1, 200), B=(50, 200), C=(50,)),
    Case("Gemm<transA=1, alpha=0.5, beta=-2.0>(a, b, c)", a=(37, 21), b=(37, 19), c=(21, 1)),
    Case("Gemm(A, b)", A=half(33, 40), b=half(40, 24)),
    Case("Gemm<transA=1>(a, B, C)", a=(2, 9, 3), B=(9, 7), C=(2, 1, 7), opset=29, oracle=lambda a, b, c: a.mT @ b + c),
    Case("MatMul(a, B)", a=(2, 35, 64), B=(64, 72)),
    Case("MatMul(a, b)", a=(2, 1, 17, 23), b=(3, 23, 9)),
    Case("MatMul(a, b)", a=(515,), b=(2, 515, 5)),
    Case("MatMul(a, b)", a=(3, 6, 10), b=(10,)),
    Case("MatMul(a, b)", a=(3, 0), b=(0, 4)),
    Case("MatMul(a, b)", a=integers(-(2**20), 2**20, 5, 7), b=integers(-(2**20), 2**20, 7, 3)),
    # With neighbours
    Case(
        f"c = Conv<{SAME}>(x, W); n = BatchNormalization(c, S, B, M, V); r = Add(n, x); s = Sigmoid(r); Mul(r, s)",
        x=(1, 16, 6, 6),
        W=normal(16, 16, 3, 3, scale=0.1),
        S=(16,),
        B=(16,),
        M=(16,),
        V=uniform(0.5, 2, 16),
    ),
    Case("c = Conv(x, W); m = Mul(S, c); Add(m, B)", x=(1, 8, 4, 8), W=(8, 8, 1, 1), S=(8, 1, 1), B=(8,)),
    Case(
        "u = Resize(a,, S); j = Concat<axis=1>(u, b); c = Conv(j, W); Relu(c)",
        a=(1, 8, 3, 4),
        b=(1, 12, 6, 8),
        S=[1.0, 1, 2, 2],
        W=(16, 20, 1, 1),
    ),
    Case(
        f"a = Conv(x, W); b, c = Split<axis=1, num_outputs=2>(a); d = Conv<{SAME}>(c, V); Concat<axis=1>(b, c, d)",
        x=(1, 8, 5, 6),
        W=normal(32, 8, 1, 1, scale=0.3),
        V=normal(16, 16, 3, 3, scale=0.1),
    ),
    Case(
        "t = Transpose<perm=[0,2,1]>(k); s = MatMul(q, t); p = Softmax(s); MatMul(p, v)",
        q=normal(2, 13, 16, scale=0.25),
        k=(2, 19, 16),
        v=(2, 19, 8),
    ),
]
