"""Models: load one, and run it on tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._options import Dims, Executor, Path, Precision, model_options, path_bytes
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


class Needs(NamedTuple):
    """Upper bounds of the GPU memory that a model takes, and that each thread which runs it adds, outputs aside."""

    model_bytes: int
    session_bytes: int


def shortened(memory: Any, shape: tuple[int, ...]) -> Any:
    """The result at the start of memory that had room for more."""
    return memory.reshape(-1)[: math.prod(shape)].reshape(shape)


class Model:
    """An ONNX or engine file, ready to run; see load(). Threads may share it, and their runs overlap."""

    device: str
    """Either "cpu" or "cuda:N"."""
    device_detail: str
    """The card's name, or why "auto" took the CPU."""

    def __init__(self, loaded: _native.Loaded) -> None:
        self._model, (self.device, self.device_detail), inputs, outputs = loaded
        self.inputs = tuple(map(make_port, inputs))
        self.outputs = tuple(map(make_port, outputs))
        self._output_names = [port.name for port in self.outputs]
        self._ordinal = int(self.device.partition(":")[2] or -1)
        # Sessions and their streams. A run takes one for itself, so there are as many as have run at once.
        self._idle: list[tuple[_native.Session, int]] = []

    def __repr__(self) -> str:
        return f"<stoker.Model on {self.device}: {[port.name for port in self.inputs]} -> {self._output_names}>"

    def metadata(self, key: str) -> str | None:
        """The value of one of the file's metadata properties."""
        return _native.metadata(self._model, key)

    def build(self) -> Needs:
        """Builds now all that runs within the ranges of `dims` need. Every free dimension must have one."""
        return Needs(*_native.build(self._model))

    def specialise(self, inputs: Mapping[str, Any]) -> None:
        """Gives inputs shaped like these tuned kernels of their own, as the `opt` shape has."""
        _native.specialise(*self._described(inputs))

    def check_rows(self, inputs: Mapping[str, Any]) -> None:
        """Raises Error unless, for inputs like these, each row of the outputs is shown to depend on its own alone."""
        _native.check_rows(*self._described(inputs))

    def save(self, path: Path) -> None:
        """Writes an engine file, with the kernels that have been built."""
        _native.save(self._model, path_bytes(path))

    def run(
        self, inputs: Mapping[str, Any], outputs: Iterable[str] | Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Runs the model and waits for it. The first run builds its kernels.

        An input is a NumPy array or any DLPack tensor, of the type that the file declares. The outputs come by name:
        as NumPy arrays, or as stoker.Tensor if any input is on the GPU. `outputs` lists the ones that are wanted, or
        maps them to tensors of your own to write into, with None for one that Stoker is to allocate.
        """
        try:
            items = inputs.items()
        except AttributeError:
            names = [port.name for port in self.inputs]
            raise TypeError(f"run() takes a dict of the inputs {names}, not {type(inputs).__name__}") from None
        if outputs is not None and not isinstance(outputs, Mapping):
            outputs = dict.fromkeys([outputs] if isinstance(outputs, str) else outputs)
        try:
            session, stream = self._idle.pop()
        except IndexError:
            session, stream = _native.open_session(self._model)
        try:
            feeds = [make_feed(name, value, self._ordinal, stream) for name, value in items]
            results = _native.run(session, feeds, None if outputs is None else self._targets(outputs, stream))
        finally:
            self._idle.append((session, stream))
        found = dict(outputs or ())
        for name, result in zip(outputs or self._output_names, results, strict=True):
            if not isinstance(result, tuple):
                found[name] = found[name] if result is None else result
            elif len(result) == 4:
                found[name] = Tensor(*result, self.device)
            else:
                memory, shape = result
                found[name] = shortened(found[name], shape) if memory is None else shortened(memory, shape).copy()
        return found

    def check_replays(self) -> None:
        """Raises Error if a run inside a graph of yours has failed since the last call. Wait for the graph first.

        No other thread may be running the model.
        """
        for session, _ in self._idle:
            _native.finish(session)

    def _described(self, inputs: Mapping[str, Any]) -> tuple[_native.Session, list[_native.Feed]]:
        session, stream = _native.open_session(self._model)
        return session, [make_feed(name, value, self._ordinal, stream) for name, value in inputs.items()]

    def _targets(self, outputs: Mapping[str, Any], stream: int) -> list[_native.Feed | bytes]:
        return [
            name.encode("utf-8", "surrogateescape")
            if value is None
            else make_feed(name, value, self._ordinal, stream, "output")
            for name, value in outputs.items()
        ]


def load(
    path: Path,
    device: str = "auto",
    precision: Precision = "default",
    dims: Dims | None = None,
    threads: int = 0,
    *,
    plugins: Iterable[Path] = (),
    context: int = 0,
    executor: Executor = "auto",
    may_capture: bool = False,
) -> Model:
    """Reads and checks an ONNX file, an engine file or a TensorRT plan.

    `device` is "auto", "cpu", "cuda" or "cuda:N". `dims` gives a free dimension one value, or (min, opt, max).
    `threads` limits the host's threads; 0 is every core. `plugins` are shared libraries with further operators.
    `context` is the handle of a CUDA context to work in, in place of the GPU's primary one.
    `executor` is "tensorrt" to build an ONNX file with TensorRT, or "stoker" to refuse a plan. `may_capture` lets
    TensorRT's runs become CUDA graphs; no other thread may then wait for the whole GPU.
    """
    options = model_options(device, precision, dims, threads, plugins, context, executor, may_capture)
    return Model(_native.load(path_bytes(path), options))
