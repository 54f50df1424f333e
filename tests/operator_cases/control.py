"""Control flow, containers and recurrent layers. test_control_flow.py and test_recurrent.py have more."""

import numpy as np

from graphs import Case

STEP = "(float[?] s, float[?] u) => (float[?] t, float[?] r) { t = Add(s, u)  r = Neg(t) }"

CASES = [
    Case(
        "m = ReduceSum<keepdims=0>(x); c = Less(m, Z);"
        "If<then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Exp(x) }>(c)",
        x=(9, 10),
        Z=0.0,
    ),
    Case(
        "y, z = Loop<body = b (int64 i, bool c, float[?] s) => (bool d, float[?] t, float[?] r)"
        "{ d = Identity(c)  t = Mul(s, x)  r = Neg(t) }>(N, C, x)",
        x=(5,),
        N=3,
        C=np.True_,
    ),
    Case(f"y, z = Scan<num_scan_inputs=1, scan_input_directions=[1], body = b {STEP}>(h, x)", h=(5,), x=(3, 5)),
    Case(
        "a = SplitToSequence(x, P); b = SequenceErase(a, I); c = SequenceInsert(b, x, I);"
        "d = SequenceMap<body = b (float[?,?] s) => (float[?,?] t) { t = Abs(s) }>(c);"
        "e = SequenceEmpty(); n = SequenceLength(e); f = SequenceConstruct(x, x); g = SequenceAt(f, I);"
        "ConcatFromSequence<axis=0>(d)",
        x=(5, 3),
        P=[2, 3],
        I=1,
    ),
    Case("o = Optional(x); h = OptionalHasElement(o); OptionalGetElement(o)", x=(2, 3)),
    Case("y, h = RNN<hidden_size=4>(x, W, R)", x=(3, 2, 5), W=(1, 4, 5), R=(1, 4, 4)),
    Case(
        'y, h = GRU<hidden_size=2, direction="reverse">(x, W, R, B)', x=(3, 2, 5), W=(1, 6, 5), R=(1, 6, 2), B=(1, 12)
    ),
    Case("y, h, c = LSTM<hidden_size=2>(x, w, r, , , s, s)", x=(3, 2, 5), w=(1, 8, 5), r=(1, 8, 2), s=(1, 2, 2)),
]
