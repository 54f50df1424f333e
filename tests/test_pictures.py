"""From JPEG bytes to a model's input, judged by Pillow and OpenCV: orientation, placing, normalising and bad files."""

import io

import numpy as np
import pytest
from onnx import TensorProto
from PIL import Image

import vision
from decoding import NVJPEG_LEVELS, bad_files, turned_files
from vision import Classifier, Probe, jpeg, pillow_pixels, scene
from vision_oracles import fitted

CANVAS = (32, 24)
SHAPE = (1, 3, 24, 32)
ROUNDING = 0.02  # of reading a pixel back from a score

DECODERS = pytest.mark.parametrize(
    ("device", "decoder"),
    [
        ("cpu", "libjpeg"),
        pytest.param("cuda", None, marks=pytest.mark.gpu),
        pytest.param("cuda", "nvjpeg", marks=pytest.mark.gpu),
    ],
)


def check_inputs(probe, files, expected_of, levels=0):
    """Runs a dict of files in one call. A failure lists each file that differs, with its decoder and where."""
    results = dict(zip(files, probe.run(*files.values()), strict=True))
    faults, worst = [], {}
    for name, result in results.items():
        assert result.error is None, name
        pixels = pillow_pixels(files[name])
        assert result.size == pixels.shape[1::-1], name
        error = np.abs(probe.input_of(result)[0].transpose(1, 2, 0) - expected_of(pixels))
        worst[result.decoder] = max(worst.get(result.decoder, 0), round(error.max()))
        if error.max() > levels + ROUNDING + NVJPEG_LEVELS * (result.decoder == "nvjpeg"):
            place = tuple(map(int, np.unravel_index(error.argmax(), error.shape)))
            faults.append(
                f"{name} by {result.decoder}: {error.max():.1f} levels at (y, x, channel) {place}, "
                f"mean by channel {error.mean((0, 1)).round(2)}"
            )
    print(f"largest difference in levels, by decoder: {worst}")
    assert not faults, "\n".join(faults)
    return results


@DECODERS
def test_a_model_sees_all_eight_orientations_upright(device, decoder):
    with Probe(SHAPE, device, decoder=decoder, fit="letterbox", resize="opencv", mean=0) as probe:
        check_inputs(probe, turned_files((45, 27)), lambda pixels: fitted(pixels, CANVAS, "letterbox"), 1)


def random_files(seed, longest):
    random = np.random.default_rng(seed)
    sizes = [(1, 1), (2, 90), (90, 1), CANVAS, (64, 48), (256, 192), *random.integers(3, longest, (12, 2)).tolist()]
    return {tuple(size): jpeg(scene(*size, seed=i), subsampling=i % 3) for i, size in enumerate(sizes)}


@pytest.mark.parametrize("fit", ["letterbox", "corner", "stretch"])
def test_letterbox_is_within_one_level_of_opencv_with_the_same_padding(device, fit):
    with Probe(SHAPE, device, fit=fit, resize="opencv", mean=0) as probe:
        check_inputs(probe, random_files(1, 200), lambda pixels: fitted(pixels, CANVAS, fit), 1)


IMAGENET = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
NORMALISATIONS = {
    "torchvision": ({}, lambda p: (p / 255 - IMAGENET[0]) / IMAGENET[1]),
    "torchvision, bgr": ({"channels": "bgr"}, lambda p: ((p / 255 - IMAGENET[0]) / IMAGENET[1])[..., ::-1]),
    "ultralytics": ({"metadata": {"task": "classify"}}, lambda p: p / 255),
    "caffe": ({"channels": "bgr", "mean": (104, 117, 123)}, lambda p: p[..., ::-1] - (104, 117, 123)),
    "scale alone": ({"scale": (1, 0.5, -0.25)}, lambda p: p * (1, 0.5, -0.25)),
    "float16": ({"element": TensorProto.FLOAT16, "mean": 128, "scale": 0.5}, lambda p: p / 2 - 64),
    "uint8": ({"element": TensorProto.UINT8}, lambda p: p),
}


@pytest.mark.parametrize(("fields", "expected_of"), NORMALISATIONS.values(), ids=NORMALISATIONS)
def test_mean_scale_and_channel_order(fields, expected_of):
    data = jpeg(scene(*CANVAS))
    with Probe(SHAPE, fit="stretch", **fields) as probe:
        seen = probe.input_of(*probe.run(data))[0].transpose(1, 2, 0)
    np.testing.assert_allclose(seen, expected_of(np.float64(pillow_pixels(data))), atol=1e-3)


@pytest.mark.parametrize(("shape", "mode"), [((1, 24, 32, 3), "RGB"), ((1, 1, 24, 32), "L")])
def test_channels_last_and_grey_inputs(device, shape, mode):
    data = jpeg(scene(*CANVAS))
    with Probe(shape, device, decoder="libjpeg", fit="stretch", resize="opencv", mean=0) as probe:
        seen = probe.input_of(*probe.run(data)).squeeze()
    np.testing.assert_allclose(seen, np.asarray(Image.open(io.BytesIO(data)).convert(mode)), atol=ROUNDING)


@DECODERS
def test_one_bad_picture_in_32_fails_alone_and_the_next_call_works(device, decoder):
    good = [vision.plain_jpeg(("red", "lime", "blue")[i % 3], (16 + i, 40)) for i in range(32)]
    with Classifier(vision.colour_classifier(), device, decoder=decoder, top=1, threads=3) as classifier:
        for i, (data, cause) in enumerate(bad_files()[::2]):
            place = 31 * i // 8
            results = classifier.run(*good[:place], data, *good[place + 1 :])
            failed = results.pop(place)
            assert cause in (failed.error or "it was accepted")
            assert len(failed.rows) == 0
            expected = [(None, (16 + k, 40), k % 3) for k in range(32) if k != place]
            assert [(result.error, result.size, result.rows[0, 5]) for result in results] == expected
        assert [result.rows[0, 5] for result in classifier.run(*good[:3])] == [0, 1, 2]
        assert classifier.run() == []


@pytest.mark.gpu
def test_what_the_gpu_decoder_takes_back_is_run_again():
    """The model has seen a damaged file's first pixels by the time that the host gives others, or an error."""
    random = np.random.default_rng(3)
    good = np.frombuffer(jpeg(scene(48, 40), restart_marker_blocks=2), np.uint8)
    files = []
    for _ in range(60):
        damaged = good.copy()
        damaged[random.integers(2, good.size)] = random.integers(256)
        files.append(damaged.tobytes())
    with Classifier(vision.colour_classifier()) as cpu, Classifier(vision.colour_classifier(), "cuda") as gpu:
        expected, found = cpu.run(*files), gpu.run(*files)
    assert [result.error for result in found] == [result.error for result in expected]
    assert {result.decoder for result in found} == {None, "libjpeg", "stoker"}
    for result, twin in zip(found, expected, strict=True):
        np.testing.assert_allclose(result.rows, twin.rows, atol=1e-5)
