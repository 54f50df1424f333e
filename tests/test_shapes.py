"""Shapes that change from run to run, by the inputs or by the data."""

import ctypes
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import binding
import driver
from graphs import Case, assert_close, normal, runtime_session

NET = Case(
    "a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, W); b = Relu(a); u = Resize(b, , S);"
    "c = Conv<group=16, pads=[1,1,1,1]>(u, D); m = GlobalAveragePool(c); f = Flatten(m);"
    "p = Softmax(f); g = Greater(p, limit); y = NonZero(g)",
    keep=["b", "p"],
    x=(1, 3, 8, 8),
    limit=np.float32(0.06),
    W=normal(16, 3, 3, 3, scale=0.3),
    D=(16, 1, 3, 3),
    S=[1.0, 1.0, 2.0, 2.0],
)
RANGES = {"x0": (1, 2, 10), "x1": 3, "x2": (1, 8, 20), "x3": (1, 8, 20)}
ATTENTION = Case(
    "q = MatMul(x, Q); s = Shape<end=2>(x); split = Concat<axis=0>(s, HEADS); h = Reshape(q, split);"
    "a = Transpose<perm=[0,2,1,3]>(h); k = Transpose<perm=[0,2,3,1]>(h); l = MatMul(a, k); p = Softmax(l);"
    "o = MatMul(p, a); t = Transpose<perm=[0,2,1,3]>(o); r = Reshape(t, ROWS); y = LayerNormalization(r, G)",
    x=(1, 4, 32),
    Q=normal(32, 32, scale=0.1),
    HEADS=[2, 16],
    ROWS=[-1, 32],
    G=(32,),
)
FILTER = Case(
    "g = Greater(s, limit); n = NonZero(g); i = Squeeze(n, ZERO); kept = Gather(x, i); scores = Gather(s, i);"
    "total = ReduceSum(kept, ZERO); norms = ReduceL2(kept, ONE); count = Shape(scores); k = Min(count, FOUR);"
    "best, places = TopK(scores, k); both = Concat<axis=0>(kept, x, kept)",
    keep=["kept"],
    x=(40, 3),
    s=(40,),
    limit=np.float32(0),
    ZERO=[0],
    ONE=[1],
    FOUR=[4],
)


def oracle_of(case):
    session = runtime_session(case.model("free"))
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def net_inputs(random, shape=None):
    shape = shape or (random.integers(1, 11), 3, *random.integers(1, 21, 2))
    return {"x": normal(*shape)(random), "limit": np.array(random.uniform(0, 0.2), np.float32)}


def as_bytes(outputs):
    return [(array.shape, array.tobytes()) for array in outputs.values()]


def test_d1_d2_many_results_then_none_then_many_pass_through_other_nodes_and_models(device):
    oracle = oracle_of(FILTER)
    with (
        binding.Model(FILTER.model(), device) as model,
        binding.Model(Case("Neg(x)", x=(1, 1)).model("free"), device) as second,
    ):
        assert model.outputs[0].shape == ("at most 40", 3)
        for limit, rows in (
            (-9, 40),
            (9, 0),
            (0, (FILTER.inputs["s"] > 0).sum()),
            (np.sort(FILTER.inputs["s"])[-2], 1),
        ):
            inputs = FILTER.inputs | {"limit": np.array(limit, np.float32)}
            found = model.run(inputs, "gpu" if device == "cuda" and rows % 2 else "host")
            assert len(found["kept"]) == rows
            assert_close(found, oracle(inputs))
            assert_close(second.run({"x": found["kept"]}), {"y": -found["kept"]})
        assert len(model.builds) == 1


def test_d1_the_command_writes_an_empty_result(cli, device, tmp_path):
    onnx.save(Case("NonZero(x)", x=(2, 3)).model(), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.zeros((2, 3), np.float32))
    cli("run", "m.onnx", "--input", "x.npy", "--output", "y.npz", "--device", device, cwd=tmp_path)
    assert np.load(tmp_path / "y.npz")["y"].shape == (2, 0)


@pytest.mark.parametrize("length", [1, 63, 64, 65, 4096, 4097, pytest.param(300_001, marks=pytest.mark.heavy)])
def test_nonzero_at_every_density(device, length):
    random = np.random.default_rng(length)
    with binding.Model(Case("NonZero(x)", x=np.zeros(length, bool)).model(), device) as model:
        for density in (0, 0.01, 0.5, 1):
            x = random.random(length) < density
            assert_close(model.run({"x": x}), {"y": np.array(x.nonzero())})


