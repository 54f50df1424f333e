"""Functions, If, Loop, Scan, sequences and optionals, and builds that are specialised to the values of inputs."""

import contextlib

import numpy as np
import onnx
import pytest
from onnx import helper

import binding
import driver
from graphs import assert_close, runtime_session

RANDOM = np.random.default_rng(4)
BRANCHES = "then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Abs(x) }"


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')


def function(text, opset=18, extra=""):
    return f'<domain: "local", opset_import: ["": {opset}, "local": 1]{extra}>\n{text}\n'


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def integers(*values):
    return np.array(values, np.int64)


def check(model, device, *feeds, memory="host", **options):
    """Runs each of the feeds on one session, against ONNX Runtime, and gives the number of builds."""
    oracle = runtime_session(model)
    names = [output.name for output in model.graph.output]
    with binding.Model(model, device, "exact", **options) as loaded:
        for place, given in enumerate(feeds):
            feed = {name: np.asarray(value) for name, value in given.items()}
            expected = dict(zip(names, oracle.run(None, feed), strict=True))
            assert_close(loaded.run(feed, memory), expected, context=f"of run {place}")
        return len(loaded.builds)


def refusal(model, feed=None):
    with pytest.raises(binding.Error) as caught, binding.Model(model) as loaded:
        loaded.run(feed)
    return caught.value


# Functions


@pytest.mark.heavy
def test_functions_take_attributes_defaults_and_omitted_inputs(device):
    model = parse(
        """g (float[2,3] x) => (float[2,3] a, float[2,3] b, float[2,3] c, float[2,3] d) {
            a = local.Outer<slope = 0.5>(x)
            b = local.Outer(a)
            high = Constant<value = float {0.25}>()
            c, d = local.Limit(x, , high)
        }"""
        + function("Outer <slope> (x) => (y) { t = local.Inner<alpha: float = @slope>(x)  y = Add(t, x) }")
        + function("Inner <alpha: float = 0.125> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }")
        + function("Limit (x, low, high) => (y, t) { t = Neg(x)  y = Clip(t, low, high) }")
    )
    x = normal(2, 3)
    a = x + np.where(x < 0, 0.5 * x, x)
    expected = {"a": a, "b": a + np.where(a < 0, 0.125 * a, a), "c": np.minimum(-x, 0.25), "d": -x}
    assert_close(binding.run(model, {"x": x}, device=device), expected)
    assert "local.Outer" not in binding.inspect(model)["operators"]


def test_function_has_its_own_opset_and_overloads_and_may_return_its_input():
    model = parse(
        "g (float[2,3,4] x) => (a, b, c, d) { a, b, c = local.F(x)  d = local.F:other(x) }"
        + function("F (x) => (y, x, y) { y = Softmax(x) }", opset=11)
        + function("F (x) => (y) { y = Neg(x) }", extra=', overload: "other"')
    )
    x = normal(2, 3, 4)
    soft = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
    assert_close(binding.run(model, {"x": x}), {"a": soft, "b": x, "c": soft, "d": -x})


@pytest.mark.heavy
def test_function_holds_control_flow_and_is_called_from_it(device):
    model = parse(
        """g (float[3] x) => (float[3] y) <int64 n = {3}> {
            y = Loop(n, , x) <body = b (int64 i, bool c, float[3] s) => (bool c2, float[3] t) {
                c2 = Identity(c)  t = local.Step<slope = 0.25>(s) }>
        }"""
        + function("""Step <slope> (x) => (y) {
            sum = ReduceSum<keepdims = 0>(x)  zero = Constant<value = float {0}>()  up = Greater(sum, zero)
            y = If(up) <then_branch = t () => (float[3] a) { a = Neg(x) },
                        else_branch = e () => (float[3] b) { b = LeakyRelu<alpha: float = @slope>(x) }> }""")
    )
    check(model, device, {"x": np.float32([1, 2, -1])}, {"x": np.float32([-1, -8, 3])})


# If

SQUEEZE_IF_ONE = """g (float[n,m] x) => (y) <int64[1] one = {1}> {
    last = Shape<start = 1>(x)  single = Equal(last, one)
    t = If(single) <then_branch = t () => (a) { a = Squeeze(x, one) }, else_branch = e () => (b) { b = Identity(x) }>
    y = Relu(t)
}"""


