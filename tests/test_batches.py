"""Pictures that share a run: when they do, that each gets its own result, and that row C1's graphs never do."""

import numpy as np
import pytest
from onnx import TensorProto

import driver
import vision
from test_detector import CANVAS, assert_same_rows, random_output
from vision import Classifier, Detector, make_model, plain_jpeg
from vision_oracles import detections

RANDOM = np.random.default_rng(0)
FILES = [vision.jpeg(vision.scene(10 + i, 30 - i, seed=i)) for i in range(11)]


def weights(*shape):
    return np.float32(RANDOM.normal(0, 0.3, shape))


CONSTANTS = {
    "zero": [0],
    "one": [1],
    "back": [-1],
    "far": [-99],
    "parts": [1, 3],
    "by_row": [-1, 48],
    "all_in_one": [1, -1],
    "by_channel": [-1, 16],
    "as_tokens": [-1, 3, 16],
    "shifted": [1, 0, -1, 0],
    "border": [0, 0, 1, 1, 0, 0, 1, 1],
    "doubled": np.float32([1, 1, 2, 2]),
    "square": weights(16, 16),
    "matrix": weights(48, 5),
    "token": weights(1, 1, 16),
    "filter": weights(4, 3, 3, 3),
    "gain": weights(16),
}
FLAT = ("Flatten", ["x"], "flat")
TOKENS = ("Reshape", ["x", "as_tokens"], "tokens")
SIZE = [("Shape", ["x"], "shape"), ("Gather", ["shape", "zero"], "size")]
APART = {
    "a convolution": [
        ("Pad", ["x", "border"], "padded"),
        ("Resize", ["padded", "", "doubled"], "large"),
        ("Conv", ["large", "filter"], "both"),
        ("Split", ["both", "parts"], "gate values", {"axis": 1}),
        ("Mul", ["gate", "values"], "features"),
        ("ReduceMean", ["features"], "y", {"axes": [2, 3], "keepdims": 0}),
    ],
    "rows folded into another axis": [
        ("Reshape", ["x", "by_channel"], "folded"),
        ("MatMul", ["folded", "square"], "mixed"),
        ("Reshape", ["mixed", "by_row"], "flat"),
        ("Gemm", ["flat", "matrix"], "y"),
    ],
    "attention with a class token and the batch second": [
        TOKENS,
        *SIZE,
        ("Concat", ["size", "one", "one"], "repeats", {"axis": 0}),
        ("Expand", ["token", "repeats"], "first"),
        ("Concat", ["first", "tokens"], "all", {"axis": 1}),
        ("LayerNormalization", ["all", "gain"], "queries"),
        ("Transpose", ["queries"], "keys", {"perm": [0, 2, 1]}),
        ("MatMul", ["queries", "keys"], "scores"),
        ("Softmax", ["scores"], "odds"),
        ("MatMul", ["odds", "all"], "mixed"),
        ("Transpose", ["mixed"], "turned", {"perm": [1, 0, 2]}),
        ("Slice", ["turned", "zero", "one", "zero"], "own"),
        ("Squeeze", ["own", "zero"], "y"),
    ],
}
MIXING = {
    "Gather": [FLAT, ("Gather", ["flat", "zero"], "y")],
    "Slice": [FLAT, ("Slice", ["flat", "back", "far", "zero", "back"], "y")],
    "Pad": [FLAT, ("Pad", ["flat", "shifted"], "y")],
    "Softmax": [FLAT, ("Softmax", ["flat"], "odds", {"axis": 0}), ("Add", ["odds", "flat"], "y")],
    "ReduceMax": [FLAT, ("ReduceMax", ["flat"], "most"), ("Div", ["flat", "most"], "y")],
    "CumSum": [FLAT, ("CumSum", ["flat", "zero"], "y")],
    "MatMul": [
        FLAT,
        ("Transpose", ["flat"], "turned"),
        ("MatMul", ["flat", "turned"], "pairs"),
        ("MatMul", ["pairs", "flat"], "y"),
    ],
    "Div": [FLAT, *SIZE, ("Cast", ["size"], "real", {"to": TensorProto.FLOAT}), ("Div", ["flat", "real"], "y")],
    "Reshape": [FLAT, ("Transpose", ["flat"], "turned"), ("Reshape", ["turned", "by_row"], "y")],
    "output": [("Reshape", ["x", "all_in_one"], "y")],
}


def model_of(nodes, batch="batch", **constants):
    return make_model(nodes, (batch, 3, 4, 4), CONSTANTS | constants)


def scores_of(results):
    return np.array([result.rows[np.argsort(result.rows[:, 5]), 4] for result in results])


def batches_built(classifier):
    return [int(line.split("canvas[")[1].split(",")[0]) for line in classifier.log if line.startswith("building")]


def one_by_one(model):
    with Classifier(model, top=48) as classifier:
        return scores_of(classifier.run(data)[0] for data in FILES)


@pytest.mark.parametrize("nodes", APART.values(), ids=APART)
@pytest.mark.parametrize("fixed", [False, True], ids=["free", "fixed"])
def test_pictures_share_a_batch_where_the_rows_stay_apart(nodes, fixed):
    with Classifier(model_of(nodes, 4 if fixed else "batch"), dims=None if fixed else {"batch": 4}, top=48) as shared:
        np.testing.assert_allclose(scores_of(shared.run(*FILES)), one_by_one(model_of(nodes)), atol=1e-5)
        assert batches_built(shared) == ([4] if fixed else [1, 4])
        assert not any("one by one" in line for line in shared.log)


