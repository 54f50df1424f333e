"""TopK and NMS at sizes and with ties that the operator table does not reach. Every comparison is exact."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import binding

NO_LIMIT = np.iinfo(np.int64).max
SETTINGS = ("limit", "iou", "score")


def one_node_model(operator, operands, outputs, constant=(), **attributes):
    """`operands` maps names to arrays, or to None for an omitted one. Those named in `constant` are initializers."""
    given = {name: np.asarray(array) for name, array in operands.items() if array is not None}
    node = helper.make_node(operator, [name if name in given else "" for name in operands], outputs, **attributes)
    inputs = {name: array for name, array in given.items() if name not in constant}
    graph = helper.make_graph(
        [node],
        operator,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in given.items() if name in constant],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("stoker", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8), inputs


def top_k(x, k, **attributes):
    return one_node_model("TopK", {"x": x, "k": np.int64([k])}, ["values", "indices"], ["k"], **attributes)


def nms(boxes, scores, limit=NO_LIMIT, iou=0.5, score=None, *, constant=SETTINGS, **attributes):
    operands = {"boxes": np.float32(boxes), "scores": np.float32(scores)}
    for name, value, dtype in zip(SETTINGS, (limit, iou, score), (np.int64, np.float32, np.float32), strict=True):
        operands[name] = None if value is None else dtype([value])
    return one_node_model("NonMaxSuppression", operands, ["selected"], constant, **attributes)


def oracle(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)


def assert_same(outputs, expected):
    for found, wanted in zip(outputs.values(), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def check(device, model, inputs):
    outputs = binding.run(model, inputs, device=device)
    assert_same(outputs, oracle(model, inputs))
    return outputs


def disjoint_boxes(count):
    corner = np.stack(np.divmod(np.arange(count), 100), axis=-1) * 10
    return np.concatenate([corner, corner + 9], axis=-1)[None]


def clustered_boxes(random, images, count):
    """Corners on a coarse grid, so that many pairs have an IoU of exactly a round threshold, or no area."""
    centres = random.integers(0, 8 + count // 16, (images, 1 + count // 12, 2))
    corner = centres[:, random.integers(0, centres.shape[1], count)] + random.integers(0, 3, (images, count, 2))
    return np.concatenate([corner, corner + random.integers(0, 7, corner.shape)], axis=-1).astype(np.float32)


# TopK


@pytest.mark.parametrize(
    ("shape", "k"),
    [((1, 1000), 5), ((2, 30_000), 10_000), ((10_000,), 10_000), ((1_000_000,), 100), ((130, 1100), 3), ((3000, 2), 1)],
)
def test_top_k_has_no_cap(device, shape, k):
    x = np.random.default_rng(k).integers(-5000, 5000, shape).astype(np.float32)
    check(device, *top_k(x, k))


@pytest.mark.parametrize("seed", range(12))
def test_top_k_of_random_shapes_and_types(device, seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 4, random.integers(1, 4))
    axis = int(random.integers(len(shape)))
    shape[axis] = length = int(2 ** random.uniform(0, 12))
    dtype = (np.float32, np.float64, np.int32, np.int64)[seed % 4]
    x = random.integers(-length, length + 1, shape).astype(dtype)
    check(device, *top_k(x, int(length ** random.uniform()), axis=axis, largest=int(random.integers(2))))


def test_top_k_is_right_for_any_order_of_the_row(device):
    """The GPU prunes by the best of strided groups, which these orders defeat as far as any can."""
    steps = np.arange(40_000, dtype=np.float32)
    check(device, *top_k(np.stack([steps, -steps, 0 * steps, *(steps % n for n in (2, 512, 1024))]), 300))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_ranks_nan_highest_and_both_zeros_alike(device, dtype, largest):
    tiny = np.finfo(dtype).smallest_subnormal
    x = np.array([0.0, np.nan, -0.0, np.inf, -tiny, -np.nan, 0.0, -np.inf, tiny], dtype)
    order = [1, 5, 3, 8, 0, 2, 6, 4, 7] if largest else np.argsort(x, kind="stable")
    outputs = binding.run(*top_k(x, x.size, largest=largest), device=device)
    assert_same(outputs, [x[order], np.int64(order)])
    assert np.signbit(outputs["values"][outputs["values"] == 0]).tolist() == [False, True, False]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int64])
def test_top_k_tells_apart_the_extremes_of_an_integer_type(device, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([high - 1, low, high, low + 1, 5], dtype)
    assert_same(binding.run(*top_k(x, 5), device=device), [np.sort(x)[::-1], np.int64([2, 0, 4, 3, 1])])


# NonMaxSuppression


def test_nms_keeps_8000_disjoint_boxes(device):
    scores = np.random.default_rng(0).random((1, 1, 8000))
    assert len(check(device, *nms(disjoint_boxes(8000), scores))["selected"]) == 8000


@pytest.mark.parametrize("count", [2, 33, 3000])
def test_of_identical_boxes_the_lowest_index_survives(device, count):
    scores = np.ones((1, 1, count + 1))
    scores[..., 0] = 0.5
    outputs = check(device, *nms(np.tile([0, 0, 5, 5], (1, count + 1, 1)), scores))
    assert outputs["selected"].tolist() == [[0, 0, 1]]


def test_a_suppressed_box_suppresses_nothing(device):
    left = np.arange(200)
    chain = np.stack([left, 0 * left, left + 2, 0 * left + 1], axis=-1)[None]
    outputs = check(device, *nms(chain, -left[None, None], iou=0.3))
    assert outputs["selected"][:, 2].tolist() == list(range(0, 200, 2))


@pytest.mark.parametrize("operator", ["TopK", "NonMaxSuppression"])
def test_a_thousand_runs_give_the_same_bytes(device, operator):
    random = np.random.default_rng(2)
    scores = random.integers(0, 4, (1, 2, 150)).astype(np.float32)
    model, inputs = top_k(scores, 20) if operator == "TopK" else nms(clustered_boxes(random, 1, 150), scores)
    expected = [array.tobytes() for array in oracle(model, inputs)]
    with binding.Model(model, device=device) as loaded:
        for _ in range(1000):
            assert [array.tobytes() for array in loaded.run(inputs).values()] == expected


def test_each_run_shows_its_own_boxes_and_settings(device):
    random = np.random.default_rng(3)
    boxes, scores = clustered_boxes(random, 2, 1500), random.random((2, 3, 1500))
    runs = [
        (NO_LIMIT, 0.5, 0),
        (NO_LIMIT, 0.5, 1),
        (NO_LIMIT, 0.2, 0.5),
        (0, 0.5, 0),
        (33, 0, 0),
        (-1, 0, 0),
        (9, 1, 0),
    ]
    model, _ = nms(boxes, scores, *runs[0], constant=())
    counts = []
    with binding.Model(model, device=device) as loaded:
        for settings in runs:
            _, inputs = nms(boxes, scores, *settings, constant=())
            outputs = loaded.run(inputs)
            assert_same(outputs, oracle(model, inputs))
            counts.append(len(outputs["selected"]))
    assert counts[0] > 1000
    assert counts[1] == 0
    assert counts[2] > 500


@pytest.mark.parametrize("seed", range(12))
def test_nms_of_random_boxes(device, seed):
    random = np.random.default_rng(seed)
    images, classes, count = *random.integers(1, 4, 2), int(2 ** random.uniform(0, 12))
    boxes = clustered_boxes(random, images, count) * (1, np.float32(0.37))[seed % 2]
    flipped = random.random((images, count)) < 0.3
    boxes[flipped] = boxes[flipped][:, [2, 1, 0, 3]]
    scores = random.integers(-8, 24, (images, classes, count)) / 16
    settings = random.choice([1, 40, NO_LIMIT]), random.choice([0, 0.25, 1 / 3, 0.5]), random.choice([None, 0, 1])
    check(device, *nms(boxes, scores, *settings, center_point_box=int(seed % 3 == 0)))


def test_nms_of_more_rows_than_a_gpu_takes_at_once(device):
    random = np.random.default_rng(4)
    scores = random.random((2, 70, 1100)) - random.random((2, 70, 1)) ** 2
    check(device, *nms(clustered_boxes(random, 2, 1100), scores, limit=50, score=0.02))


def test_a_box_that_is_not_finite_overlaps_nothing(device):
    boxes = np.tile(np.float32([0, 0, 4, 4]), (1, 8, 1))
    boxes[0, [0, 2, 3, 4], range(4)] = np.nan
    boxes[0, 5:7] = [-np.inf, -np.inf, np.inf, np.inf]
    outputs = check(device, *nms(boxes, np.ones((1, 1, 8)), iou=0))
    assert outputs["selected"][:, 2].tolist() == list(range(7))


@pytest.mark.parametrize("shape", [(0, 2, 5), (2, 0, 5), (2, 2, 0)])
def test_nms_of_nothing_is_empty(device, shape):
    outputs = binding.run(*nms(np.zeros((shape[0], shape[2], 4)), np.zeros(shape)), device=device)
    assert_same(outputs, [np.zeros((0, 3), np.int64)])


@pytest.mark.parametrize("iou", [-0.1, 1.5, np.nan])
def test_a_wrong_iou_threshold_fails_its_own_run(device, iou):
    model, inputs = nms(disjoint_boxes(3), np.ones((1, 1, 3)), constant=())
    with binding.Model(model, device=device) as loaded:
        with pytest.raises(binding.Error, match="iou_threshold must be from 0 to 1"):
            loaded.run(inputs | {"iou": np.float32([iou])})
        assert len(loaded.run(inputs)["selected"]) == 3


ROW, BOXES, SCORES = np.zeros(3, np.float32), np.zeros((1, 3, 4)), np.zeros((1, 1, 3))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (top_k(ROW, 4), "K is 4, and the axis has 3 elements"),
        (top_k(ROW, -1), "K is -1"),
        (top_k(ROW, 1, axis=1), "axis 1"),
        (one_node_model("TopK", {"x": ROW, "k": np.int64([1, 1])}, ["v", "i"], ["k"]), "expected one element"),
        (nms(BOXES[0], SCORES), "has rank 2; expected 3"),
        (nms(BOXES[..., :3], SCORES), "3 and 4"),
        (nms(BOXES[:, :2], SCORES), "counts of boxes and scores differ: 2 and 3"),
        (nms(BOXES, SCORES, iou=2), "iou_threshold must be from 0 to 1"),
        (nms(BOXES, SCORES, center_point_box=2), "center_point_box is 2"),
    ],
)
def test_a_wrong_node_is_invalid(case, message):
    with pytest.raises(binding.Error, match=message) as failure:
        binding.run(*case)
    assert failure.value.status == binding.INVALID


# The detector's own NMS


def suppress_by_oracle(boxes, scores, classes, score, iou):
    """ONNX's NMS with each score in its own class's row, merged best first."""
    rows = np.where(classes[:, None] == np.arange(classes.max() + 1)[:, None], scores[:, None], -np.inf)
    (triples,) = oracle(*nms(boxes, rows, iou=min(iou, 1), score=score))
    kept, counts = np.zeros(scores.shape, np.int32), np.zeros(len(scores), np.int32)
    for image, row in enumerate(scores):
        indices = np.sort(triples[triples[:, 0] == image, 2])
        counts[image] = len(indices)
        kept[image, : len(indices)] = indices[np.argsort(-row[indices], kind="stable")]
    return kept, counts


@pytest.mark.parametrize("shape", [(1, 1), (3, 100), (2, 3549), pytest.param((1, 25_200), marks=pytest.mark.heavy)])
def test_suppress_is_nms_within_each_class(device, shape):
    random = np.random.default_rng(shape[1])
    boxes, classes = clustered_boxes(random, *shape), random.integers(0, 3, shape, np.int32)
    scores = np.float32(random.integers(0, 100, shape) / 100)
    operands = {"boxes": boxes, "scores": scores, "classes": classes, "score": np.float32(0), "iou": np.float32(0)}
    model, _ = one_node_model("Suppress", operands, ["kept", "counts"], domain="stoker")
    with binding.Model(model, device=device) as loaded:
        for score, iou in [(-1, 0.45), (1, 0.45), (0.9, 0.1), (0.5, 2)]:
            outputs = loaded.run(operands | {"score": np.float32(score), "iou": np.float32(iou)})
            assert_same(outputs, suppress_by_oracle(boxes, scores, classes, score, iou))
