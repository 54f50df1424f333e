"""Reductions, pools, norms, Softmax and selection."""

import numpy as np

from graphs import Case, integers, normal, uniform
from operator_cases.elementwise import together

HALF = np.float16
WITH_NAN = np.float32([[1, np.nan, 3], [-np.inf, -np.inf, -np.inf], [np.inf, 0, 2]])

CASES = [
    together("ReduceSum ReduceMean ReduceMin ReduceMax ReduceProd", "x, A", x=(2, 5, 7), A=[1]),
    together("ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum", "x, A", x=uniform(0.1, 2, 3, 4, 37), A=[-1]),
    Case("ReduceLogSumExp<keepdims=0>(x, A)", x=normal(3, 5, 9, scale=50), A=[0, 2]),
    Case("ReduceSum<keepdims=0>(x)", x=uniform(0, 1, 3, 101, 67)),
    Case("ReduceMean(x, A)", x=uniform(0, 1, 5, 3001), A=[1]),
    Case("ReduceMax(x, A)", x=(1500, 7), A=[0]),
    Case("ReduceSum(x, A)", x=(700, 3), A=[1]),
    Case("ReduceMean<axes=[2,3]>(x)", x=uniform(100, 200, 1, 8, 40, 40, dtype=HALF), opset=13),
    Case("ReduceSum(x, A)", x=normal(4, 130, dtype=np.float64), A=[1]),
    together("ReduceSum ReduceMin ReduceMax", "x, A", x=integers(-(2**40), 2**40, 3, 70), A=[1]),
    together("ReduceMin ReduceMax", "x, A", x=integers(0, 1, 9, 3, dtype=bool), A=[1]),
    together("ReduceMin ReduceMax ReduceSum", "x, A", x=WITH_NAN, A=[1], oracle="reference"),
    together("ReduceSum ReduceProd ReduceMax ReduceMin", "x, A", x=(2, 0, 3), A=[1]),
    Case("ReduceSum<noop_with_empty_axes=1>(x)", x=(3, 4)),
    Case("ArgMax<axis=1>(x)", x=integers(0, 20, 3, 1000, dtype=np.float32)),
    Case("ArgMin<axis=-2, keepdims=0, select_last_index=1>(x)", x=integers(0, 3, 2, 9, 5, dtype=np.int32)),
    # Pools
    Case("GlobalAveragePool(x)", x=(2, 40, 7, 7)),
    Case("GlobalAveragePool(x)", x=(1, 5, 57, 59)),
    together("GlobalMaxPool GlobalLpPool GlobalLpPool<p=3>", x=(1, 3, 4, 5, 3), opset=21),
    Case("MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)", x=uniform(-2, -1, 2, 8, 11, 12)),
    Case("MaxPool<kernel_shape=[3,2], strides=[2,3], ceil_mode=1>(x)", x=normal(1, 3, 8, 10, dtype=HALF)),
    Case("MaxPool<kernel_shape=[13,13], pads=[6,6,6,6]>(x)", x=(1, 4, 13, 13)),
    Case("MaxPool<kernel_shape=[2,2,3], dilations=[2,1,2], pads=[1,0,0,0,1,2]>(x)", x=(1, 2, 5, 4, 7)),
    Case('MaxPool<kernel_shape=[4], strides=[3], auto_pad="SAME_LOWER">(x)', x=integers(-128, 9, 2, 3, 11, dtype="i1")),
    Case("v, i = MaxPool<kernel_shape=[2,3], pads=[1,1,0,1]>(x)", x=integers(0, 3, 2, 2, 4, 5, dtype=np.float32)),
    Case("v, i = MaxPool<kernel_shape=[2,2], strides=[2,2], storage_order=1>(x)", x=(1, 2, 4, 6)),
    Case("AveragePool<kernel_shape=[3,3], pads=[1,2,0,1], strides=[2,1]>(x)", x=(2, 5, 7, 6)),
    Case(
        "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2], count_include_pad=1, ceil_mode=1>(x)",
        x=(1, 3, 8, 6),
    ),
    Case('AveragePool<kernel_shape=[2,3,2], auto_pad="SAME_UPPER">(x)', x=(1, 2, 3, 4, 5)),
    Case("AveragePool<kernel_shape=[3], dilations=[2], pads=[2,1]>(x)", x=(1, 3, 12)),
    Case("LpPool<kernel_shape=[2,3], p=3, pads=[0,1,1,0]>(x)", x=(1, 3, 5, 6)),
    # Norms
    Case("BatchNormalization(x, S, B, M, V)", x=(2, 5, 3, 4), S=(5,), B=(5,), M=(5,), V=uniform(0.1, 2, 5)),
    Case(
        "BatchNormalization<epsilon=0.1>(x, s, b, m, v)", x=(4, 3), s=(3,), b=(3,), m=(3,), v=uniform(0, 2, 3), opset=9
    ),
    Case(
        "c = Conv(x, W); y, mean, variance = BatchNormalization<training_mode=1, momentum=0.7>(c, S, B, M, V)",
        x=(2, 3, 4, 5),
        W=(5, 3, 1, 1),
        S=(5,),
        B=(5,),
        M=(5,),
        V=uniform(0.1, 2, 5),
    ),
    Case("InstanceNormalization(x, S, B)", x=(2, 3, 9, 11), S=(3,), B=(3,)),
    Case("GroupNormalization<num_groups=2>(x, S, B)", x=(2, 6, 3, 4), S=(6,), B=(6,)),
    Case("y, m, d = LayerNormalization<axis=1>(x, S, B)", x=(3, 4, 9), S=(4, 9), B=(4, 9)),
    Case("LayerNormalization(x, S)", x=uniform(-3000, 3000, 3, 96, dtype=HALF), S=normal(96, dtype=HALF)),
    together("LpNormalization<axis=1,p=1> LpNormalization<axis=1>", x=np.float32([[1, -2, 3], [0, 0, 0]])),
    Case("LRN<size=5, alpha=0.1, beta=0.6, bias=2.0>(x)", x=(2, 7, 3, 4)),
    # Softmax
    Case("Softmax(x)", x=normal(2, 1000, scale=30)),
    Case("Softmax<axis=1>(x)", x=normal(1, 16, 4, 21, dtype=HALF)),
    Case("Softmax<axis=1>(x)", x=(2, 3, 4), opset=11),
    Case("LogSoftmax<axis=0>(x)", x=np.float32([[1e4, -np.inf], [1e4 + 1, 0], [-1e4, 3]])),
    Case("Hardmax<axis=1>(x)", x=integers(0, 2, 3, 5, 2, dtype=np.float32)),
    Case("NonZero(x)", x=[[[0.0, 2.0, -0.0], [float("nan"), 0.0, -1.0]], [[0.0, 0.0, 0.0], [0.0, 3.0, 0.0]]]),
    # test_selection.py takes these two to their limits.
    Case("v, i = TopK<axis=1, largest=0>(x, K)", x=(2, 50, 3), K=[7]),
    Case("v, i = TopK<k=3>(x)", x=(4, 9), opset=9),
    Case("NonMaxSuppression(b, s, K, I, S)", b=uniform(0, 9, 2, 30, 4), s=(2, 3, 30), K=[5], I=[0.3], S=[0.0]),
]
