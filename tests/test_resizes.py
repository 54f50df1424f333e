"""Row E2 and decoded frames: what a model is given for pixels of any size and format, judged by OpenCV and Pillow."""

import contextlib

import cv2
import numpy as np
import pytest

import driver
import vision
from vision import Classifier, Detector, Probe, RawFrame, scene, seeing_detector
from vision_oracles import FILTERS, fitted

ROUNDING = 0.02  # of reading a pixel back from a score
SIDE = 16
MEMORIES = pytest.mark.parametrize(
    ("device", "memory"),
    [("cpu", "host"), *(pytest.param("cuda", memory, marks=pytest.mark.gpu) for memory in ("host", "gpu"))],
)


@pytest.fixture
def frame_of():
    """Makes a stoker_frame of arrays whose rows get `padding` bytes of noise after them, but for the last."""
    kept = []
    with contextlib.ExitStack() as held:

        def place(plane, padding, memory):
            rows = np.reshape(plane, (len(plane), -1))
            noise = np.random.default_rng(0).integers(0, 256, (len(rows), padding), np.uint8)
            kept.append(np.hstack([rows, noise]).ravel()[: rows.size + padding * (len(rows) - 1)])
            address = kept[-1].ctypes.data
            if memory != "host":
                held.enter_context(driver.primary_context() if memory == "gpu" else driver.new_context())
                address = held.enter_context(driver.Memory(kept[-1])).address
            return address, padding and rows.shape[1] + padding

        def make(pixels, kind="rgb", padding=0, memory="host", chroma=None):
            height = len(pixels) * 2 // 3 if kind == "nv12" and chroma is None else len(pixels)
            second = () if chroma is None else place(chroma, padding + 3, memory)
            number = vision.CHOICES["format"].index(kind)
            return RawFrame(number, memory != "host", pixels.shape[1], height, *place(pixels, padding, memory), *second)

        yield make


def sharp(width, height, seed):
    """Black and white make a cubic overshoot, which shows the order of the passes."""
    return np.random.default_rng(seed).choice(np.uint8([0, 255, 255, 0, 90]), (height, width, 3))


@pytest.mark.parametrize("resize", FILTERS)
@pytest.mark.parametrize(("fit", "crop"), [("crop", 0.875), ("letterbox", 0), ("stretch", 0)])
def test_e2_each_resize_is_within_one_level_of_its_namesake(device, frame_of, resize, fit, crop):
    eightfold = [(8 * SIDE, 8 * SIDE), (8 * SIDE, 12 * SIDE), (13 * SIDE, 8 * SIDE)]
    odd = [(1, 1), (2, 90), (90, 1), (SIDE, SIDE), (2 * SIDE, 2 * SIDE), (21, 200), (700, 45), (400, 300)]
    sizes = eightfold + odd + np.random.default_rng(1).integers(3, 70, (10, 2)).tolist()
    pictures = [sharp(*size, seed) for seed, size in enumerate(sizes)] + [np.asarray(scene(*eightfold[1]))]
    with Probe((1, 3, SIDE, SIDE), device, fit=fit, crop=crop, resize=resize, mean=0) as probe:
        for pixels, result in zip(pictures, probe.run_frames(*map(frame_of, pictures)), strict=True):
            seen = probe.input_of(result)[0].transpose(1, 2, 0)
            # Pillow's arithmetic is the same on every machine, and OpenCV's is not.
            levels = ROUNDING + resize.startswith("opencv")
            expected = fitted(pixels, (SIDE, SIDE), fit, resize, crop)
            np.testing.assert_allclose(seen, expected, rtol=0, atol=levels, err_msg=str(pixels.shape))


