"""Stages of Ray Data, for batch jobs on one machine or many. They need `pip install stoker[ray]`.

>>> stoker.ray.detect("yolox_nano.onnx", "photos", head="yolox").write_parquet("boxes")
"""

import functools
import os
import pathlib
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

try:
    import pyarrow as pa
    import ray
    from ray.data import ActorPoolStrategy, Dataset
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: stoker.ray needs `pip install stoker[ray]`", name=error.name) from error

from ._cluster import Parcel, start
from ._error import Error
from ._listing import list_pictures, read_picture
from ._model import Model, load
from ._options import Path
from ._vision import Classifier, Detector

__all__ = ["classify", "detect", "run", "start"]

Pictures: TypeAlias = Dataset | Path | Iterable[Path]

# Types are stated, since a batch of errors or of empty lists would otherwise get other types than its neighbours.
PREDICTION = [("class", pa.int32()), ("label", pa.string()), ("score", pa.float32())]
OUTCOME = [("width", pa.int32()), ("height", pa.int32()), ("error", pa.string())]
DETECTION = pa.struct([*PREDICTION, ("box", pa.list_(pa.float32()))])
DETECTIONS = pa.schema([*OUTCOME, ("detections", pa.list_(DETECTION)), ("dropped", pa.int64())])
CLASSES = pa.schema([*OUTCOME, ("classes", pa.list_(pa.struct(PREDICTION)))])

BATCH = 64


def refuse_overlap(kept: Iterable[str], results: Iterable[str]) -> None:
    if taken := sorted(set(kept) & set(results)):
        raise Error(f"the results would replace the columns {taken}; rename or drop those first")


class PictureWorker:
    """Replaces a column, of files' bytes or else of their paths, by those of the results."""

    def __init__(self, open_model: Callable[..., Any], detects: bool, column: str, has_paths: bool) -> None:
        self.find = open_model(Detector).detect if detects else open_model(Classifier).classify
        self.schema = DETECTIONS if detects else CLASSES
        self.column, self.has_paths = column, has_paths

    def __call__(self, batch: pa.Table) -> pa.Table:
        if self.column not in batch.column_names:
            raise Error(f"there is no column {self.column!r} among {batch.column_names}; name the pictures' `column`")
        files = batch[self.column].to_pylist()
        batch = batch.drop_columns(self.column)
        refuse_overlap(batch.column_names, self.schema.names)
        if self.has_paths:
            files = [read_picture(path) for path in files]
        failures = [file if self.has_paths and isinstance(file, dict) else None for file in files]
        found = iter(self.find([file or b"" for file, failure in zip(files, failures, strict=True) if not failure]))
        results = pa.Table.from_pylist([failure or next(found) for failure in failures], self.schema)
        return pa.table(batch.columns + results.columns, batch.column_names + results.column_names)


class TensorWorker:
    """Which rows Ray puts together is an accident, so they share a run only where that cannot change a result."""

    def __init__(self, open_model: Callable[..., Any]) -> None:
        self.model: Model = open_model(load)
        self.together: dict[tuple[tuple[int, ...], ...], bool] = {}  # by the shapes of a row

    def may_share(self, inputs: dict[str, Any]) -> bool:
        if any(port.shape and isinstance(port.shape[0], int) and port.shape[0] > 1 for port in self.model.inputs):
            return True  # it takes no fewer
        shapes = tuple(column.shape[1:] for column in inputs.values())
        if shapes not in self.together:
            try:
                self.model.check_rows(inputs)
                self.together[shapes] = True
            except Error:  # a run will name what is wrong with the inputs themselves
                self.together[shapes] = False
        return self.together[shapes]

    def run(self, inputs: dict[str, Any], rows: slice) -> dict[str, Any]:
        outputs = self.model.run({name: column[rows] for name, column in inputs.items()})
        count = rows.stop - rows.start
        for name, output in outputs.items():
            if output.shape[:1] != (count,):
                raise Error(f"the output {name!r} has the shape {output.shape} for {count} rows; it needs one for each")
        return outputs

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        inputs = {port.name: batch[port.name] for port in self.model.inputs if port.name in batch}
        rest = {name: column for name, column in batch.items() if name not in inputs}
        refuse_overlap(rest, (port.name for port in self.model.outputs))
        rows = len(next(iter(batch.values())))
        if rows == 1 or self.may_share(inputs):
            return rest | self.run(inputs, slice(0, rows))
        each = [self.run(inputs, slice(row, row + 1)) for row in range(rows)]
        return rest | {name: [outputs[name][0] for outputs in each] for name in each[0]}


