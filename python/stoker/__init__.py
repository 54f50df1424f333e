"""Stoker runs an unedited ONNX file on an NVIDIA GPU, or on the CPU.

>>> outputs = stoker.load("model.onnx").run({"input": x})
>>> found = stoker.Detector("yolox_nano.onnx", head="yolox").detect([jpeg_bytes])
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from ._calibrate import calibrate
from ._decode import Failure, decode
from ._error import Error
from ._model import Model, Needs, Port, load
from ._native import VERSION
from ._tensor import Tensor
from ._vision import Classes, Classifier, Detection, Detections, Detector, Prediction

__version__ = VERSION
__all__ = [
    "Classes",
    "Classifier",
    "Detection",
    "Detections",
    "Detector",
    "Error",
    "Failure",
    "Model",
    "Needs",
    "Port",
    "Prediction",
    "Tensor",
    "calibrate",
    "decode",
    "load",
]

if TYPE_CHECKING:
    from . import backend as backend
else:

    def __getattr__(name: str) -> ModuleType:
        """Only stoker.backend needs the onnx package, so it is imported when it is first used."""
        if name != "backend":
            raise AttributeError(f"module 'stoker' has no attribute {name!r}")
        return importlib.import_module("stoker.backend")
