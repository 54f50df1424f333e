"""The CUDA executor around its kernels: bindings, the caller's context, the disk cache, tuning and the trace."""

import concurrent.futures
import contextlib
import ctypes
import functools
import itertools
import re
from ctypes import byref, c_char_p, c_size_t, c_void_p

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import binding
from graphs import Case, assert_close

pytestmark = pytest.mark.gpu

# `x` and `sum` are too large for the small tensors' shared block. A later step reads the small output `mean`.
NETWORK = """
<ir_version: 10, opset_import: ["": 21]>
network (float[1,16,36,36] x, float[1] gain, float[16,1,1] shift)
    => (float[1,16,18,18] sum, float[1,16,1,1] mean, float[1,16,1,1] gate) {
    a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w0)
    b = Relu(a)
    c = Conv<pads = [1, 1, 1, 1]>(b, w1)
    d = Relu(c)
    e = Conv<pads = [1, 1, 1, 1]>(d, w2)
    f = Relu(e)
    side = Conv(b, w3)
    g = Mul(f, gain)
    sum = Add(g, side)
    mean = GlobalAveragePool(sum)
    mixed = Conv(mean, w3)
    gate = Add(mixed, shift)
}
"""

SMALL = """
<ir_version: 10, opset_import: ["": 21]>
small (float[1,16,6,6] x) => (float[1,16,6,6] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w0) }
"""


def make_model(text, seed=0):
    model = onnx.parser.parse_model(text)
    random = np.random.default_rng(seed)
    for name in sorted(set(re.findall(r"\bw\d", text))):
        side = 1 if name == "w3" else 3
        weights = random.standard_normal((16, 16, side, side)) / (4 * side)
        model.graph.initializer.append(numpy_helper.from_array(weights.astype(np.float32), name))
    return model


def make_inputs(model, seed=0):
    random = np.random.default_rng(seed)
    shapes = {port.name: [dim.dim_value for dim in port.type.tensor_type.shape.dim] for port in model.graph.input}
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


@functools.cache
def oracle(serialized):
    return onnxruntime.InferenceSession(serialized, providers=["CPUExecutionProvider"])


def assert_right(model, inputs, outputs):
    expected = oracle(model.SerializeToString()).run(list(outputs), inputs)
    for (name, found), wanted in zip(outputs.items(), expected, strict=True):
        assert np.linalg.norm(found - wanted) <= 5e-3 * np.linalg.norm(wanted), name


def driver():
    binding.library()
    return ctypes.CDLL("libcuda.so.1")


@pytest.fixture(autouse=True)
def _nothing_leaks():
    """Only the emulator can count what one process holds."""
    count = driver().emulator_live_allocations if binding.EMULATED else int
    before = count()
    yield
    assert count() <= before


@pytest.fixture(scope="module")
def network():
    return make_model(NETWORK)


@pytest.fixture
def loaded(network):
    with binding.Model(network, device="cuda") as model:
        yield model


# Bindings


class Slots:
    """Lasting memory for one tensor, in every place from which it takes a route of its own."""

    def __init__(self, cleanup, model, size):
        self.model, self.size = model, size
        self.pageable = np.zeros(size + 1, np.uint8)
        gpu, pinned = c_void_p(), c_void_p()
        binding.check(binding.library().stoker_gpu_allocate(model.handle, size + 16, byref(gpu)))
        cleanup.callback(binding.library().stoker_gpu_free, model.handle, gpu)
        assert driver().cuMemHostAlloc(byref(pinned), c_size_t(size), 0) == 0
        cleanup.callback(driver().cuMemFreeHost, pinned)
        host = self.pageable.ctypes.data
        self.places = [("host", host), ("host", host + 1), ("host", pinned.value)]
        self.places += [("gpu", gpu.value + offset) for offset in (0, 4, 16)]

    def bind(self, tensor, place, content):
        memory, tensor.data = self.places[place % len(self.places)]
        tensor.memory = binding.MEMORIES[memory]
        self.copy(tensor.data, content.ctypes.data)

    def read(self, tensor):
        content = np.empty(tensor.shape[: tensor.rank], np.float32)
        self.copy(content.ctypes.data, tensor.data)
        return content

    def copy(self, target, source):
        binding.check(binding.library().stoker_gpu_copy(self.model.handle, target, source, self.size))