def test_top_k_takes_its_k_from_the_data(device):
    case = Case("v, i = TopK<axis=0>(x, k)", x=(6, 2), k=[1])
    with binding.Model(case.model(), device) as model:
        for k in (3, 0, 6):
            inputs = case.inputs | {"k": np.int64([k])}
            assert_close(model.run(inputs), oracle_of(case)(inputs))
        for k in (-1, 7):
            with pytest.raises(binding.Error, match="K is negative or above the length"):
                model.run(case.inputs | {"k": np.int64([k])})


def test_nms_of_a_varying_number_of_boxes_keeps_every_score_and_no_filler(device):
    boxes, scores = np.float32([[[i, i, i + 1, i + 1] for i in range(6)]]), [[[1, -np.inf, np.nan, -5, 7, 8]]]
    case = Case(
        "b = Slice(boxes, ZERO, n, ONE); s = Slice(scores, ZERO, n, TWO); NonMaxSuppression(b, s, MOST)",
        boxes=boxes,
        scores=np.float32(scores),
        n=[4],
        ZERO=[0],
        ONE=[1],
        TWO=[2],
        MOST=[9],
    )
    assert binding.run(case.model(), case.inputs, device=device)["y"][:, 2].tolist() == [2, 0, 3, 1]


@pytest.mark.gpu
def test_a_residual_block_is_right_at_every_batch_and_size_in_one_build():
    case = Case(
        "a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, U); r = Relu(a); b = Conv(r, V, BIAS);"
        "c = Conv<strides=[2,2]>(x, W); s = Add(b, c); t = Relu(s); m = GlobalAveragePool(t); f = Flatten(m);"
        "y = Gemm(f, F)",
        keep=["t"],
        x=(1, 16, 6, 6),
        U=normal(16, 16, 3, 3, scale=0.1),
        V=normal(32, 16, 1, 1, scale=0.2),
        BIAS=(32,),
        W=normal(32, 16, 1, 1, scale=0.2),
        F=(32, 10),
    )
    random, oracle = np.random.default_rng(4), oracle_of(case)
    dims = {"x0": (1, 4, 4), "x1": 16, "x2": (1, 9, 9), "x3": (1, 9, 9)}
    with binding.Model(case.model("free"), "cuda", "fp16", dims) as model:
        for batch, rows, columns in ((3, 9, 4), (1, 1, 1), (4, 6, 9), (2, 5, 5)):
            inputs = {"x": normal(batch, 16, rows, columns)(random)}
            assert_close(model.run(inputs, "gpu"), oracle(inputs), 1e-2)
        assert len(model.builds) == 1


def test_lengths_from_the_data_that_do_not_agree_fail_the_run(device):
    case = Case("p = NonZero(a); q = NonZero(b); Add(p, q)", a=[1, 1, 0, 1], b=[0, 1, 1, 1])
    with binding.Model(case.model(), device) as model:
        with pytest.raises(binding.Error, match=r"\(Add\): the shapes that the data gave"):
            model.run(case.inputs | {"b": np.int64([1, 1, 0, 0])})
        assert_close(model.run(case.inputs), case.expected())


@pytest.mark.gpu
@pytest.mark.parametrize("runs", [30, pytest.param(1000, marks=pytest.mark.heavy)])
def test_l1_replays_equal_runs_without_graphs(monkeypatch, runs):
    random, oracle = np.random.default_rng(runs), oracle_of(NET)
    with binding.Model(NET.model("free"), "cuda", "exact", RANGES) as model, model.session() as plain:
        with monkeypatch.context() as patch:
            patch.setenv("STOKER_GRAPHS", "off")
            for shape in ((2, 3, 8, 8), (1, 3, 1, 1)):
                plain.run(net_inputs(random, shape))
        for turn in range(runs):
            inputs = net_inputs(random, (2, 3, 8, 8) if turn % 3 == 0 else None)
            found = model.run(inputs, ["host", "gpu"][turn % 2], offset=4 * (turn % 5))
            before = driver.emulator_count("graph_launches")
            assert as_bytes(found) == as_bytes(plain.run(inputs))
            assert driver.emulator_count("graph_launches") == before
            expected = oracle(inputs) | {"y": np.array((found["p"] > inputs["limit"]).nonzero())}
            assert_close(found, expected, 1e-4)


def test_l2_any_order_of_shapes_equals_a_fresh_session(device):
    random = np.random.default_rng(2)
    with binding.Model(NET.model("free"), device, dims=RANGES) as model:
        for batch in (10, 2, 10, 1, 3):
            inputs = net_inputs(random, (batch, 3, 8, 8))
            with model.session() as fresh:
                assert as_bytes(model.run(inputs)) == as_bytes(fresh.run(inputs))
        with pytest.raises(binding.Error, match=r"input 'x' .* axis 2 \(x2\) must be from 1 to 20"):
            model.run(net_inputs(random, (1, 3, 21, 8)))


