"""The Python package on GPU tensors: with a DLPack producer of our own, and with PyTorch on a real GPU."""

import ctypes
import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import binding
import driver
import stoker
from driver import emulator_count
from graphs import Case, assert_close
from test_python import AFFINE, NMS, every_type, run_script, saved
from vision import scene, seeing_detector

pytestmark = pytest.mark.gpu

X, W, B = (AFFINE.arrays[name] for name in "xWB")
CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensor(ctypes.Structure):
    """And the rest of a DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("manager", ctypes.c_void_p * 2),
    )


class Producer:
    """A GPU tensor from a library older than DLPack 1.0, which notes the streams that it is given."""

    def __init__(self, memory, array, strides, ordinal):
        self.streams, self.ordinal = [], ordinal
        numbers = ctypes.c_int64 * array.ndim
        kind = (CODES[array.dtype.kind], 8 * array.itemsize, 1)
        layout = (numbers(*array.shape), strides and numbers(*strides), memory.inside.start)
        self.tensor = DLTensor(memory.base, (2, ordinal), array.ndim, *kind, *layout)

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return new_capsule(ctypes.addressof(self.tensor), b"dltensor", None)


@pytest.fixture
def on_gpu():
    """Makes a Producer of an array's bytes, `offset` past an aligned address."""
    held, producers = [], []  # a capsule of ours has no deleter, so it keeps nothing alive
    with binding.Model(AFFINE.model(), "cuda") as owner:

        def upload(array, offset=0, strides=None, ordinal=0):
            held.append(binding.Fenced(owner.handle, np.frombuffer(array.tobytes(), np.uint8), "gpu", offset))
            producers.append(Producer(held[-1], array, strides, ordinal))
            return producers[-1]

        yield upload
        for memory in held:
            memory.close()


@pytest.fixture
def affine(tmp_path):
    return stoker.load(saved(tmp_path, AFFINE.model(), "affine"), "cuda")


def address(tensor):
    capsule = tensor.__dlpack__(stream=-1)
    return DLTensor.from_address(capsule_pointer(capsule, b"dltensor")).data


def test_o1_gpu_tensors_keep_their_types(tmp_path, on_gpu):
    case = every_type()
    model = stoker.load(saved(tmp_path, case.model()), "cuda")
    outputs = model.run({name: on_gpu(array) for name, array in case.inputs.items()})
    for name, array in case.inputs.items():
        tensor = outputs[f"{name}_out"]
        assert (tensor.shape, tensor.dtype, tensor.device) == (array.T.shape, array.dtype, "cuda:0")
        np.testing.assert_array_equal(tensor.numpy(), array.T, strict=True)
        if name != "bfloat16":  # which NumPy's DLPack lacks
            np.testing.assert_array_equal(np.from_dlpack(tensor, device="cpu"), array.T, strict=True)
        capsule = tensor.__dlpack__()
        lent = DLTensor.from_address(capsule_pointer(capsule, b"dltensor"))
        assert (lent.code, lent.bits, tuple(lent.device)) == (CODES[array.dtype.kind], 8 * array.itemsize, (2, 0))
        assert lent.strides[: lent.ndim] == [2, 1][: array.ndim]
    with pytest.raises(stoker.Error, match="'scalar' is of no known type"):
        model.run(case.inputs | {"scalar": on_gpu(np.complex64(1))})


def test_a_frame_on_the_gpu_is_read_with_its_pitch_and_its_producer_is_given_the_stream(tmp_path, on_gpu):
    detector = stoker.Detector(saved(tmp_path, seeing_detector()), device="cuda")
    wide = np.asarray(scene(70, 40))
    padded, mixed = on_gpu(wide, offset=1, strides=(210, 3, 1)), on_gpu(wide, strides=(70, 1, 2800))
    padded.tensor.shape[1] = 61
    found, refused, expected = detector.detect([padded, mixed, wide[:, :61]], "bgr")
    assert found == expected
    assert expected["detections"]
    assert "each row must be contiguous" in refused["error"]
    assert len(padded.streams) == 1
    assert padded.streams[0] > 2


def test_o2_gpu_views_give_the_result_of_their_values(affine, on_gpu):
    for given in (on_gpu(X, offset=1), on_gpu(X, offset=4), on_gpu(X, strides=(60, 20, 5, 1))):
        assert_close({"y": affine.run({"x": given})["y"].numpy()}, AFFINE.expected())
    channels_last = on_gpu(X.transpose(0, 2, 3, 1).reshape(X.shape), strides=(60, 1, 15, 3))
    assert_close({"y": affine.run({"x": channels_last})["y"].numpy()}, AFFINE.expected())
    channels_last.contiguous = lambda: on_gpu(-X)
    assert_close({"y": affine.run({"x": channels_last})["y"].numpy()}, {"y": -X * W + B})


