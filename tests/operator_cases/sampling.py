"""Regions, deformed and unfolded windows, signals, losses and determinants."""

import numpy as np

from graphs import Case, integers, normal, uniform

# One is empty, one runs backwards, and one is far larger than the picture.
REGIONS = np.float32(
    [[0.3, 1.1, 13.2, 9.7], [5, 5, 5, 5], [9, 8, 3, 12.5], [-70.2, -41.3, 91.1, 60.9], [3.4, -3, 21, 4]]
)
ALIGN = {"x": (2, 3, 7, 9), "r": REGIONS, "i": [0, 1, 1, 0, 1]}


def complex_pairs(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


CASES = [
    Case("RoiAlign<output_height=2, output_width=3, spatial_scale=0.5>(x, r, i)", **ALIGN),
    Case('RoiAlign<output_height=2, output_width=2, sampling_ratio=2, mode="max">(x, r, i)', **ALIGN, opset=10),
    Case(
        "MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, r)",
        x=(2, 3, 7, 9),
        r=np.c_[ALIGN["i"], REGIONS].astype("f"),
        opset=21,
    ),
    Case(
        "DeformConv<pads=[1,0,0,1], strides=[2,1], group=2, offset_group=2>(x, W, o, B, m)",
        x=(2, 4, 5, 4),
        W=(6, 2, 3, 2),
        o=(2, 24, 2, 4),
        B=(6,),
        m=(2, 12, 2, 4),
        oracle="reference",
    ),
    Case(
        "p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x); MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i)",
        x=(1, 3, 8, 6),
    ),
    Case("Col2Im<pads=[1,0,0,1], strides=[2,1], dilations=[1,2]>(x, I, B)", x=(2, 12, 8), I=[5, 5], B=[3, 2]),
    Case("CenterCropPad<axes=[0,-1]>(x, S)", x=(7, 2, 4), S=[4, 7]),
    Case("AffineGrid(t, S)", t=(2, 2, 3), S=[2, 1, 4, 5]),
    Case("Det(x)", x=(3, 4, 4)),
    Case("DFT(x, N)", x=(2, 19, 2), N=22, oracle=lambda x, n: complex_pairs(np.fft.fft(x @ [1, 1j], n))),
    Case(
        "DFT<inverse=1, onesided=1>(x)", x=(2, 7, 2), oracle=lambda x: np.fft.irfft(x @ [1, 1j]).astype("f")[..., None]
    ),
    Case("w = HannWindow(N); STFT(x, S, w)", x=(2, 40, 1), N=16, S=5),
    Case("a = HammingWindow<periodic=0>(N); b = BlackmanWindow(N); Sum(a, b, x)", x=(9,), N=9),
    Case("MelWeightMatrix(B, N, R, l, h)", B=8, N=64, R=8000, l=20.0, h=3800.0),
    Case("NegativeLogLikelihoodLoss<ignore_index=2>(x, t, W)", x=(3, 5, 4), t=integers(0, 4, 3, 4), W=uniform(1, 2, 5)),
    Case('y, p = SoftmaxCrossEntropyLoss<reduction="none">(x, t)', x=normal(4, 6, scale=5), t=integers(0, 5, 4)),
]
