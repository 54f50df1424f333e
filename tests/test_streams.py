"""Sessions beside other users of CUDA: streams, captures, contexts and allocators."""

import contextlib
import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import binding
import driver
from graphs import Case, assert_close, normal

pytestmark = pytest.mark.gpu

NET = Case(
    "a = MatMul(x, W); b = Relu(a); MatMul(b, V)", x=(8, 32), W=normal(32, 64, scale=0.2), V=normal(64, 32, scale=0.2)
)
X = NET.inputs["x"]
PICK = Case("Gather(x, i)", x=(5,), i=[1])


def net(x):
    return np.maximum(x @ NET.arrays["W"], 0) @ NET.arrays["V"]


def check(found, expected):
    assert_close({"y": found}, {"y": expected}, 1e-4)


@pytest.fixture
def stack():
    with driver.primary_context(), contextlib.ExitStack() as made:
        yield made


def open_session(stack, source, precision="exact", **options):
    model = stack.enter_context(binding.Model(source, "cuda", precision, **options))
    return stack.enter_context(model.session())


def memories(stack, *arrays):
    return [stack.enter_context(driver.Memory(array)) for array in arrays]


def test_runs_are_queued_one_after_another_on_any_streams(stack, executor):
    session = open_session(stack, NET.model())
    places = memories(stack, X, *[0 * X] * 6)
    own = binding.library().stoker_session_stream(session.handle)
    for turn in range(6):
        with driver.new_stream() as stream:  # which is gone before the run is finished
            session.call("set_stream", [own, stream, stream, None, own, stream][turn])
            session.call("start", driver.on_gpu(x=places[turn]), 1, driver.on_gpu(y=places[turn + 1]), 1)
    session.call("finish", None, 0)
    expected = X
    for place in places[1:]:
        check(place.read(), expected := net(expected))


def test_a_started_run_delivers_host_outputs_when_it_is_finished(stack, executor):
    case = Case("NonZero(x)", x=[0.0, 4.0, 0.0, 5.0])
    session, room = open_session(stack, case.model()), np.full((1, 4), -1)
    inputs, outputs = binding.describe(case.inputs), binding.describe({"y": room})
    with pytest.raises(binding.Error, match="no run has been started"):
        session.call("finish", outputs, 1)
    session.call("start", inputs, 1, outputs, 1)
    with pytest.raises(binding.Error, match="must be finished before the next"):
        session.call("start", inputs, 1, outputs, 1)
    session.call("finish", outputs, 1)
    assert (outputs[0].shape[:2], room[0, :2].tolist()) == ([1, 2], [1, 3])


def test_a_finish_after_a_refused_start_writes_nothing(stack, executor):
    case = Case("NonZero(x)", x=[0.0, 4.0])
    session = open_session(stack, case.model())
    x, y = memories(stack, case.inputs["x"], np.zeros((1, 2), np.int64))
    session.call("start", driver.on_gpu(x=x), 1, driver.on_gpu(y=y), 1)
    small = np.full(1, -1)
    outputs = binding.describe({"y": small})
    with pytest.raises(binding.Error, match="needs 16 bytes"):
        session.call("start", driver.on_gpu(x=x), 1, outputs, 1)
    with pytest.raises(binding.Error, match="the last start failed"):
        session.call("finish", outputs, 1)
    session.call("finish", None, 0)
    assert (small[0], y.read()[0, 0]) == (-1, 1)


def test_a_fault_in_any_started_run_fails_the_finish(stack):
    session = open_session(stack, PICK.model())
    x, good, bad, y = memories(stack, PICK.inputs["x"], np.int64([1]), np.int64([9]), np.float32([0]))
    for index in (bad, good):
        session.call("start", driver.on_gpu(x=x, i=index), 2, driver.on_gpu(y=y), 1)
    with pytest.raises(binding.Error, match=r"Gather.*out of range"):
        session.call("finish", None, 0)
    assert_close(session.run(PICK.inputs), PICK.expected())


def test_an_overflow_in_a_started_run_names_its_node_and_the_next_run_is_wide(stack):
    session = open_session(stack, NET.model(), "fp16")
    x, y = memories(stack, X * 1e6, X)
    session.call("start", driver.on_gpu(x=x), 1, driver.on_gpu(y=y), 1)
    with pytest.raises(binding.Error, match=r"node '#\d': a value is too large for float16"):
        session.call("finish", None, 0)
    session.call("start", driver.on_gpu(x=x), 1, driver.on_gpu(y=y), 1)
    session.call("finish", None, 0)
    assert_close({"y": y.read()}, {"y": net(X * 1e6)}, 5e-3)


