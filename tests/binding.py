"""A ctypes binding of stoker.h, for the tests alone: NumPy in, NumPy out.

Every output lives in a buffer of ours, poisoned before the run and fenced by guard bytes that are checked after it.

    with Model(path_or_model_proto, device="cpu") as model:
        outputs = model.run({"x": x})                   # a dict, in the model's order
        outputs = model.run({"x": x}, memory="gpu")     # inputs and outputs in GPU memory
"""

import contextlib
import ctypes
import functools
import json
import os
import tempfile
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("STOKER_BUILD", ROOT / "build")).resolve()
EMULATED = os.environ.get("STOKER_EMULATE") == "1"
EMULATOR = BUILD / "emulator"
EXECUTOR = "auto"  # of a model that names none; the `executor` fixture changes it

OK, INVALID, UNSUPPORTED, IO, NO_MEMORY, DEVICE = range(6)
MAX_RANK = 8
MEMORIES = {"host": 0, "gpu": 1}
PRECISIONS = {"default": 0, "exact": 1, "fp16": 2, "int8": 3, "fp8": 4}
GUARD_BYTES, GUARD = 256, 0xA5
POISON = 0xFF  # a NaN in every real type


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("rank", c_int),
        ("shape", c_int64 * MAX_RANK),
        ("memory", c_int),
        ("data", c_void_p),
        ("bytes", c_size_t),
        ("strides", POINTER(c_int64)),
    )


class RawPort(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("rank", c_int),
        ("shape", c_int64 * MAX_RANK),
        ("dim_names", c_char_p * MAX_RANK),
    )


class Dim(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("min", c_int64), ("opt", c_int64), ("max", c_int64))


LOG = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p)
ALLOCATE = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_size_t)
FREE = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_char_p),
        ("precision", c_int),
        ("dims", POINTER(Dim)),
        ("dim_count", c_size_t),
        ("threads", c_int),
        ("progress", c_void_p),
        ("progress_user", c_void_p),
        ("log", LOG),
        ("log_user", c_void_p),
        ("context", c_void_p),
        ("allocate", ALLOCATE),
        ("free", FREE),
        ("allocator_user", c_void_p),
        ("plugins", POINTER(c_char_p)),
        ("plugin_count", c_size_t),
        ("force_precision", c_int),
        ("copy_files", c_size_t),
        ("executor", c_char_p),
        ("may_capture", c_size_t),
    )


class Stats(ctypes.Structure):
    _fields_ = (
        *((name, c_size_t) for name in ("size", "kernels", "arena_bytes", "live_bytes", "weight_bytes")),
        *((name, ctypes.c_double) for name in ("copy_in_ms", "execute_ms", "copy_out_ms")),
        ("specialised", c_int),
        ("captured", c_int),
    )


class Needs(ctypes.Structure):
    _fields_ = tuple((name, c_size_t) for name in ("size", "model_bytes", "session_bytes"))


class Port(NamedTuple):
    name: str
    dtype: np.dtype | None
    shape: tuple | None  # numbers, and names for free dimensions


class Error(Exception):
    """A failed call: `status` is one of the constants above, `message` is stoker_last_error()."""

    def __init__(self, status, message):
        super().__init__(message)
        self.status = status
        self.message = message


RUN_ARGUMENTS = (c_void_p, POINTER(Tensor), c_size_t, POINTER(Tensor), c_size_t)
SIGNATURES = {
    "last_error": (c_char_p,),
    "version": (c_char_p,),
    "type_name": (c_char_p, c_int),
    "inspect": (c_int, c_char_p, POINTER(c_void_p)),
    "model_load": (c_int, c_char_p, POINTER(Options), POINTER(c_void_p)),
    "model_destroy": (None, c_void_p),
    "model_inputs": (POINTER(RawPort), c_void_p, POINTER(c_size_t)),
    "model_outputs": (POINTER(RawPort), c_void_p, POINTER(c_size_t)),
    "model_metadata": (c_char_p, c_void_p, c_char_p),
    "model_device": (c_char_p, c_void_p, POINTER(c_char_p)),
    "gpu_allocate": (c_int, c_void_p, c_size_t, POINTER(c_void_p)),
    "gpu_free": (None, c_void_p, c_void_p),
    "gpu_copy": (c_int, c_void_p, c_void_p, c_void_p, c_size_t),
    "session_create": (c_int, c_void_p, POINTER(c_void_p)),
    "session_destroy": (None, c_void_p),
    "session_prepare": (c_int, *RUN_ARGUMENTS),
    "session_run": (c_int, *RUN_ARGUMENTS),
    "session_start": (c_int, *RUN_ARGUMENTS),
    "session_finish": (c_int, c_void_p, POINTER(Tensor), c_size_t),
    "session_set_outputs": (c_int, c_void_p, POINTER(c_char_p), c_size_t),
    "session_stream": (c_void_p, c_void_p),
    "session_set_stream": (c_int, c_void_p, c_void_p),
    "session_wait": (c_int, c_void_p, c_void_p),
    "session_wait_event": (c_int, c_void_p, c_void_p),
    "session_set_timing": (c_int, c_void_p, c_int),
    "model_build": (c_int, c_void_p, POINTER(Needs)),
    "model_specialise": (c_int, c_void_p, POINTER(Tensor), c_size_t),
    "session_stats": (c_int, c_void_p, POINTER(Stats)),
}


