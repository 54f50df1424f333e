"""The pictures' part of stoker.h through ctypes, and the small models and pictures that its tests share."""

import ctypes
import functools
import io
import os
from ctypes import POINTER, byref, c_char_p, c_double, c_float, c_int, c_size_t, c_void_p
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageOps

import binding

CHOICES = {
    "decoder": (None, "libjpeg", "nvjpeg", "stoker"),
    "fit": (None, "letterbox", "corner", "stretch", "crop"),
    "resize": (None, "opencv", "pillow", "pillow-bicubic", "opencv-bicubic"),
    "channels": (None, "rgb", "bgr"),
    "format": (None, "rgb", "bgr", "nv12"),
    "head": (None, "yolov5", "yolov8", "yolox", "end2end"),
}


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("model", POINTER(binding.Options)),
        ("labels", c_char_p),
        ("decoder", c_int),
        ("fit", c_int),
        ("crop", c_double),
        ("resize", c_int),
        ("channels", c_int),
        ("mean", POINTER(c_float)),
        ("scale", POINTER(c_float)),
        ("head", c_int),
        ("top", c_int),
    )


class RawImage(ctypes.Structure):
    _fields_ = (("width", c_int), ("height", c_int), ("pixels", c_void_p))


class RawPicture(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("bytes", c_size_t))


class RawFrame(ctypes.Structure):
    _fields_ = (
        ("format", c_int),
        ("memory", c_int),
        ("width", c_int),
        ("height", c_int),
        ("data", c_void_p),
        ("pitch", c_size_t),
        ("chroma", c_void_p),
        ("chroma_pitch", c_size_t),
    )


class RawFinding(ctypes.Structure):
    _fields_ = (("index", c_int), ("label", c_char_p), ("score", c_float), ("box", c_float * 4))


class RawResult(ctypes.Structure):
    _fields_ = (
        ("status", c_int),
        ("error", c_char_p),
        ("width", c_int),
        ("height", c_int),
        ("decoder", c_int),
        ("findings", POINTER(RawFinding)),
        ("count", c_size_t),
        ("dropped", c_size_t),
    )


class Result(NamedTuple):
    error: str | None
    size: tuple
    decoder: str | None
    rows: np.ndarray  # x1, y1, x2, y2, score, class
    labels: list
    dropped: int


@functools.cache
def library():
    loaded = binding.library()
    loaded.stoker_image_decode.argtypes = (c_char_p, c_size_t, POINTER(RawImage))
    loaded.stoker_detector_set_limits.argtypes = (c_void_p, c_float, c_float, c_size_t)
    loaded.stoker_vision_run.argtypes = (c_void_p, POINTER(RawPicture), c_size_t, POINTER(RawResult))
    loaded.stoker_vision_run_frames.argtypes = (c_void_p, POINTER(RawFrame), c_size_t, POINTER(RawResult))
    loaded.stoker_vision_destroy.restype = None
    return loaded


def decode(data):
    image = RawImage()
    binding.check(library().stoker_image_decode(data, len(data), byref(image)))
    pixels = ctypes.string_at(image.pixels, image.height * image.width * 3)
    ctypes.CDLL(None).free(c_void_p(image.pixels))
    return np.frombuffer(pixels, np.uint8).reshape(image.height, image.width, 3)


def read_result(raw):
    findings = raw.findings[: raw.count]
    rows = np.array([(*finding.box, finding.score, finding.index) for finding in findings]).reshape(-1, 6)
    labels = [None if finding.label is None else finding.label.decode() for finding in findings]
    error = raw.error and raw.error.decode()
    return Result(error, (raw.width, raw.height), CHOICES["decoder"][raw.decoder], rows, labels, raw.dropped)


class Vision(binding.Handle):
    """Keywords are the fields of stoker_vision_options, with words for enums; `model` has more of stoker_options."""

    destroy = "stoker_vision_destroy"
    load = ""

    def __init__(self, source, device="cpu", precision="default", dims=None, threads=0, model=None, **fields):
        log = self.log = []
        report = binding.LOG(lambda _, level, line: log.append(binding.text(line)))
        own = self.options = binding.make_options(device, precision, dims, threads, log=report, **(model or {}))
        options = Options(ctypes.sizeof(Options), ctypes.pointer(own))
        for name, value in fields.items():
            if name in CHOICES:
                setattr(options, name, CHOICES[name].index(value))
            elif name in ("mean", "scale"):
                setattr(options, name, (c_float * 3)(*np.broadcast_to(value, 3)))
            else:
                setattr(options, name, os.fsencode(value) if name == "labels" else value)
        self.handle = c_void_p()
        with binding.model_path(source) as path:
            binding.check(getattr(library(), self.load)(path, byref(options), byref(self.handle)))

    def run(self, *files):
        pictures = (RawPicture * len(files))(*((data, len(data)) for data in files))
        return self.call(library().stoker_vision_run, pictures)

    def run_frames(self, *frames):
        return self.call(library().stoker_vision_run_frames, (RawFrame * len(frames))(*frames))

    def call(self, function, pictures):
        results = (RawResult * len(pictures))()
        binding.check(function(self.handle, pictures, len(pictures), results))
        return [read_result(result) for result in results]