def test_if_with_branches_of_different_rank_loads_unedited(device):
    """Row P2."""
    with binding.Model(parse(SQUEEZE_IF_ONE), device) as model:
        for shape in (3, 1), (3, 4), (2, 1), (3, 1):
            x = normal(*shape)
            assert_close(model.run({"x": x}), {"y": np.maximum(x[:, 0] if shape[1] == 1 else x, 0)})


@pytest.mark.gpu
def test_flexible_build_takes_the_usual_branch_of_two_ranks():
    with binding.Model(parse(SQUEEZE_IF_ONE), "cuda", dims={"n": 3, "m": (1, 4, 9)}) as model:
        for m in 2, 9, 1, 5:
            x = normal(3, m)
            assert_close(model.run({"x": x}), {"y": np.maximum(x[:, 0] if m == 1 else x, 0)})
            assert model.stats().specialised == (m == 1)
        assert len(model.builds) == 2


def test_if_that_the_shapes_decide_is_gone_after_loading():
    described = binding.inspect(parse(SQUEEZE_IF_ONE.replace("[n,m]", "[n,1]")))
    assert "If" not in described["operators"]
    assert described["outputs"][0]["shape"] == ["n"]
    assert {"If", "Squeeze"} <= set(binding.inspect(parse(SQUEEZE_IF_ONE))["operators"])


@pytest.mark.heavy
def test_nested_bodies_see_outer_names_in_any_order(device):
    model = parse("""g (float[4] x, bool p, bool q) => (float[4] y, float[4] z) <float[4] w = {1, 2, 3, 4}> {
        late = Exp(x)
        y, z = If(p) <
            then_branch = t () => (float[4] a, float[4] k) <float[4] own = {5, 6, 7, 8}> {
                near = Mul(x, own)  k = Identity(own)
                a = If(q) <then_branch = tt () => (float[4] c) { c = Add(near, late) },
                           else_branch = te () => (float[4] d) { d = Sub(w, near) }> },
            else_branch = e () => (float[4] b, float[4] l) { b = Identity(late)  l = Identity(w) }>
    }""")
    model.graph.node.reverse()
    check(model, device, *({"x": normal(4), "p": p, "q": q} for p in (True, False) for q in (True, False)))


def data_if(then, otherwise, inputs="float[100] x", output="float[?] y", constants=""):
    """The first branch is taken if the sum of x is positive."""
    return parse(f"""g ({inputs}) => ({output}) <float zero = {{0}} {constants}> {{
        sum = ReduceSum<keepdims = 0>(x)  up = Greater(sum, zero)
        y = If(up) <then_branch = t () => (a) {{ {then} }}, else_branch = e () => (b) {{ {otherwise} }}>
    }}""")


UP, DOWN = normal(100) + 1, normal(100) - 1


def test_data_decides_a_branch_and_its_length_in_one_build(device):
    model = data_if(
        "a = Sqrt(x)", "m = Greater(x, zero)  i = NonZero(m)  j = Reshape(i, flat)  b = Gather(x, j)",
        constants=", int64[1] flat = {-1}",
    )  # fmt: skip
    assert check(model, device, {"x": UP}, {"x": DOWN}, {"x": -np.abs(UP)}, {"x": UP}) == 1


def test_check_fails_only_in_the_branch_that_is_taken(device):
    model = data_if("a = Gather(x, i)", "b = Neg(x)", "float[100] x, int64[70] i")
    wild = np.full(70, 1000)
    check(model, device, {"x": DOWN, "i": wild}, {"x": UP, "i": np.arange(70)})
    with pytest.raises(binding.Error, match=r"\(Gather\): an index is out of range"):
        binding.run(model, {"x": UP, "i": wild}, device=device)


@pytest.mark.parametrize(
    ("wrong", "message"), [("a = Reshape(x, far)", "cannot be reshaped"), ("a = Gather(x, far)", "index 700")]
)
def test_branch_that_is_wrong_for_these_shapes_fails_only_when_taken(device, wrong, message):
    model = data_if(wrong, "b = Neg(x)", "float[n] x", constants=", int64[1] far = {700}")
    with binding.Model(model, device) as loaded:
        assert_close(loaded.run({"x": DOWN}), {"y": -DOWN})
        with pytest.raises(binding.Error, match=message):
            loaded.run({"x": UP})
        assert_close(loaded.run({"x": DOWN}), {"y": -DOWN})


