"""Writes a built-in model as NAME.onnx, just as its exporter leaves it, and beside it NAME.txt, which says how."""

import fcntl
import shutil
from pathlib import Path

from bench import hub
from bench.catalogue import MODELS


def run_exporter(name: str, path: Path) -> str:
    import torch

    from bench import networks

    model = MODELS[name]
    network, weights = networks.create(name)
    # A size of 1, or two that are equal, would be taken for a rule.
    inputs = tuple(map(torch.from_numpy, model.draw({"batch": 2, **model.other}).values()))
    free = {
        port: {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
        for port, (_, shape) in model.inputs.items()
    }
    shapes = torch.export.ShapesCollection()
    for tensor, axes in zip(inputs, free.values(), strict=True):
        shapes[tensor] = axes
    dynamo = model.exporter == "dynamo"
    torch.onnx.export(
        network,
        inputs,
        path,
        input_names=list(model.inputs),
        output_names=list(model.outputs),
        opset_version=model.opset,
        dynamo=dynamo,
        dynamic_shapes=shapes.dynamic_shapes(network, inputs) if dynamo else None,
        dynamic_axes=None if dynamo else free,
        external_data=False,
        verbose=False,
    )
    return f"{weights}, by the {model.exporter} exporter of PyTorch {torch.__version__}"


def write(name: str, path: Path) -> str:
    ready = MODELS[name].ready
    if ready and (file := hub.fetch(*ready)):
        shutil.copyfile(file, path)
        return f"the file of {ready[0]}, with trained weights"
    return run_exporter(name, path)


def export(name: str, folder: Path) -> Path:
    """Does nothing if the file is there, and waits if another process is writing it. A failure leaves no file."""
    path = folder / f"{name}.onnx"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            unfinished = path.with_suffix(".part")
            path.with_suffix(".txt").write_text(write(name, unfinished))
            unfinished.replace(path)
    return path