@pytest.mark.parametrize("graphs", ["on", "off"])
def test_runs_join_the_callers_capture_and_keep_their_shapes(stack, monkeypatch, graphs):
    monkeypatch.setenv("STOKER_GRAPHS", graphs)
    session, launches = open_session(stack, NET.model("free"), dims={"x0": (1, 8, 16), "x1": 32}), []
    stream = stack.enter_context(driver.new_stream())
    x, a, b, few, c = memories(stack, X, X, X, X[:3], X[:3])
    session.call("set_stream", stream)
    with driver.capture(stream, launches):  # nothing is built yet
        for source, target in ((x, a), (a, b), (few, c)):
            session.call("run", driver.on_gpu(x=source), 1, driver.on_gpu(y=target), 1)
        assert session.stats().captured
        with pytest.raises(binding.Error, match="must be on the GPU"):
            session.call("run", binding.describe(NET.inputs), 1, driver.on_gpu(y=a), 1)
        with pytest.raises(binding.Error, match="being captured"):
            session.call("wait", stream)
    for shift in (1, 2):
        for rows in range(1, 17):
            check(session.run({"x": np.resize(X, (rows, 32))}, "gpu")["y"], net(np.resize(X, (rows, 32))))
        x.write(X + shift)
        few.write(X[:3] - shift)
        launches[0]()
        check(b.read(), net(net(X + shift)))
        check(c.read(), net(X[:3] - shift))


def test_a_captured_run_tells_its_shapes_and_faults_after_each_launch(stack):
    case, launches = Case("p = Gather(x, i); NonZero(p)", x=[0.0, 1.0], i=[1, 0, 1]), []
    session, stream = open_session(stack, case.model()), stack.enter_context(driver.new_stream())
    x, i, y = memories(stack, *case.inputs.values(), np.zeros((1, 3), np.int64))
    inputs, outputs = driver.on_gpu(x=x, i=i), driver.on_gpu(y=y)
    session.call("set_stream", stream)
    with driver.capture(stream, launches):
        with pytest.raises(binding.Error, match="cannot wait for the shape"):
            session.call("run", inputs, 2, outputs, 1)
        session.call("start", inputs, 2, outputs, 1)
    for indices in ([1, 0, 1], [0, 0, 0], [1, 1, 1]):
        i.write(indices)
        launches[0]()
        session.call("finish", outputs, 1)
        assert y.read()[0, : outputs[0].shape[1]].tolist() == np.flatnonzero(indices).tolist()
    i.write([0, 7, 0])
    launches[0]()
    with pytest.raises(binding.Error, match="out of range"):
        session.call("finish", outputs, 1)


def test_m2_a_build_and_a_run_leave_another_threads_capture_alone(stack):
    stream, launches = stack.enter_context(driver.new_stream()), []
    with driver.capture(stream, launches), ThreadPoolExecutor(1) as pool:
        found = pool.submit(binding.run, NET.model(), NET.inputs, device="cuda", precision="exact").result()
    launches[0]()
    check(found["y"], net(X))


def test_times_are_measured_on_request(stack, executor):
    case = Case("Neg(x)", x=(1 << 16,))
    session = open_session(stack, case.model())
    for on in (False, True, False):
        session.call("set_timing", on)
        assert_close(session.run(case.inputs), case.expected())
        stats = session.stats()
        assert [time > 0 for time in (stats.copy_in_ms, stats.execute_ms, stats.copy_out_ms)] == [on] * 3


def test_j1_a_context_of_the_callers_changes_nothing_and_is_left_current(executor):
    before = driver.current_context()
    with binding.Model(NET.model(), "cuda", "exact") as early, driver.new_context() as other:
        with binding.Model(NET.model(), "cuda", "exact") as late, late.session() as session:
            for model in (early, late):
                check(model.run(NET.inputs, "gpu")["y"], net(X))
                assert driver.current_context() == other.value
            with driver.Memory(X) as x, driver.Memory(0 * X) as y, driver.new_stream() as stream:
                session.call("run", driver.on_gpu(x=x), 1, driver.on_gpu(y=y), 1)
                check(y.read(), net(X))
                with pytest.raises(binding.Error, match="belongs to another CUDA context"):
                    session.call("set_stream", stream)
                session.call("wait", stream)
        assert driver.current_context() == other.value
    assert driver.current_context() == before


def test_j1_a_model_works_in_a_context_that_is_handed_over():
    with driver.new_context() as context, contextlib.ExitStack() as stack:
        session = open_session(stack, NET.model(), context=context.value)
        x, y = memories(stack, X, 0 * X)
        session.call("set_stream", stack.enter_context(driver.new_stream()))
        session.call("run", driver.on_gpu(x=x), 1, driver.on_gpu(y=y), 1)
        check(y.read(), net(X))
        with pytest.raises(binding.Error, match="the context is on cuda:0, but the device is cuda:1"):
            binding.Model(NET.model(), "cuda:1", context=context.value)