@pytest.mark.gpu
def test_flexible_build_serves_a_branch_on_a_size():
    model = parse("""g (float[n] x) => (float[?] y) <int64[1] four = {4}, int64[1] zero = {0}> {
        n = Shape(x)  long = Greater(n, four)
        y = If(long) <then_branch = t () => (a) { a = Slice(x, zero, four) },
                      else_branch = e () => (b) { b = Concat<axis = 0>(x, x) }>
    }""")
    assert check(model, "cuda", *({"x": normal(n)} for n in (3, 9, 4, 1, 5)), dims={"n": (1, 3, 9)}) == 2


def test_inspect_lists_what_bodies_lack_once():
    model = parse(
        """g (float[3] x, bool p) => (y, z) <int64 n = {50}> {
            y = If(p) <then_branch = t () => (a) { a = local.Odd(x) }, else_branch = e () => (b) { b = local.F(x) }>
            z = Loop(n, , x) <body = b (i, c, s) => (c, t) { u = local.Odd(s)  t = Relu<strange = 1>(u) }>
        }"""
        + function("F (x) => (y) { y = local.Rare(x) }")
    )
    listed = binding.inspect(model)["unsupported"]
    assert sorted((each["operator"], each["count"]) for each in listed) == [("Odd", 2), ("Rare", 1), ("Relu", 1)]
    assert all(name in refusal(model).message for name in ("Odd", "Rare", "strange"))


def test_output_that_will_be_a_sequence_is_refused_at_loading():
    described = binding.inspect(parse("g (float[n] x) => (seq(float) y) { y = SplitToSequence(x) }"))
    assert described["unsupported"] == [{"reason": "output 'y' is a sequence"}]


# Inputs whose values decide

RESHAPE = "g (float[2,3,4] x, int64[2] s) => (float[?,?] y) { t = Reshape(x, s)  y = Softmax(t) }"


def test_each_value_gets_a_build_and_none_is_stale(device):
    feeds = [{"x": normal(2, 3, 4), "s": integers(*s)} for s in ((6, 4), (2, -1), (6, 4), (2, -1), (1, 24))]
    assert check(parse(RESHAPE), device, *feeds, memory="gpu" if device == "cuda" else "host") == 3


@pytest.mark.parametrize(
    ("nodes", "declared", "values"),
    [
        ("y = ReduceSum(x, v)", "int64[k]", [integers(0), integers(2, 3), integers()]),
        ("y = Pad(x, v)", "int64[8]", [integers(0, 0, 1, 2, 0, 0, 0, 1), integers(0, 1, 0, 0, 0, 0, 0, 0)]),
        ("y = Resize(x, , v)", "float[4]", [np.float32([1, 1, 2, 2]), np.float32([1, 1, 0.5, 3])]),
        ("s = Shape(x)  t = Mul(s, v)  y = Expand(x, t)", "int64[4]", [integers(3, 1, 1, 1), integers(2, 1, 1, 1)]),
    ],
)
@pytest.mark.heavy
def test_only_the_deciding_input_is_specialised(device, nodes, declared, values):
    model = parse(f"g (float[1,2,2,3] x, {declared} v) => (float[?,?,?,?] y) {{ {nodes} }}")
    feeds = [{"x": normal(1, 2, 2, 3), "v": v} for v in values * 2]
    assert check(model, device, *feeds) == len(values)


def test_lengths_from_inputs_are_fixed_only_for_a_reader_that_needs_it():
    text = """g (float[1,1,9,9] x, int64[2] a, int64[2] b) => (float[?,?,?,?] y)
            <int64[2] axes = {2, 3}> { crop = Slice(x, a, b, axes)  y = READER }"""
    feeds = [{"x": normal(1, 1, 9, 9), "a": integers(1, a), "b": integers(8, 7)} for a in (0, 2, 0)]
    assert check(parse(text.replace("READER", "Neg(crop)")), "cpu", *feeds) == 1
    turned = "Neg(joined)  rows = SplitToSequence<axis = 3>(crop)  joined = ConcatFromSequence<axis = 0>(rows)"
    assert check(parse(text.replace("READER", turned)), "cpu", *feeds) == 2


