"""Quantising, packing, and products of integers."""

import numpy as np

from graphs import Case, integers, normal, uniform

U8, I8 = np.uint8, np.int8


def unsigned(*shape):
    return integers(0, 255, *shape, dtype=U8)


def signed(*shape):
    return integers(-128, 127, *shape, dtype=I8)


def five_bits(x, _):
    words = np.packbits(np.unpackbits(x[..., None], -1, 5, "little").reshape(len(x), -1), -1, "little")
    return {"p": words, "y": x}


CASES = [
    Case("QuantizeLinear(x, S, Z)", x=np.float32(np.arange(-20, 20).reshape(4, 10) ** 3 / 4), S=0.5, Z=I8(3)),
    Case("q = QuantizeLinear(x, S, Z); DequantizeLinear(q, S, Z)", x=(2, 3, 4), S=uniform(0.01, 0.1, 3), Z=unsigned(3)),
    Case("DequantizeLinear<axis=1, block_size=4>(x, S, Z)", x=signed(3, 10), S=(3, 3), Z=signed(3, 3)),
    Case("y, s, z = DynamicQuantizeLinear(x)", x=normal(3, 40, scale=5)),
    # The sums pass 2^24, where float32 would round them.
    Case(
        "MatMulInteger(a, B, z, Z)",
        a=integers(250, 255, 3, 300, dtype=U8),
        B=integers(250, 255, 300, 4, dtype=U8),
        z=U8(1),
        Z=U8([0, 1, 2, 3]),
    ),
    Case("ConvInteger<pads=[1,0,1,1], group=2>(x, W, z)", x=unsigned(1, 70, 5, 5), W=unsigned(6, 35, 3, 2), z=U8(99)),
    Case(
        "QLinearMatMul(a, S, Z, b, T, Z, R, Z)",
        a=unsigned(2, 3, 8),
        b=unsigned(8, 5),
        S=0.02,
        T=0.03,
        R=0.11,
        Z=U8(120),
    ),
    Case(
        "QLinearConv<strides=[2,1]>(x, S, Z, W, T, Z, R, Z, B)",
        x=unsigned(1, 3, 6, 5),
        W=unsigned(4, 3, 2, 2),
        S=0.02,
        T=uniform(0.01, 0.03, 4),
        R=0.11,
        Z=U8(120),
        B=integers(-999, 999, 4, dtype=np.int32),
    ),
    Case(
        "p = Pack<bits=5>(x); Unpack<bits=5>(p, N)",
        x=integers(0, 31, 2, 7, dtype=U8),
        N=7,
        keep=["p"],
        opset=29,
        oracle=five_bits,
    ),
]
