"""Python's spelling of the options in stoker.h."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, get_args

import numpy as np

from . import _native
from ._error import Error

Path = str | os.PathLike[str]
Dims = Mapping[str, int | Sequence[int]]
Executor = Literal["auto", "stoker", "tensorrt"]

# Each lists its words in the order of its enum in stoker.h.
Precision = Literal["default", "exact", "fp16", "int8", "fp8"]
Head = Literal["auto", "yolov5", "yolov8", "yolox", "end2end"]
Fit = Literal["auto", "letterbox", "corner", "stretch", "crop"]
Resize = Literal["auto", "opencv", "pillow", "pillow-bicubic", "opencv-bicubic"]
Channels = Literal["auto", "rgb", "bgr"]
Decoder = Literal["auto", "libjpeg", "nvjpeg", "stoker"]


def choice(option: str, word: str, words: object) -> int:
    """The enum's value for one of the words of a Literal."""
    known = get_args(words)
    if word not in known:
        raise Error(f"{option} is {word!r}; expected {', '.join(known[:-1])} or {known[-1]}")
    return known.index(word)


def path_bytes(path: Path) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Error(f"a file's path is needed, but {encoded[:20]!r}... holds a NUL")
    return encoded


def dim_range(name: str, given: int | Sequence[int]) -> tuple[str, int, int, int]:
    numbers = np.asarray(given)
    if numbers.dtype.kind != "i" or numbers.shape not in ((), (3,)):
        raise Error(f"dimension {name!r} is {given!r}; expected a whole number or (min, opt, max)")
    least, usual, most = np.broadcast_to(numbers, 3).tolist()
    return name, least, usual, most


def model_options(
    device: str,
    precision: Precision,
    dims: Dims | None,
    threads: int,
    plugins: Iterable[Path] = (),
    context: int = 0,
    executor: Executor = "auto",
    may_capture: bool = False,
) -> _native.Options:
    ranges = tuple(dim_range(name, given) for name, given in (dims or {}).items())
    if isinstance(plugins, str | os.PathLike):
        raise TypeError("a list of plugins is needed, even for one: [path]")
    paths = tuple(map(path_bytes, plugins))
    # str() takes a torch.device too.
    return (
        str(device),
        choice("precision", precision, Precision),
        ranges,
        threads,
        paths,
        context,
        executor,
        may_capture,
    )