def test_strided_deciding_input():
    with binding.Model(parse(RESHAPE)) as model, model.session() as session:
        spread = integers(4, 99, 6)
        tensors = binding.describe({"x": normal(2, 3, 4), "s": spread})
        strides = (binding.c_int64 * 1)(-2)
        tensors[1].shape[0], tensors[1].strides, tensors[1].data = 2, strides, spread.ctypes.data + 16
        assert session.prepare(tensors)[0].shape[:2] == [6, 4]


def test_deciding_input_without_data_is_named():
    with binding.Model(parse(RESHAPE)) as model, model.session() as session:
        arrays = {"x": normal(2, 3, 4), "s": integers(6, 4)}
        tensors = binding.describe(arrays)
        assert session.prepare(tensors)[0].shape[:2] == [6, 4]
        tensors[1].data = None
        with pytest.raises(binding.Error, match="the values of input 's' decide a shape"):
            session.prepare(tensors)
        with pytest.raises(binding.Error, match="cannot be reshaped"):
            session.run(arrays | {"s": integers(5, 5)})


def test_counter_that_decides_a_branch_stops_costing_builds():
    model = parse("""g (float[3] x, int64 step) => (float[3] y) <int64 ten = {10}> {
        early = Less(step, ten)
        y = If(early) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Abs(x) }>
    }""")
    assert check(model, "cpu", *({"x": normal(3), "step": step} for step in range(30))) <= 6


@pytest.mark.gpu
def test_values_and_free_dimensions_together():
    model = parse("g (float[n,6] x, int64[1] axes) => (float[?] y) { y = ReduceMax<keepdims = 0>(x, axes) }")
    feeds = [{"x": normal(n, 6), "axes": integers(axis)} for n in (2, 3, 5, 8) for axis in (0, 1)]
    assert check(model, "cuda", *feeds, dims={"n": (1, 2, 8)}) == 4


@pytest.mark.gpu
def test_capture_follows_a_condition_in_every_launch_and_refuses_a_shape():
    model = parse(f"g (float[3] x, bool p) => (float[3] y) {{ y = If(p) <{BRANCHES}> }}")
    x, launches = np.float32([1, -2, 3]), []
    with contextlib.ExitStack() as stack:
        stack.enter_context(driver.primary_context())
        stream = stack.enter_context(driver.new_stream())
        loaded = [stack.enter_context(binding.Model(each, "cuda")) for each in (model, parse(RESHAPE))]
        branch, reshape = (stack.enter_context(each.session()) for each in loaded)
        arrays = (x, np.array(True), 0 * x, normal(2, 3, 4), integers(6, 4), normal(6, 4))
        source, p, y, wide, s, z = (stack.enter_context(driver.Memory(array)) for array in arrays)
        assert_close(branch.run({"x": x, "p": True}), {"y": -x})  # a build for that value must not be captured
        for session in branch, reshape:
            session.call("set_stream", stream)
        with driver.capture(stream, launches):
            branch.call("run", driver.on_gpu(x=source, p=p), 2, driver.on_gpu(y=y), 1)
            with pytest.raises(binding.Error, match=r"input 's' decide .* outside a stream capture"):
                reshape.call("run", driver.on_gpu(x=wide, s=s), 2, driver.on_gpu(y=z), 1)
        for condition, expected in (False, np.abs(x)), (True, -x):
            p.write(np.array(condition))
            launches[0]()
            assert_close({"y": y.read()}, {"y": expected})


@pytest.mark.gpu
@pytest.mark.heavy
def test_deciding_input_is_read_back_after_its_producer():
    torch = pytest.importorskip("torch")
    arrays = {"x": normal(2, 3, 4), "s": integers(6, 4)}
    s, later, producer = torch.tensor([6, 4]).cuda(), torch.tensor([3, 8]).cuda(), torch.cuda.Stream()
    tensors = binding.describe(arrays)
    tensors[1].memory, tensors[1].data = binding.MEMORIES["gpu"], s.data_ptr()
    with binding.Model(parse(RESHAPE), "cuda") as model, model.session() as session:
        torch.cuda.synchronize()
        assert session.prepare(tensors)[0].shape[:2] == [6, 4]
        with torch.cuda.stream(producer):
            torch.cuda._sleep(200_000_000)
            s.copy_(later)
        session.call("wait", binding.c_void_p(producer.cuda_stream))
        assert session.prepare(tensors)[0].shape[:2] == [3, 8]


