"""From files or frames to boxes or classes. Results have the fields of the command's JSON."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any, NotRequired, TypedDict, Unpack

import numpy as np

from . import _native
from ._decode import Failure, jpeg_bytes
from ._error import Error
from ._frames import Format, read_frame
from ._options import (
    Channels,
    Decoder,
    Dims,
    Executor,
    Fit,
    Head,
    Path,
    Precision,
    Resize,
    choice,
    model_options,
    path_bytes,
)

Prediction = TypedDict("Prediction", {"class": int, "label": str | None, "score": float})


class Detection(Prediction):
    box: list[float]
    """x1, y1, x2, y2, in the upright picture's pixels."""


class Detections(TypedDict):
    width: int
    height: int
    detections: list[Detection]
    dropped: NotRequired[int]
    """How many boxes `max_detections` cut off, if it cut any."""


class Classes(TypedDict):
    width: int
    height: int
    classes: list[Prediction]


class Options(TypedDict, total=False):
    """What detectors and classifiers share: the options of load(), and those that prepare a picture."""

    device: str
    precision: Precision
    dims: Dims | None
    threads: int
    plugins: Iterable[Path]
    executor: Executor
    may_capture: bool
    labels: Path | None
    decoder: Decoder
    fit: Fit
    crop: float
    resize: Resize
    channels: Channels
    mean: float | Sequence[float] | None
    scale: float | Sequence[float] | None


def triple(option: str, numbers: float | Sequence[float] | None) -> bytes | None:
    if numbers is None:
        return None
    if np.shape(numbers) not in ((), (1,), (3,)):
        raise Error(f"{option} is {numbers!r}; expected one number or three")
    return np.full(3, numbers, np.float32).tobytes()


class Vision:
    """A model joined to everything between pictures and results. Threads that share it take turns."""

    def __init__(self, path: Path, options: Options, head: Head | None = None, top: int = 0) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"{type(self).__name__}() got an unexpected keyword argument {min(unknown)!r}")
        labels = options.get("labels")
        self._lock = threading.Lock()
        self._vision, (self.device, self.device_detail), self._stream = _native.load_vision(
            head is not None,
            path_bytes(path),
            model_options(
                options.get("device", "auto"),
                options.get("precision", "default"),
                options.get("dims"),
                options.get("threads", 0),
                options.get("plugins", ()),
                executor=options.get("executor", "auto"),
                may_capture=options.get("may_capture", False),
            ),
            None if labels is None else path_bytes(labels),
            (
                choice("decoder", options.get("decoder", "auto"), Decoder),
                choice("fit", options.get("fit", "auto"), Fit),
                choice("resize", options.get("resize", "auto"), Resize),
                choice("channels", options.get("channels", "auto"), Channels),
            ),
            options.get("crop", 0),
            triple("mean", options.get("mean")),
            triple("scale", options.get("scale")),
            choice("head", head or "auto", Head),
            top,
        )

    def _run(self, pictures: Iterable[Any], kind: Format | None) -> "Sequence[_native.Result | str]":
        if isinstance(pictures, bytes | bytearray | memoryview | str):
            raise TypeError("a list of pictures is needed, even for one: [jpeg_bytes]")
        if kind is not None:
            return self._run_frames(pictures, kind)
        files = tuple(map(file_bytes, pictures))
        with self._lock:
            return _native.run_vision(self._vision, files, 0)

    def _run_frames(self, pictures: Iterable[Any], kind: Format) -> "list[_native.Result | str]":
        number, ordinal = 1 + choice("pixel_format", kind, Format), int(self.device.partition(":")[2] or -1)
        if len(getattr(pictures, "shape", ())) == (2 if kind == "nv12" else 3):
            raise TypeError("a list of frames is needed, even for one: [frame]")
        frames, planes, errors = [], [], []
        for picture in pictures:
            try:
                frame, own = read_frame(picture, kind, ordinal, self._stream)
            except Error as error:
                errors.append(str(error))
            else:
                errors.append("")
                frames.append(frame)
                planes += own
        with self._lock:
            for stream in {plane.stream for plane in planes}:
                if stream is not None and stream != self._stream:
                    _native.wait_vision(self._vision, stream)
            results = iter(_native.run_vision(self._vision, tuple(frames), number))
        return [error or next(results) for error in errors]


def file_bytes(picture: object) -> bytes:
    if len(getattr(picture, "shape", ())) > 1:
        raise TypeError('a decoded frame needs its pixel_format: "rgb", "bgr" or "nv12"')
    return jpeg_bytes(picture)


def detections(result: "_native.Result") -> Detections:
    width, height, findings, dropped = result
    found: Detections = {
        "width": width,
        "height": height,
        "detections": [{"class": i, "label": label, "score": score, "box": box} for i, label, score, box in findings],
    }
    if dropped:
        found["dropped"] = dropped
    return found


def classes(result: "_native.Result") -> Classes:
    width, height, findings, _ = result
    best: list[Prediction] = [{"class": i, "label": label, "score": score} for i, label, score, _ in findings]
    return {"width": width, "height": height, "classes": best}


class Detector(Vision):
    """Finds objects. It keeps the boxes that score above `score`, but for those that overlap a better box of their
    class by more than `iou`, and reports the best `max_detections`; 0 is all of them."""

    def __init__(
        self,
        path: Path,
        head: Head = "auto",
        *,
        score: float = 0.25,
        iou: float = 0.45,
        max_detections: int = 0,
        **options: Unpack[Options],
    ) -> None:
        if max_detections < 0:
            raise Error(f"max_detections is {max_detections}; expected 0 or more")
        super().__init__(path, options, head=head or "auto")
        _native.set_limits(self._vision, score, iou, max_detections)

    def detect(self, pictures: Iterable[Any], pixel_format: Format | None = None) -> list[Detections | Failure]:
        """One result for each picture, best score first. A bad picture fails its own result alone.

        A picture is a file's bytes or, with a `pixel_format`, a decoded frame: a NumPy array or a DLPack tensor.
        """
        results = self._run(pictures, pixel_format)
        return [{"error": result} if isinstance(result, str) else detections(result) for result in results]


class Classifier(Vision):
    """Reports the best `top` classes of a picture."""

    def __init__(self, path: Path, *, top: int = 5, **options: Unpack[Options]) -> None:
        super().__init__(path, options, top=top)

    def classify(self, pictures: Iterable[Any], pixel_format: Format | None = None) -> list[Classes | Failure]:
        """One result for each picture, best score first. It takes what Detector.detect() does."""
        results = self._run(pictures, pixel_format)
        return [{"error": result} if isinstance(result, str) else classes(result) for result in results]
