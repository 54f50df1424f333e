"""The NMS plugins of exports for TensorRT: every attribute, real sizes, and what is refused.

Both executors run the same rules, so the sweeps are on the CPU; operator_cases/exports.py has the GPU's small cases.
"""

import json
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper

import binding
from export_oracles import efficient_nms
from graphs import Case, assert_close, attributes, normal
from operator_cases.exports import BATCHED, CASES, DYNAMIC, EFFICIENT, MMCV, MMDEPLOY, batched, boxes, plugin, scores
from vision import Detector, plain_jpeg
from vision_oracles import detections

PER_CLASS = [BATCHED, DYNAMIC, MMDEPLOY]


def check(case, device="cpu"):
    found = binding.run(case.model(), case.inputs, device=device, threads=1)
    assert_close(found, case.expected(), context=str(case))
    return found


def detector(operator, b, s, least=0.25, considered=1000, most=100):
    """The node as YOLOv7 and mmdeploy write it, for boxes[images, count, 4] and scores[images, count, classes]."""
    classes, operands = s.shape[2], {"b": b[:, :, None], "s": s}
    limits = {"score_threshold": least, "iou_threshold": 0.45}
    if operator == EFFICIENT:
        # A stray comma in those exporters makes lists of the first two.
        fixed = {"background_class": [-1], "box_coding": [1], "plugin_version": "1", "score_activation": 0}
        return plugin(operator, {"b": b, "s": s}, max_output_boxes=most, **limits, **fixed)
    if operator == MMCV:
        return plugin(operator, {"b": b, "s": s.swapaxes(1, 2)}, max_output_boxes_per_class=most, **limits)
    if operator == MMDEPLOY:
        fixed = {"background_label_id": -1, "is_normalized": 0, "clip_boxes": 0, "return_index": 0}
        return plugin(operator, operands, num_classes=classes, topk=considered, keep_topk=most, **limits, **fixed)
    fixed = {"plugin_version": "1", "isNormalized": 0, "clipBoxes": 0, "scoreBits": 16, "caffeSemantics": 1}
    return batched(operator, operands, classes, topK=considered, keepTopK=most, scoreThreshold=least, **fixed)


def random_case(operator, random):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    images, count, classes, dtype = pick(1, 3), pick(1, 7, 60), pick(1, 2, 5), pick(np.float32, np.float16)
    own, most, background, clip = pick(1, classes), pick(1, 8, 400), pick(-1, 0, 1), pick(0, 1)
    limits = {"score_threshold": pick(0.0, 0.5, 0.4376, 1.0), "iou_threshold": pick(0.25, 0.5, 1.0)}
    pixels = pick(0, 1)
    b = boxes(images, count, own, dtype=dtype, scale=pick(1, 0.125))(random)
    s = scores(images, count, classes, dtype=dtype)(random)
    if operator == MMCV:
        operands = pick({"b": b[:, :, 0], "s": s.swapaxes(1, 2)}, {"b": b[0, :, 0], "s": s[0, :, 0]})
        settings = {"max_output_boxes_per_class": pick(0, most), "center_point_box": pick(0, 1), "offset": pixels}
        return plugin(operator, operands, **limits, **settings)
    if operator == MMDEPLOY:
        settings = {"topk": pick(-1, 3, 20), "keep_topk": most, "background_label_id": background, "clip_boxes": clip}
        flags = {"is_normalized": pick(0, 1), "return_index": pick(0, 1)}
        return plugin(operator, {"b": b, "s": s}, num_classes=classes, **limits, **settings, **flags)
    operands = {"b": b, "s": pick(s, s[..., None])}
    if operator != EFFICIENT:
        settings = {"topK": pick(3, 20, 99), "keepTopK": most, "backgroundLabelId": background, "clipBoxes": clip}
        settings["caffeSemantics"] = pick(0, 1)
        limits = {"scoreThreshold": limits["score_threshold"], "iouThreshold": limits["iou_threshold"]}
        return batched(
            operator, operands, classes, shareLocation=int(own == 1), isNormalized=1 - pixels, **settings, **limits
        )
    settings = {name: pick(0, 1) for name in ("score_activation", "class_agnostic", "box_coding")}
    if settings["score_activation"]:
        operands["s"], limits["score_threshold"] = operands["s"] * 4 - 2, pick(0.0, 0.3, 0.5)
    operands["b"] = pick(b, b[:, :, 0])
    if pick(0, 1):
        operands |= {"b": normal(*operands["b"].shape, dtype=dtype), "a": boxes(pick(1, images), count, dtype=dtype)}
    return plugin(operator, operands, max_output_boxes=most, background_class=background, **limits, **settings)