@pytest.mark.gpu
@pytest.mark.parametrize("runs", [20, pytest.param(10_000, marks=pytest.mark.heavy)])
def test_n1_n2_new_shapes_build_nothing_and_stay_within_the_memory_that_was_told(runs):
    random, allocator = np.random.default_rng(1), driver.Allocator()
    with binding.Model(NET.model("free"), "cuda", "fp16", RANGES, **allocator.options) as model:
        needs = model.build()
        assert model.builds == ["building for x[2,3,8,8], limit[]", "building for x[1..10,3,1..20,1..20], limit[]"]
        for turn in range(runs):
            inputs = net_inputs(random, None if turn else (2, 3, 8, 8))
            assert model.run(inputs)["p"].sum() == pytest.approx(len(inputs["x"]), 1e-4)
            assert model.stats().specialised == (inputs["x"].shape == (2, 3, 8, 8))
        assert len(model.builds) == 2
        assert allocator.peak <= needs.model_bytes + needs.session_bytes
    assert not allocator.live


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("exact", 1e-4), ("fp16", 1e-2)])
def test_attention_is_right_at_every_length_in_one_build(precision, tolerance):
    random, oracle = np.random.default_rng(3), oracle_of(ATTENTION)
    dims = {"x0": (1, 1, 3), "x1": (1, 300, 300), "x2": 32}
    with binding.Model(ATTENTION.model("free"), "cuda", precision, dims) as model:
        for length in (1, 17, 70, 2) if binding.EMULATED else range(1, 300):
            inputs = {"x": normal(1 + length % 3, length, 32)(random)}
            assert_close(model.run(inputs, "gpu"), oracle(inputs), tolerance)
        assert len(model.builds) == 1


@pytest.mark.gpu
def test_with_no_ranges_the_first_shape_is_specialised_and_the_bounds_double():
    case = Case("ReduceSum(x, A)", x=(1, 1), A=[1])
    with binding.Model(case.model("free"), "cuda") as model:
        for columns in (3, 4, 2, 5, 8, 3, 7):
            assert model.run({"x": np.ones((2, columns), np.float32)})["y"].tolist() == [[columns]] * 2
            assert model.stats().specialised == (columns == 3)
        assert model.builds == [f"building for x[2,{columns}]" for columns in ("3", "1..4", "1..8")]
        listed = {"x": np.ones((2, 7), np.float32)}
        binding.check(binding.library().stoker_model_specialise(model.handle, binding.describe(listed), 1))
        assert model.run(listed)["y"].tolist() == [[7]] * 2
        assert model.stats().specialised


@pytest.mark.gpu
def test_shapes_that_a_flexible_build_did_not_foresee_get_their_own_or_its_error():
    dims = {"a0": (1, 9, 9), "b0": (1, 9, 9)}
    with binding.Model(Case("Add(a, b)", a=(1,), b=(1,)).model("free"), "cuda", dims=dims) as model:
        for a, b, specialised in ((3, 3, False), (3, 1, True), (4, 4, False)):
            assert model.run({"a": np.ones(a, "f4"), "b": np.ones(b, "f4")})["y"].tolist() == [2] * a
            assert model.stats().specialised == specialised
        with pytest.raises(binding.Error, match="must broadcast differ: 3 and 4"):
            model.run({"a": np.ones(3, "f4"), "b": np.ones(4, "f4")})


@pytest.mark.gpu
def test_a_model_that_cannot_be_flexible_says_so_and_still_runs():
    case = Case('Resize<mode="cubic", antialias=1>(x, , S)', x=(1, 1, 4, 4), S=[1.0, 1.0, 2.0, 2.0])
    with binding.Model(case.model("free"), "cuda", dims={"x0": 1, "x1": 1, "x2": (1, 2, 8), "x3": 4}) as model:
        assert_close(model.run(case.inputs), case.expected())
        assert any(line.startswith("each new shape needs a build of its own: node '#0' (Resize)") for line in model.log)
        with pytest.raises(binding.Error, match="a build of its own"):
            model.build()


