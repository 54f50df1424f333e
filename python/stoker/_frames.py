"""Decoded frames on their way to a detector or classifier. They are read where they lie, with their rows' pitch."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from . import _native
from ._error import Error
from ._tensor import on_gpu, on_host

# In the order of stoker_format, which starts at 1.
Format = Literal["rgb", "bgr", "nv12"]
HOST, GPU = 0, 1


class Plane(NamedTuple):
    owner: object  # keeps the memory alive
    memory: int
    address: int
    dtype: np.dtype[Any] | None
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    stream: int | None  # on which it is ready

    def has_dense_rows(self) -> bool:
        step = 1
        for extent, stride in zip(self.shape[:0:-1], self.strides[:0:-1], strict=True):
            if extent != 1 and stride != step:
                return False
            step *= extent
        return self.shape[0] == 1 or self.strides[0] >= step

    @property
    def pitch(self) -> int:
        """0 for a lone row, whose stride may be anything."""
        return self.strides[0] if self.shape[0] > 1 else 0


def locate(value: Any, ordinal: int, stream: int) -> Plane:
    if not isinstance(value, np.ndarray):
        if not hasattr(value, "__dlpack__"):
            raise TypeError(f"a frame must be a NumPy array or a DLPack tensor, not {type(value).__name__}")
        if found := on_gpu(value, ordinal, stream):
            address, number, shape, strides = _native.layout(found[0])
            dense = tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))
            return Plane(found[0], GPU, address, _native.DTYPES[number], shape, strides or dense, found[1])
        value = on_host("the frame", value, ordinal)
    return Plane(value, HOST, value.ctypes.data, value.dtype, value.shape, value.strides, None)


def read_plane(value: Any, ordinal: int, stream: int) -> Plane:
    try:
        plane = locate(value, ordinal, stream)
    except (BufferError, RuntimeError, ValueError) as error:
        raise Error(f"the frame cannot be read: {error}") from error
    if plane.dtype != np.uint8:
        raise Error(f"the frame is {plane.dtype or 'of no known type'}; expected uint8")
    if not plane.shape or 0 in plane.shape or plane.has_dense_rows():
        return plane
    if plane.memory == HOST:
        return locate(np.ascontiguousarray(plane.owner), ordinal, stream)
    if hasattr(value, "contiguous"):
        return locate(value.contiguous(), ordinal, stream)
    raise Error(f"the frame's strides are {plane.strides}; on the GPU, each row must be contiguous")


def read_frame(value: Any, kind: Format, ordinal: int, stream: int) -> tuple[_native.Frame, list[Plane]]:
    """The fields of a stoker_frame after its format, and the planes that they point into."""
    parts = value if kind == "nv12" and isinstance(value, tuple) and len(value) == 2 else [value]
    first, *others = planes = [read_plane(part, ordinal, stream) for part in parts]
    height, width, *channels = (*first.shape, 0, 0)[: max(len(first.shape), 2)]
    chroma = (0, 0)
    if kind != "nv12":
        fits, expected = channels == [3], "[H, W, 3]"
    elif others:
        rows, pairs = (height + 1) // 2, (width + 1) // 2
        fits = not channels and others[0].shape in ((rows, 2 * pairs), (rows, pairs, 2))
        expected = "[H, W] and [H/2, W/2, 2]"
        if others[0].memory != first.memory:
            raise Error("one plane of the frame is on the GPU, and one on the host")
        chroma = (others[0].address, others[0].pitch or 2 * pairs) if fits else chroma
    else:
        fits, expected = not channels and height % 3 == 0 and width % 2 == 0, "[H * 3/2, W] with even H and W"
        height = height // 3 * 2
    if not fits or not height or not width:
        shapes = " and ".join(str(list(plane.shape)) for plane in planes)
        raise Error(f"the frame is {shapes}, but one in {kind} is {expected}")
    return (first.memory, min(width, 2**31 - 1), min(height, 2**31 - 1), first.address, first.pitch, *chroma), planes
