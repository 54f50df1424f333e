"""What is measured, and how a result is judged. Stoker and the peers share all of it."""

import math
import os
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.catalogue import MODELS, Tensors

BUILD = Path(os.environ.get("STOKER_BUILD", Path(__file__).parent.parent / "build"))
EXPORTS = Path(os.environ.get("STOKER_EXPORTS", BUILD / "exports"))
CORES = len(os.sched_getaffinity(0))

# Of the rows that a model picks by score, rounding to 11 bits may exchange this share for their runners-up.
EXCHANGED_SHARE = 0.08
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

    def draw(self) -> Tensors:
        """The inputs of a built-in model."""
        return MODELS[self.name].draw({"batch": self.batch, **self.dims})


@dataclass(frozen=True)
class Result:
    median_ms: float
    error: float
    kernels: int | None = None


def relative_l2(found: NDArray[Any], wanted: NDArray[Any]) -> float:
    """Infinite for a wrong shape or a NaN, so that no comparison can let either through."""
    if found.shape != wanted.shape:
        return float("inf")
    exact = wanted.astype(np.float64)
    error = np.linalg.norm(found.astype(np.float64) - exact) / (np.linalg.norm(exact) or 1.0)
    return float("inf") if np.isnan(error) else float(error)


def pair_rows(found: Tensors, wanted: Tensors, exchanged: float) -> tuple[Tensors, Tensors]:
    """For outputs whose rows were picked by score, where the least rounding can change the order.

    Gives the rows of both in pairs, the nearest first, without the share `exchanged` that are farthest apart. If there
    are not that many pairs, it gives both as they were.
    """
    axes = min(max(array.ndim for array in wanted.values()) - 1, 2)  # a batch, if any, and the rows

    def rows(tensors: Tensors) -> Tensors:
        return {name: tensors[name].reshape(-1, *tensors[name].shape[axes:]) for name in wanted}

    ours, theirs = rows(found), rows(wanted)
    counts = [len(next(iter(tensors.values()))) for tensors in (ours, theirs)]
    needed = math.ceil(max(counts) * (1 - exchanged))
    if not 0 < needed <= min(counts):
        return found, wanted
    distances = np.zeros(counts)
    for name in wanted:
        a, b = (tensors[name].reshape(len(tensors[name]), -1).astype(np.float64) for tensors in (ours, theirs))
        if not np.isfinite(a).all():
            return found, wanted
        distances += (np.square(a).sum(1)[:, None] - 2 * a @ b.T + np.square(b).sum(1)) / (np.square(b).sum() or 1)
    pairs = []
    for _ in range(needed):
        row, column = np.unravel_index(distances.argmin(), distances.shape)
        distances[row, :] = distances[:, column] = np.inf
        pairs.append((row, column))
    left, right = np.transpose(pairs)
    return {name: ours[name][left] for name in wanted}, {name: theirs[name][right] for name in wanted}


def worst_error(case: Case, found: Tensors, wanted: Tensors) -> float:
    """A detector's boxes are judged apart from its scores, which they are large enough to hide."""
    if case.built_in and MODELS[case.name].ranked:
        found, wanted = pair_rows(found, wanted, EXCHANGED_SHARE if case.device == "cuda" else 0)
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
