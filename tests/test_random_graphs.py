"""Seeded random graphs agree with ONNX Runtime, and between the executors.

STOKER_SEEDS=FIRST:END runs those seeds of every kind instead, for a longer search.
"""

import os

import pytest

import binding
from graphs import GPU_PRODUCT_TOLERANCES, assert_close
from random_cases import KINDS, random_case


def tolerance(case, *setting):
    """Rounding adds up along a chain of nodes."""
    return max(1e-4, 2 * case.tolerance(*setting))


def seeds(count):
    return range(*map(int, os.environ.get("STOKER_SEEDS", f"0:{count}").split(":")))


@pytest.mark.parametrize("kind", KINDS)
def test_the_cpu_agrees_with_onnx_runtime(kind):
    for seed in seeds(150):
        case = random_case(kind, seed)
        found = binding.run(case.model("free" if seed % 2 else "fixed"), case.inputs, threads=1 + seed % 3)
        assert_close(found, case.expected(), tolerance(case), f"of seed {seed}: {case}")


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "seed"), [(kind, seed) for kind in KINDS for seed in seeds(3)])
def test_the_gpu_agrees_with_the_cpu(kind, seed):
    case = random_case(kind, seed)
    precision = list(GPU_PRODUCT_TOLERANCES)[seed % 3]
    found = binding.run(case.model(), case.inputs, "gpu", device="cuda", precision=precision)
    assert_close(
        found, binding.run(case.model(), case.inputs), tolerance(case, "cuda", precision), f"in {precision}: {case}"
    )