@contextlib.contextmanager
def callers_context():
    """Makes the primary context current, as a program with CUDA code of its own does."""
    context = c_void_p()
    assert driver().cuInit(0) == driver().cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert driver().cuCtxPushCurrent_v2(context) == 0
    try:
        yield context
    finally:
        assert driver().cuCtxPopCurrent_v2(byref(c_void_p())) == driver().cuDevicePrimaryCtxRelease_v2(0) == 0


def test_every_mix_of_memories_pointers_and_data_gives_its_own_result(network, loaded):
    random = np.random.default_rng(1)
    inputs = make_inputs(network)
    with callers_context(), contextlib.ExitStack() as cleanup, loaded.session() as session:
        sources = binding.describe(inputs)
        targets = session.prepare(sources)
        tensors = [*sources, *targets]
        slots = [Slots(cleanup, loaded, tensor.bytes) for tensor in tensors]
        places = np.zeros(len(tensors), int)
        for run in range(60):
            # Some tensors keep their place, or their data, or both: those are the cases that skip work.
            places = np.where(random.random(places.size) < 0.5, places, random.integers(6, size=places.size))
            fresh = make_inputs(network, run)
            inputs = {name: fresh[name] if random.random() < 0.5 else old for name, old in inputs.items()}
            poison = [np.full(tensor.bytes, binding.POISON, np.uint8) for tensor in targets]
            for slot, tensor, place, content in zip(slots, tensors, places, [*inputs.values(), *poison], strict=True):
                slot.bind(tensor, place, content)
            status = binding.library().stoker_session_run(session.handle, sources, len(sources), targets, len(targets))
            binding.check(status)
            written = zip(slots[len(sources) :], targets, strict=True)
            assert_right(network, inputs, {tensor.name.decode(): slot.read(tensor) for slot, tensor in written})


def test_all_routes_give_the_same_bytes_and_keep_inside_their_tensors(network, loaded):
    inputs = make_inputs(network)
    first = loaded.run(inputs)
    for memory, offset in itertools.product(("host", "gpu"), (0, 1, 8)):
        np.testing.assert_equal(loaded.run(inputs, memory, offset), first)


def test_a_host_tensor_that_is_staged_in_pieces_arrives_whole():
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[300001] x) => (float[300001] y) { y = Neg(x) }'
    model = make_model(text)
    inputs = make_inputs(model)
    np.testing.assert_array_equal(binding.run(model, inputs, device="cuda")["y"], -inputs["x"])


@pytest.mark.parametrize("memory", ["host", "gpu"])
def test_a_plan_without_steps_runs(memory):
    model = make_model('<ir_version: 10, opset_import: ["": 21]> g (float[0,3] x) => (float[0,3] y) { y = Neg(x) }')
    with binding.Model(model, device="cuda") as empty:
        assert empty.run(make_inputs(model), memory)["y"].shape == (0, 3)
        assert empty.stats().kernels == 0


