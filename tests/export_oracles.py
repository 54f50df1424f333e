"""What TensorRT's NMS plugins compute, in NumPy, one image and one class at a time.

Each function takes a node's inputs and attributes, and gives its outputs. Of equal scores the lowest index is first.
"""

import numpy as np

F = np.float32


def best_first(scores, passing):
    places = np.flatnonzero(passing)
    return places[np.argsort(-scores[places], kind="stable")]


def ordered(boxes):
    low, high = boxes[..., :2], boxes[..., 2:]
    return np.concatenate([np.minimum(low, high), np.maximum(low, high)], -1)


def from_centres(boxes):
    return np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)


def iou(box, others, extra=0, caffe=None):
    """`extra` is added to every side. `caffe` is BatchedNMS's caffeSemantics, which changes the intersection."""
    gap = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    if caffe:
        gap[(gap < 0).any(-1)] = 0
    sides = np.maximum(gap + (0 if caffe == 0 else extra), 0)
    both = sides.prod(-1)
    union = (box[2:] - box[:2] + extra).prod() + (others[:, 2:] - others[:, :2] + extra).prod(-1) - both
    return np.divide(both, union, out=np.zeros_like(both), where=both > 0)


def greedy(count, beats, limit):
    """`beats(i)` says which candidates number i would suppress."""
    alive, kept = np.ones(count, bool), []
    while alive.any() and len(kept) < limit:
        kept.append(alive.argmax())
        alive &= ~beats(kept[-1])
        alive[kept[-1]] = False
    return np.array(kept, int)


def suppress(boxes, order, threshold, limit, **sides):
    boxes = boxes[order]
    return order[greedy(len(order), lambda i: iou(boxes[i], boxes, **sides) > F(threshold), limit)]


def padded(rows, length, fill, dtype):
    result = np.full((len(rows), length, *rows[0].shape[1:]), fill, dtype)
    for target, row in zip(result, rows, strict=True):
        target[: len(row)] = row
    return result


def decode(boxes, anchors, centred):
    if anchors is None:
        return from_centres(boxes) if centred else boxes
    anchors = F(anchors)[:, :, None]
    if not centred:
        return ordered(boxes) + ordered(anchors)
    centres = boxes[..., :2] * anchors[..., 2:] + anchors[..., :2]
    return from_centres(np.concatenate([centres, anchors[..., 2:] * np.exp(boxes[..., 2:])], -1))


def efficient_image(corners, scores, least, settings):
    flat, classes = scores.ravel(), np.arange(scores.size) % max(scores.shape[1], 1)
    most = settings.get("max_output_boxes", 100)
    order = best_first(flat, (flat >= least) & (classes != settings.get("background_class", -1)))
    order = order if most > 5000 else order[:5000]
    boxes = np.broadcast_to(corners, (*scores.shape, 4))[np.unravel_index(order, scores.shape)]
    outlines, classes = ordered(boxes), classes[order]

    def beats(i):
        rivals = (classes == classes[i]) | bool(settings.get("class_agnostic"))
        return rivals & (iou(outlines[i], outlines) >= F(settings.get("iou_threshold", 0.5)))

    kept = greedy(len(order), beats, most)
    return boxes[kept], F(flat[order[kept]]), classes[kept]


def efficient_nms(boxes, scores, anchors=None, **settings):
    most, least = settings.get("max_output_boxes", 100), F(settings.get("score_threshold", 0.5))
    logits = settings.get("score_activation")
    if logits:
        least = np.log(least / (1 - least)) if least > 0 else -(2**15)
    corners = decode(F(boxes if boxes.ndim == 4 else boxes[:, :, None]), anchors, settings.get("box_coding"))
    images = zip(corners, scores.reshape(scores.shape[:3]), strict=True)
    found, values, classes = zip(
        *(efficient_image(*i, scores.dtype.type(least), settings) for i in images), strict=True
    )
    return [
        np.int32([[len(row)] for row in found]),
        padded(found, most, 0, boxes.dtype),
        padded([1 / (1 + np.exp(-row)) if logits else row for row in values], most, 0, boxes.dtype),
        padded(classes, most, 0, np.int32),
    ]


