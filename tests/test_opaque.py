"""Plans and `--executor tensorrt`, as far as the core goes: the module behind them here is the tests' own.

The tests of test_sessions.py and test_streams.py that take the `executor` fixture run with it too.
"""

import contextlib
import ctypes
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import binding
import driver
import opaque
import serving
import stoker
import vision
from graphs import Case, assert_close, normal
from test_sessions import program

NEG = Case("Neg(x)", x=(2, 3))
FEW, MANY = [((1, 3), (1, 3), (8, 3))], [((4, 3), (16, 3), (32, 3))]
REAL_MODULE = binding.BUILD / "libstoker-tensorrt.so"


@pytest.fixture(autouse=True)
def module(monkeypatch, tmp_path):
    monkeypatch.setenv("STOKER_TENSORRT_MODULE", str(opaque.MODULE))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path / "cache"))


def free_rows(case=NEG):
    model = case.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return model


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return name


def negates(runner, rows, *how):
    x = normal(rows, 3)(np.random.default_rng(rows))
    assert_close(runner.run({"x": x}, *how), {"y": -x})


def compilations(model):
    return sum(line.startswith("compiling a plan") for line in model.log)


# Plans


def test_l2_any_order_of_shapes_takes_the_profile_that_was_tuned_nearest(device):
    with binding.Model(opaque.plan(free_rows(), FEW, MANY), device) as model:
        assert [port.shape for port in (*model.inputs, *model.outputs)] == [("x:0", 3), ("y:0", 3)]
        for rows in np.random.default_rng(0).integers(1, 33, 40).tolist():
            negates(model, rows)
            assert model.stats().arena_bytes == opaque.WORKSPACE_BYTES + (rows > 8)
    with binding.Model(opaque.plan(free_rows(), [((1, 3), (30, 3), (32, 3))], FEW), device) as model:
        for rows, profile in ((20, 0), (8, 1), (9, 0), (2, 1)):
            negates(model, rows)
            assert model.stats().arena_bytes == opaque.WORKSPACE_BYTES + profile


def test_a_shape_that_no_profile_allows_is_refused_and_the_session_goes_on():
    with binding.Model(opaque.plan(free_rows(), FEW, [((16, 3), (16, 3), (32, 3))])) as model:
        negates(model, 2)
        with pytest.raises(binding.Error, match=r"axis 0 \(x:0\) must be from 1 to 32"):
            negates(model, 33)
        with pytest.raises(binding.Error, match=r"allows x\[9,3\]; profile 0 takes x\[1..8,3\]; profile 1 takes x\[16"):
            negates(model, 9)
        negates(model, 16)
    with binding.Model(opaque.plan(free_rows(), FEW), dims={"x:0": (2, 2, 4)}) as model:
        negates(model, 2)
        with pytest.raises(binding.Error, match="must be from 2 to 4"):
            negates(model, 5)


def test_shapes_that_the_module_refuses_leave_the_session_working():
    case, sizes = Case("Add(a, b)", a=(2,), b=(2,)), ((1,), (2,), (4,))
    with binding.Model(opaque.plan(case.model("free"), [sizes, sizes])) as model:
        for _ in range(2):
            assert_close(model.run(case.inputs), case.expected())
            with pytest.raises(binding.Error, match="Opaque 1 could not take the inputs' shapes: "):
                model.run({"a": np.zeros(2, "f4"), "b": np.zeros(3, "f4")})


@pytest.mark.parametrize(
    ("device", "memory"), [("cpu", "host"), *(pytest.param("cuda", m, marks=pytest.mark.gpu) for m in binding.MEMORIES)]
)
def test_d2_each_run_shows_its_own_rows_alone_and_d1_none_is_success(device, memory):
    case = Case("n = NonZero(x); m = Neg(x); r = Relu(x); p = NonZero(r)", x=[0.0] * 5)
    with binding.Model(opaque.plan(case.model()), device) as model, model.session() as session:
        for names in (["n", "m", "p"], ["p", "n"], ["m"]):
            session.set_outputs(names)
            for x in map(np.float32, ([1, -2, 3, -4, 5], [0] * 5, [0, -1, 0, 2, 3])):
                expected = {"n": np.argwhere(x).T, "m": -x, "p": np.argwhere(x > 0).T}
                assert_close(session.run({"x": x}, memory), {name: expected[name] for name in names})


@pytest.mark.gpu
def test_tensors_that_are_empty_or_less_aligned_than_a_module_needs_are_staged():
    allocator = driver.Allocator(offset=128)
    with binding.Model(opaque.plan(free_rows(), [((0, 3), (2, 3), (2, 3))]), "cuda", **allocator.options) as model:
        for rows, memory, offset in ((2, "gpu", 16), (2, "gpu", 128), (2, "host", 1), (0, "gpu", 0), (0, "host", 0)):
            negates(model, rows, memory, offset)
    assert not allocator.live


