"""Attention as one node, the standard's and com.microsoft's, and the other operators that stand for several."""

import numpy as np
import pytest

import binding
from graphs import Case, assert_close, attributes, integers, uniform
from operator_cases.microsoft import PROJECTION, fused

INT = np.int32
# For 2 rows of 5 tokens. Some leave a query nothing to see, at least once it is causal.
MASKS = {
    "none": None,
    "ends": INT([5, 2]),
    "ends and starts": INT([5, 4, 2, 0]),
    "right": INT([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]),
    "left": INT([[0, 0, 1, 1, 1], [0, 0, 0, 0, 0]]),
    "square": integers(0, 1, 2, 5, 5, dtype=INT),
}


def check(case, tolerance=0.0):
    assert_close(binding.run(case.model(), case.inputs), case.expected(), tolerance, str(case))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_the_masks_of_fused_attention_are_onnx_runtimes(mask, causal):
    """A row that is all masked has -10000 added throughout, which leaves float32 three decimals."""
    masked = {} if MASKS[mask] is None else {"m": MASKS[mask]}
    settings, m = attributes(num_heads=2, unidirectional=causal), "m" * bool(masked)
    check(fused(f"Attention{settings}(x, W, B, {m}, , s)", **PROJECTION, **masked, s=(2, 2, 5, 5)), 2e-3)
    if mask != "ends and starts":
        heads = dict.fromkeys("qkv", (2, 5, 8))
        check(
            fused(f"MultiHeadAttention{settings}(q, k, v, B, {m}, s)", **heads, B=(24,), **masked, s=(2, 1, 5, 5)), 2e-3
        )


@pytest.mark.parametrize(
    "case",
    [
        fused("Attention<num_heads=2, qkv_hidden_sizes=[12,12,24], scale=0.1>(x, W, B)", **PROJECTION),
        fused("Attention<num_heads=2, mask_filter_value=-2.0>(x, W, B, m)", **PROJECTION, m=MASKS["right"]),
        fused("MultiHeadAttention<num_heads=2>(q, k, v)", q=(2, 3, 8), k=(2, 2, 7, 4), v=(2, 2, 7, 4)),
        fused("MultiHeadAttention<num_heads=2>(q, k, v, B)", q=(2, 1, 8), k=(2, 2, 7, 4), v=(2, 2, 7, 4), B=(24,)),
        fused("MultiHeadAttention<num_heads=2>(q, k, v, B)", q=(2, 3, 8), k=(2, 6, 8), v=(2, 6, 12), B=(28,)),
        fused("MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v)", q=(2, 1, 8), k=(2, 6, 8), v=(2, 6, 8)),
        fused(
            "y, n = EmbedLayerNormalization(i,, W, P,, G, B,, p)",
            i=integers(0, 19, 2, 4, dtype=INT),
            p=INT([[5, 0, 2, 2]]),
            W=(20, 8),
            P=(16, 8),
            G=(8,),
            B=(8,),
        ),
        fused(
            "RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=4>(x, p, C, S)",
            x=(2, 3, 16),
            p=integers(0, 8, 2, 3),
            C=(9, 2),
            S=(9, 2),
        ),
        fused(
            'FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4]>(x, W)', x=(1, 2, 4, 4), W=(3, 2, 2, 2)
        ),
        fused("FusedMatMul<transA=1>(a, b)", a=(2, 4, 3), b=(4, 5)),
        fused(
            "MatMulNBits<K=64, N=3, bits=4, block_size=32>(x, W, S,,, B)",
            x=(2, 64),
            W=integers(0, 255, 3, 2, 16, dtype=np.uint8),
            S=uniform(0.1, 0.3, 6),
            B=(3,),
        ),
    ],
    ids=lambda case: case.text,
)
def test_the_other_forms_are_onnx_runtimes(case):
    check(case)


HEADS = dict.fromkeys("qkv", (2, 2, 19, 16))
JOINED = dict.fromkeys("qkv", (2, 19, 32))
ROWS = {"x": (1, 5, 384), "G": (384,)}
# The operator and its kernels. A product follows, which reads the heads where they lie, as in a model.
FUSED = [
    (Case("a = Attention<is_causal=1>(q, k, v); MatMul(a, O)", **HEADS, O=(16, 8), opset=23), 1),
    # One more finds the queries that may see nothing.
    (
        Case(
            "a = Attention<q_num_heads=2, kv_num_heads=2>(q, k, v, m); MatMul(a, O)",
            **JOINED,
            m=(2, 1, 19, 19),
            O=(32, 8),
            opset=23,
        ),
        2,
    ),
    (fused("a = MultiHeadAttention<num_heads=2>(q, k, v,, m); MatMul(a, O)", **JOINED, m=INT([19, 7]), O=(32, 8)), 1),
    (fused("a = Attention<num_heads=2>(x, W, B, m); MatMul(a, O)", **PROJECTION, m=MASKS["right"], O=(16, 8)), 2),
    (
        Case(
            's = Einsum<equation="bhid,bhjd->bhij">(q, k); p = Softmax(s); '
            'a = Einsum<equation="bhij,bhjd->bhid">(p, v); MatMul(a, O)',
            **HEADS,
            O=(16, 8),
        ),
        1,
    ),
    (Case("a = RMSNormalization(x, G); MatMul(a, O)", **ROWS, O=(384, 8), opset=23), 1),
    (fused("a = SkipLayerNormalization(x, s, G, G); MatMul(a, O)", **ROWS, s=(1, 5, 384), O=(384, 8)), 1),
]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("case", "kernels"),
    [pytest.param(*row, id=row[0].text, marks=[pytest.mark.heavy] * (i != 1)) for i, row in enumerate(FUSED)],
)
def test_one_node_is_fused_as_its_spelt_out_form_is(case, kernels):
    with binding.Model(case.model(), "cuda", "fp16") as model:
        assert_close(model.run(case.inputs), case.expected(), case.tolerance("cuda", "fp16"))
        assert model.stats().kernels <= kernels + 1


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (fused("Attention<num_heads=2, do_rotary=1>(x, W, B)", **PROJECTION), "do_rotary is not supported"),
        (
            fused("Attention<num_heads=2>(x, W, B, m)", **PROJECTION, m=np.ones(8, INT)),
            "one or two numbers for each row",
        ),
        (fused("Attention<num_heads=3>(x, W, B)", **PROJECTION), "whole heads differ: 16 and 15"),
        (fused("y, m = SkipLayerNormalization(x, x, G)", x=(1, 2, 4), G=(4,)), "mean and inv_std_var"),
        (Case("Attention(q, k, v, m)", **HEADS, m=(19, 20), opset=23), "the mask is longer than the keys"),
        (Case("Attention(q, k, v)", **JOINED, opset=23), "the number of its heads is 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_run_is_refused_by_name(case, words):
    with pytest.raises(binding.Error, match=words):
        binding.Model(case.model())
