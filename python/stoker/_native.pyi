"""The extension in python/native/. Its handles are capsules."""

from collections.abc import Callable
from typing import Any, NewType, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._error import Kind

Model = NewType("Model", object)
Session = NewType("Session", object)
Block = NewType("Block", object)
Reader = NewType("Reader", object)
Vision = NewType("Vision", object)

# Device, precision, the ranges of dimensions, threads, plugins, context, executor, whether it may capture.
Options: TypeAlias = tuple[str, int, tuple[tuple[str, int, int, int], ...], int, tuple[bytes, ...], int, str, bool]
# Name, type, shape, the names of dimensions.
Port: TypeAlias = tuple[str, int, tuple[int, ...] | None, tuple[str | None, ...]]
# A model, its device and the detail of that, its inputs and its outputs.
Loaded: TypeAlias = tuple[Model, tuple[str, str], tuple[Port, ...], tuple[Port, ...]]
# Name, type, an array or a DLPack capsule, and the stream on which that is ready.
Feed: TypeAlias = tuple[bytes, int, object, int | None]
# An array, or None for the caller's own; either with a true shape that is smaller; or a block with its type, shape and
# the stream that captured its run.
Output: TypeAlias = (
    NDArray[Any] | tuple[NDArray[Any] | None, tuple[int, ...]] | tuple[Block, int, tuple[int, ...], int | None] | None
)
# An array, a block with its type and shape, or an error's message and kind.
Picture: TypeAlias = NDArray[np.uint8] | tuple[Block, int, tuple[int, ...]] | tuple[str, Kind]
# Memory, width, height, and the address and pitch of each plane.
Frame: TypeAlias = tuple[int, int, int, int, int, int, int]
# Width, height, findings (class, label, score, box), how many were dropped.
Result: TypeAlias = tuple[int, int, tuple[tuple[int, str | None, float, list[float]], ...], int]

VERSION: str
DTYPES: tuple[np.dtype[Any] | None, ...]  # by stoker_type

def load(path: bytes, options: Options, /) -> Loaded: ...
def calibrate(
    path: bytes, options: Options, samples: int, read: Callable[[int], list[Feed]], tolerance: float, /
) -> tuple[Loaded, str]: ...
def metadata(model: Model, key: str, /) -> str | None: ...
def open_session(model: Model, /) -> tuple[Session, int]: ...
def build(model: Model, /) -> tuple[int, int]: ...
def save(model: Model, path: bytes, /) -> None: ...
def specialise(session: Session, feeds: list[Feed], /) -> None: ...
def check_rows(session: Session, feeds: list[Feed], /) -> None: ...
def run(session: Session, feeds: list[Feed], targets: list[Feed | bytes] | None, /) -> list[Output]: ...
def finish(session: Session, /) -> None: ...
def exchange(table: object, tensor: object, ordinal: int, /) -> tuple[object, int] | None: ...
def is_dense(capsule: object, /) -> bool: ...
def layout(capsule: object, /) -> tuple[int, int, tuple[int, ...], tuple[int, ...] | None]: ...
def export(block: Block, ordinal: int, stream: int, versioned: bool, /) -> object: ...
def download(block: Block, /) -> NDArray[Any]: ...
def open_reader(options: Options, decoder: int, /) -> tuple[Reader, str]: ...
def decode(reader: Reader, files: tuple[bytes, ...], /) -> list[Picture]: ...
def list_pictures(path: bytes, /) -> bytes: ...  # each path ends in a NUL
def load_vision(
    detector: bool,
    path: bytes,
    options: Options,
    labels: bytes | None,
    decoder_fit_resize_channels: tuple[int, int, int, int],
    crop: float,
    mean: bytes | None,
    scale: bytes | None,
    head: int,
    top: int,
    /,
) -> tuple[Vision, tuple[str, str], int]: ...
def set_limits(vision: Vision, score: float, iou: float, most: int, /) -> None: ...
def wait_vision(vision: Vision, stream: int, /) -> None: ...
def run_vision(
    vision: Vision, pictures: tuple[bytes | Frame, ...], frame_format: int, /
) -> tuple[Result | str, ...]: ...