@pytest.mark.parametrize("operator", [EFFICIENT, *PER_CLASS, MMCV])
def test_random_attributes_shapes_and_types(operator):
    for seed in range(60):
        check(random_case(operator, np.random.default_rng(seed)))


@pytest.mark.parametrize("operator", [EFFICIENT, DYNAMIC, MMDEPLOY, MMCV])
def test_which_side_of_a_threshold_counts(operator):
    """The second box has an IoU of 0.5 with the first, and the third a score of 0.25."""
    b, s = np.float32([[[0, 0, 4, 4], [0, 0, 4, 2], [8, 8, 9, 9]]]), np.float32([[[0.75], [0.5], [0.25]]])
    limits = {"score_threshold": 0.25, "iou_threshold": 0.5}
    case = {
        EFFICIENT: plugin(EFFICIENT, {"b": b, "s": s}, **limits),
        DYNAMIC: batched(DYNAMIC, {"b": b[:, :, None], "s": s}, 1),
        MMDEPLOY: plugin(
            MMDEPLOY, {"b": b[:, :, None], "s": s}, num_classes=1, keep_topk=3, background_label_id=-1, **limits
        ),
        MMCV: plugin(MMCV, {"b": b, "s": s.swapaxes(1, 2)}, **limits),
    }[operator]
    found = check(case)
    values = (
        found["y0"][:, 2] + 1 if operator == MMCV else found["y0"][0, :, 4] if operator == MMDEPLOY else found["y2"][0]
    )
    assert values[values > 0].tolist() == {EFFICIENT: [0.75, 0.25], MMCV: [1, 2, 3]}.get(operator, [0.75, 0.5])


@pytest.mark.parametrize("operator", [EFFICIENT, *PER_CLASS, MMCV])
@pytest.mark.parametrize("shape", [(2, 0, 3), (2, 5, 0)])
def test_no_candidates_give_padding_alone(operator, shape):
    check(detector(operator, np.ones((*shape[:2], 4), np.float32), np.ones(shape, np.float32)))


def run_many_none_many(case, device):
    """No run may show the rows of the one before it."""
    arrays = case.arrays
    with binding.Model(case.model(), device) as model:
        for s in (arrays["s"], np.zeros_like(arrays["s"]), np.full_like(arrays["s"], np.nan), arrays["s"][::-1]):
            assert_close(model.run(case.inputs | {"s": s}), case.oracle(arrays["b"], s))
        return model.stats()


@pytest.mark.parametrize("case", [case for case in CASES if "s" in case.operands], ids=str)
def test_many_detections_then_none_then_many(device, case):
    run_many_none_many(case, device)


def crowd(images, count, classes, share):
    """Boxes, and scores of which `share` may pass. Some are NaN, and ties are everywhere."""
    random = np.random.default_rng(count)
    s = np.where(random.random((images, count, classes)) < share, random.integers(0, 257, (images, count, classes)), 1)
    s = np.float32(s / 256)
    s.ravel()[::97] = np.nan
    return boxes(images, count, field=60)(random), s


def test_long_lists_are_cut_exactly(device):
    """The cut falls among equal scores, and the lists do not divide into whole runs."""
    run_many_none_many(detector(MMDEPLOY, *crowd(2, 33_001, 1, 0.1), considered=40, most=40), device)


@pytest.mark.parametrize(("most", "count"), [(5000, 2), (5001, 3)])
def test_efficient_nms_considers_5000_candidates_unless_it_may_keep_more(most, count):
    b = np.float32([[[0, 0, 4, 4]] * 4999 + [[10, 0, 4, 4], [20, 0, 4, 4]]])
    assert check(detector(EFFICIENT, b, np.ones((1, 5001, 1), np.float32), most=most))["y0"] == count


def test_8000_disjoint_boxes_all_come_out():
    b = np.float32([[[10 * i, 0, 4, 4] for i in range(8000)]])
    case = detector(EFFICIENT, b, np.ones((1, 8000, 1), np.float32), most=8000)
    assert binding.run(case.model(), case.inputs)["y0"] == 8000


@pytest.mark.parametrize(
    ("second", "settings", "overlap"),
    [
        ([1, 0, 3, 2], {"isNormalized": 1}, 2 / 6),
        ([1, 0, 3, 2], {"isNormalized": 0}, 6 / 12),
        ([1, 0, 3, 2], {"isNormalized": 0, "caffeSemantics": 0}, 2 / 16),
        ([2.5, 0, 4.5, 2], {"isNormalized": 0}, 1 / 17),
    ],
)
def test_how_batched_nms_measures_an_overlap(second, settings, overlap):
    operands = {"b": [[[[0.0, 0, 2, 2]], [second]]], "s": [[[0.75], [0.5]]]}
    cases = (batched(DYNAMIC, operands, 1, iouThreshold=overlap + step, **settings) for step in (-1e-3, 1e-3))
    assert [check(case)["y0"].item() for case in cases] == [1, 2]


