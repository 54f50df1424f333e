"""What is measured, and how a result is judged. Stoker and the peers share all of it."""

import os
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensors = Mapping[str, NDArray[Any]]

BUILD = Path(os.environ.get("STOKER_BUILD", Path(__file__).parent.parent / "build"))

# The side of each built-in model's square input. networks.py defines the models; this module stays free of PyTorch.
SIDES = {"resnet50": 224, "detector_n": 640, "detector_s": 640, "efficientnet_b0": 224}
BOX_ROWS = 4
WARM_UP_SECONDS = 0.2
TIMING_SECONDS = 1.0
LEAST_RUNS = 10


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    built_in: bool
    batch: int
    dims: Mapping[str, int]  # lengths of symbolic axes other than the batch
    device: str
    threads: int


@dataclass(frozen=True)
class Result:
    median_ms: float
    error: float
    kernels: int | None = None


def sample(shape: list[int]) -> NDArray[np.float32]:
    """The same noise in [0, 1) in every process."""
    return np.random.default_rng(1).random(shape, dtype=np.float32)


def relative_l2(found: NDArray[Any], wanted: NDArray[Any]) -> float:
    """Infinite for a wrong shape or a NaN, so that no comparison can let either through."""
    if found.shape != wanted.shape:
        return float("inf")
    exact = wanted.astype(np.float64)
    error = np.linalg.norm(found.astype(np.float64) - exact) / (np.linalg.norm(exact) or 1.0)
    return float("inf") if np.isnan(error) else float(error)


def worst_error(case: Case, found: Tensors, wanted: Tensors) -> float:
    """A detector's boxes are judged apart from its scores, which they are large enough to hide."""
    errors = []
    for name, reference in wanted.items():
        errors.append(relative_l2(found[name], reference))
        if case.built_in and case.name.startswith("detector"):
            errors.append(relative_l2(found[name][:, :BOX_ROWS], reference[:, :BOX_ROWS]))
            errors.append(relative_l2(found[name][:, BOX_ROWS:], reference[:, BOX_ROWS:]))
    return max(errors)


def median_ms(run_and_wait: Callable[[], object]) -> float:
    """The median wall time of a call, once the clocks have had time to rise."""

    def repeat(seconds: float, least: int) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < least or time.perf_counter() < end:
            start = time.perf_counter()
            run_and_wait()
            times.append(time.perf_counter() - start)
        return times

    repeat(WARM_UP_SECONDS, 2)
    return statistics.median(repeat(TIMING_SECONDS, LEAST_RUNS)) * 1000
