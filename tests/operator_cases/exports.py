"""GridSample, and the operators of exports for TensorRT. Files of their own sweep their attributes."""

import numpy as np

from export_oracles import ORACLES
from graphs import Case, attributes, normal, uniform

EFFICIENT, BATCHED, DYNAMIC = "TRT.EfficientNMS_TRT", "TRT.BatchedNMS_TRT", "TRT.BatchedNMSDynamic_TRT"
MMDEPLOY, MMCV = "mmdeploy.TRTBatchedNMS", "mmcv.NonMaxSuppression"


def boxes(*shape, dtype=np.float32, field=6, scale=1.0):
    """Corners on a coarse grid, so that many IoUs equal a round threshold. A tenth of the sides run backwards."""

    def draw(random):
        corner = random.integers(-1, field, (*shape, 2))
        size = random.integers(2, 6, corner.shape) * random.choice([-1, 1], corner.shape, p=[0.1, 0.9])
        return (np.concatenate([corner, corner + size], -1) * scale).astype(dtype)

    return draw


def scores(*shape, dtype=np.float32):
    """Sixteenths, so that many equal each other or a round threshold."""
    return lambda random: (random.integers(0, 17, shape) / 16).astype(dtype)


def plugin(operator, operands, **settings):
    count = {MMCV: 1, MMDEPLOY: 2 + settings.get("return_index", 0)}.get(operator, 4)
    outputs, oracle = [f"y{i}" for i in range(count)], ORACLES[operator.rpartition(".")[2]]
    return Case(
        f"{', '.join(outputs)} = {operator}{attributes(**settings)}({', '.join(operands)})",
        oracle=lambda *arrays: dict(zip(outputs, oracle(*arrays, **settings), strict=True)),
        **operands,
    )


def batched(operator, operands, classes, **settings):
    required = {"shareLocation": 1, "backgroundLabelId": -1, "numClasses": classes, "topK": 12, "keepTopK": 10}
    return plugin(operator, operands, **(required | {"scoreThreshold": 0.25, "iouThreshold": 0.5} | settings))


CASES = [
    Case("GridSample(x, g)", x=(2, 3, 5, 7), g=uniform(-1.4, 1.4, 2, 4, 6, 2)),
    Case(
        'GridSample<mode="bicubic", padding_mode="reflection", align_corners=1>(x, g)',
        x=normal(1, 8, 4, 5, dtype=np.float16),
        g=uniform(-4, 4, 1, 9, 1, 2, dtype=np.float16),
        opset=16,
    ),
    Case(
        'GridSample<mode="nearest", padding_mode="border">(x, g)',
        x=(1, 2, 3, 4, 5),
        g=uniform(-2, 2, 1, 2, 3, 4, 3),
    ),
    plugin(
        EFFICIENT,
        {"b": boxes(2, 20, dtype=np.float16), "s": scores(2, 20, 3, dtype=np.float16)},
        box_coding=1,
        max_output_boxes=30,
    ),
    Case(
        "mmdeploy.grid_sampler(x, g)",
        x=(1, 2, 3, 4),
        g=uniform(-1, 1, 1, 2, 3, 2),
        oracle=lambda x, g: Case("GridSample(x, g)", x=x, g=g).expected(),
    ),
    batched(BATCHED, {"b": boxes(2, 20, 1, scale=0.25), "s": scores(2, 20, 3)}, 3, isNormalized=0, clipBoxes=0),
    batched(DYNAMIC, {"b": boxes(2, 20, 1, scale=0.25), "s": scores(2, 20, 3)}, 3, isNormalized=0, clipBoxes=0),
    plugin(
        MMDEPLOY,
        {"b": boxes(2, 20, 3), "s": scores(2, 20, 3)},
        num_classes=3,
        keep_topk=10,
        iou_threshold=0.5,
        clip_boxes=0,
        return_index=1,
    ),
    plugin(MMCV, {"b": boxes(2, 20), "s": scores(2, 3, 20)}, iou_threshold=0.25, score_threshold=0.5, offset=1),
]