def test_j2_each_call_may_come_on_another_thread(executor):
    def elsewhere(call, *arguments):
        def work():
            return call(*arguments), driver.current_context()

        with ThreadPoolExecutor(1) as pool:
            result, context = pool.submit(work).result()
        assert context is None
        return result

    model = elsewhere(binding.Model, NET.model(), "cuda", "exact")
    check(elsewhere(model.run, NET.inputs)["y"], net(X))
    elsewhere(model.close)


def test_all_gpu_memory_comes_from_the_allocator_and_the_weights_only_once():
    allocator = driver.Allocator()
    with binding.Model(NET.model(), "cuda", "exact", **allocator.options) as model, contextlib.ExitStack() as stack:
        needs = model.build()
        assert 0 < allocator.held <= needs.model_bytes
        weights = dict(allocator.live)
        sessions = [stack.enter_context(model.session()) for _ in range(4)]
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda session: session.run(NET.inputs)["y"].tobytes(), sessions))
        assert set(results) == {sessions[0].run(NET.inputs)["y"].tobytes()}
        assert len(model.builds) == 1
        assert weights.items() <= allocator.live.items()
        assert max(size for at, size in allocator.live.items() if at not in weights) < needs.model_bytes
        assert allocator.held <= needs.model_bytes + 4 * needs.session_bytes
    assert not allocator.live


@pytest.mark.parametrize(
    ("options", "message"), [({"limit": 1000}, "allocator refused"), ({"offset": 8}, "not aligned")]
)
def test_an_allocator_that_fails_is_named(options, message, executor):
    allocator = driver.Allocator(**options)
    with pytest.raises(binding.Error, match=message):
        binding.run(NET.model(), NET.inputs, device="cuda", **allocator.options)
    assert not allocator.live


def stall(torch):
    """Keeps the current stream busy for about 0.2 s."""
    torch.cuda._sleep(400_000_000)


@pytest.mark.heavy
@pytest.mark.parametrize("by", ["wait", "wait_event", "set_stream"])
@pytest.mark.parametrize("third", [False, True])
def test_k1_an_input_is_read_after_its_producer_with_no_wait_on_the_host(stack, by, third, executor):
    torch = pytest.importorskip("torch")
    session, source = open_session(stack, NET.model()), torch.from_numpy(X).cuda()
    x, y, producer, event = torch.zeros_like(source), torch.zeros_like(source), torch.cuda.Stream(), torch.cuda.Event()
    inputs, outputs = binding.describe({"x": X}), binding.describe({"y": X})
    for tensor, memory in ((inputs[0], x), (outputs[0], y)):
        tensor.memory, tensor.data = 1, memory.data_ptr()
    if third:
        session.call("set_stream", stack.enter_context(driver.new_stream()))
    x.copy_(y)  # so that no kernel is loaded during the stall
    torch.cuda.synchronize()
    session.call("run", inputs, 1, outputs, 1)
    with torch.cuda.stream(producer):
        stall(torch)
        x.copy_(source)
        event.record()
    session.call(by, ctypes.c_void_p(event.cuda_event if by == "wait_event" else producer.cuda_stream))
    session.call("start", inputs, 1, outputs, 1)
    assert not event.query()
    session.call("finish", outputs, 1)
    check(y.cpu().numpy(), net(X))


@pytest.mark.heavy
def test_k3_staging_is_kept_until_its_copy_ends(stack, executor):
    torch = pytest.importorskip("torch")
    case = Case("Add(a, b)", a=(1 << 18,), b=(1,))
    a, b = case.inputs.values()
    session, stream = open_session(stack, case.model()), torch.cuda.Stream()
    results = memories(stack, *[0 * a] * 3)
    session.run(case.inputs)
    session.call("set_stream", ctypes.c_void_p(stream.cuda_stream))
    for turn, result in enumerate(results):
        with torch.cuda.stream(stream):
            stall(torch)
        arrays = {"a": a + turn, "b": b - 2 * turn}
        inputs = binding.describe(arrays)
        if turn == 1:  # the first input's copy is queued before the second is refused
            inputs[1].memory = 1
            with pytest.raises(binding.Error, match="not in GPU memory"):
                session.call("start", inputs, 2, driver.on_gpu(y=result), 1)
            inputs[1].memory = 0
        session.call("start", inputs, 2, driver.on_gpu(y=result), 1)
    session.close()
    for turn, result in enumerate(results):
        check(result.read(), (a + turn) + (b - 2 * turn))
