"""The CUDA driver through ctypes, for tests that play another library in the process. The emulator serves too."""

import contextlib
import ctypes
import functools
from ctypes import byref, c_size_t, c_void_p

import numpy as np

import binding

NON_BLOCKING = 1


@functools.cache
def library():
    binding.library()
    loaded = ctypes.CDLL("libcuda.so.1")
    assert loaded.cuInit(0) == 0
    return loaded


def call(name, *arguments):
    result = getattr(library(), name)(*arguments)
    assert result == 0, f"{name} gave CUDA error {result}"


def make(name, *arguments):
    """Calls a function whose first argument receives a handle."""
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


def emulator_count(name):
    """One of the emulator's counters; always 0 on a real GPU."""
    return getattr(library(), f"emulator_{name}")() if binding.EMULATED else 0


@contextlib.contextmanager
def recorded_calls():
    """The calls that the emulator gets meanwhile and could fail, each with the allocations that are then alive."""
    calls = []
    hook = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(
        lambda name: calls.append((name.decode(), emulator_count("live_allocations"))) or 0
    )
    slot = c_void_p.in_dll(library(), "emulator_mishap") if binding.EMULATED else c_void_p()
    before, slot.value = slot.value, ctypes.cast(hook, c_void_p).value
    try:
        yield calls
    finally:
        slot.value = before


def current_context():
    return make("cuCtxGetCurrent").value


@contextlib.contextmanager
def primary_context():
    call("cuCtxPushCurrent_v2", context := make("cuDevicePrimaryCtxRetain", 0))
    try:
        yield context
    finally:
        assert make("cuCtxPopCurrent_v2").value == context.value
        call("cuDevicePrimaryCtxRelease_v2", 0)


@contextlib.contextmanager
def new_context():
    """What PyCUDA's make_context() does: a context that is not the primary one, left current."""
    context = make("cuCtxCreate_v4", None, 0, 0)
    try:
        yield context
    finally:
        call("cuCtxDestroy_v2", context)


@contextlib.contextmanager
def new_stream():
    stream = make("cuStreamCreate", NON_BLOCKING)
    try:
        yield stream
    finally:
        call("cuStreamDestroy_v2", stream)


def copy(to, source, size):
    call("cuMemcpyAsync", c_void_p(to), c_void_p(source), c_size_t(size), None)
    call("cuStreamSynchronize", None)


class Memory:
    """An array in the current context's memory."""

    def __init__(self, array):
        self.host = np.array(array)
        self.address = make("cuMemAlloc_v2", c_size_t(self.host.nbytes)).value
        self.write(array)

    def write(self, array):
        self.host[...] = array
        copy(self.address, self.host.ctypes.data, self.host.nbytes)

    def read(self):
        copy(self.host.ctypes.data, self.address, self.host.nbytes)
        return self.host.copy()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        call("cuMemFree_v2", c_void_p(self.address))


def on_gpu(**memories):
    """An array of stoker_tensor."""
    tensors = binding.describe({name: memory.host for name, memory in memories.items()})
    for tensor, memory in zip(tensors, memories.values(), strict=True):
        tensor.memory, tensor.data = binding.MEMORIES["gpu"], memory.address
    return tensors


@contextlib.contextmanager
def capture(stream, launches):
    """Captures in the strictest mode, and appends a function that launches the graph and waits to `launches`."""
    graph = c_void_p()
    call("cuStreamBeginCapture_v2", stream, 0)
    try:
        yield
    finally:
        call("cuStreamEndCapture", stream, byref(graph))

    def launch():
        instance = make("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))
        call("cuGraphLaunch", instance, stream)
        call("cuStreamSynchronize", stream)
        call("cuGraphExecDestroy", instance)

    launches.append(launch)


class Allocator:
    """A stoker_allocator that counts. Pass `**allocator.options` to a Model."""

    def __init__(self, limit=1 << 40, offset=0):
        self.live, self.peak, self.calls = {}, 0, 0

        def allocate(_, size):
            self.calls += 1
            if self.held + size > limit:
                return None
            address = make("cuMemAlloc_v2", c_size_t(size + offset)).value + offset
            self.live[address] = size
            self.peak = max(self.peak, self.held)
            return address

        def free(_, address):
            del self.live[address]
            call("cuMemFree_v2", c_void_p(address - offset))

        self.options = {"allocate": binding.ALLOCATE(allocate), "free": binding.FREE(free)}

    @property
    def held(self):
        return sum(self.live.values())