def in_each_format(frame_of, memory, width, height):
    """Pairs of a frame with padded rows and OpenCV's conversion of it."""
    pixels = np.asarray(scene(width, height))
    planes = np.random.default_rng(2).integers(0, 256, (height * 3 // 2, width), np.uint8)
    converted = cv2.cvtColor(planes, cv2.COLOR_YUV2RGB_NV12)
    return [
        (frame_of(pixels, "rgb", 5, memory), pixels),
        (frame_of(pixels, "bgr", 64, memory), cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)),
        (frame_of(planes, "nv12", 7, memory), converted),
        (frame_of(planes, "nv12", 0, memory), converted),
        (frame_of(planes[:height], "nv12", 2, memory, chroma=planes[height:]), converted),
        (frame_of(planes[: height - 1, :-1], "nv12", 0, memory, chroma=planes[height:]), converted[:-1, :-1]),
    ]


@MEMORIES
def test_a_frame_in_each_format_gives_the_boxes_of_its_conversion_by_opencv(device, memory, frame_of):
    frames, converted = zip(*in_each_format(frame_of, memory, 150, 84), strict=True)
    with Detector(seeing_detector(), device) as detector:
        found, expected = detector.run_frames(*frames), detector.run_frames(*map(frame_of, converted))
    assert len({result.rows.tobytes() for result in expected}) == 4
    for result, twin in zip(found, expected, strict=True):
        assert (result.error, result.size, result.decoder) == (None, twin.size, None)
        assert len(result.rows) > 5
        assert np.array_equal(result.rows, twin.rows)


@MEMORIES
@pytest.mark.parametrize("resize", ["opencv", "pillow-bicubic"])
def test_a_frame_is_converted_before_it_is_resized(device, memory, frame_of, resize):
    pairs = in_each_format(frame_of, memory, 22, 60) + in_each_format(frame_of, memory, 40, 18)
    with Probe((1, 3, SIDE, SIDE), device, fit="stretch", resize=resize, mean=0) as probe:
        for (_, pixels), result in zip(pairs, probe.run_frames(*(frame for frame, _ in pairs)), strict=True):
            seen = probe.input_of(result)[0].transpose(1, 2, 0)
            np.testing.assert_allclose(seen, fitted(pixels, (SIDE, SIDE), "stretch", resize), rtol=0, atol=1 + ROUNDING)


@pytest.mark.gpu
def test_a_frame_in_a_video_decoders_own_context_is_copied(frame_of):
    pixels = np.asarray(scene(70, 40))
    with Detector(seeing_detector(), "cuda") as detector:
        foreign, own = detector.run_frames(frame_of(pixels, "bgr", 9, "another context"), frame_of(pixels, "bgr"))
    assert len(own.rows) > 5
    assert np.array_equal(foreign.rows, own.rows)


def test_each_bad_frame_fails_alone_with_its_cause(device, frame_of):
    blue = np.full((10, 12, 3), (0, 0, 255), np.uint8)
    faults = [
        ({"format": 0}, "no stoker_format"),
        ({"memory": 7}, "no stoker_memory"),
        ({"memory": 1}, "not in GPU memory" if device == "cuda" else "the model runs on the CPU"),
        ({"width": 0}, "the frame is 0 x 10"),
        ({"height": -4}, "the frame is 12 x -4"),
        ({"width": 65537}, "1 to 65536 a side"),
        ({"width": 60000, "height": 60000}, "at most 268435456 pixels"),
        ({"data": None}, "no data"),
        ({"pitch": 35}, "pitch is 35; expected the 36 bytes of a row"),
        ({"pitch": -36}, "pitch is 1844"),
        ({"format": 3, "chroma_pitch": 11}, "chroma pitch is 11"),
    ]
    frames = [frame_of(blue) for _ in range(2 * len(faults))]
    for frame, (fields, _) in zip(frames[::2], faults, strict=True):
        for name, value in fields.items():
            setattr(frame, name, value)
    with Classifier(vision.colour_classifier(), device) as classifier:
        results = classifier.run_frames(*frames)
        assert classifier.run_frames() == []
    for result, (_, cause) in zip(results[::2], faults, strict=True):
        assert cause in result.error
    assert [(result.error, result.rows[0, 5]) for result in results[1::2]] == [(None, 2)] * len(faults)
