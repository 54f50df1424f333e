"""Scatters, running totals, lists whose length the data decides, and elements chosen by position."""

import numpy as np

from graphs import Case, integers, normal, uniform


def distinct(size, *shape):
    return lambda random: random.permutation(size)[: np.prod(shape)].reshape(shape)


def mean_of_updates(x, indices, updates):
    sums, counts = x.copy(), np.ones_like(x)
    np.add.at(sums, indices, updates)
    np.add.at(counts, indices, 1)
    return sums // counts


def unique(x, axis=None):
    return dict(zip("yfic", np.unique(x, True, True, True, axis), strict=True))


CASES = [
    Case("ScatterND(x, I, u)", x=(4, 5, 3), I=[[[0, 1], [3, -1]], [[2, 2], [-4, 0]]], u=(2, 2, 3)),
    Case("ScatterND(x, i, u)", x=(9, 3), i=distinct(9, 2, 3, 1), u=(2, 3, 3)),
    Case('ScatterND<reduction="add">(x, i, u)', x=(2, 3, 2), i=integers(-2, 1, 90, 2), u=(90, 2), oracle="reference"),
    Case("ScatterElements<axis=1>(x, i, u)", x=(3, 50), i=integers(-50, 49, 2, 40), u=(2, 40)),
    Case('ScatterElements<reduction="max">(x, i, u)', x=(4, 3), i=integers(0, 3, 9, 3), u=(9, 3)),
    Case(
        'ScatterElements<reduction="mean">(x, i, u)',
        x=integers(-9, 9, 6),
        i=integers(0, 4, 11),
        u=integers(-9, 9, 11),
        opset=29,
        oracle=mean_of_updates,
    ),
    Case("Scatter<axis=1>(x, I, u)", x=(2, 5), I=[[1, 3]], u=(1, 2), opset=10),
    Case(
        'TensorScatter<mode="circular">(x, u, i)',
        x=(2, 2, 5, 3),
        u=(2, 2, 3, 3),
        i=[4, 1],
        opset=24,
        oracle="reference",
    ),
    Case("CumSum(x, A)", x=integers(0, 1, 2, 130), A=1),
    Case("CumSum<exclusive=1, reverse=1>(x, A)", x=(5, 3), A=-2),
    Case("CumProd(x, A)", x=uniform(0.8, 1.2, 70, 2), A=0, opset=26, oracle=lambda x, _: np.cumprod(x, 0)),
    Case(
        "LogCumSumExp<axis=1>(x)", x=normal(2, 70, scale=60), opset=29, oracle=lambda x: np.logaddexp.accumulate(x, 1)
    ),
    Case("Compress<axis=1>(x, c)", x=(2, 7, 3), c=np.bool_([0, 1, 1, 0, 1])),
    Case("y, f, i, c = Unique(x)", x=np.float32([[2, 1, -0.5], [1, 3, 2]]), oracle=lambda x: unique(x.ravel())),
    Case("y, f, i, c = Unique<axis=0, sorted=0>(x)", x=integers(0, 1, 12, 3)),
    Case("a = Trilu<upper=0>(x); Trilu(a, k)", x=(2, 4, 5), k=-1),
    Case("e = EyeLike<k=1, dtype=1>(x); Sub(x, e)", x=(3, 5)),
    Case("OneHot<axis=1>(i, D, v)", i=integers(-7, 7, 3, 4), D=5, v=[-1.0, 2.0]),
    Case("ReverseSequence<batch_axis=0, time_axis=1>(x, n)", x=(3, 5, 2), n=[5, 1, 3]),
]