class Classifier(Vision):
    load = "stoker_classifier_load"


class Detector(Vision):
    load = "stoker_detector_load"

    def set_limits(self, score=0.25, iou=0.45, most=0):
        binding.check(library().stoker_detector_set_limits(self.handle, score, iou, most))


def make_model(nodes, shape, constants=None, metadata=None, element=TensorProto.FLOAT, outputs=("y",)):
    """From "x" to "y". `nodes` are (operator, inputs, "outputs"), with a dict of attributes if need be."""
    graph = helper.make_graph(
        [helper.make_node(kind, inputs, output.split(), **dict(*rest)) for kind, inputs, output, *rest in nodes],
        "test",
        [helper.make_tensor_value_info("x", element, shape)],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, metadata or {})
    return model


def detector_giving(output, shape=(1, 3, 64, 96), metadata=None):
    """A model whose output is a constant that the passes cannot fold: it adds a zero that comes from the input."""
    nodes = [
        ("ReduceMax", ["x"], "most", {"keepdims": 0}),
        ("Sub", ["most", "far"], "negative"),
        ("Relu", ["negative"], "zero"),
        ("Add", ["output", "zero"], "y"),
    ]
    return make_model(nodes, shape, {"output": np.float32(output), "far": np.float32(1e4)}, metadata)


def seeing_detector():
    """A YOLOv8 head on 32 x 64 pixels, each of whose boxes and scores depends on the colours of its own cell."""
    random = np.random.default_rng(0)
    nodes, constants = [], {"shape": [0, 7, -1], "range": np.float32([64, 32, 30, 30, 1, 1, 1]).reshape(7, 1)}
    for stride in (8, 16, 32):
        constants[f"w{stride}"] = np.float32(random.normal(0, 2 / stride, (7, 3, stride, stride)))
        nodes.append(("Conv", ["x", f"w{stride}"], f"c{stride}", {"strides": [stride] * 2}))
        nodes.append(("Reshape", [f"c{stride}", "shape"], f"r{stride}"))
    nodes += [
        ("Concat", ["r8", "r16", "r32"], "all", {"axis": 2}),
        ("Sigmoid", ["all"], "parts"),
        ("Mul", ["parts", "range"], "y"),
    ]
    return make_model(nodes, ("batch", 3, 32, 64), constants)


def colour_classifier(metadata=None):
    """Class 0, 1 or 2 for a mostly red, green or blue picture."""
    return make_model([("GlobalAveragePool", ["x"], "y")], (1, 3, 16, 16), metadata=metadata)


class Probe(Classifier):
    """Shows what a model is given. Each element of the input is a class, with sigmoid(element / 256) as its score."""

    def __init__(self, shape, device="cpu", element=TensorProto.FLOAT, metadata=None, **fields):
        nodes = [
            ("Cast", ["x"], "real", {"to": TensorProto.FLOAT}),
            ("Div", ["real", "range"], "small"),
            ("Sigmoid", ["small"], "scores"),
            ("Flatten", ["scores"], "y"),
        ]
        self.shape = shape
        model = make_model(nodes, shape, {"range": np.float32(256)}, metadata, element)
        super().__init__(model, device, top=int(np.prod(shape)), **fields)

    def input_of(self, result):
        assert result.error is None
        scores = result.rows[np.argsort(result.rows[:, 5]), 4]
        return 256 * np.log(scores / (1 - scores)).reshape(self.shape)


def scene(width, height, seed=0):
    """Coloured blocks under noise: it has sharp edges of colour, and no two of its orientations are alike."""
    random = np.random.default_rng(seed)
    blocks = Image.fromarray(random.integers(0, 256, (5, 7, 3), np.uint8)).resize((width, height), Image.NEAREST)
    return Image.fromarray(np.clip(blocks + random.normal(0, 25, (height, width, 3)), 0, 255).astype(np.uint8))


def jpeg(image, **options):
    file = io.BytesIO()
    image.save(file, "JPEG", **({"quality": 90} | options))
    return file.getvalue()


def plain_jpeg(colour, size=(96, 64)):
    return jpeg(Image.new("RGB", size, colour))


def pillow_pixels(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))
