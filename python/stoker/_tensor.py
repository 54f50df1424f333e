"""Tensors on their way into a run and out of it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._error import Error

# DLPack's device types, its version, and its numbers for streams.
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
VERSION = (1, 0)
NO_STREAM, DEFAULT_STREAM, THREAD_STREAM = -1, 1, 2

TYPES = {dtype: number for number, dtype in enumerate(_native.DTYPES) if dtype is not None}


class Tensor:
    """A run's output, or a decoded picture, in GPU memory. `torch.from_dlpack()` and its like take it without a copy.

    It stays valid through later runs, and after its model is gone.
    """

    __slots__ = ("_block", "_capture", "_number", "device", "shape")

    def __init__(
        self, block: _native.Block, number: int, shape: tuple[int, ...], capture: int | None, device: str
    ) -> None:
        self._block, self._capture = block, capture
        self.shape = shape
        self._number = number
        self.device = device

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_native.DTYPES[self._number])

    def __repr__(self) -> str:
        return f"stoker.Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        return _native.download(self._block)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a tensor on the GPU cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, int(self.device.removeprefix("cuda:"))

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The data is ready on every stream. The memory is reused only once `stream` has finished with it, so that
        stream must outlive the consumer's tensor."""
        own = self.__dlpack_device__()
        if dl_device == (CPU, 0) and copy is not False:
            return self.numpy().__dlpack__(max_version=max_version, copy=True)  # which sets DLPack's flag for a copy
        if copy or dl_device not in (None, own):
            raise BufferError(f"a stoker.Tensor can be shared on {self.device}, or copied to the CPU")
        consumer = 0 if stream == NO_STREAM else stream or DEFAULT_STREAM
        if consumer == THREAD_STREAM:
            consumer = DEFAULT_STREAM  # any thread may drop the tensor, and this one waits for the stream of each
        return _native.export(self._block, own[1], consumer, max_version is not None and max_version >= VERSION)


def borrow(tensor: Any, stream: int) -> object:
    """The tensor's capsule. Its producer makes `stream` wait for the work that is queued on its current stream."""
    try:
        return tensor.__dlpack__(stream=stream, max_version=VERSION)
    except TypeError:  # the specification's sign of a producer from before 1.0
        return tensor.__dlpack__(stream=stream)


def on_gpu(tensor: Any, ordinal: int, stream: int) -> tuple[object, int | None] | None:
    """The capsule of a tensor on that GPU, and the stream on which it is ready."""
    table = getattr(type(tensor), "__dlpack_c_exchange_api__", None)
    if table and (found := _native.exchange(table, tensor, ordinal)):
        return found
    kind, own = tensor.__dlpack_device__()
    if kind not in (CUDA, CUDA_MANAGED) or own != ordinal:
        return None
    if isinstance(tensor, Tensor):
        return borrow(tensor, NO_STREAM), tensor._capture
    return borrow(tensor, stream), stream


class Borrowed:
    """A DLPack tensor on the host as plain bytes of its elements' size, for a type that NumPy cannot borrow."""

    def __init__(self, tensor: Any) -> None:
        self.capsule = tensor.__dlpack__()
        address, number, shape, strides = _native.layout(self.capsule)
        if (dtype := _native.DTYPES[number]) is None:
            raise BufferError("it is of no type that a model can take")
        self.dtype = dtype
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "typestr": f"|V{self.dtype.itemsize}",
            "shape": shape,
            "strides": strides and tuple(stride * self.dtype.itemsize for stride in strides),
        }


def on_host(title: str, tensor: Any, ordinal: int) -> NDArray[Any]:
    kind, own = tensor.__dlpack_device__()
    if kind in (CPU, CUDA_HOST):
        try:
            return np.from_dlpack(tensor)
        except (BufferError, RuntimeError):  # NumPy knows no bfloat16
            borrowed = Borrowed(tensor)
            return np.asarray(borrowed).view(borrowed.dtype)
    if kind not in (CUDA, CUDA_MANAGED):
        raise Error(f"{title} is on DLPack's device type {int(kind)}; expected the CPU or CUDA", "unsupported")
    raise Error(f"{title} is on cuda:{own}, but the model runs on {'cpu' if ordinal < 0 else f'cuda:{ordinal}'}")


def make_feed(name: str, value: Any, ordinal: int, stream: int, role: str = "input") -> _native.Feed:
    """Changes an input's layout where it must, and never its type. `ordinal` is the model's GPU, or -1."""
    encoded = name.encode("utf-8", "surrogateescape")
    try:
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
            if found := on_gpu(value, ordinal, stream):
                # Each pattern of strides needs a build of its own, which a copy by the producer saves.
                if not _native.is_dense(found[0]) and role == "input" and hasattr(value, "contiguous"):
                    return make_feed(name, value.contiguous(), ordinal, stream)
                return encoded, 0, *found
            value = on_host(f"{role} {name!r}", value, ordinal)
        array = np.asarray(value, order="C")
    except (BufferError, RuntimeError, ValueError) as error:
        raise Error(f"{role} {name!r} cannot be read: {error}") from error
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    if role == "output" and not (array is value and array.flags.writeable):
        raise Error(f"output {name!r} must be a contiguous array that can be written")
    number = TYPES.get(array.dtype)
    if number is None:
        raise Error(f"{role} {name!r} is {array.dtype}, which no model can take")
    return encoded, number, array, None
