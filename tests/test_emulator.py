"""The emulator itself: it computes what a GPU computes, and it catches each fault that it is trusted to catch."""

import contextlib
import ctypes
from ctypes import byref, c_char_p, c_size_t, c_uint, c_void_p

import numpy as np
import pytest

import binding

pytestmark = pytest.mark.skipif(not binding.EMULATED, reason="the emulator is not in use; set STOKER_EMULATE=1")

PTX = "cuda/kernels/ptx.cuh"


class NodeParameters(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("arguments", c_void_p),
        ("unused", c_void_p * 3),
    )


class RefusedError(Exception):
    pass


class Gpu:
    """Just enough of the driver's and NVRTC's interfaces to run kernels of one argument, `unsigned *data`."""

    def __init__(self, cleanup):
        self.driver = ctypes.CDLL(str(binding.EMULATOR / "libcuda.so.1"))
        self.nvrtc = ctypes.CDLL(str(binding.EMULATOR / "libnvrtc.so.13"))
        self.cleanup = cleanup
        self.call("cuInit", 0)
        context = self.make("cuDevicePrimaryCtxRetain", 0)
        cleanup.callback(self.call, "cuDevicePrimaryCtxRelease_v2", 0)
        self.call("cuCtxPushCurrent_v2", context)
        cleanup.callback(self.call, "cuCtxPopCurrent_v2", None)

    def call(self, name, *arguments):
        if getattr(self.driver if name.startswith("cu") else self.nvrtc, name)(*arguments):
            raise RefusedError(name)

    def make(self, name, *arguments, destroy=None):
        handle = c_void_p()
        self.call(name, byref(handle), *arguments)
        if destroy:
            self.cleanup.callback(self.call, destroy, handle)
        return handle

    def compile(self, body):
        source = f'#include "{PTX}"\nextern "C" __global__ void run(unsigned *data) {{\n'
        source += f"const unsigned t = threadIdx.x; unsigned *shared = (unsigned *)shared_memory();\n{body}\n}}"
        headers, names = c_char_p((binding.ROOT / "src" / PTX).read_bytes()), c_char_p(PTX.encode())
        program = self.make("nvrtcCreateProgram", source.encode(), b"kernel.cu", 1, byref(headers), byref(names))
        self.cleanup.callback(self.call, "nvrtcDestroyProgram", byref(program))
        major, minor, size = c_uint(), c_uint(), c_size_t()
        self.call("cuDeviceGetAttribute", byref(major), 75, 0)
        self.call("cuDeviceGetAttribute", byref(minor), 76, 0)
        self.call("nvrtcCompileProgram", program, 1, byref(c_char_p(b"-arch=sm_%d%d" % (major.value, minor.value))))
        self.call("nvrtcGetCUBINSize", program, byref(size))
        cubin = ctypes.create_string_buffer(size.value)
        self.call("nvrtcGetCUBIN", program, cubin)
        return self.make("cuModuleGetFunction", self.make("cuModuleLoadData", cubin, destroy="cuModuleUnload"), b"run")

    def run(self, *bodies, data=None, blocks=1, threads=64, shared_bytes=1024, launches=1):
        """Runs the kernels as a graph with no edges, on a copy of `data` or else on 64 poisoned words."""
        result = np.zeros(64, np.uint32) if data is None else data.copy()
        host, size = c_void_p(result.ctypes.data), c_size_t(result.nbytes)
        memory = self.make("cuMemAlloc_v2", size, destroy="cuMemFree_v2")
        if data is not None:
            self.call("cuMemcpyAsync", memory, host, size, None)
        graph = self.make("cuGraphCreate", 0, destroy="cuGraphDestroy")
        arguments = (c_void_p * 2)(ctypes.addressof(memory), None)
        for body in bodies:
            shape = (blocks, 1, 1), (threads, 1, 1)
            node = NodeParameters(self.compile(body), *shape, shared_bytes, ctypes.addressof(arguments))
            self.make("cuGraphAddKernelNode_v2", graph, None, c_size_t(0), byref(node))
        executable = self.make("cuGraphInstantiateWithFlags", graph, c_size_t(0), destroy="cuGraphExecDestroy")
        for _ in range(launches):
            self.call("cuGraphLaunch", executable, None)
        self.call("cuMemcpyAsync", host, memory, size, None)
        return result


@pytest.fixture
def emulator():
    with contextlib.ExitStack() as cleanup:
        yield Gpu(cleanup)


