"""ONNX's backend interface, `onnx.backend.base`, both as the class Backend and as this module's functions."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ._error import Error
from ._model import Model, load


class BackendRep(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes inputs by name, in the model's order, or one alone. The outputs can be indexed by place or by name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(values) != len(self.model.inputs):
                raise Error(f"the model has {len(self.model.inputs)} inputs, but {len(values)} are given")
            inputs = {port.name: value for port, value in zip(self.model.inputs, values, strict=True)}
        outputs = self.model.run(inputs)
        return self._outputs(*(outputs[port.name] for port in self.model.outputs))


def model_of_node(node: onnx.NodeProto, inputs: Mapping[str, Any], opset: int) -> onnx.ModelProto:
    types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in inputs.items()}
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_tensor_value_info(name, types[name], array.shape) for name, array in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


class Backend(base.Backend):
    """Devices are "CPU", "CUDA" and "CUDA:N"."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Of the keywords, `precision`, `dims` and `threads` go to load(). ONNX's test runner passes others."""
        options = {name: kwargs[name] for name in kwargs.keys() & {"precision", "dims", "threads"}}
        with tempfile.TemporaryDirectory() as folder:  # the library maps the file, so it may go once it is loaded
            path = Path(folder, "model.onnx")
            onnx.save_model(model, path)
            return BackendRep(load(path, device.lower(), **options))

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        model = model_of_node(node, arrays, kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        return cls.run_model(model, arrays, device, **kwargs)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model loads on that device."""
        try:
            cls.prepare(model, device, **kwargs)
        except Error:
            return False
        return True

    @classmethod
    def supports_device(cls, device: str) -> bool:
        identity = model_of_node(helper.make_node("Identity", ["x"], ["y"]), {"x": np.float32(0)}, 17)
        return cls.is_compatible(identity, device)


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
is_compatible = Backend.is_compatible
supports_device = Backend.supports_device