def class_by_class(boxes, scores, least, overlap, background, considered, most, clip, outline=F, **sides):
    """Every image's corners, scores, classes and box numbers."""
    images = []
    for given, table in zip(F(boxes), F(scores.reshape(scores.shape[:3])), strict=True):
        corners, pairs = np.broadcast_to(given, (*table.shape, 4)), []
        for label, column in enumerate(table.T):
            order = best_first(column, (column > F(least)) & (label != background))[:considered]
            pairs += [(box, label) for box in suppress(outline(corners[:, label]), order, overlap, most, **sides)]
        numbers, classes = np.array(sorted(pairs, key=lambda pair: -table[pair])[:most], int).reshape(-1, 2).T
        found = corners[numbers, classes]
        images.append((found.clip(0, 1) if clip else found, table[numbers, classes], classes, numbers))
    return zip(*images, strict=True)


def batched_nms(boxes, scores, **settings):
    names = ("scoreThreshold", "iouThreshold", "backgroundLabelId", "topK", "keepTopK")
    sides = {"extra": 1 - settings.get("isNormalized", 1), "caffe": settings.get("caffeSemantics", 1)}
    most = settings["keepTopK"]
    found, values, classes, _ = class_by_class(
        boxes, scores, *map(settings.get, names), settings.get("clipBoxes", 1), ordered, **sides
    )
    rest = [padded(rows, most, fill, boxes.dtype) for rows, fill in ((found, 0), (values, 0), (classes, -1))]
    return [np.int32([len(row) for row in found]), *rest]


def batched_nms_dynamic(boxes, scores, **settings):
    counts, *rest = batched_nms(boxes, scores, **settings)
    return [counts[:, None], *rest]


def mmdeploy_nms(boxes, scores, keep_topk, topk=0, clip_boxes=1, return_index=0, **settings):
    limits = (settings.get(name, 0) for name in ("score_threshold", "iou_threshold", "background_label_id"))
    found, values, classes, numbers = class_by_class(
        boxes, scores, *limits, topk if topk > 0 else None, keep_topk, clip_boxes
    )
    rows = [np.column_stack(pair) for pair in zip(found, values, strict=True)]
    labels, index = padded(classes, keep_topk, -1, np.int32), padded(numbers, keep_topk, -1, np.int32)
    if boxes.shape[2] > 1:
        index += np.maximum(labels, 0) * boxes.shape[1]
    return [padded(rows, keep_topk, 0, boxes.dtype), labels, index][: 2 + return_index]


def mmcv_nms(boxes, scores, iou_threshold=0, score_threshold=0, offset=0, **settings):
    corners = from_centres(F(boxes)) if settings.get("center_point_box") else F(boxes)
    limit = settings.get("max_output_boxes_per_class", 0)
    most = min(limit, scores.shape[-1]) if limit > 0 else scores.shape[-1]

    def keep(boxes, row):
        order = best_first(row, (row >= F(score_threshold)) | (score_threshold <= 0))
        return suppress(boxes, order, iou_threshold, most, extra=offset)

    if boxes.ndim == 2:
        return [keep(corners, F(scores))]
    lists = list(np.ndindex(scores.shape[:2]))
    triples = [(*place, box) for place in lists for box in keep(corners[place[0]], F(scores[place]))]
    return [padded([np.reshape(triples, (-1, 3))], len(lists) * most, -1, np.int32)[0]]


ORACLES = {
    "EfficientNMS_TRT": efficient_nms,
    "BatchedNMS_TRT": batched_nms,
    "BatchedNMSDynamic_TRT": batched_nms_dynamic,
    "TRTBatchedNMS": mmdeploy_nms,
    "NonMaxSuppression": mmcv_nms,
}