def test_a_fault_fails_its_own_run_alone():
    header = '<ir_version: 10, opset_import: ["": 21]>'
    model = make_model(header + "g (float[4] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    x = np.arange(4, dtype=np.float32)
    with binding.Model(model, device="cuda") as gather:
        with pytest.raises(binding.Error, match="Gather"):
            gather.run({"x": x, "i": np.array([4])})
        assert gather.run({"x": x, "i": np.array([2])})["y"] == [2]


def test_host_memory_that_is_called_gpu_memory_is_refused_and_harms_nothing(network, loaded):
    inputs = make_inputs(network)
    with loaded.session() as session:
        sources = binding.describe(inputs)
        targets = session.prepare(sources)
        arrays = [np.empty(tensor.bytes, np.uint8) for tensor in targets]
        for tensor, array in zip(targets, arrays, strict=True):
            tensor.data = array.ctypes.data
        sources[2].memory = binding.MEMORIES["gpu"]
        with pytest.raises(binding.Error, match="not in GPU memory") as failure:
            binding.check(binding.library().stoker_session_run(session.handle, sources, 3, targets, 3))
        assert failure.value.status == binding.INVALID
        assert_right(network, inputs, session.run(inputs))


def test_running_out_of_gpu_memory_gives_the_figures(network, loaded):
    with pytest.raises(binding.Error, match=r"16777216\.0 MiB were needed, and [\d.]+ of [\d.]+ MiB are") as failure:
        binding.check(binding.library().stoker_gpu_allocate(loaded.handle, 1 << 44, byref(c_void_p())))
    assert failure.value.status == binding.NO_MEMORY
    assert_right(network, make_inputs(network), loaded.run(make_inputs(network)))


def test_a_gpu_that_is_not_there_is_named(network):
    with pytest.raises(binding.Error, match="no GPU cuda:99"):
        binding.Model(network, device="cuda:99")


# Threads and contexts


def test_sessions_on_threads_do_not_disturb_each_other(network, loaded):
    def work(seed):
        with loaded.session() as session:
            for run in range(8):
                inputs = make_inputs(network, 100 * seed + run)
                assert_right(network, inputs, session.run(inputs, ("host", "gpu")[run % 2]))

    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(3)))


def current_context():
    context = c_void_p()
    assert driver().cuInit(0) == driver().cuCtxGetCurrent(byref(context)) == 0
    return context.value


@pytest.mark.parametrize("has_context", [False, True])
def test_the_callers_context_stack_is_left_as_it_was(network, has_context):
    def work():
        with callers_context() if has_context else contextlib.nullcontext():
            before = current_context()
            with binding.Model(network, device="cuda") as model:
                assert current_context() == before
                model.run(make_inputs(network), "gpu")
                assert current_context() == before
                assert binding.library().stoker_gpu_allocate(model.handle, 1 << 44, byref(c_void_p()))
            assert current_context() == before
        assert current_context() is None

    with concurrent.futures.ThreadPoolExecutor(1) as fresh_thread:
        fresh_thread.submit(work).result()


# The cache and the tuner

Progress = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_size_t, c_size_t)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path / "a cache"))
    monkeypatch.setenv("STOKER_TUNING", "full:3")
    return tmp_path / "a cache"


@pytest.fixture
def build(monkeypatch):
    """Builds a model, runs it and checks it. Gives the outputs, and how many items each reported task had."""
    reports = []
    report = Progress(lambda _, task, done, total: reports.append((task.decode(), done, total)))
    make_options = binding.make_options

    def with_progress(*arguments, **fields):
        options = make_options(*arguments, **fields)
        options.progress = ctypes.cast(report, c_void_p)
        return options

    def run(model):
        reports.clear()
        outputs = binding.run(model, make_inputs(model), device="cuda")
        assert_right(model, make_inputs(model), outputs)
        last = {task: (done, total) for task, done, total in reports}
        assert all(done == total for done, total in last.values())
        return outputs, {task: total for task, (_, total) in last.items()}

    monkeypatch.setattr(binding, "make_options", with_progress)
    return run


def entries(cache):
    return {path: path.stat().st_ino for path in cache.glob("*/*")}


def test_a_warm_cache_compiles_and_times_nothing_and_gives_the_same_bytes(cache, build):
    text = SMALL if binding.EMULATED else NETWORK  # whose candidates would take the emulator a minute
    network = make_model(text)
    cold, tasks = build(network)
    assert set(tasks) == {"compiling kernels", "tuning kernels"}
    written = entries(cache)
    warm, tasks = build(network)
    assert tasks == {}
    np.testing.assert_equal(warm, cold)
    assert entries(cache) == written
    # Kernels and choices depend on shapes, not on weights.
    assert build(make_model(text, seed=1))[1] == {}