@functools.cache
def library():
    """libstoker. The emulator is loaded first, so that the library finds it under NVIDIA's names."""
    if EMULATED:
        for name in ("libcuda.so.1", "libnvrtc.so.13", "libnvjpeg.so.13"):
            ctypes.CDLL(str(EMULATOR / name))
    loaded = ctypes.CDLL(str(BUILD / "libstoker.so"))
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(loaded, f"stoker_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def text(raw):
    return raw.decode(errors="replace")


def check(status):
    if status != OK:
        raise Error(status, text(library().stoker_last_error()))


def dtype_of(number):
    name = library().stoker_type_name(number)
    return np.dtype(name.decode()) if name else None


@functools.cache
def type_number(dtype):
    return next((number for number in range(32) if library().stoker_type_name(number) == dtype.name.encode()), 0)


@contextlib.contextmanager
def model_path(source):
    """The path, as bytes, of a model that is given as a path, as bytes or as an onnx.ModelProto."""
    if isinstance(source, str | os.PathLike):
        yield os.fsencode(source)
        return
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        file.write(source if isinstance(source, bytes) else source.SerializeToString())
        file.flush()
        yield os.fsencode(file.name)


def inspect(source):
    made = c_void_p()
    with model_path(source) as path:
        check(library().stoker_inspect(path, byref(made)))
    try:
        return json.loads(ctypes.string_at(made))
    finally:
        ctypes.CDLL(None).free(made)


def make_options(device="cpu", precision="default", dims=None, threads=0, plugins=(), **fields):
    """A stoker_options. `dims` maps a name to a number or to (min, opt, max)."""
    ranges = [Dim(name.encode(), *((n, n, n) if isinstance(n, int) else n)) for name, n in (dims or {}).items()]
    table = (Dim * len(ranges))(*ranges)
    fields |= {"plugins": (c_char_p * len(plugins))(*map(os.fsencode, plugins)), "plugin_count": len(plugins)}
    fields["executor"] = fields.get("executor", EXECUTOR).encode()
    return Options(
        ctypes.sizeof(Options), device.encode(), PRECISIONS[precision], table, len(ranges), threads, **fields
    )


class Handle:
    """Something of the library's that close(), or the end of a `with`, destroys."""

    destroy = ""
    handle = None

    def close(self):
        if self.handle:
            getattr(library(), self.destroy)(self.handle)
        self.handle = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def __del__(self):
        self.close()


class Model(Handle):
    destroy = "stoker_model_destroy"
    own_session = None

    def __init__(self, source, device="cpu", precision="default", dims=None, threads=0, **more):
        self.handle = c_void_p()
        log = self.log = []
        options = self.options = make_options(
            device, precision, dims, threads, log=LOG(lambda _, level, line: log.append(text(line))), **more
        )
        with model_path(source) as path:
            check(library().stoker_model_load(path, byref(options), byref(self.handle)))
        self.inputs = self.ports(library().stoker_model_inputs)
        self.outputs = self.ports(library().stoker_model_outputs)
        detail = c_char_p()
        self.device = library().stoker_model_device(self.handle, byref(detail)).decode()
        self.device_detail = detail.value.decode()

    def ports(self, getter):
        def shape(port):
            return tuple(port.shape[i] if port.shape[i] >= 0 else text(port.dim_names[i]) for i in range(port.rank))

        count = c_size_t()
        ports = getter(self.handle, byref(count))[: count.value]
        return [Port(text(p.name), dtype_of(p.type), shape(p) if p.rank >= 0 else None) for p in ports]

    def metadata(self, key):
        value = library().stoker_model_metadata(self.handle, key.encode())
        return None if value is None else value.decode()

    def build(self):
        needs = Needs(ctypes.sizeof(Needs))
        check(library().stoker_model_build(self.handle, needs))
        return needs

    @property
    def builds(self):
        return [line for line in self.log if line.startswith("building")]

    def session(self):
        return Session(self)

    def run(self, inputs, memory="host", offset=0):
        """Session.run() on a session that the model keeps."""
        self.own_session = self.own_session or self.session()
        return self.own_session.run(inputs, memory, offset)

    def stats(self):
        return self.own_session.stats()

    def close(self):
        if self.own_session:
            self.own_session.close()
        super().close()


class Fenced:
    """A copy of some bytes in host or GPU memory, between guard bytes, starting `offset` past an aligned address."""

    def __init__(self, model_handle, content, memory, offset):
        self.model_handle, self.on_gpu = model_handle, memory == "gpu"
        self.inside = slice(GUARD_BYTES + offset, GUARD_BYTES + offset + content.size)
        self.image = np.full(self.inside.stop + GUARD_BYTES, GUARD, np.uint8)
        self.image[self.inside] = content
        self.base = c_void_p(self.image.ctypes.data)
        if self.on_gpu:
            check(library().stoker_gpu_allocate(model_handle, self.image.size, byref(self.base)))
            check(library().stoker_gpu_copy(model_handle, self.base, self.image.ctypes.data, self.image.size))

    def read(self, name):
        if self.on_gpu:
            check(library().stoker_gpu_copy(self.model_handle, self.image.ctypes.data, self.base, self.image.size))
        assert (self.image[: self.inside.start] == GUARD).all(), f"the run wrote before {name}"
        assert (self.image[self.inside.stop :] == GUARD).all(), f"the run wrote past {name}"
        return self.image[self.inside].copy()

    def close(self):
        if self.on_gpu:
            library().stoker_gpu_free(self.model_handle, self.base)


def describe(inputs):
    """An array of stoker_tensor that points at the C-contiguous arrays of a dict."""
    tensors = (Tensor * len(inputs))()
    for tensor, (name, array) in zip(tensors, inputs.items(), strict=True):
        tensor.name, tensor.type, tensor.rank = name.encode(), type_number(array.dtype), array.ndim
        tensor.shape[: array.ndim] = array.shape
        tensor.data, tensor.bytes = array.ctypes.data, array.nbytes
    return tensors


class Session(Handle):
    destroy = "stoker_session_destroy"

    def __init__(self, model):
        self.model_handle, self.output_count = model.handle, len(model.outputs)
        self.callbacks = model.options  # which the library calls as long as a session lives
        self.handle = c_void_p()
        check(library().stoker_session_create(model.handle, byref(self.handle)))

    def call(self, name, *arguments):
        check(getattr(library(), f"stoker_session_{name}")(self.handle, *arguments))

    def set_outputs(self, names):
        self.call("set_outputs", (c_char_p * len(names))(*(name.encode() for name in names)), len(names))
        self.output_count = len(names)

    def prepare(self, tensors):
        outputs = (Tensor * self.output_count)()
        check(library().stoker_session_prepare(self.handle, tensors, len(tensors), outputs, len(outputs)))
        return outputs

    def run(self, inputs, memory="host", offset=0):
        """Runs on a dict of arrays. `offset` moves every tensor that many bytes off its alignment."""
        arrays = {name: np.asarray(array, order="C") for name, array in inputs.items()}
        tensors = describe(arrays)
        outputs = self.prepare(tensors)
        with contextlib.ExitStack() as cleanup:

            def place(tensor, content):
                fenced = Fenced(self.model_handle, content, memory, offset)
                cleanup.callback(fenced.close)
                tensor.memory, tensor.data = MEMORIES[memory], fenced.base.value + fenced.inside.start
                return fenced

            contents = [array.reshape(-1).view(np.uint8) for array in arrays.values()]
            sources = [place(tensor, content) for tensor, content in zip(tensors, contents, strict=True)]
            targets = [place(tensor, np.full(tensor.bytes, POISON, np.uint8)) for tensor in outputs]
            check(library().stoker_session_run(self.handle, tensors, len(tensors), outputs, len(outputs)))
            for name, source, content in zip(arrays, sources, contents, strict=True):
                assert np.array_equal(source.read(name), content), f"the run changed its input {name}"
            return dict(map(as_named_array, outputs, targets))

    def stats(self):
        stats = Stats(ctypes.sizeof(Stats))
        check(library().stoker_session_stats(self.handle, byref(stats)))
        return stats


def as_named_array(tensor, fenced):
    name, shape = text(tensor.name), tensor.shape[: tensor.rank]
    return name, fenced.read(name).view(dtype_of(tensor.type))[: int(np.prod(shape))].reshape(shape)


def run(source, inputs, memory="host", **options):
    """Loads a model, runs it once and destroys it."""
    with Model(source, **options) as model:
        return model.run(inputs, memory)
