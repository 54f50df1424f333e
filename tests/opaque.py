"""Plans for programs/opaque_module.c, the module that the tests put behind the table of TensorRT's."""

import json
import struct

import numpy as np

import binding

MODULE = binding.BUILD / "programs" / "opaque_module.so"
REFUSES_CAPTURE, FAILS_TO_RUN, LAST_INPUT_ON_HOST, HAS_FLOAT8 = 1, 2, 4, 8
WORKSPACE_BYTES = 1000  # and the profile's number


def plan(model, *profiles, quirks=0, metadata=None, version=(0, 0, 0), layout=1):
    """The bytes of a file. A profile is a list of (min, opt, max) shapes, one for each input; by default the model's.

    `metadata` becomes a header like that of Ultralytics' exports.
    """
    fixed = [[[dim.dim_value for dim in value.type.tensor_type.shape.dim]] * 3 for value in model.graph.input]
    ranges = np.zeros((len(profiles or [fixed]), len(fixed), 3, binding.MAX_RANK), np.int64)
    for number, profile in enumerate(profiles or [fixed]):
        for place, shapes in enumerate(profile):
            ranges[number, place, :, : len(shapes[0])] = shapes
    header = b"" if metadata is None else json.dumps(metadata).encode()
    start = struct.pack("<4s20x3B5x4q", b"ftrt", *version, layout, quirks, *ranges.shape[:2])
    length = struct.pack("<i", len(header)) if header else b""
    return length + header + start + ranges.tobytes() + model.SerializeToString()