def test_the_fault_of_a_replay_is_reported(tmp_path, on_gpu):
    case, launches = Case("Gather(x, i)", x=(5,), i=[1]), []
    model, x = stoker.load(saved(tmp_path, case.model()), "cuda"), on_gpu(case.inputs["x"])
    good, bad = on_gpu(np.int64([1])), on_gpu(np.int64([9]))
    model.run({"x": x, "i": good})
    with driver.primary_context():
        for index in (good, bad):
            with driver.capture(ctypes.c_void_p(x.streams[0]), launches):
                model.run({"x": x, "i": index})
        launches[0]()
        model.check_replays()
        launches[1]()
    with pytest.raises(stoker.Error, match="out of range"):
        model.check_replays()


def test_a_tensor_on_another_device_is_refused(tmp_path, affine, on_gpu):
    with pytest.raises(stoker.Error, match="is on cuda:1, but the model runs on cuda:0"):
        affine.run({"x": on_gpu(X, ordinal=1)})
    with pytest.raises(stoker.Error, match="is on cuda:0, but the model runs on cpu"):
        stoker.load(saved(tmp_path, AFFINE.model()), "cpu").run({"x": on_gpu(X)})


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


def test_dlpacks_flags_are_heeded_and_set(affine, on_gpu):
    inputs, target = {"x": on_gpu(X)}, on_gpu(X)
    managed = Versioned((1, 0), tensor=target.tensor)
    target.__dlpack__ = lambda **_: new_capsule(ctypes.addressof(managed), b"dltensor_versioned", None)
    affine.run(inputs, {"y": target})
    for managed.flags, message in ((1, "is read-only"), (2, "comes only as a copy")):
        with pytest.raises(stoker.Error, match=message):
            affine.run(inputs, {"y": target})
    copy = affine.run(inputs)["y"].__dlpack__(max_version=(1, 0), dl_device=(1, 0))
    assert Versioned.from_address(capsule_pointer(copy, b"dltensor_versioned")).flags == 2


def test_an_exchange_table_of_a_later_dlpack_is_passed_over(affine, on_gpu):
    table, x = Versioned((2, 0)), on_gpu(X)

    class Later(Producer):
        __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(table), b"dlpack_exchange_api", None)

    x.__class__ = Later
    assert_close({"y": affine.run({"x": x})["y"].numpy()}, AFFINE.expected())


def test_the_producer_gets_one_stream_for_every_shape(tmp_path, on_gpu):
    model = stoker.load(saved(tmp_path, Case("Neg(x)", x=(1,)).model("free")), "cuda")
    short, long = on_gpu(np.float32([1])), on_gpu(np.float32([1, 2]))
    assert [np.asarray(model.run({"x": x})["y"]).tolist() for x in (short, long)] == [[-1], [-1, -2]]
    assert short.streams == long.streams
    assert short.streams[0] > 2  # the lower numbers are CUDA's default streams


def test_outputs_feed_other_runs_outlive_the_model_and_are_freed(tmp_path, on_gpu):
    boxes, x = on_gpu(NMS.inputs["boxes"]), on_gpu(X)
    gc.collect()
    before = emulator_count("live_allocations")
    nms, model = (stoker.load(saved(tmp_path, case.model(), str(i)), "cuda") for i, case in enumerate((NMS, AFFINE)))
    some = nms.run(NMS.inputs | {"boxes": boxes})["y"]
    none = nms.run({"boxes": boxes, "scores": np.zeros((1, 1, 3), np.float32)})["y"]
    once = model.run({"x": x})["y"]
    twice = model.run({"x": once})["y"]
    del nms, model
    assert_close({"y": some.numpy()}, NMS.expected())
    assert none.numpy().shape == (0, 3)
    assert_close({"1": once.numpy(), "2": twice.numpy()}, {"1": X * W + B, "2": (X * W + B) * W + B})
    del some, none, once, twice
    assert emulator_count("live_allocations") == before