@pytest.mark.parametrize("operator", [MMDEPLOY, MMCV])
def test_the_nodes_after_mmlabs_plugins_get_the_int64_that_they_were_exported_for(operator):
    case = detector(operator, *crowd(1, 30, 3, 1))
    expected = case.expected()
    last = list(expected)[-1]
    model = Case(f"{case.text}; Add({last}, N)", keep=[last], N=2**40, **case.operands).model()
    assert_close(binding.run(model, case.inputs), expected | {"y": np.int64(expected[last]) + 2**40})


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("operator", "shape", "share", "considered", "times"),
    [
        (EFFICIENT, (1, 25200, 80), 0.001, None, 0.6),
        (EFFICIENT, (2, 8400, 80), 0.5, None, 1.0),
        (DYNAMIC, (1, 25200, 80), 0.001, 1000, 2.5),
        (MMDEPLOY, (1, 8400, 80), 0.001, 1000, 4.5),
    ],
)
def test_yolo_sizes(device, operator, shape, share, considered, times):
    """The arena stays within so many `times` the scores' own size."""
    case = detector(operator, *crowd(*shape, share), considered=considered)
    with binding.Model(case.model(), device) as model:
        assert_close(model.run(case.inputs), case.expected())
        assert model.stats().arena_bytes <= times * case.inputs["s"].nbytes


@pytest.mark.parametrize("operator", [EFFICIENT, DYNAMIC, MMDEPLOY, MMCV])
@pytest.mark.parametrize("declared", [False, True])
def test_the_domain_may_be_missing_or_undeclared(operator, declared):
    """GraphSurgeon's scripts and mmcv's preprocessing name no domain, and some tools drop its opset."""
    case = detector(operator, *crowd(1, 30, 3, 1))
    model = case.model()
    model.graph.node[0].domain = "" if declared else model.graph.node[0].domain
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", 12))
    assert_close(binding.run(model, case.inputs), case.expected())


def test_a_pytorch_export_with_a_head_before_and_arithmetic_after(tmp_path):
    torch = pytest.importorskip("torch")
    settings = {"box_coding": 1, "iou_threshold": 0.45, "max_output_boxes": 20, "score_threshold": 0.25}

    class Plugin(torch.autograd.Function):
        @staticmethod
        def forward(_, b, s):
            return tuple(map(torch.from_numpy, efficient_nms(b.detach().numpy(), s.detach().numpy(), **settings)))

        @staticmethod
        def symbolic(graph, b, s):
            typed = {f"{name}_{'f' if isinstance(value, float) else 'i'}": value for name, value in settings.items()}
            return graph.op("TRT::EfficientNMS_TRT", b, s, background_class_i=(-1,), **typed, outputs=4)

    class Network(torch.nn.Conv2d):
        def forward(self, x):
            rows = super().forward(x).flatten(2).transpose(1, 2).sigmoid()
            count, found, values, classes = Plugin.apply(rows[..., :4] * 64, rows[..., 5:] * rows[..., 4:5])
            return count, found / 64, values, classes.float()

    torch.manual_seed(0)
    network, x = Network(3, 12, 3), torch.randn(2, 3, 12, 12)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, x, tmp_path / "m.onnx", input_names=["x"], opset_version=12, dynamo=False)
    found = binding.run(tmp_path / "m.onnx", {"x": x.numpy()})
    assert_close(found, {name: y.detach().numpy() for name, y in zip(found, network(x), strict=True)})


