"""The operators of exports for TensorRT, and GridSample: every attribute, real sizes, and what is refused.

Both executors run the same rules, so the sweeps are on the CPU; operator_cases/exports.py has the GPU's small cases.
"""

import itertools
import warnings

import numpy as np
import pytest
from onnx import helper

import binding
from export_oracles import efficient_nms
from graphs import Case, assert_close, attributes, integers, normal, uniform
from operator_cases.exports import BATCHED, CASES, DYNAMIC, EFFICIENT, MMCV, MMDEPLOY, batched, boxes, plugin, scores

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
    b = boxes(images, count, own, dtype=dtype, scale=1 if pixels else 0.125)(random)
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


def test_efficient_nms_considers_5000_candidates():
    b = np.float32([[[10 * i, 0, 4, 4] for i in range(7001)]])
    assert check(detector(EFFICIENT, b, crowd(1, 7001, 11, 1)[1], most=6000))["y0"] == 5000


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
        (batched(DYNAMIC, SHARED, 3, isNormalized=0, caffeSemantics=0), "caffeSemantics=0"),
        (batched(DYNAMIC, SHARED, 3, iouThreshold=-0.5), "iouThreshold is -0.5"),
        (batched(DYNAMIC, SHARED | {"s": scores(1, 5, 3, dtype=np.float16)}, 3, scoreBits=8), "scoreBits is 8"),
        (plugin(MMDEPLOY, SHARED, num_classes=3, keep_topk=-1), "keep_topk is -1"),
        (plugin(MMCV, {"b": (5, 4), "s": (5,)}, offset=2), "offset is 2"),
        (Case("mmdeploy.grid_sampler<padding_mode=3>(x, g)", x=(1, 1, 2, 2), g=(1, 2, 2, 2)), "padding_mode is 3"),
        (Case("GridSample(x, g)", x=(1, 1, 2, 2), g=(1, 2, 2, 3)), "coordinates of a point"),
        (Case("GridSample(x, g)", x=(1, 1, 0, 2), g=(1, 2, 2, 2)), "the input is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(case, words):
    with pytest.raises(binding.Error, match=words):
        binding.run(case.model(), case.inputs)


# GridSample and grid_sampler

MODES, PADDINGS = ["linear", "nearest", "cubic"], ["zeros", "border", "reflection"]
SAMPLERS = list(itertools.product(MODES, PADDINGS, (0, 1)))


def grid_sample(mode, padding, aligned, **operands):
    return Case(f"GridSample{attributes(mode=mode, padding_mode=padding, align_corners=aligned)}(x, g)", **operands)


def grid_sampler(mode, padding, aligned, **operands):
    numbers = {"interpolation_mode": MODES.index(mode), "padding_mode": PADDINGS.index(padding)}
    return Case(f"mmdeploy.grid_sampler{attributes(align_corners=aligned, **numbers)}(x, g)", **operands)


@pytest.mark.parametrize("sampler", SAMPLERS, ids=str)
def test_grid_sample_is_onnx_runtimes(sampler):
    check(grid_sample(*sampler, x=(2, 3, 5, 7), g=uniform(-5, 5, 2, 6, 9, 2)))
    ties = np.float32(np.mgrid[-24:25, -24:25].T[None] / 8)
    check(grid_sample(*sampler, x=(1, 1, 4, 5), g=ties))
    check(grid_sample(*sampler, x=(2, 2, 6), g=uniform(-1, 1, 2, 5, 1), oracle="reference"))
    check(grid_sample(*sampler, x=(1, 1, 3, 2, 4), g=uniform(-1, 1, 1, 2, 1, 2, 3), oracle="reference"))


@pytest.mark.parametrize("sampler", SAMPLERS, ids=str)
@pytest.mark.parametrize("operator", [grid_sample, grid_sampler])
def test_sampling_is_pytorchs(operator, sampler):
    torch = pytest.importorskip("torch")
    mode, padding, aligned = sampler

    def oracle(x, g):
        name = mode if mode == "nearest" else f"bi{mode}"
        return torch.nn.functional.grid_sample(torch.tensor(x), torch.tensor(g), name, padding, bool(aligned)).numpy()

    shapes = [((5, 7), np.float32), ((1, 2), np.float64), ((3, 4, 5), np.float32)]
    for sizes, dtype in shapes[: 2 if mode == "cubic" else 3]:
        g = uniform(-3, 3, 2, *[4] * len(sizes), len(sizes), dtype=dtype)
        check(operator(*sampler, x=normal(2, 3, *sizes, dtype=dtype), g=g, oracle=oracle))


@pytest.mark.parametrize(
    ("padding", "expected"), [("zeros", [0, 0, 2, 3, 4, 0, 0]), ("reflection", [2, 1, 2, 3, 4, 4, 4])]
)
def test_grid_sampler_rounds_a_tie_away_from_zero_after_padding(padding, expected):
    g = np.float32([[[[x / 2, 0] for x in range(-3, 4)]]])  # from -1.5 to 4.5, in elements
    case = grid_sampler("nearest", padding, 0, x=np.float32([[[[1, 2, 3, 4]]]]), g=g)
    assert binding.run(case.model(), case.inputs)["y"].ravel().tolist() == expected


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("padding", "expected"), [("zeros", [0, 0, 0, 0]), ("border", [1, 1, 3, 3])])
def test_points_far_outside_read_the_padding(mode, padding, expected):
    g = np.float32([[[-np.inf], [-1e30], [1e30], [np.inf], [np.nan]]])
    case = grid_sample(mode, padding, 0, x=np.float32([[[1, 2, 3]]]), g=g)
    assert binding.run(case.model(), case.inputs)["y"].ravel()[:4].tolist() == expected


def test_nearest_keeps_large_integers_whole():
    x = integers(2**60, 2**61, 1, 1, 3)
    check(grid_sample("nearest", "zeros", 1, x=x, g=[[[1.0], [0.0], [-1.0]]], oracle=lambda x, _: x[..., ::-1]))