def stage(
    rows: Dataset,
    worker: type,
    arguments: tuple[Any, ...],
    batch_format: str,
    model: Path,
    *,
    device: str = "auto",
    threads: int = 0,
    workers: int = 0,
    gpu_share: float = 1,
    batch_size: int = BATCH,
    **options: Any,
) -> Dataset:
    """Maps the rows through a pool of actors, each of which loads the model once."""
    if device not in ("auto", "cpu", "cuda"):
        raise Error(f"device is {device!r}; expected auto, cpu or cuda, since Ray gives each worker its GPU")
    if not 0 < gpu_share <= 1:
        raise Error(f"gpu_share is {gpu_share}; expected more than 0 and at most 1")
    parcel = Parcel(model, options)
    resources = ray.cluster_resources()
    cores, gpus = int(resources.get("CPU", 0)), 0 if device == "cpu" else int(resources.get("GPU", 0))
    if gpus or device == "cuda":
        # With `workers`, the user may be counting on a cluster that grows.
        if not gpus and not workers:
            raise Error("device is 'cuda', but Ray has no GPU; give `workers` to wait for some", "device")
        device, most = "cuda", workers or gpus * int(1 / gpu_share)
        placement = {"num_gpus": gpu_share}
    else:
        device, threads = "cpu", threads or 1
        most = workers or max(1, cores // threads)
        # A worker that held the only cores would leave none for reading and writing, and the job would never end.
        placement = {"num_cpus": threads if cores > threads else 0}
    return rows.map_batches(
        worker,
        fn_constructor_args=(functools.partial(parcel.open, device=device, threads=threads), *arguments),
        compute=ActorPoolStrategy(min_size=1, max_size=most),
        batch_size=batch_size,
        batch_format=batch_format,
        udf_modifying_row_count=False,
        **placement,
    )


def picture_stage(model: Path, pictures: Pictures, detects: bool, column: str, options: dict[str, Any]) -> Dataset:
    if isinstance(pictures, Dataset):
        return stage(pictures, PictureWorker, (detects, column, False), "pyarrow", model, **options)
    given = [pictures] if isinstance(pictures, str | os.PathLike) else pictures
    paths = [path for named in given for path in list_pictures(os.fspath(named))]
    names = pa.array([os.fsencode(path).decode(errors="replace") for path in paths], pa.string())
    table = pa.table({"file": names, "path": [bytes(pathlib.Path(path).absolute()) for path in paths]})
    start()
    # A block is what a worker takes at a time, and what is redone if it dies. Each costs the driver a call.
    blocks = min(1000, 1 + len(paths) // max(1, 4 * options.get("batch_size", BATCH)))
    rows = ray.data.from_arrow(table, override_num_blocks=blocks)
    return stage(rows, PictureWorker, (detects, "path", True), "pyarrow", model, **options)


def detect(model: Path, pictures: Pictures, *, column: str = "bytes", **options: Any) -> Dataset:
    """A row for each picture, with the fields of `stoker detect`'s JSON. A bad picture's row has an `error`.

    `pictures` are the paths of files and folders, or a Dataset that has files' bytes in `column`. The options are
    those of stoker.Detector, and `workers`, `gpu_share` and `batch_size`.
    """
    return picture_stage(model, pictures, True, column, options)


def classify(model: Path, pictures: Pictures, *, column: str = "bytes", **options: Any) -> Dataset:
    """As detect(), with the options of stoker.Classifier and the fields of `stoker classify`."""
    return picture_stage(model, pictures, False, column, options)


def run(model: Path, rows: Dataset, **options: Any) -> Dataset:
    """Replaces the columns that are named as the model's inputs by its outputs. Rows are the first axis of each.

    The options are those of stoker.load(), and `workers`, `gpu_share` and `batch_size`.
    """
    return stage(rows, TensorWorker, (), "numpy", model, **options)
