"""What the tests of whole models share: where they run, how close they must be, and the oracle."""

import onnxruntime
import pytest

TOLERANCES = {"exact": 1e-4, "default": 5e-3, "fp16": 1e-2}  # of an output's relative L2 error
ON_GPU = [pytest.mark.gpu, pytest.mark.heavy]
TARGETS = [("cpu", "exact"), *(pytest.param("cuda", precision, marks=ON_GPU) for precision in TOLERANCES)]


class Oracle:
    """ONNX Runtime on the CPU."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, 2
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # other tests want the cores
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.inputs = [port.name for port in self.session.get_inputs()]

    def run(self, inputs):
        names = [port.name for port in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, inputs), strict=True))