def test_engine_file_keeps_bodies_and_serves_other_values(cli, tmp_path):
    onnx.save(parse(RESHAPE), tmp_path / "m.onnx")
    np.save(tmp_path / "s.npy", integers(6, 4))
    cli("build", tmp_path / "m.onnx", "-o", tmp_path / "m.stoker", "--device=cpu", "--input", f"s={tmp_path}/s.npy")
    assert binding.run(tmp_path / "m.stoker", {"x": normal(2, 3, 4), "s": integers(3, 8)})["y"].shape == (3, 8)
    onnx.save(parse(SQUEEZE_IF_ONE), tmp_path / "m.onnx")
    cli("build", tmp_path / "m.onnx", "-o", tmp_path / "m.stoker", "--device=cpu", "--dim", "m=1:4:4")
    assert binding.run(tmp_path / "m.stoker", {"x": normal(3, 1)})["y"].shape == (3,)


# Loop and Scan

OVER_TIME = """g (float[t,2,8] x, float[2,8] h, float[8,8] w) => (float[2,8] last, float[?,2,8] all) {
    shape = Shape(x)  zero = Constant<value = int64 {0}>()  n = Gather(shape, zero)
    last, all = Loop(n, , h) <body = b (int64 i, bool c, float[2,8] s) => (bool c2, float[2,8] t, float[2,8] r) {
        c2 = Identity(c)  row = Gather(x, i)  wt = Transpose(w)  p = MatMul(s, wt)  q = Add(p, row)  t = Tanh(q)
        r = Neg(t) }>
}"""


def over_time(steps):
    return {"x": normal(steps, 2, 8), "h": normal(2, 8), "w": normal(8, 8) / 4}


@pytest.mark.heavy
def test_loop_over_time(device):
    check(parse(OVER_TIME), device, over_time(40))


def test_loop_of_no_trips_gives_empty_rows():
    feed = over_time(0)
    assert_close(binding.run(parse(OVER_TIME), feed), {"last": feed["h"], "all": np.empty((0, 2, 8), np.float32)})


@pytest.mark.gpu
def test_flexible_build_serves_any_number_of_trips_with_few_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path))
    assert check(parse(OVER_TIME), "cuda", *map(over_time, (48, 1, 17)), dims={"t": (1, 2, 48)}) == 1
    assert 2 <= sum(path.is_file() for path in (tmp_path / "kernels").rglob("*")) < 24


@pytest.mark.gpu
@pytest.mark.heavy
def test_sizes_that_a_body_did_not_foresee_are_specialised():
    model = parse("""g (float[t] x, float[n] a, float[m] b) => (float[?] y) <int64[1] one = {1}, int64[1] zero = {0}> {
        t = Size(x)
        y = Loop(t, , a) <body = f (int64 i, bool c, float[?] s) => (bool c2, float[?] u) { c2 = Identity(c)
            from = Unsqueeze(i, zero)  to = Add(from, one)  part = Slice(x, from, to)  v = Squeeze(part, zero)
            w = Mul(s, v)  u = Add(w, b) }>
    }""")
    feeds = [{"x": normal(t), "a": normal(3), "b": normal(m)} for t, m in ((3, 3), (1, 3), (2, 1))]
    assert check(model, "cuda", *feeds, dims={"t": (1, 2, 3), "n": (1, 2, 4), "m": (1, 2, 4)}) == 2


@pytest.mark.heavy
def test_trip_count_from_an_input_and_a_state_that_grows(device):
    model = parse("""g (float[2] x, int64 n, bool go) => (float[?] y) <int64 three = {3}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[?] s) => (bool more, float[?] t) {
            more = Less(i, three)  f = Cast<to = 1>(i)  u = Mul(x, f)  t = Concat<axis = 0>(s, u) }>
    }""")
    check(model, device, *({"x": normal(2), "n": n, "go": go} for n, go in ((2, True), (2**40, True), (5, False))))


def test_input_that_ends_a_loop_is_not_held_to_the_limit_of_open_trips():
    model = parse("""g (float[2] x, int64 n) => (float[2] y) <bool yes = {1}> {
        y = Loop(, yes, x) <body = b (int64 i, bool c, float[2] s) => (bool more, float[2] t) {
            more = Less(i, n)  t = Add(s, x) }>
    }""")
    check(model, "cpu", *({"x": normal(2), "n": n} for n in (*range(8), 300)))