def test_an_input_whose_values_decide_a_shape_goes_to_the_module_on_the_host(device):
    case = Case("Reshape(x, s)", x=(6,), s=[2, 3])
    with binding.Model(opaque.plan(case.model(), quirks=opaque.LAST_INPUT_ON_HOST), device) as model:
        for shape in ([2, 3], [3, 2], [2, 3]):
            found = model.run(case.inputs | {"s": np.int64(shape)}, "gpu" if device == "cuda" else "host")
            assert_close(found, {"y": case.inputs["x"].reshape(shape)})


def test_o2_strided_inputs_give_the_right_result(device):
    case = Case("Sub(a, b)", a=(2, 3), b=(2, 3))
    model = stoker.load(write("m.plan", opaque.plan(case.model())), device)
    a, wide = case.inputs["a"], normal(3, 4)(np.random.default_rng(0))
    for b in (wide[:, :2].T, wide[::-1, ::2].T, a):
        assert_close(model.run({"a": a, "b": b}), {"y": a - b})


@pytest.mark.parametrize(
    ("device", "memory"), [("cpu", "host"), *(pytest.param("cuda", m, marks=pytest.mark.gpu) for m in binding.MEMORIES)]
)
def test_a_warm_run_allocates_nothing(device, memory):
    cold, warm = program("allocations", write("m.plan", opaque.plan(free_rows(), FEW)), device, memory)
    assert cold > 0
    assert warm == 0


def test_four_threads_give_the_bytes_of_one_session(device):
    path = write("m.plan", opaque.plan(free_rows(), [((1, 3), (1, 3), (1, 3))], [((2, 3), (2, 3), (3, 3))]))
    assert program("threads", path, device) == [4]


def test_a_run_that_fails_gives_the_modules_reason(device):
    with pytest.raises(binding.Error, match="Opaque 1 could not run the plan: it never runs"):
        binding.run(opaque.plan(NEG.model(), quirks=opaque.FAILS_TO_RUN), NEG.inputs, device=device)


def test_the_server_runs_a_plan_from_tritons_layout(device):
    files = {"m/1/model.plan": opaque.plan(free_rows(), FEW, MANY), "m/config.pbtxt": 'platform: "tensorrt_plan"'}
    with serving.Server("models", files=files, device=device) as server:
        for rows in (2, 20, 2):
            x = np.arange(3 * rows, dtype="f4").reshape(rows, 3)
            assert server.infer("m", x=x).data == (-x).ravel().tolist()
        assert "a TensorRT plan does not show how it treats the rows" in server.log


# Graphs


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("may_capture", "quirks", "graphs"), [(1, 0, "on"), (0, 0, "on"), (1, opaque.REFUSES_CAPTURE, "on"), (1, 0, "off")]
)
def test_l1_a_graph_is_replayed_only_where_allowed_and_never_stale(monkeypatch, may_capture, quirks, graphs):
    monkeypatch.setenv("STOKER_GRAPHS", graphs)
    random, plan = np.random.default_rng(1), opaque.plan(free_rows(), FEW, quirks=quirks)
    with driver.primary_context(), contextlib.ExitStack() as stack:
        model = stack.enter_context(binding.Model(plan, "cuda", may_capture=may_capture))
        session = stack.enter_context(model.session())
        x, *places = (stack.enter_context(driver.Memory(np.zeros((8, 3), "f4"))) for _ in range(3))
        entered = ctypes.c_long.in_dll(ctypes.CDLL(str(opaque.MODULE)), "opaque_runs")
        before, runs = entered.value, 0
        for rows, y, repeats in ((8, places[0], 4), (2, places[0], 5), (2, places[1], 9), (8, places[1], 1)):
            for _ in range(repeats):
                x.write(random.standard_normal((8, 3)))
                inputs = driver.on_gpu(x=x)
                inputs[0].shape[0] = rows
                session.call("run", inputs, 1, driver.on_gpu(y=y), 1)
                assert_close({"y": y.read()[:rows]}, {"y": -x.host[:rows]})
                runs += 1
        # Before each capture come 1, 2 and then 4 plain runs. A refused one is not tried again.
        replays = may_capture and not quirks and graphs == "on"
        assert entered.value - before == (2 + 3 + 5 + 1 if replays else runs + bool(quirks))
        assert sum("without a CUDA graph" in line for line in model.log) == bool(quirks)


