"""Elementwise operators and casts."""

import numpy as np

from graphs import Case, integers, normal, uniform

EDGES = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1, -1, 30, -30, 100, -100, 1e-30])
LONG = np.int64([0, 1, -1, 2**40, -(2**40), 2**53 + 1, 2**31, -(2**31) - 1, 7, -7, 255, 256])


def together(calls, operands="x", **keywords):
    """Calls that are apart by spaces, as the rows of one output, so that they share a kernel."""
    nodes = [call if call.endswith(")") else f"{call}({operands})" for call in calls.split()]
    lines = [f"r{i} = {node}" for i, node in enumerate(nodes)]
    return Case(f"{'; '.join(lines)}; Concat<axis=0>({', '.join(f'r{i}' for i in range(len(nodes)))})", **keywords)


def flags(*shape):
    return integers(0, 1, *shape, dtype=bool)


ACTIVATIONS = "Relu LeakyRelu ThresholdedRelu Elu Celu Selu HardSigmoid HardSwish Softplus Softsign Mish Gelu Shrink"
COMPARISONS = "Equal Less Greater LessOrEqual GreaterOrEqual"

CASES = [
    together("Sin Cos Atan Sinh Cosh Tanh Asinh Erf Exp Sigmoid", x=(1, 203)),
    together("Asin Acos Atanh Tan", x=uniform(-0.99, 0.99, 1, 64)),
    together("Log Sqrt Reciprocal Acosh", x=uniform(1, 50, 1, 64)),
    together("Abs Neg Ceil Floor Round Sign Relu Sqrt Log Reciprocal", x=EDGES[None], oracle="reference"),
    together("Sigmoid Tanh Exp Erf Softplus Atan", x=EDGES[None], oracle="reference"),
    together(ACTIVATIONS, x=normal(1, 203, scale=3)),
    together(
        "LeakyRelu<alpha=0.3> ThresholdedRelu<alpha=0.2> Elu<alpha=0.5> Celu<alpha=2.0> Selu<alpha=2.0,gamma=3.0> "
        'HardSigmoid<alpha=0.4,beta=0.3> Gelu<approximate="tanh"> Shrink<bias=0.2,lambd=1.0>',
        x=normal(1, 64, scale=3),
    ),
    together("Swish Swish<alpha=1.7>", x=(1, 33), opset=24, oracle="reference"),
    together("Expm1 Log1p", x=uniform(-0.9, 2, 1, 33), opset=29, oracle=lambda x: np.r_[np.expm1(x), np.log1p(x)]),
    together("Sigmoid Tanh Relu HardSwish Abs Exp Floor", x=normal(1, 77, dtype=np.float16)),
    together("Sin Exp Tanh Sigmoid Abs Round", x=normal(1, 33, dtype=np.float64), oracle="reference"),
    together("IsNaN IsInf IsInf<detect_negative=0> IsInf<detect_positive=0>", x=EDGES[None]),
    together("Abs Neg Sign BitwiseNot Relu", x=LONG[None], oracle="reference"),
    together("Abs Neg Sign BitwiseNot Relu", x=np.int8([[-128, -1, 0, 1, 127]]), oracle="reference"),
    # Several operands, and broadcasting
    together("Add Sub Mul Div Min Max PRelu Mod<fmod=1>", "a, b", a=(2, 3, 4, 5), b=(3, 1, 5)),
    together("Add Sub Mul Div Min Max", "a, b", a=normal(3, 1, 8, dtype=np.float16), b=normal(5, 1, dtype=np.float16)),
    together("Add Sub Mul Div Pow", "a, b", a=uniform(1, 2, 3, 4, dtype=float), b=normal(4, dtype=float)),
    together("Add Sub Mul Div Min Max", "a, b", a=EDGES[:, None], b=EDGES, oracle="reference"),
    together("Sum Mean Min Max", "a, b, C", a=(2, 1, 4), b=(3, 1), C=(4,)),
    together("Add Sub Mul Min Max Mod Mod<fmod=1> Div", "a, b", a=LONG[:5, None], b=np.int64([3, -3, 2**33, -1])),
    together("Add Sub Min Max BitwiseAnd BitwiseOr BitwiseXor", "a, b", a=LONG[:, None], b=LONG, oracle="reference"),
    together("Div Mod Mod<fmod=1>", "a, B", a=integers(-99, 99, 1, 40, dtype=np.int32), B=np.int32(7)),
    together("Add Sub Mul Div", "a, b", a=integers(0, 255, 9, 1, dtype=np.uint8), b=np.uint8([1, 2, 200, 255])),
    together("Add Sub Mul", "a, b", a=np.int16([[32767], [-32768], [5]]), b=np.int16([1, -2, 300])),
    together(
        'BitShift<direction="LEFT"> BitShift<direction="RIGHT"> Add Mul',
        "a, b",
        a=np.uint32([[1], [2**31], [2**32 - 1], [12345]]),
        b=np.uint32([0, 1, 7, 31]),
    ),
    together(
        "Pow(x,e) Pow(x,A) Pow(x,B) Pow(x,C) Pow(x,D)", x=uniform(0.1, 3, 1, 9), e=(9,), A=2.0, B=0.5, C=-1.0, D=3
    ),
    Case("Pow(x, e)", x=integers(-5, 5, 7, 1), e=[0, 1, 2, 5]),
    together(COMPARISONS, "a, b", a=EDGES[:, None], b=EDGES),
    together(COMPARISONS, "a, b", a=LONG[:, None], b=LONG, oracle="reference"),
    together("And Or Xor Equal", "a, b", a=flags(3, 1, 5), b=flags(4, 1)),
    Case("n = Not(c); Where(n, a, b)", c=flags(2, 1, 5), a=(3, 1), b=()),
    together("Clip(x,A,B) Clip(x,A) Clip(x,,B) Clip(x,B,A) Clip(x,lo,hi)", x=(1, 40), A=-0.5, B=1.0, lo=0.0, hi=0.7),
    Case("Clip<min=-1.0, max=0.5>(x)", x=(3, 7), opset=7),
    Case("Add(a, b)", a=(), b=()),
    Case("Add(a, b)", a=(0, 3), b=(1, 3)),
    Case("Mul(a, b)", a=(2, 1, 2, 1, 2, 1, 2, 3), b=(3, 1, 2, 1, 2, 1, 1)),
    Case("Relu(x)", x=(70001,)),
    # Casts. The numbers are ONNX's types.
    Case("i = Cast<to=6>(x); h = Cast<to=10>(x); b = Cast<to=9>(x)", x=np.float32([0, -0.9, 1.9, -7.5, 1e-9, 70000])),
    Case("u = Cast<to=2>(x); f = Cast<to=1>(x); d = Cast<to=11>(x)", x=LONG),
    Case("h = Cast<to=10>(x); f = Cast<to=1>(h); Sub(x, f)", x=(50,), oracle="reference"),
    Case("s = Cast<to=3>(x); w = Cast<to=4>(s); CastLike(w, L)", x=integers(-300, 300, 20), L=0.0),
    Case("f = Cast<to=10>(x); g = Cast<to=10>(b); Add(f, g)", x=integers(0, 255, 33, dtype=np.uint8), b=flags(33)),
]