def halving(count):
    return parse(f"""g (float[80] x) => (float[80] y, float[?] peaks) <float one = {{1}}, float two = {{2}},
                                                                       int64 six = {{6}}> {{
        top = ReduceMax<keepdims = 0>(x)  go = Greater(top, one)
        y, peaks = Loop({count}, go, x) <body = b (int64 i, bool c, float[80] s) => (bool more, float[80] t, float m) {{
            t = Div(s, two)  m = ReduceMax<keepdims = 0>(t)  more = Greater(m, one) }}>
    }}""")


@pytest.mark.parametrize("count", ["six", pytest.param("", marks=pytest.mark.heavy)])
def test_data_ends_a_loop(device, count):
    feeds = [{"x": np.linspace(0, top, 80, dtype=np.float32)} for top in (20, 0.5, 1e6, 3)]
    assert check(halving(count), device, *feeds) == 1


def test_loop_with_no_bound_fails_past_its_limit():
    assert "has not ended after 128 trips" in refusal(halving(""), {"x": np.full(80, np.inf, np.float32)}).message


@pytest.mark.heavy
def test_data_decides_a_trip_count(device):
    model = parse("""g (float[70] x) => (float y, float[?] seen) <float zero = {0}, int64[1] flat = {-1},
                                                                  int64[1] first = {0}, int64[1] five = {5}> {
        head = Slice(x, first, five)  up = Greater(head, zero)  where = NonZero(up)  at = Reshape(where, flat)
        n = Size(at)
        y, seen = Loop(n, , zero) <body = b (int64 i, bool c, float s) => (bool c2, float t, float v) {
            c2 = Identity(c)  j = Gather(at, i)  v = Gather(x, j)  t = Add(s, v) }>
    }""")
    feeds = [{"x": np.float32([*head, *[0] * 65])} for head in ([1, -2, 3, -4, 5], [-1] * 5, [1, 2, 3, 4, 5])]
    assert check(model, device, *feeds) == 1


def scan(attributes="", a="float[5,3]", b="float[3,5]"):
    return parse(f"""g (float[3] h, {a} a, {b} b) => (float[3] last, float[?,?] p, float[?,?] q) {{
        last, p, q = Scan(h, a, b) <num_scan_inputs = 2, scan_input_axes = [0, -1], {attributes}
            body = f (float[3] s, float[3] u, float[3] v) => (float[3] t, float[3] m, float[3] n) {{
                w = Mul(s, u)  t = Add(w, v)  m = Tanh(t)  n = Sub(u, h) }}>
    }}""")


BACKWARDS = "scan_input_directions = [1, 0], scan_output_directions = [0, 1], scan_output_axes = [1, 0],"


@pytest.mark.parametrize("attributes", ["", BACKWARDS])
@pytest.mark.heavy
def test_scan(device, attributes):
    check(scan(attributes), device, {"h": normal(3), "a": normal(5, 3), "b": normal(3, 5)})


def test_scan_of_a_free_length(device):
    model = scan(BACKWARDS, "float[t,3]", "float[3,u]")
    dims = {"t": (1, 2, 4), "u": (1, 2, 4)}
    builds = check(
        model, device, *({"h": normal(3), "a": normal(t, 3), "b": normal(3, t)} for t in (4, 1, 3)), dims=dims
    )
    assert builds == (3 if device == "cpu" else 1)
    with pytest.raises(binding.Error, match="the scanned lengths differ"):
        binding.run(model, {"h": normal(3), "a": normal(3, 3), "b": normal(3, 4)}, device=device, dims=dims)


# Sequences and optionals


