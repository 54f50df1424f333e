"""The contract of stoker.h for models and sessions."""

import concurrent.futures
import ctypes
import subprocess

import numpy as np
import onnx
import pytest

import binding
import vision
from graphs import Case, assert_close, normal, runtime_session

BLOCK = Case(
    "a = Conv<pads=[1,1,1,1]>(x, W); b = Relu(a); c = Conv<group=16>(b, D); m = GlobalAveragePool(c); f = Flatten(m);"
    "p = Softmax(f); v, i = TopK(p, K)",
    keep=["b"],
    x=(1, 16, 20, 20),
    W=normal(16, 16, 3, 3, scale=0.1),
    D=(16, 1, 3, 3),
    K=[3],
)
ROWS = Case("e = Exp(x); ReduceSum(e, A)", x=(1, 1), A=[1])


@pytest.fixture
def block(tmp_path):
    """BLOCK's file, with a free batch."""
    model = BLOCK.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, tmp_path / "block.onnx")
    return tmp_path / "block.onnx"


def program(name, *arguments):
    result = subprocess.run(
        [binding.BUILD / "programs" / name, *arguments], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return [float(word) for word in result.stdout.split()]


def check_rows(session, shape, seed=0):
    x = normal(*shape)(np.random.default_rng(seed))
    assert_close(session.run({"x": x}), {"y": np.exp(x).sum(1, keepdims=True)})


@pytest.mark.parametrize(
    ("device", "memory"), [("cpu", "host"), *(pytest.param("cuda", m, marks=pytest.mark.gpu) for m in binding.MEMORIES)]
)
def test_a_warm_run_allocates_nothing(block, device, memory):
    cold, warm = program("allocations", block, device, memory)
    assert cold > 0
    assert warm == 0


def test_the_manuals_example_works(tmp_path):
    case = Case("Softmax(x)", x=[[1.0, 2.0, 4.0]])
    onnx.save(case.model("free"), tmp_path / "m.onnx")
    assert program("run_model", tmp_path / "m.onnx", "1", "2", "4") == pytest.approx(case.expected()["y"][0], 1e-4)
    source = (binding.ROOT / "examples/run_model.c").read_text()
    assert source in (binding.ROOT / "docs/library.md").read_text()


def test_sessions_on_threads_share_a_model(block, device, executor):
    oracle = runtime_session(onnx.load(block))

    def work(seed):
        with model.session() as session:
            for turn in range(6):
                x = normal(1 + (seed + turn) % 2, 16, 20, 20)(np.random.default_rng([seed, turn]))
                expected = dict(zip("bvi", oracle.run(None, {"x": x}), strict=True))
                assert_close(session.run({"x": x}), expected, 1e-4)

    with binding.Model(block, device, "exact", threads=2) as model, concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_four_threads_give_the_bytes_of_one_session(tmp_path, device):
    """`.ci/run` repeats this under ThreadSanitizer."""
    model = BLOCK.model("free")
    del model.graph.output[1:]
    for axis, length in enumerate(BLOCK.inputs["x"].shape[1:], 1):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_value = length
    model.graph.output[0].name = "p"
    onnx.save(model, tmp_path / "m.onnx")
    assert program("threads", tmp_path / "m.onnx", device) == [4]


def test_any_order_of_more_shapes_than_are_kept_gives_fresh_results(executor):
    def work(seed):
        with model.session() as session:
            for turn, rows in enumerate(np.random.default_rng(seed).integers(0, 20, 100)):
                check_rows(session, (rows, 5), turn)

    with binding.Model(ROWS.model("free")) as model, concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


def test_a_session_outlives_its_model_and_the_file(device, executor):
    with binding.Model(ROWS.model("free"), device) as model:
        session = model.session()
    with session:
        check_rows(session, (3, 5))


def test_a_refused_shape_leaves_the_session_working(executor):
    with binding.Model(ROWS.model("free"), dims={"x0": (2, 3, 4), "x1": 5}) as model, model.session() as session:
        assert model.inputs[0].shape == ("x0", 5)
        check_rows(session, (2, 5))
        with pytest.raises(binding.Error, match=r"input 'x' .* axis 0 \(x0\) must be from 2 to 4"):
            check_rows(session, (5, 5))
        check_rows(session, (4, 5))


def test_a_shared_dimension_must_agree(executor):
    model = Case("Add(a, b)", a=(1,), b=(1,)).model("free")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "a0"
    with pytest.raises(binding.Error, match="must be 3, as axis 0 of 'a' is"):
        binding.run(model, {"a": np.zeros(3, "f4"), "b": np.zeros(1, "f4")})


@pytest.mark.parametrize("offset", [1, 4])
def test_tensors_need_no_alignment(offset, executor):
    with binding.Model(BLOCK.model()) as model:
        assert_close(model.run(BLOCK.inputs, offset=offset), BLOCK.expected())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: setattr(y, "bytes", 3), "output 'y' needs 4 bytes, but has 3"),
        (lambda x, y: setattr(x, "data", None), "input 'x' needs 4 bytes, but has 0"),
        (lambda x, y: setattr(y, "data", x.data), "shares memory"),
        (lambda x, y: setattr(x, "memory", 1), "the model runs on the CPU"),
        (lambda x, y: setattr(x, "rank", 9), "rank 9"),
        (lambda x, y: setattr(x, "name", None), "no name"),
    ],
)
def test_a_wrong_tensor_is_refused(change, message, executor):
    result = np.zeros(1, np.float32)
    with binding.Model(ROWS.model()) as model, model.session() as session:
        inputs, outputs = binding.describe(ROWS.inputs), binding.describe({"y": result})
        change(inputs[0], outputs[0])
        with pytest.raises(binding.Error, match=message):
            binding.check(binding.library().stoker_session_run(session.handle, inputs, 1, outputs, 1))
    assert result == 0