SHARED, OWN = {"b": (1, 5, 1, 4), "s": (1, 5, 3)}, {"b": (1, 5, 3, 4), "s": (1, 5, 3)}


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (plugin(EFFICIENT, SHARED, max_output_boxes_per_class=3), "max_output_boxes_per_class is not supported"),
        (plugin(EFFICIENT, SHARED, plugin_version="2"), "plugin_version is '2'"),
        (plugin(EFFICIENT, SHARED, plugin_namespace="mine"), "plugin_namespace is 'mine'"),
        (plugin(EFFICIENT, SHARED, box_coding=2), "box_coding is 2"),
        (plugin(EFFICIENT, SHARED, iou_threshold=0.0), "iou_threshold is 0"),
        (plugin(EFFICIENT, SHARED, max_output_boxes=0), "max_output_boxes is 0"),
        (plugin(EFFICIENT, {"b": (1, 6, 4), "s": (1, 5, 3)}), "counts of boxes and scores differ: 6 and 5"),
        (plugin(EFFICIENT, {"b": (1, 5, 2, 4), "s": (1, 5, 3)}), "classes of the boxes and the scores differ"),
        (plugin(EFFICIENT, SHARED | {"a": (1, 4, 4)}), "counts of anchors and boxes differ"),
        (plugin(BATCHED, SHARED), "shareLocation is missing"),
        (batched(BATCHED, SHARED, 80), "numClasses and the classes of the scores differ"),
        (batched(BATCHED, OWN, 3), "shareLocation"),
        (batched(DYNAMIC, SHARED, 3, iouThreshold=-0.5), "iouThreshold is -0.5"),
        (batched(DYNAMIC, SHARED | {"s": scores(1, 5, 3, dtype=np.float16)}, 3, scoreBits=8), "scoreBits is 8"),
        (plugin(MMDEPLOY, SHARED, num_classes=3, keep_topk=-1), "keep_topk is -1"),
        (plugin(MMCV, {"b": (5, 4), "s": (5,)}, offset=2), "offset is 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(case, words):
    with pytest.raises(binding.Error, match=words):
        binding.run(case.model(), case.inputs)


# Detectors

CANVAS = (96, 64)


def ending_in_the_plugin(count=126, batch=1, dtype=np.float32, anchors=False, exponential=False):
    """A model of pictures that always finds the same boxes, and those as an end2end head's rows."""
    random = np.random.default_rng(0)
    b = np.hstack([random.uniform(0, CANVAS, (count, 2)), random.uniform(4, 40, (count, 2))])
    b, s = (np.tile(array, (batch, 1, 1)).astype(dtype) for array in (b, random.random((count, 3)) ** 20))
    settings = {"box_coding": 1, "score_threshold": 0.25, "iou_threshold": 0.6}
    lines = [
        "most = ReduceMax<keepdims=0>(x); zero = Min(most, Z); none = Max(zero, Z); s = Add(S, none)",
        "one = Exp(none); b = Mul(B, one)" if exponential else "b = Add(B, none)",
        f"count, boxes, scores, found = {EFFICIENT}{attributes(**settings)}(b, s{', B' * anchors})",
        "classes = Cast<to=1>(found)",
    ]
    x = np.zeros((batch, 3, *CANVAS[::-1]), dtype)
    _, corners, values, classes = efficient_nms(b, s, **settings)
    return Case("; ".join(lines), x=x, B=b, S=s, Z=dtype(0)).model(), np.dstack([corners, values, classes])


def assert_finds(detector, rows, score=0.25, pixels=1e-3):
    (result,) = detector.run(plain_jpeg("red", (333, 127)))
    expected = detections(rows, "end2end", (333, 127), CANVAS, score)
    assert len(expected) > 3
    np.testing.assert_allclose(result.rows, expected, atol=pixels)


def test_a_detector_may_end_in_efficient_nms(device):
    """No second NMS follows, and the rows that pad the plugin's outputs never show."""
    model, rows = ending_in_the_plugin()
    with Detector(model, device) as detector:
        for score in (0, 0.6):
            detector.set_limits(score, iou=0.01)
            assert_finds(detector, rows, score)


def test_such_a_detector_may_have_a_fixed_batch_in_float16():
    model, rows = ending_in_the_plugin(count=378, batch=2, dtype=np.float16)
    with Detector(model) as detector:
        assert_finds(detector, rows, pixels=0.2)


@pytest.mark.parametrize("change", [{"count": 100}, {"exponential": True}])
def test_a_plugin_after_an_unknown_head_needs_its_head_named(change):
    model, rows = ending_in_the_plugin(**change)
    with pytest.raises(binding.Error, match=r"ends in EfficientNMS_TRT.*--head end2end"):
        Detector(model)
    with Detector(model, head="end2end") as detector:
        assert_finds(detector, rows)


def test_detect_takes_a_yolo_with_the_plugin_and_refuses_other_readings(cli, tmp_path):
    def detect(model, *options, status=0):
        onnx.save(model, tmp_path / "m.onnx")
        return cli("detect", tmp_path / "m.onnx", tmp_path / "a.jpg", "--device=cpu", *options, status=status)

    (tmp_path / "a.jpg").write_bytes(plain_jpeg("red"))
    model, rows = ending_in_the_plugin()
    found = json.loads(detect(model).stdout)["detections"]
    assert [entry["class"] for entry in found] == rows[rows[..., 4] > 0.25, 5].tolist()
    assert "its head is end2end, not yolov8" in detect(model, "--head=yolov8", status=1).stderr
    assert "name the head" in detect(ending_in_the_plugin(anchors=True)[0], status=1).stderr