@pytest.mark.heavy
def test_sequences_inside_a_graph(device):
    model = parse("""g (float[5,4] x, int64 at) => (float[?,?] joined, float[?,?] stacked, float[4] picked, int64 n)
            <int64 single = {1}, int64 two = {2}, int64 back = {-2}, int64[2] parts = {1, 4}> {
        pairs = SplitToSequence(x, two)  uneven = SplitToSequence(x, parts)  tail = SequenceAt(uneven, back)
        longer = SequenceInsert(pairs, tail, back)  shorter = SequenceErase(longer)
        one = SequenceInsert(shorter, x)  other = SequenceInsert(shorter, tail)  n = SequenceLength(one)
        mapped = SequenceMap(other, tail) <body = f (float[?,4] s, float[1,4] t) => (float[?,4] u) { u = Mul(s, t) }>
        joined = ConcatFromSequence<axis = 0>(mapped)
        rows = SplitToSequence<keepdims = 0>(x, single)  picked = SequenceAt(rows, at)
        stacked = ConcatFromSequence<axis = -1, new_axis = 1>(rows)
    }""")
    assert check(model, device, *({"x": normal(5, 4), "at": at} for at in (0, -1, 3))) == 1


@pytest.mark.heavy
def test_loop_appends_to_a_sequence_and_data_picks_one(device):
    model = parse("""g (float[70] x) => (float[?] y) <int64 n = {20}, float zero = {0}> {
        none = SequenceEmpty()
        all = Loop(n, , none) <body = b (int64 i, bool c, seq(float) s) => (bool c2, seq(float) t) {
            c2 = Identity(c)  f = Cast<to = 1>(i)  u = Add(x, f)  t = SequenceInsert(s, u) }>
        flat = ConcatFromSequence<axis = 0>(all)  sum = ReduceSum<keepdims = 0>(x)  up = Greater(sum, zero)
        two = If(up) <then_branch = t () => (seq(float) a) { a = SequenceConstruct(flat, x) },
                      else_branch = e () => (seq(float) b) { b = SequenceConstruct(x, x) }>
        y = ConcatFromSequence<axis = 0>(two)
    }""")
    check(model, device, {"x": UP[:70]}, {"x": DOWN[:70]})


def test_many_lengths_that_the_data_decides_are_joined():
    """As in a detector that filters each class by itself. Their sum is too long a formula to be carried on."""
    model = parse("""g (float[120,70] x) => (int64[1,?] y) <float zero = {0}> {
        rows = SplitToSequence<keepdims = 0>(x)
        found = SequenceMap(rows) <body = f (float[70] s) => (int64[1,?] u) { m = Greater(s, zero)  u = NonZero(m) }>
        y = ConcatFromSequence<axis = 1>(found)
    }""")
    check(model, "cpu", {"x": normal(120, 70)}, {"x": -np.abs(normal(120, 70))})


@pytest.mark.heavy
def test_optionals_inside_a_graph(device):
    model = parse("""g (float[3] x, bool p) => (float[3] y, bool has) {
        maybe = If(p) <then_branch = t () => (optional(float[3]) a) { a = Optional(x) },
                       else_branch = e () => (optional(float[3]) b) { b = Optional<type: type_proto = float[3]>() }>
        has = OptionalHasElement(maybe)
        y = If(has) <then_branch = t2 () => (float[3] c) { c = OptionalGetElement(maybe) },
                     else_branch = e2 () => (float[3] d) { d = Neg(x) }>
    }""")
    check(model, device, {"x": normal(3), "p": True}, {"x": normal(3), "p": False})


# Bad models


def nested(depth):
    node = helper.make_node("Neg", ["x"], [f"y{depth}"])
    other = helper.make_graph([], "e", [], [helper.make_empty_tensor_value_info("x")])
    for level in reversed(range(depth)):
        body = helper.make_graph([node], "t", [], [helper.make_empty_tensor_value_info(f"y{level + 1}")])
        node = helper.make_node("If", ["p"], [f"y{level}"], then_branch=body, else_branch=other)
    model = parse("g (float[100] x) => (y0) <bool p = {1}> { y0 = Neg(x) }")
    model.graph.node[0].CopyFrom(node)
    return model


def chain_of_functions(length, calls):
    lines = " ".join(f"v{i + 1} = local.F{{next}}(v{i})" for i in range(calls))
    links = (function(f"F{i} (v0) => (v{calls}) {{ {lines.format(next=i + 1)} }}") for i in range(length))
    last = function(f"F{length} (x) => (y) {{ y = Neg(x) }}")
    return parse("g (float[100] x) => (y) { y = local.F0(x) }" + "".join(links) + last)


def test_deep_nesting_within_the_limit():
    assert_close(binding.run(nested(25), {"x": UP}), {"y0": -UP})
    assert_close(binding.run(chain_of_functions(31, 1), {"x": UP}), {"y": -UP})