@pytest.mark.gpu
def test_a_run_cannot_join_the_callers_capture():
    with (
        driver.primary_context(),
        driver.new_stream() as stream,
        driver.Memory(NEG.inputs["x"]) as x,
        binding.Model(opaque.plan(NEG.model()), "cuda") as model,
        model.session() as session,
    ):
        session.call("set_stream", stream)
        with driver.capture(stream, []), pytest.raises(binding.Error, match="the stream is being captured"):
            session.prepare(driver.on_gpu(x=x))
        negates(session, 2)


# ONNX files


def test_h2_a_plan_is_built_once_for_all_that_it_depends_on(own_cache, monkeypatch, tmp_path):
    def builds(case=Case("Mul(x, K)", x=(2, 3), K=[-1.0]), **options):  # noqa: B008
        with binding.Model(free_rows(case), executor="tensorrt", **{"dims": {"rows": (1, 2, 4)}} | options) as model:
            for rows in (2, 1, 4):
                x = np.ones((rows, 3), "f4")
                assert_close(model.run({"x": x}), {"y": x * case.arrays["K"]})
            return compilations(model)

    assert [builds(), builds()] == [1, 0]
    assert builds(Case("Mul(x, K)", x=(2, 3), K=[-2.0])) == 1
    assert builds(dims={"rows": (1, 3, 4)}) == 1
    assert builds(precision="exact") == 1
    plugins = [binding.BUILD / "programs" / name for name in ("odd_plugin.so", "yolo_plugin.so")]
    assert [builds(plugins=[plugin]) for plugin in (*plugins, plugins[0])] == [1, 1, 0]
    for entry in (tmp_path / "cache" / "kernels").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert [builds(), builds()] == [1, 0]
    monkeypatch.setenv("OPAQUE_RELEASE", "Opaque 2")
    assert builds() == 1


def test_a_dimension_with_no_range_costs_few_plans(own_cache):
    with binding.Model(free_rows(), executor="tensorrt") as model:
        for rows in (3, *range(1, 17), 3):
            negates(model, rows)
        assert compilations(model) == 4  # for 3, and up to 4, 8 and 16


def test_h1_data_that_changes_before_the_build_is_not_cached_as_the_old(own_cache, tmp_path):
    source = Case("Add(x, K)", x=(300,), K=(300,))
    onnx.save(source.model(), "m.onnx", save_as_external_data=True, location="m.data")
    with binding.Model("m.onnx", executor="tensorrt") as model:
        write("m.data", bytes(1200))
        with pytest.raises(binding.Error, match="has changed since it was loaded"):
            model.run(source.inputs)
    assert not (tmp_path / "cache" / "kernels").exists()


def test_an_engine_file_carries_the_plan(own_cache, cli, monkeypatch):
    cli(
        "build",
        write("m.onnx", free_rows()),
        "-o",
        "m.stoker",
        "--executor=tensorrt",
        "--device=cpu",
        "--dim=rows=1:2:4",
    )
    monkeypatch.setenv("STOKER_CACHE_DIR", "empty")
    with binding.Model("m.stoker", executor="tensorrt") as model:
        negates(model, 4)
        assert compilations(model) == 0


def test_verify_judges_the_module_by_the_cpu(cli):
    result = cli("verify", write("m.onnx", NEG.model()), "--executor=tensorrt", "--device=cpu", "--json")
    assert json.loads(result.stdout)["passed"]


def test_bench_prints_both_side_by_side(cli):
    command = ("bench", write("m.onnx", free_rows()), "--against=tensorrt", "--device=cpu", "--runs=3")
    figures = json.loads(cli(*command, "--json").stdout)
    assert (figures["kernels"], figures["tensorrt"]["arena_bytes"]) == (1, opaque.WORKSPACE_BYTES)
    assert figures["runs"] == figures["tensorrt"]["runs"] == 3
    assert re.search(r"stoker +tensorrt\nmedian, ms +[\d.]+ +[\d.]+\n", cli(*command).stdout)


# Pictures


def test_a_detector_reads_a_plan_and_its_metadata_as_it_does_the_onnx_file(device):
    names, source = ["cat", "d'og", "élan"], vision.seeing_detector()
    metadata = {"task": "detect", "imgsz": [32, 64], "names": dict(enumerate(names))}
    plan = opaque.plan(source, [[(rows, 3, 32, 64) for rows in (1, 2, 4)]], metadata=metadata)
    pictures = [vision.jpeg(vision.scene(64, 32, seed)) for seed in range(2)]
    with vision.Detector(source, "cpu") as own, vision.Detector(plan, device) as foreign:
        for expected, found in zip(own.run(*pictures), foreign.run(*pictures), strict=True):
            assert len(expected.rows) > 1
            assert found.labels == [names[int(number)] for number in expected.rows[:, 5]]
            np.testing.assert_allclose(found.rows, expected.rows, atol=1e-2)