def test_a_warm_run_allocates_no_gpu_memory_and_the_pool_is_bounded(affine, on_gpu):
    inputs = {"x": on_gpu(X)}
    warm = {address(tensor) for tensor in [affine.run(inputs)["y"] for _ in range(2)]}
    total, live = emulator_count("total_allocations"), emulator_count("live_allocations")
    for _ in range(20):
        latest = affine.run(inputs)["y"]
        assert address(latest) in warm
    assert emulator_count("total_allocations") == total
    assert len({address(tensor) for tensor in [affine.run(inputs)["y"] for _ in range(30)]}) == 30
    assert emulator_count("live_allocations") <= live + 8


def test_a_lent_output_is_reused_only_after_its_consumer(affine, on_gpu):
    inputs = {"x": on_gpu(X)}
    tensor = affine.run(inputs)["y"]
    lent, capsule = address(tensor), tensor.__dlpack__(stream=1, max_version=(1, 1))
    del tensor
    other = affine.run(inputs)["y"]
    assert address(other) != lent
    waits = emulator_count("stream_waits")
    del capsule
    assert emulator_count("stream_waits") == waits + binding.EMULATED
    assert address(affine.run(inputs)["y"]) == lent


def test_a_lent_output_is_freed_only_after_its_consumer(tmp_path, on_gpu):
    """Whether its pool is full, or goes with the model. Only the emulator tells of the driver's calls."""
    model = stoker.load(saved(tmp_path, AFFINE.model()), "cuda")
    inputs = {"x": on_gpu(X)}
    capsules = [model.run(inputs)["y"].__dlpack__(stream=1) for _ in range(10)]
    del model
    with driver.recorded_calls() as calls:
        capsules.clear()
    calls = [call for call in calls if call[0] in ("cuStreamWaitEvent", "cuStreamSynchronize")]
    freed_after = [name for (name, live), (_, later) in itertools.pairwise(calls) if later < live]
    assert set(freed_after) == ({"cuStreamSynchronize"} if binding.EMULATED else set())


def test_a_lent_output_waits_for_a_consumer_in_another_context(affine, on_gpu):
    inputs = {"x": on_gpu(X)}
    with driver.new_context() as other, driver.new_stream() as stream:
        tensor = affine.run(inputs)["y"]
        lent, capsule = address(tensor), tensor.__dlpack__(stream=stream.value)
        waits = emulator_count("stream_waits")
        del tensor, capsule
        assert emulator_count("stream_waits") == waits + binding.EMULATED
        assert driver.current_context() == other.value
    assert address(affine.run(inputs)["y"]) == lent


def test_an_output_that_is_dropped_inside_a_capture_stays_for_the_graph(affine, on_gpu):
    inputs = {"x": on_gpu(X)}
    tensor = affine.run(inputs)["y"]
    with driver.primary_context(), driver.new_stream() as stream:
        lent, capsule = address(tensor), tensor.__dlpack__(stream=stream.value)
        live = emulator_count("live_allocations")
        driver.call("cuStreamBeginCapture_v2", stream, 0)
        del tensor, capsule
        driver.call("cuStreamEndCapture", stream, ctypes.byref(graph := ctypes.c_void_p()))
        driver.call("cuGraphDestroy", graph)
    assert emulator_count("live_allocations") == live
    assert address(affine.run(inputs)["y"]) != lent


def test_a_consumer_on_its_threads_default_stream_is_waited_for(affine, on_gpu):
    """DLPack's stream 2 would mean another stream to a thread that drops the tensor."""
    capsules = [affine.run({"x": on_gpu(X)})["y"].__dlpack__(stream=2)]
    waits = emulator_count("stream_waits")
    (thread := threading.Thread(target=capsules.clear)).start()
    thread.join()
    assert (capsules, emulator_count("stream_waits")) == ([], waits + binding.EMULATED)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def stall(torch):
    """Keeps the current stream busy for about 50 ms."""
    torch.cuda._sleep(100_000_000)


@pytest.mark.heavy
def test_o1_torch_tensors_keep_their_types(tmp_path, torch):
    case = every_type()
    model = stoker.load(saved(tmp_path, case.model()), "cuda")
    outputs = model.run({name: torch.from_numpy(array).cuda() for name, array in case.inputs.items()})
    taken = {name: torch.from_dlpack(tensor) for name, tensor in outputs.items()}
    assert all(tensor.data_ptr() == address(outputs[name]) for name, tensor in taken.items())
    del model, outputs
    for name, array in case.inputs.items():
        np.testing.assert_array_equal(taken[f"{name}_out"].cpu().numpy(), array.T, strict=True)