def test_damaged_entries_are_made_again(cache, build):
    model = make_model(SMALL)
    _, cold = build(model)
    damages = itertools.cycle([lambda b: b[:-1], lambda b: b[:-1] + bytes([b[-1] ^ 1]), lambda _: b""])
    for path, damage in zip(sorted(entries(cache)), damages, strict=False):
        path.write_bytes(damage(path.read_bytes()))
    assert build(model)[1] == cold
    assert build(model)[1] == {}


def test_a_read_only_cache_is_read(cache, build):
    model = make_model(SMALL)
    build(model)
    for path in [*entries(cache), *cache.iterdir(), cache]:
        path.chmod(0o555)
    assert build(model)[1] == {}


def test_a_cache_that_cannot_be_made_only_costs_time(cache, build):
    cache.write_text("a file")
    assert set(build(make_model(SMALL))[1]) == {"compiling kernels", "tuning kernels"}
    assert cache.read_text() == "a file"


def test_tuning_off_writes_no_choices(cache, build, monkeypatch):
    monkeypatch.setenv("STOKER_TUNING", "off")
    assert set(build(make_model(SMALL))[1]) == {"compiling kernels"}
    assert sorted(cache.iterdir()) == [cache / "kernels", cache / "lock"]


@pytest.mark.parametrize("seed", range(2))
def test_a_seed_picks_the_same_right_recipes_each_time(build, network, monkeypatch, seed):
    monkeypatch.setenv("STOKER_TUNING", f"random:{seed}")
    first, _ = build(network)
    second, tasks = build(network)
    assert tasks == {}
    np.testing.assert_equal(second, first)


@pytest.mark.parametrize("mode", ["fast", "full:0", "full:-1", "full:2x", "random", "random:", "random:" + "9" * 30])
def test_an_unknown_tuning_mode_is_refused(build, monkeypatch, mode):
    monkeypatch.setenv("STOKER_TUNING", mode)
    with pytest.raises(binding.Error, match=f"STOKER_TUNING is '{mode}'"):
        build(make_model(SMALL))


@pytest.mark.usefixtures("cache")
def test_the_trace_shows_steps_candidates_and_sources(build, tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_TRACE", str(tmp_path / "trace"))
    build(make_model(SMALL))
    text = (tmp_path / "trace").read_text()
    steps = int(re.search(r"(\d+) steps in", text)[1])
    assert len(re.findall(r"^step .* adds ", text, re.MULTILINE)) == steps > 0
    assert re.search(r"\d+ blocks, \d+ threads, \d+ registers", text)
    assert re.search(r"^ +\* .* us with its neighbours", text, re.MULTILINE)
    assert "run(" in (tmp_path / "trace.000.0.cu").read_text()


def test_no_name_from_a_model_reaches_a_kernels_source_or_a_path(tmp_path, monkeypatch):
    case = Case("g = Gather(x, i); p = MatMul(g, W); v, k = TopK(p, K)", x=(3, 4), i=[0, 2], W=(4, 5), K=[2])
    model = case.model("free")
    graph, odd = model.graph, '../%s%n*/"\n#error ODD '
    for node in graph.node:
        node.name = odd + node.op_type
        node.input[:], node.output[:] = ([odd + name for name in names] for names in (node.input, node.output))
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = odd + value.name
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = graph.name = model.producer_name = odd
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("STOKER_TRACE", str(tmp_path / "trace"))
    feed = {odd + name: array for name, array in case.inputs.items()}
    found = binding.run(model, feed, device="cuda", precision="exact", dims={odd: (1, 2, 4), "x1": 4, "i0": 2})
    assert_close(found, {odd + name: array for name, array in case.expected().items()})
    sources = [path.read_text() for path in tmp_path.glob("*.cu")]
    assert sources
    assert not any("ODD" in text for text in (*sources, *map(str, tmp_path.parent.rglob("*"))))
