"""Operators that move, pick or make elements."""

import numpy as np

from graphs import Case, integers, normal

END = 2**63 - 1


def resize(settings, x=(1, 3, 5, 7), **operands):
    call = f"Resize<{settings}>(x, {'R' if 'R' in operands else ''}, {'S' if 'S' in operands else ', N'})"
    return Case(call.replace("rule", "coordinate_transformation_mode"), x=x, **operands)


CASES = [
    Case("Reshape(x, S)", x=(2, 3, 4), S=[0, -1, 2]),
    Case("Reshape<allowzero=1>(x, S)", x=(0, 3, 4), S=[3, 4, 0]),
    Case("t = Transpose<perm=[0,2,1]>(x); r = Reshape(t, S); Transpose(r)", x=(6, 5, 4), S=[4, 10, 3]),
    Case("f = Flatten<axis=2>(x); u = Unsqueeze(f, A); Squeeze(u, B)", x=(2, 3, 4), A=[-1, 0], B=[0]),
    Case("u = Unsqueeze<axes=[0,3]>(x); s = Squeeze<axes=[2]>(u); Squeeze(s)", x=(2, 1, 3), opset=11),
    Case("a = Identity(x); b, m = Dropout(a); c = Identity(C)", x=(3, 4), C=[1, 2], keep=["a"]),
    Case("Transpose<perm=[0,2,3,1]>(x)", x=(2, 19, 33, 35)),
    Case("Transpose(x)", x=integers(0, 255, 65, 37, dtype=np.uint8)),
    Case("Transpose<perm=[4,0,5,2,1,3]>(x)", x=normal(2, 3, 1, 4, 3, 2, dtype=np.float16)),
    Case("r = Reshape(x, A); t = Transpose<perm=[0,2,1,3]>(r); Reshape(t, B)", x=(1, 12, 5), A=[1, 2, 6, 5], B=[12, 5]),
    Case("Expand(x, S)", x=(3, 1), S=[2, 1, 6]),
    Case("Tile(x, R)", x=(2, 3, 1), R=[2, 3, 4]),
    Case("a = DepthToSpace<blocksize=2>(x); SpaceToDepth<blocksize=3>(a)", x=(2, 8, 3, 6)),
    Case('DepthToSpace<blocksize=3, mode="CRD">(x)', x=(1, 18, 2, 3)),
    Case("Slice(x, B, E, A, S)", x=(5, 9, 8), B=[1, -1, -100], E=[END, -END, 7], A=[0, -1, 1], S=[2, -3, 1]),
    Case("Slice(x, B, E)", x=(5, 4), B=[3], E=[2]),
    Case("Slice<starts=[1,0], ends=[3,-1], axes=[1,0]>(x)", x=integers(-(2**40), 2**40, 4, 5), opset=9),
    Case("a, b, c = Split<axis=1>(x, S)", x=(2, 7, 3), S=[2, 0, 5]),
    Case("a, b, c = Split<axis=-1, num_outputs=3>(x); Concat<axis=1>(c, a, b)", x=(2, 8)),
    Case("a, b = Split<axis=0, split=[1,3]>(x); Sub(a, b)", x=(4, 3), opset=11),
    Case("Concat<axis=1>(a, b, C, d, a)", a=(2, 3, 4), b=(2, 0, 4), C=(2, 1, 4), d=(2, 5, 4)),
    Case("Concat<axis=-1>(a, b)", a=integers(0, 1, 3, 5, dtype=bool), b=integers(0, 1, 3, 2, dtype=bool)),
    Case("Pad(x, P, v)", x=(2, 3, 4), P=[0, 2, -1, 1, -1, 3], v=1.5),
    Case('Pad<mode="reflect">(x, P)', x=(2, 4, 5), P=[0, 3, 1, 0, 2, 4]),
    Case('a = Pad<mode="edge">(x, P,, A); Pad<mode="wrap">(a, P,, A)', x=(3, 2, 4), P=[2, 1, 0, 3], A=[-1, 0]),
    Case("Pad<pads=[1,0,0,2], value=-2.0>(x)", x=(2, 3), opset=10),
    Case("Gather<axis=1>(x, i)", x=(3, 7, 4), i=integers(-7, 6, 2, 5)),
    Case("a = Gather(x, I); Gather<axis=-1>(a, J)", x=(3, 7, 9), I=-1, J=np.int32([8, 0, 3, 3])),
    Case("Gather(X, i)", X=normal(50, 16, dtype=np.float16), i=integers(0, 49, 6, dtype=np.int32)),
    Case("GatherElements<axis=1>(x, i)", x=(3, 7, 4), i=integers(-7, 6, 2, 9, 4)),
    Case("GatherND(x, i)", x=(4, 5, 3), i=integers(-4, 3, 2, 3, 2)),
    Case("GatherND<batch_dims=1>(x, I)", x=(2, 5, 3), I=integers(0, 4, 2, 4, 1)),
    Case("s = Shape<start=1>(x); n = Size(x); c = ConstantOfShape<value=float[1]{2.5}>(s); Mul(x, c)", x=(2, 3, 4)),
    Case(
        "s = Shape(x); n = Gather(s, I); h = Div(n, T); r = Range(I, h, O); f = Cast<to=1>(r); "
        "u = Unsqueeze(h, Z); w = Concat<axis=0>(M, u); v = Reshape(x, w); Add(v, f)",
        x=(6, 5),
        I=0,
        T=2,
        O=1,
        Z=[0],
        M=[-1],
    ),
    Case("r = Range(A, B, D); c = Constant<value_floats=[1.0, 2.0]>(); Mul(x, r)", x=(5,), A=2.0, B=0.1, D=-0.4),
    # Resize
    resize('mode="nearest", rule="asymmetric", nearest_mode="floor"', x=(1, 16, 5, 5), S=[1.0, 1, 2, 2]),
    resize('mode="nearest"', N=[1, 3, 8, 3]),
    resize('mode="nearest", rule="align_corners", nearest_mode="round_prefer_ceil"', N=[1, 3, 9, 12]),
    resize('mode="nearest", nearest_mode="ceil"', x=integers(0, 255, 2, 5, 7, dtype=np.uint8), S=[1.0, 1.7, 0.6]),
    resize('mode="linear"', S=[1.0, 1, 2, 2]),
    resize('mode="linear", rule="align_corners"', x=(2, 3, 5, 7), N=[2, 3, 11, 4]),
    resize('mode="linear", rule="pytorch_half_pixel"', x=normal(1, 8, 5, 7, dtype=np.float16), N=[1, 8, 1, 13]),
    resize('mode="linear", rule="half_pixel_symmetric", axes=[3,2]', S=[1.6, 2.3]),
    resize('mode="linear"', x=(1, 2, 3, 4, 5), N=[1, 2, 5, 7, 3]),
    resize('mode="linear", antialias=1', x=(1, 2, 41, 37), N=[1, 2, 4, 13]),
    resize('mode="linear", axes=[2,3], keep_aspect_ratio_policy="not_larger"', N=[11, 11]),
    resize('mode="cubic"', N=[1, 3, 9, 10]),
    resize('mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1, antialias=1', x=(1, 1, 15, 17), N=[1, 1, 7, 5]),
    resize(
        'mode="linear", rule="tf_crop_and_resize", extrapolation_value=9.0',
        R=[0.0, 0, 0.3, -0.2, 1, 1, 1.2, 0.7],
        N=[1, 3, 6, 5],
    ),
    Case('Resize<mode="linear">(x, S)', x=(1, 2, 4, 5), S=[1.0, 1, 1.5, 2], opset=10),
    Case("Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)", x=(1, 2, 3, 4), opset=7),
]