def graph(nodes, functions=""):
    constants = "int64 few = {3}, int64 many = {4000}, int64 more = {5000}, bool yes = {1}, bool[2] both = {1, 1}"
    return parse(f"g (float[100] x) => (y) <{constants}> {{ {nodes} }} {functions}")


def test_a_function_is_not_taken_for_the_tensorrt_plugin_of_its_name():
    model = graph("y = local.grid_sampler(x)", function("grid_sampler (x) => (y) { y = Neg(x) }"))
    assert_close(binding.run(model, {"x": UP}), {"y": -UP})


SAME = "<body = b (i, c, s) => (c, s) {}>"
INVALID = {
    "calls itself": graph("y = local.F(x)", function("F (x) => (y) { y = local.F(x) }")),
    "function 'F' is defined twice": graph("y = local.F(x)", function("F (x) => (y) { y = Neg(x) }") * 2),
    "there are 2 inputs; expected at most 1": graph("y = local.F(x, x)", function("F (x) => (y) { y = Neg(x) }")),
    "defines the output 'y'": graph("y = local.F(x)", function("F (x) => (y) { z = Neg(x) }")),
    "nothing defines its input 'few'": graph("y = local.F(x)", function("F (x) => (y) { y = Neg(few) }")),
    "nothing defines its input 'a'": graph(f"z = If(yes) <{BRANCHES}>  y = Neg(a)"),
    "cycle": graph(f"y = If(yes) <{BRANCHES.replace('Neg(x)', 'Neg(y)')}>"),
    "else_branch is missing": graph("y = If(yes) <then_branch = t () => (a) { a = Neg(x) }>"),
    "must be a graph": graph("y = If(yes) <then_branch = 1, else_branch = 2>"),
    "input 0 is missing": graph(f"y = If() <{BRANCHES}>"),
    "expected one element": graph(f"y = If(both) <{BRANCHES}>"),
    "'few' is int64": graph(f"y = If(few) <{BRANCHES}>"),
    "expected 0 and 2": graph(f"y, z = If(yes) <{BRANCHES}>"),
    "one way gives float32 and the other int64": data_if("a = Neg(x)", "b = Shape(x)"),
    "expected 4 and 3": graph(f"y, z = Loop(few, , x, x) {SAME}"),
    "is float32": graph("y = Loop(few, , x) <body = b (i, c, s) => (s, s) {}>"),
    "num_scan_inputs is 2": graph("y = Scan(x) <num_scan_inputs = 2, body = b (s) => (s) {}>"),
    "axis 3 is outside": graph("y = Scan(x) <num_scan_inputs = 1, scan_input_axes = [3], body = b (s) => (s) {}>"),
    "position 3 is outside a sequence of 1": graph("s = SequenceConstruct(x)  y = SequenceAt(s, few)"),
    "position -1 is outside": graph("s = SequenceEmpty()  t = SequenceErase(s)  y = SequenceLength(t)"),
    "'s' is a sequence; expected a tensor": graph("s = SequenceConstruct(x)  y = Neg(s)"),
    "'x' is not a sequence": graph("y = SequenceLength(x)"),
    "the optional is empty": graph("o = Optional<type: type_proto = float[3]>()  y = OptionalGetElement(o)"),
}
UNSUPPORTED = {
    "nested more than 32 deep": chain_of_functions(40, 1),
    "functions expand to more than": chain_of_functions(30, 2),
    "more than 4096 trips": graph(f"y = Loop(more, , x) {SAME}"),
    "unrolls to more than": graph(
        f"y = Loop(many, , x) <body = o (j, d, u) => (d, v) {{ v = Loop(many, , u) {SAME} }}>"
    ),
    "results of rank 1 and 0": data_if("a = Neg(x)", "b = Identity(sum)"),
    "output 'y' is a sequence": graph("y = SequenceConstruct(x)"),
    "the data decides what a sequence": data_if("a = SequenceConstruct(x)", "b = SequenceEmpty()"),
}


@pytest.mark.parametrize("message", [*INVALID, *UNSUPPORTED])
def test_bad_model_is_refused_with_its_cause(message):
    error = refusal((INVALID | UNSUPPORTED)[message], {"x": UP})
    assert message in error.message
    assert error.status == (binding.INVALID if message in INVALID else binding.UNSUPPORTED)
