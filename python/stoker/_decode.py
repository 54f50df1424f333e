"""From the bytes of JPEG, PNG and WebP files to pixels."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, TypedDict, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._error import Error
from ._options import Decoder, choice, model_options
from ._tensor import Tensor

Jpeg = bytes | bytearray | memoryview | NDArray[np.uint8]
Pixels = NDArray[np.uint8]


class Failure(TypedDict):
    error: str


# The readers that no thread is using, each with the name of its device, by their options.
IDLE: dict[tuple[str, Decoder, int], list[tuple[_native.Reader, str]]] = {}


def jpeg_bytes(picture: object) -> bytes:
    if isinstance(picture, bytes):
        return picture
    if isinstance(picture, bytearray | memoryview | np.ndarray) and np.ndim(picture) == 1:
        return bytes(picture)
    raise TypeError(f"a picture must be the bytes of a JPEG, PNG or WebP file, not {type(picture).__name__}")


def decode_all(files: tuple[bytes, ...], device: str, decoder: Decoder, threads: int) -> list[Pixels | Tensor | Error]:
    idle = IDLE.setdefault((device, decoder, threads), [])
    try:
        reader, name = idle.pop()
    except IndexError:
        options = model_options(device, "default", None, threads)
        reader, name = _native.open_reader(options, choice("decoder", decoder, Decoder))
    pictures = _native.decode(reader, files)
    idle.append((reader, name))
    return [
        Error(*picture)
        if isinstance(picture, tuple) and len(picture) == 2
        else Tensor(*picture, None, name)
        if isinstance(picture, tuple)
        else picture
        for picture in pictures
    ]


@overload
def decode(  # type: ignore[overload-overlap]  # bytes are iterable too
    jpeg: Jpeg, device: Literal["cpu", "auto"] = ..., *, decoder: Decoder = ..., threads: int = ...
) -> Pixels: ...
@overload
def decode(  # type: ignore[overload-overlap]
    jpeg: Jpeg, device: str, *, decoder: Decoder = ..., threads: int = ...
) -> Pixels | Tensor: ...
@overload
def decode(
    jpeg: Iterable[Jpeg], device: str = ..., *, decoder: Decoder = ..., threads: int = ...
) -> list[Pixels | Tensor | Failure]: ...
def decode(jpeg: Any, device: str = "cpu", *, decoder: Decoder = "auto", threads: int = 0) -> Any:
    """The upright picture as H x W x 3 bytes: red, green, blue. It is an array, or a Tensor if `device` names a GPU.

    One file that is cut or damaged raises Error. In a list, it gives {"error": ...} in its own place.
    """
    single = isinstance(jpeg, bytes | bytearray | memoryview | np.ndarray | str) or not isinstance(jpeg, Iterable)
    files = tuple(map(jpeg_bytes, [jpeg] if single else jpeg))
    # The type of the result must not depend on the machine.
    pictures = decode_all(files, "cpu" if device == "auto" else str(device), decoder, threads)
    if not single:
        return [{"error": str(picture)} if isinstance(picture, Error) else picture for picture in pictures]
    (picture,) = pictures
    if isinstance(picture, Error):
        raise picture
    return picture