@pytest.mark.heavy
def test_o2_torch_views_give_the_result_of_their_values(affine, torch):
    for x in (torch.from_numpy(X).cuda(), torch.from_numpy(X), torch.from_numpy(X).pin_memory()):
        for view in (
            x,
            x.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
            x.contiguous(memory_format=torch.channels_last),
            x.repeat_interleave(2, 3)[..., ::2],
            x[:1].expand(X.shape),
            torch.cat([x.new_zeros(1), x.flatten()])[1:].view(X.shape),
        ):
            y = affine.run({"x": view})["y"]
            assert isinstance(y, stoker.Tensor if x.is_cuda else np.ndarray)
            assert_close({"y": np.asarray(y)}, {"y": view.cpu().numpy() * W + B})
        with pytest.raises(stoker.Error, match="input 'x'"):
            affine.run({"x": x.bfloat16()})


@pytest.mark.heavy
@pytest.mark.parametrize("side", [False, True])
def test_runs_follow_torchs_current_stream_both_ways(affine, torch, side):
    source = torch.from_numpy(X).cuda()
    x, kept = torch.zeros_like(source), torch.zeros_like(source)
    ready = affine.run({"x": x})["y"]  # an input that orders nothing
    affine.run({"x": x})
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if side else torch.cuda.default_stream()):
        stall(torch)
        x.copy_(source)
        y = torch.from_dlpack(affine.run({"x": x})["y"])
        used = y.data_ptr()
        stall(torch)
        kept.copy_(y)
        del y
    assert address(affine.run({"x": ready})["y"]) == used
    torch.cuda.synchronize()
    assert_close({"y": kept.cpu().numpy()}, AFFINE.expected())


@pytest.mark.heavy
def test_threads_with_their_own_torch_streams_share_a_model(affine, torch):
    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.from_numpy(X).cuda()
            results = [torch.from_dlpack(affine.run({"x": x + number + i})["y"]).clone() for i in range(50)]
            expected = np.stack([(X + number + i) * W + B for i in range(50)])
            assert_close({"y": torch.stack(results).cpu().numpy()}, {"y": expected})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 400, 100)))


@pytest.mark.heavy
def test_outputs_go_into_torchs_tensors(tmp_path, affine, torch):
    x = torch.from_numpy(X).cuda()
    y = torch.empty_like(x)
    assert affine.run({"x": x}, {"y": y})["y"] is y
    assert_close({"y": y.cpu().numpy()}, AFFINE.expected())
    for wrong, message in [(y.half(), "needs float32 of shape"), (y.transpose(2, 3), "not contiguous"), (x, "shares")]:
        with pytest.raises(stoker.Error, match=message):
            affine.run({"x": x}, {"y": wrong})
    room = torch.zeros(3, 3, dtype=torch.int64, device="cuda")
    kept = stoker.load(saved(tmp_path, NMS.model()), "cuda").run(NMS.inputs, {"y": room})["y"]
    assert_close({"y": kept.cpu().numpy()}, NMS.expected())