@pytest.mark.parametrize(("dtype", "multiply"), [(np.float16, "multiply_halves"), (np.float32, "multiply_tf32")])
def test_matrix_instructions_multiply_matrices(emulator, dtype, multiply):
    depth = 32 // np.dtype(dtype).itemsize
    rows = np.random.default_rng(1).integers(-9, 9, (32, depth)).astype(dtype)
    body = f"""wait_for_inputs();
        for (int i = 0; i < 2; i++) copy_async(shared + 8 * t + 4 * i, data + 8 * t + 4 * i, true);
        commit_copies(); wait_for_copies<0>(); __syncthreads();
        unsigned a[4], b[4]; float sum[4] = {{}};
        load_matrices(a, shared + t % 16 * 8 + t / 16 * 4);
        load_matrices(b, shared + (16 + t % 8) * 8 + t / 8 % 2 * 4);
        {multiply}(sum, a, b[0], b[1]);
        for (int i = 0; i < 4; i++) ((float *)data)[(t / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = sum[i];"""
    product = emulator.run(body, data=rows, threads=32).view(np.float32)[:16]
    np.testing.assert_array_equal(product, rows[:16] @ rows[16:24].T)


def test_warps_and_blocks_exchange_values(emulator):
    body = """wait_for_inputs();
        unsigned sum = t;
        for (int bit = 16; bit; bit /= 2) sum += __shfl_xor_sync(~0u, sum, bit);
        data[t] = sum + __popc(__ballot_sync(~0u, t % 4 == 0)) * 10000 + __syncthreads_count(t < 5) * 100000;"""
    assert emulator.run(body).tolist() == [580000 + sum(range(32))] * 32 + [580000 + sum(range(32, 64))] * 32


@pytest.mark.parametrize(
    "body",
    [
        "data[t] = data[t];",
        "data[t] = shared[t];",
        "__shared__ unsigned fixed[64]; if (t == 63) fixed[t] = 0; data[t] = fixed[t];",
        "shared[t] = 0; data[t] = shared[t ^ 32];",
        "copy_async(shared + 4 * t, data, false); commit_copies(); wait_for_copies<1>(); data[t] = shared[4 * t];",
    ],
    ids=["device memory", "dynamic shared", "static shared", "no barrier", "copy in flight"],
)
def test_what_is_not_yet_written_reads_as_nan(emulator, body):
    assert np.isnan(emulator.run("wait_for_inputs();" + body).view(np.float32)).any()


@pytest.mark.parametrize(
    ("body", "launch", "reason"),
    [
        ("", {}, "ends without wait_for_inputs"),
        ("data[t] = 1; wait_for_inputs();", {}, "before wait_for_inputs"),
        ("shared[t] = data[t]; wait_for_inputs();", {}, "before wait_for_inputs"),
        ("wait_for_inputs(); data[t + 1] = 0;", {}, "outside device memory"),
        ("wait_for_inputs(); shared[t + 200] = 0;", {}, "past the end of shared memory"),
        ("wait_for_inputs(); shared[t] = 0;", {"shared_bytes": 252}, "past the end of shared memory"),
        ("wait_for_inputs(); *(uint4 *)shared = *(uint4 *)(data + t % 4);", {}, "misaligned"),
        ("wait_for_inputs(); if (t < 32) __syncthreads();\n__syncthreads();", {}, "the same barrier"),
        ("wait_for_inputs(); if (t % 2) __syncwarp(); __syncthreads();", {}, "the same warp-wide instruction"),
        ("wait_for_inputs();", {"threads": 1025}, "1025 threads"),
        ("wait_for_inputs();", {"shared_bytes": 49153}, "49153 bytes of shared memory"),
    ],
)
def test_a_faulty_kernel_is_refused(emulator, capfd, body, launch, reason):
    with pytest.raises(RefusedError):
        emulator.run(body, **launch)
    assert reason in capfd.readouterr().err


def test_nodes_with_no_edge_run_in_either_order(emulator):
    bodies = [f"wait_for_inputs(); data[++data[0]] = {node};" for node in range(2)]
    log = emulator.run(*bodies, data=np.zeros(64, np.uint32), threads=1, launches=30)
    assert set(log[1:61:2]) == {0, 1}


def test_a_call_needs_a_current_context():
    driver = ctypes.CDLL(str(binding.EMULATOR / "libcuda.so.1"))
    invalid_context = 201
    assert driver.cuStreamCreate(byref(c_void_p()), 0) == invalid_context