@pytest.mark.parametrize("culprit", MIXING)
def test_c1_a_graph_that_mixes_its_rows_runs_pictures_singly_and_says_why(culprit):
    model = model_of(MIXING[culprit])
    with Classifier(model, dims={"batch": 4}, top=48) as classifier:
        assert np.array_equal(scores_of(classifier.run(*FILES)), one_by_one(model))
        classifier.run(*FILES)
        assert batches_built(classifier) == [1]
        (reason,) = [line for line in classifier.log if "one by one" in line]
    assert culprit in reason


@pytest.mark.parametrize(
    ("nodes", "table", "shared"),
    [
        (MIXING["ReduceMax"], weights(1), False),
        ([FLAT, ("Add", ["flat", "table"], "y")], weights(4, 48), False),
        ([FLAT, ("Add", ["flat", "table"], "y")], weights(1, 48).repeat(4, 0), True),
    ],
    ids=["mixing", "a constant for each row", "one constant in every row"],
)
def test_c1_a_fixed_batch_holds_strangers_only_if_their_place_in_it_does_not_matter(nodes, table, shared):
    model = model_of(nodes, 4, table=table)
    with Classifier(model, top=48) as classifier:
        assert np.array_equal(scores_of(classifier.run(*FILES)), one_by_one(model))
        assert any("one by one" in line for line in classifier.log) != shared


def colours(count):
    return [plain_jpeg(("red", "lime", "blue")[i % 3], (16 + i % 9, 16)) for i in range(count)]


def assert_colours(results):
    assert [(result.size[0], result.rows[0, 5]) for result in results] == [
        (16 + i % 9, i % 3) for i in range(len(results))
    ]


POOL = [("GlobalAveragePool", ["x"], "y")]


@pytest.mark.gpu
def test_batches_fill_by_themselves_and_are_built_when_a_call_can_fill_them():
    with Classifier(model_of(POOL), "cuda") as classifier:
        for count, built in [(1, [1]), (7, [1]), (13, [1, 8]), (64 + 30, [1, 8, 64]), (3, [1, 8, 64]), (1, [1, 8, 64])]:
            assert_colours(classifier.run(*colours(count)))
            assert batches_built(classifier) == built


@pytest.mark.gpu
def test_a_batch_or_a_wave_that_does_not_fit_in_memory_gives_way_to_smaller_ones():
    allocator = driver.Allocator(limit=3 << 20)
    large = [plain_jpeg("red", (300, 300))] * 20
    model = make_model(POOL, ("batch", 3, 112, 112))
    with Classifier(model, "cuda", model=allocator.options, decoder="libjpeg") as classifier:
        assert_colours(classifier.run(*colours(64)))
        assert any("cannot run in batches of 64: out of GPU memory" in line for line in classifier.log)
        *results, huge, last = classifier.run(*large, plain_jpeg("red", (1200, 1200)), plain_jpeg("blue"))
    assert [result.rows[0, 5] for result in (*results, last)] == [0] * 20 + [2]
    assert "out of GPU memory" in huge.error
    assert allocator.held == 0


@pytest.mark.gpu
def test_a_warm_call_allocates_no_gpu_memory():
    allocator, files = driver.Allocator(), [*colours(12), b"junk"]
    with Classifier(model_of(POOL), "cuda", model=allocator.options) as classifier:
        classifier.run(*files)
        calls = allocator.calls
        for count in (13, 1, 5, 9):
            assert_colours(classifier.run(*files[:count])[:12])
        assert allocator.calls == calls


def test_a_picture_that_fails_the_model_spares_the_rest_of_its_batch(device):
    """The mean of the red channel picks a row of a table, which is too short for a red picture."""
    nodes = [
        ("ReduceMean", ["x"], "means", {"axes": [2, 3], "keepdims": 0}),
        ("Gather", ["means", "first"], "red", {"axis": 1}),
        ("Cast", ["red"], "index", {"to": TensorProto.INT64}),
        ("Gather", ["table", "index"], "row"),
        ("Add", ["means", "row"], "y"),
    ]
    model = model_of(nodes, first=0, table=np.zeros((100, 3), np.float32))
    with Classifier(model, device, dims={"batch": 4}, mean=0, scale=0.5) as classifier:
        results = classifier.run(*colours(8))
        assert batches_built(classifier) == [1, 4]
    assert [result.error is not None for result in results] == [i % 3 == 0 for i in range(8)]
    assert [result.rows[0, 5] for result in results if not result.error] == [1, 2, 1, 2, 1]


@pytest.mark.parametrize("head", ["yolov5", "yolox"])
def test_each_picture_of_a_batch_gets_its_own_boxes_however_many(device, head):
    """A red, green or blue picture picks one of three outputs. YOLOv5's second has more boxes than come unasked."""
    outputs = np.vstack([random_output(head, seed=i, lively=lively) for i, lively in enumerate((0.3, 1, 0))])
    nodes = [
        ("ReduceMean", ["x"], "means", {"axes": [2, 3], "keepdims": 0}),
        ("ArgMax", ["means"], "colour", {"axis": 1, "keepdims": 0}),
        ("Gather", ["outputs", "colour"], "y"),
    ]
    sizes = [(96 + 30 * i, 150 - 11 * i) for i in range(7)]
    files = [plain_jpeg(("red", "lime", "blue")[i % 3], size) for i, size in enumerate(sizes)]
    model = make_model(nodes, ("batch", 3, *CANVAS[::-1]), {"outputs": outputs})
    with Detector(model, device, dims={"batch": 4}, head=head, channels="rgb") as detector:
        detector.set_limits(0.001, 0.9)
        results = detector.run(*files)
        assert batches_built(detector) == [1, 4]
    assert head == "yolox" or len(results[1].rows) > 300
    for i, (size, result) in enumerate(zip(sizes, results, strict=True)):
        assert_same_rows(result.rows, detections(outputs[i % 3][np.newaxis], head, size, CANVAS, 0.001, 0.9))