@pytest.mark.parametrize("call", ["model_load", "classifier_load", "model_calibrate"])
def test_a_struct_from_an_older_header_is_taken_and_from_a_newer_one_refused(tmp_path, call):
    path, handle = tmp_path / "m.onnx", ctypes.c_void_p()
    onnx.save(vision.colour_classifier() if call == "classifier_load" else BLOCK.model(), path)
    cpu, int8 = binding.make_options(), binding.make_options()
    int8.precision = 3
    refuse = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: binding.IO)
    fields, outcome = {
        "model_load": ([ctypes.c_char_p(b"cpu")], binding.OK),
        "classifier_load": ([ctypes.pointer(cpu)], binding.OK),
        "model_calibrate": ([ctypes.c_void_p(1), refuse], binding.INVALID),  # one sample, which cannot be read
    }[call]
    words = (ctypes.c_size_t * 512)(*[-1] * 512)  # so all that follows the fields is wrong
    words[1 : 1 + len(fields)] = [ctypes.cast(field, ctypes.c_void_p).value for field in fields]
    arguments = [words, ctypes.byref(handle)]
    if call == "model_calibrate":
        arguments = [ctypes.byref(int8), *arguments, None]
    function = binding.library()[f"stoker_{call}"]
    for words[0], status in (
        (8 + 8 * len(fields), outcome),
        (4096, binding.UNSUPPORTED),
        (12, binding.INVALID),
        (0, binding.INVALID),
    ):
        assert function(bytes(path), *arguments) == status
        assert not status or (b"size" in binding.library().stoker_last_error()) == (words[0] < 16)
        binding.library()["stoker_vision_destroy" if call == "classifier_load" else "stoker_model_destroy"](handle)


@pytest.mark.gpu
def test_a_run_that_overflows_float16_is_redone_wide():
    case = Case("a = MatMul(x, U); b = Relu(a); MatMul(b, V)", x=(16, 16), U=(16, 16), V=(16, 16))
    oracle = runtime_session(case.model())
    with binding.Model(case.model(), "cuda", "fp16") as model:
        # 15,000 overflows between the products, and a million on the way into the first.
        for scale in (15e3, 1e6):
            with model.session() as session:
                for x in (case.inputs["x"] * np.float32(factor) for factor in (1, scale, 1)):
                    assert_close(session.run({"x": x}), {"y": oracle.run(None, {"x": x})[0]}, 1e-2)


@pytest.mark.gpu
@pytest.mark.parametrize("text", ["MatMul(x, U)", "a = MatMul(x, U); Add(a, x)"])
def test_a_large_input_gives_the_same_bytes_from_the_host_where_it_may_be_rounded_on_its_way(text):
    case = Case(text, x=(5001, 17), U=(17, 17))
    with binding.Model(case.model(), "cuda", "fp16") as model:
        assert np.array_equal(model.run(case.inputs, "host", 4)["y"], model.run(case.inputs, "gpu")["y"])
        inputs = {"x": case.inputs["x"].copy()}
        inputs["x"][-1, -1] = 7e4
        assert_close(model.run(inputs), {"y": runtime_session(case.model()).run(None, inputs)[0]}, 1e-2)
