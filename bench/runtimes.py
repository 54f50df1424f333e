"""Runs an ONNX file with the `stoker` command, and with ONNX Runtime: the reference, and the peer on a CPU."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from bench.cases import Case, Result, median_ms, worst_error
from bench.catalogue import Tensors, sample


@dataclass(frozen=True)
class Reference:
    inputs: Tensors
    outputs: Tensors
    tolerance: float

    @property
    def batch(self) -> int:
        """A file may fix its batch, whatever was asked for."""
        return next((len(array) for array in self.inputs.values() if array.ndim), 1)


def open_session(case: Case) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(case.path, options, providers=["CPUExecutionProvider"])


def axis_length(case: Case, axis: int, declared: int | str | None) -> int:
    if isinstance(declared, int):
        return declared
    if declared is not None and declared in case.dims:
        return case.dims[declared]
    if axis == 0:
        return case.batch
    raise ValueError(f"an input has an axis of no fixed length; give it with --dim {declared}=N")


def draw_for_file(case: Case, session: onnxruntime.InferenceSession) -> Tensors:
    inputs = {}
    for tensor in session.get_inputs():
        element = onnx.TensorProto.DataType.Value(tensor.type.removeprefix("tensor(").removesuffix(")").upper())
        shape = [axis_length(case, axis, declared) for axis, declared in enumerate(tensor.shape)]
        inputs[tensor.name] = sample(shape).astype(onnx.helper.tensor_dtype_to_np_dtype(element))
    return inputs


def compute_reference(case: Case) -> Reference:
    session = open_session(case)
    inputs = case.draw() if case.built_in else draw_for_file(case, session)
    names = [tensor.name for tensor in session.get_outputs()]
    outputs = dict(zip(names, session.run(names, inputs), strict=True))
    narrow = case.device == "cuda" or any(array.dtype == np.float16 for array in inputs.values())
    return Reference(inputs, outputs, 1e-2 if narrow else 1e-4)


def measure_onnxruntime(case: Case, reference: Reference) -> Result:
    session = open_session(case)
    return Result(median_ms(lambda: session.run(None, reference.inputs)), error=0.0)


def measure_stoker(case: Case, reference: Reference, stoker: Path) -> Result:
    """Builds, tunes and times the model in one process. Its messages go to our standard error."""
    command: list[str | Path] = [stoker, "bench", case.path, "--json", "--device", case.device]
    command += ["--precision", "fp16", "--io", "device"] if case.device == "cuda" else ["--io", "host"]
    command += ["--threads", str(case.threads)]
    with tempfile.TemporaryDirectory() as scratch:
        for index, (name, array) in enumerate(reference.inputs.items()):
            path = Path(scratch, f"{index}.npy")
            np.save(path, array)
            command += ["--input", f"{name}={path}"]
        results = Path(scratch, "outputs.npz")
        report = json.loads(subprocess.run([*command, "--output", results], stdout=subprocess.PIPE, check=True).stdout)
        with np.load(results) as outputs:
            error = worst_error(case, outputs, reference.outputs)
    return Result(report["median_ms"], error, report["kernels"])