def test_o2_strided_inputs_give_the_result_of_their_values(device):
    case = Case("Conv(x, W)", x=(2, 3, 4, 5), W=(2, 3, 1, 1))
    whole, oracle = normal(2, 3, 4, 10)(np.random.default_rng(0)), oracle_of(case)
    last = np.ascontiguousarray(whole[..., :5].transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    with binding.Model(case.model(), device, "exact") as model, model.session() as session:
        for view in (
            last,
            whole[..., 1::2],
            whole[::-1, :, ::-1, 5:],
            np.broadcast_to(whole[:1, :, :1, :5], last.shape),
        ):
            result = np.zeros((2, 2, 4, 5), np.float32)
            inputs, outputs = binding.describe({"x": view}), binding.describe({"y": result})
            inputs[0].strides = (ctypes.c_int64 * 4)(*(stride // 4 for stride in view.strides))
            low, high = np.lib.array_utils.byte_bounds(view)
            inputs[0].bytes = high - low - 1
            with pytest.raises(binding.Error, match=f"needs {high - low} bytes"):
                session.call("run", inputs, 1, outputs, 1)
            inputs[0].bytes += 1
            session.call("run", inputs, 1, outputs, 1)
            assert_close({"y": result}, oracle({"x": view.copy()}))


def test_only_what_the_chosen_outputs_need_is_computed(device):
    with binding.Model(NET.model(), device, "exact") as model, model.session() as session:
        expected = session.run(NET.inputs)
        kernels = session.stats().kernels
        session.set_outputs(["b"])
        assert_close(session.run(NET.inputs), {"b": expected["b"]})
        assert session.stats().kernels == 1 < kernels
        with pytest.raises(binding.Error, match="'p' is asked for twice"):
            session.set_outputs(["p", "y", "p"])
        session.set_outputs(["y", "p"])
        assert_close(session.run(NET.inputs), {name: expected[name] for name in "yp"})


def match_photos(material, folder, *pictures):
    """The example's matches, and ONNX Runtime's, as sets of (x, y, x, y)."""
    finder, matcher = (material / "models" / f"{name}.onnx" for name in ("xfeat_2048_640x360", "lighterglue_L3"))
    subprocess.run([sys.executable, binding.ROOT / "examples/make_scaler.py", folder / "scaler.onnx"], check=True)
    paths = [folder / f"{i}.jpg" for i in range(2)]
    for picture, path in zip(pictures, paths, strict=True):
        picture.resize((360, 640)).save(path, quality=95)
    command = [binding.BUILD / "programs/match_photos", finder, folder / "scaler.onnx", matcher, *paths]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    found = {tuple(round(float(word)) for word in line.split()[:4]) for line in lines}
    if not found:
        return found, None
    inputs, points = {}, []
    for i, path in enumerate(paths):
        planes = np.asarray(Image.open(path), np.float32).transpose(2, 0, 1)[None] / 255
        xy, descriptors, _ = onnxruntime.InferenceSession(finder).run(None, {"images": planes})
        points.append(xy)
        inputs |= {f"kpts{i}": (xy[None] - np.float32([180, 320])) / 320, f"desc{i}": descriptors[None]}
    pairs, _ = onnxruntime.InferenceSession(matcher).run(None, inputs)
    return found, {tuple(map(round, [*points[0][a].tolist(), *points[1][b].tolist()])) for a, b in pairs}


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("name", ["opencv_leuvenA", "max_plane", "skimage_rocket"])
def test_the_example_matches_two_views_as_onnx_runtime_does(material, tmp_path, name):
    photo = Image.open(material / "photos" / f"{name}.jpg").convert("RGB")
    other = photo.rotate(7, Image.Resampling.BICUBIC).crop((photo.width // 8, photo.height // 9, *photo.size))
    found, expected = match_photos(material, tmp_path, photo, other)
    print(f"{len(found)} matches, {len(found & expected)} of them among ONNX Runtime's {len(expected)}")
    assert len(found) > 100
    assert len(found & expected) >= 0.98 * max(len(found), len(expected))


@pytest.mark.gpu
@pytest.mark.heavy
def test_the_example_finds_nothing_in_blank_pictures(material, tmp_path):
    blank, photo = Image.new("RGB", (9, 9), "black"), Image.open(material / "photos/max_plane.jpg")
    assert match_photos(material, tmp_path, blank, blank)[0] == set()
    assert match_photos(material, tmp_path, photo, blank)[0] == set()


@pytest.mark.gpu
@pytest.mark.parametrize("tuning", ["off", pytest.param("full", marks=pytest.mark.heavy)])
def test_the_tiers_of_a_flexible_build_are_right_and_share_their_weights(tuning, monkeypatch):
    monkeypatch.setenv("STOKER_TUNING", tuning)
    case = Case("MatMul(x, W)", x=(1, 512), W=(512, 512))
    random, oracle = np.random.default_rng(5), oracle_of(case)
    allocator = driver.Allocator()
    with binding.Model(
        case.model("free"), "cuda", "fp16", {"x0": (1, 512, 40_000), "x1": 512}, **allocator.options
    ) as model:
        needs = model.build()
        allocator.peak = allocator.held  # the tuner's own memory has gone again
        for rows in (3, 600, 2) if binding.EMULATED else (3, 40_000, 600, 1, 5000, 900, 3):
            inputs = {"x": normal(rows, 512)(random)}
            assert_close(model.run(inputs), oracle(inputs), 1e-2)
        assert len(model.builds) == 2
        assert allocator.peak <= needs.model_bytes + needs.session_bytes
        assert needs.model_bytes < 2 * 1.5 * 512 * 512 * 2  # two builds, of float16
