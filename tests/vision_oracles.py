"""What the training code of each family does before and after its model, with OpenCV, Pillow and NumPy."""

import cv2
import numpy as np
from PIL import Image

FILTERS = {
    "opencv": cv2.INTER_LINEAR,
    "opencv-bicubic": cv2.INTER_CUBIC,
    "pillow": Image.BILINEAR,
    "pillow-bicubic": Image.BICUBIC,
}


def resized(pixels, size, resize):
    if resize.startswith("opencv"):
        return cv2.resize(pixels, size, interpolation=FILTERS[resize])
    return np.asarray(Image.fromarray(pixels).resize(size, FILTERS[resize]))


def placement(size, canvas, fit):
    """The ratio, the scaled size and its top left corner, as YOLOX ("corner") or Ultralytics computes them."""
    ratio = min(canvas[0] / size[0], canvas[1] / size[1])
    scaled = tuple(max(1, (int if fit == "corner" else round)(side * ratio)) for side in size)
    start = [
        0 if fit == "corner" else round((room - side) / 2 - 0.1) for room, side in zip(canvas, scaled, strict=True)
    ]
    return ratio, scaled, start


def fitted(pixels, canvas, fit, resize="opencv", crop=1.0):
    """`canvas` is (width, height). A crop is torchvision's Resize and CenterCrop, to a square."""
    size = pixels.shape[1::-1]
    if fit == "stretch":
        return resized(pixels, canvas, resize)
    if fit == "crop":
        scaled = tuple(int(int(canvas[0] / crop) * side / min(size)) for side in size)
        left, top = (round((side - canvas[0]) / 2) for side in scaled)
        return resized(pixels, scaled, resize)[top : top + canvas[0], left : left + canvas[0]]
    _, scaled, (left, top) = placement(size, canvas, fit)
    result = np.full((canvas[1], canvas[0], 3), 114, np.uint8)
    result[top : top + scaled[1], left : left + scaled[0]] = resized(pixels, scaled, resize)
    return result


def cells(canvas):
    """The x, y and stride of every cell of the usual three grids."""
    return np.array(
        [(x, y, stride) for stride in (8, 16, 32) for y, x in np.ndindex(canvas[1] // stride, canvas[0] // stride)]
    )


def candidates(output, head, canvas):
    """Rows of x1, y1, x2, y2, score and class, on the canvas."""
    rows = np.float64(output[0].T if head == "yolov8" else output[0])
    if head == "end2end":
        return rows
    centre, size = rows[:, :2], rows[:, 2:4]
    if head == "yolox":
        grid = cells(canvas)
        centre, size = (centre + grid[:, :2]) * grid[:, 2:], np.exp(size) * grid[:, 2:]
    scores = rows[:, 4:] if head == "yolov8" else rows[:, 4:5] * rows[:, 5:]
    return np.column_stack([centre - size / 2, centre + size / 2, scores.max(1), scores.argmax(1)])


def detections(output, head, size, canvas, score=0.25, iou=0.45):
    """Rows of x1, y1, x2, y2, score and class, in a picture of `size`, best first. OpenCV suppresses."""
    rows = candidates(output, head, canvas)
    rows = rows[rows[:, 4] > score]
    if head != "end2end" and len(rows):
        boxes = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]])
        rows = rows[np.sort(cv2.dnn.NMSBoxesBatched(boxes, np.float32(rows[:, 4]), np.int32(rows[:, 5]), 0, iou))]
    ratio, _, start = placement(size, canvas, "corner" if head == "yolox" else "letterbox")
    rows[:, :4] = np.clip((rows[:, :4] - np.tile(start, 2)) / ratio, 0, np.tile(size, 2))
    return rows[np.argsort(-rows[:, 4], kind="stable")]