def test_a_detector_may_give_its_onnx_file_to_the_module(own_cache):
    path, picture = write("m.onnx", vision.seeing_detector()), vision.jpeg(vision.scene(64, 32))
    with vision.Detector(path) as own, vision.Detector(path, model={"executor": "tensorrt"}) as foreign:
        np.testing.assert_allclose(foreign.run(picture)[0].rows, own.run(picture)[0].rows, atol=1e-2)
        assert any("Opaque 1" in line for line in foreign.log)


# What a user is told


def test_inspect_lists_a_plans_ports_profiles_and_metadata(cli, monkeypatch):
    path = write("m.engine", opaque.plan(free_rows(), FEW, MANY, metadata={"stride": 32}, version=(10, 3, 0)))
    about = binding.inspect(path)
    assert (about["producer"], about["metadata"], about["unsupported"]) == ("TensorRT 10.3.0", {"stride": "32"}, [])
    assert about["inputs"] == [{"name": "x", "type": "float32", "shape": ["x:0", 3]}]
    assert about["profiles"][1] == {"x": {"min": [4, 3], "opt": [16, 3], "max": [32, 3]}}
    assert re.search(r"1 +x +\[4, 3\] +\[16, 3\] +\[32, 3\]", cli("inspect", path).stdout)
    monkeypatch.setenv("STOKER_TENSORRT_MODULE", "absent.so")
    assert re.search(r"stride +32\n\n.*install NVIDIA's package tensorrt-dev", cli("inspect", path).stdout)


@pytest.mark.parametrize("metadata", [None, {"task": "detect"}])
def test_without_the_module_a_plan_is_named_with_what_to_do(refused, metadata):
    path = write("m.engine", opaque.plan(NEG.model(), metadata=metadata, version=(10, 3, 0)))
    message = (
        "m.engine is a plan from TensorRT 10.3.0, and cannot run here: Stoker's TensorRT module is not at absent.so; "
        "install NVIDIA's package tensorrt-dev and build Stoker again. Load the ONNX file that it was built from"
    )
    refused(message, "bench", path, env={"STOKER_TENSORRT_MODULE": "absent.so"})


@pytest.mark.parametrize(
    ("plan", "arguments", "message"),
    [
        (
            {"layout": 2, "version": (8, 6, 1)},
            ["bench"],
            "TensorRT 8.6.1, and cannot run here: Opaque 1 could not load",
        ),
        ({"layout": 2}, ["bench"], "another format. Load the ONNX file that it was built from instead, or use the rel"),
        ({"quirks": opaque.HAS_FLOAT8}, ["bench"], "the plan's output 'y' is float8"),
        ({}, ["bench", "--executor=stoker"], "the executor is stoker"),
        ({}, ["bench", "--precision=fp16"], "keeps the precision that it was built with"),
        ({}, ["bench", "--plugin=absent.so"], "could not load a plugin: ./absent.so"),
        ({}, ["bench", "--runs=1", "--profile"], "only Stoker's own kernels can be timed"),
        ({}, ["build", "-o", "m.stoker"], "cannot become an engine file"),
        ({}, ["verify"], "verify its ONNX file"),
        ({}, ["classify", "m.plan"], "a classifier cannot run on TensorRT"),
    ],
)
def test_what_a_plan_cannot_do_is_refused_by_name(refused, plan, arguments, message):
    refused(message, arguments[0], write("m.plan", opaque.plan(NEG.model(), **plan)), *arguments[1:], "--device=cpu")


def test_a_plan_that_is_cut_anywhere_in_its_headers_is_refused():
    whole = opaque.plan(NEG.model(), metadata={"task": "detect"})
    for length in range(whole.index(b"ftrt") + 64):
        with pytest.raises(binding.Error):
            binding.Model(whole[:length])
    with pytest.raises(binding.Error, match="the metadata before the TensorRT plan is damaged"):
        binding.Model(whole.replace(b'"task"', b'"task '))


@pytest.mark.skipif(not REAL_MODULE.exists(), reason="the build found no headers of TensorRT")
def test_the_real_module_exports_only_its_table_and_links_nothing_of_nvidias():
    def output_of(*command):
        return subprocess.run([*command, REAL_MODULE], stdout=subprocess.PIPE, text=True, check=True).stdout

    assert output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols").split() == ["stoker_opaque_module"]
    assert not re.search(r"\[lib(nv|cu)", output_of("readelf", "--dynamic"))
    assert ctypes.CDLL(str(REAL_MODULE)).stoker_opaque_module
