"""Models: load one, and run it on tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._options import Dims, Path, Precision, model_options, path_bytes
from ._tensor import Tensor, make_feed


class Port(NamedTuple):
    """An input or output. A free dimension is its name or formula, and what is unknown is None."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str, ...] | None


def make_port(port: _native.Port) -> Port:
    name, number, extents, names = port
    if extents is None:
        return Port(name, _native.DTYPES[number], None)
    return Port(name, _native.DTYPES[number], tuple(free or n for n, free in zip(extents, names, strict=True)))


class Model:
    """An ONNX file, ready to run; see load(). Threads may share it, and their runs overlap."""

    device: str
    """Either "cpu" or "cuda:N"."""
    device_detail: str
    """The card's name, or why "auto" took the CPU."""

    def __init__(self, path: Path, options: _native.Options) -> None:
        self._model, (self.device, self.device_detail), inputs, outputs = _native.load(path_bytes(path), options)
        self.inputs = tuple(map(make_port, inputs))
        self.outputs = tuple(map(make_port, outputs))
        self._output_names = [port.name for port in self.outputs]
        # Sessions and their streams. A run takes one for itself, so there are as many as have run at once.
        self._idle: list[tuple[_native.Session, int]] = []

    def __repr__(self) -> str:
        return f"<stoker.Model on {self.device}: {[port.name for port in self.inputs]} -> {self._output_names}>"

    def metadata(self, key: str) -> str | None:
        """The value of one of the file's metadata properties."""
        return _native.metadata(self._model, key)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the model and waits for it. The first run with new shapes builds their kernels.

        An input is a NumPy array or any DLPack tensor, of the type that the file declares. The outputs come by name,
        in the file's order: as NumPy arrays, or as stoker.Tensor if any input is on the GPU.
        """
        try:
            items = inputs.items()
        except AttributeError:
            names = [port.name for port in self.inputs]
            raise TypeError(f"run() takes a dict of the inputs {names}, not {type(inputs).__name__}") from None
        try:
            session, stream = self._idle.pop()
        except IndexError:
            session, stream = _native.open_session(self._model)
        try:
            results = _native.run(session, [make_feed(name, value, self.device, stream) for name, value in items])
        finally:
            self._idle.append((session, stream))
        outputs: dict[str, Any] = {}
        for i, result in enumerate(results):
            outputs[self._output_names[i]] = Tensor(*result, self.device) if isinstance(result, tuple) else result
        return outputs


def load(
    path: Path, device: str = "auto", precision: Precision = "default", dims: Dims | None = None, threads: int = 0
) -> Model:
    """Reads and checks an ONNX file.

    `device` is "auto", "cpu", "cuda" or "cuda:N". `dims` gives a free dimension one value, or (min, opt, max).
    `threads` limits the host's threads; 0 is every core.
    """
    return Model(path, model_options(device, precision, dims, threads))
