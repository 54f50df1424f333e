"""Finding a model's scales for eight bits."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from . import _native
from ._model import Model
from ._options import Dims, Path, model_options, path_bytes
from ._tensor import make_feed


def calibrate(
    path: Path,
    samples: Sequence[Mapping[str, Any]],
    device: str = "auto",
    precision: Literal["int8", "fp8"] = "int8",
    dims: Dims | None = None,
    threads: int = 0,
    *,
    tolerance: float = 0,
    plugins: Iterable[Path] = (),
) -> tuple[Model, dict[str, Any]]:
    """Loads a model as load() does, with scales from `samples`, and gives it with a report of its errors.

    A sample is a dict of host inputs, as Model.run() takes. Some are read again, so `samples` is a list or a data set,
    and not a generator. Layers are left wide while the relative error is above `tolerance`; 0 stands for 0.05.
    """

    def read(index: int) -> list[_native.Feed]:
        sample = samples[index]
        if not isinstance(sample, Mapping):
            raise TypeError(f"sample {index} must be a dict of the inputs, not {type(sample).__name__}")
        return [make_feed(name, value, -1, 0) for name, value in sample.items()]

    options = model_options(device, precision, dims, threads, plugins)
    loaded, report = _native.calibrate(path_bytes(path), options, len(samples), read, tolerance)
    return Model(loaded), json.loads(report)