@pytest.mark.heavy
def test_runs_join_a_graph_that_torch_captures(affine, torch):
    x, graph = torch.zeros(X.shape, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # with no run before it, so the build happens inside the capture
        once = affine.run({"x": x + 1})["y"]
        y = torch.from_dlpack(affine.run({"x": once})["y"]) * 2
    del once
    for shift in range(3):
        x.copy_(torch.from_numpy(X + shift))
        affine.run({"x": x})
        graph.replay()
        assert_close({"y": y.cpu().numpy()}, {"y": (((X + shift + 1) * W + B) * W + B) * 2})


@pytest.mark.heavy
def test_j4_nms_takes_turns_with_torchs_sort(tmp_path, torch):
    model = stoker.load(saved(tmp_path, NMS.model()), "cuda")
    inputs, expected = {name: torch.from_numpy(array).cuda() for name, array in NMS.inputs.items()}, NMS.expected()
    for _ in range(50):
        order = torch.randperm(100_000, device="cuda").sort().values
        assert_close({"y": model.run(inputs)["y"].numpy()}, expected)
        assert torch.equal(order, torch.arange(100_000, device="cuda"))


@pytest.mark.heavy
def test_m2_another_thread_may_wait_for_the_device_during_a_build(tmp_path, torch, monkeypatch):
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("STOKER_TUNING", "full:4")
    case, done = Case("a = Conv(x, W); Relu(a)", x=(1, 16, 12, 12), W=(16, 16, 3, 3)), threading.Event()

    def disturb():
        waits = 0
        while not done.is_set():
            torch.cuda.synchronize()
            waits += 1
        return waits

    torch.cuda.synchronize()
    with ThreadPoolExecutor(1) as pool:
        waits = pool.submit(disturb)
        try:
            model = stoker.load(saved(tmp_path, case.model()), "cuda")
            results = [model.run(case.inputs) for _ in range(20)]
        finally:
            done.set()
    assert waits.result() > 20
    for found in results:
        assert_close(found, case.expected(), 5e-3)


@pytest.mark.heavy
def test_k2_nvjpeg_never_overwrites_a_picture_that_a_slow_run_still_reads(material, torch):
    """Long kernels on another stream hold up Stoker's, while the next pictures are decoded into the same memory."""
    pictures = [path.read_bytes() for path in sorted(material.glob("photos/skimage*.jpg"))]
    detector = stoker.Detector(material / "models/yolox_nano.onnx", "yolox", device="cuda", decoder="nvjpeg", threads=2)
    expected, load = detector.detect(pictures), torch.randn(4096, 4096, device="cuda")
    assert len({str(result) for result in expected}) == len(pictures)
    for order in np.random.default_rng(0).integers(0, len(pictures), (20, 10)):
        for _ in range(10):
            torch.mm(load, load)
        assert detector.detect([pictures[i] for i in order]) == [expected[i] for i in order]


def test_k1_a_frame_is_read_only_after_its_producer_has_written_it(tmp_path, torch):
    detector = stoker.Detector(saved(tmp_path, seeing_detector()), device="cuda")
    pictures = [np.array(scene(70, 40, seed)) for seed in range(4)]
    sources, load = [torch.from_numpy(picture).cuda() for picture in pictures], torch.randn(4096, 4096, device="cuda")
    surface = torch.zeros(40, 96, 3, dtype=torch.uint8, device="cuda")
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        for picture, source in zip(pictures, sources, strict=True):
            expected = detector.detect([picture], "rgb")
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                for _ in range(10):
                    torch.mm(load, load)
                surface[:, :70] = source
                assert detector.detect([surface[:, :70]], "rgb") == expected
                assert detector.detect([source.permute(2, 0, 1).contiguous().permute(1, 2, 0)], "rgb") == expected


ANY_ORDER = """
import ctypes, sys
import numpy as np, stoker, torch

cuda, models = ctypes.CDLL("libcuda.so.1"), []

def current():
    context = ctypes.c_void_p()
    cuda.cuCtxGetCurrent(ctypes.byref(context))
    return context.value

def use_stoker():
    before = current()
    models.append(stoker.load(sys.argv[1], "cuda"))
    for model in models:
        assert model.run({"x": np.float32([1, 2])})["y"].tolist() == [-1, -2]
    assert current() == before

def use_torch():
    assert torch.ones(4, device="cuda").sum().item() == 4

def make_context():
    assert cuda.cuInit(0) == 0 and cuda.cuCtxCreate_v4(ctypes.byref(ctypes.c_void_p()), None, 0, 0) == 0
    use_stoker()
    assert cuda.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p())) == 0

for letter in sys.argv[2]:
    {"s": use_stoker, "t": use_torch, "c": make_context}[letter]()
use_stoker()
use_torch()
assert np.asarray(models[0].run({"x": torch.ones(2, device="cuda")})["y"]).tolist() == [-1, -1]
"""


@pytest.mark.heavy
@pytest.mark.parametrize("order", ["stc", "sct", "tsc", "tcs", "cst", "cts"])
def test_j1_stoker_torch_and_a_new_context_in_any_order(tmp_path, order):
    run_script(ANY_ORDER, saved(tmp_path, Case("Neg(x)", x=(2,)).model()), order)


TORCH_FORK = """
import os, signal, sys
import stoker, torch

x = torch.ones(2, 3, 4, 5, device="cuda")
if not (pid := os.fork()):
    signal.alarm(1)
    try:
        stoker.load(sys.argv[1], "cuda")
    except stoker.Error as error:
        print(error, flush=True)
        os._exit("spawn" not in str(error))
    os._exit(1)
assert os.waitpid(pid, 0)[1] == 0
held_at_exit = torch.from_dlpack(stoker.load(sys.argv[1], "cuda").run({"x": x})["y"])
"""


@pytest.mark.heavy
def test_j3_the_child_of_a_torch_process_is_told_to_spawn(tmp_path):
    run_script(TORCH_FORK, saved(tmp_path, AFFINE.model()))
