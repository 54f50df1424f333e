"""Whole models against ONNX Runtime, on the CPU and in each precision of the GPU. `pytest -rP` shows the errors."""

from typing import NamedTuple

import cv2
import numpy as np
import pytest

import binding
from bench.cases import BOX_ROWS, relative_l2
from bench.catalogue import YARDSTICKS
from whole_models import TARGETS, TOLERANCES, Oracle


class Trained(NamedTuple):
    """How a model of the material takes a photo: its size, and (pixel - mean) / scale."""

    width: int
    height: int
    mean: float | tuple = 0
    scale: float = 1
    colours: int = cv2.IMREAD_COLOR_BGR
    dtype: type = np.float32
    photos: tuple = ("max_pilots",)  # the batch
    parts: tuple = ()  # of the output, which are judged apart


TRAINED = {
    "mnist": Trained(28, 28, colours=cv2.IMREAD_GRAYSCALE),
    "squeezenet_fp16": Trained(224, 224, (104, 117, 123), dtype=np.float16, photos=("skimage_coffee",)),
    "ultraface_rfb_320": Trained(320, 240, 127, 128, cv2.IMREAD_COLOR_RGB),
    # Small faces and a large one. Where a stride finds none, ONNX Runtime's sigmoid is off by more than the tolerance.
    "yunet_n_dynamic": Trained(640, 576, photos=("max_pilots", "skimage_astronaut")),
    "ch_ppocr_mobile_v2.0_cls_infer": Trained(192, 48, 127.5, 127.5),
    "yolox_nano": Trained(416, 416, photos=("max_dog-human",), parts=(np.s_[..., :BOX_ROWS], np.s_[..., BOX_ROWS:])),
}


def photos_for(model, material):
    photos = [cv2.imread(str(material / "photos" / f"{name}.jpg"), model.colours) for name in model.photos]
    pixels = np.stack([np.atleast_3d(cv2.resize(photo, (model.width, model.height))) for photo in photos])
    return ((pixels - np.float32(model.mean)) / model.scale).transpose(0, 3, 1, 2).astype(model.dtype)


def check(path, tensor, parts, device, precision):
    oracle = Oracle(path)
    inputs = {oracle.inputs[0]: tensor}
    wanted = oracle.run(inputs)
    with binding.Model(path, device, precision) as model:
        found, again, stats = model.run(inputs), model.run(inputs), model.stats()

    assert {name: (a.dtype, a.shape) for name, a in found.items()} == {n: (a.dtype, a.shape) for n, a in wanted.items()}
    errors = {name: [relative_l2(found[name][part], wanted[name][part]) for part in parts or [...]] for name in wanted}
    for name, each in errors.items():
        print(f"{path.stem} {device} {precision} {name}:", *(f"{error:.1e}" for error in each))
    print(f"{stats.kernels} kernels; the arena is {stats.arena_bytes / stats.live_bytes:.2f} of what is alive at once")

    assert max(map(max, errors.values())) <= TOLERANCES["fp16" if tensor.dtype == np.float16 else precision]
    assert all(np.array_equal(found[name], again[name]) for name in wanted), "a second run gave other results"
    assert stats.live_bytes <= stats.arena_bytes <= 1.25 * stats.live_bytes


@pytest.mark.parametrize(("device", "precision"), TARGETS)
@pytest.mark.parametrize("name", TRAINED)
def test_a_trained_model_matches_onnx_runtime(material, name, device, precision):
    model = TRAINED[name]
    check(material / "models" / f"{name}.onnx", photos_for(model, material), model.parts, device, precision)


@pytest.mark.parametrize(("device", "precision"), TARGETS)
@pytest.mark.parametrize("name", ["resnet50", "detector_n", "detector_s", "efficientnet_b0"])
def test_a_full_size_model_matches_onnx_runtime(zoo, name, device, precision):
    parts = (np.s_[:, :BOX_ROWS], np.s_[:, BOX_ROWS:]) if name.startswith("detector") else ()
    check(zoo(name), YARDSTICKS[name].draw({})["input"], parts, device, precision)


def test_the_number_of_threads_does_not_change_a_result(material):
    path, photo = material / "models" / "yolox_nano.onnx", photos_for(TRAINED["yolox_nano"], material)
    alone, together = (binding.run(path, {"images": photo}, threads=threads)["output"] for threads in (1, 5))
    np.testing.assert_array_equal(alone, together)


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("yunet_n_dynamic", [(640, 576), (320, 448), (608, 512)]),
        ("ch_ppocr_mobile_v2.0_cls_infer", [(192, 48), (77, 56), (150, 48)]),
    ],
)
def test_a_trained_model_is_right_in_a_flexible_build(material, name, sizes, precision):
    path = material / "models" / f"{name}.onnx"
    oracle = Oracle(path)
    with binding.Model(path, "cuda", precision) as model:
        for turn, (width, height) in enumerate(sizes):
            inputs = {model.inputs[0].name: photos_for(TRAINED[name]._replace(width=width, height=height), material)}
            found = model.run(inputs, "gpu")
            assert model.stats().specialised == (turn == 0), model.log
            for array, wanted in zip(found.values(), oracle.run(inputs).values(), strict=True):
                assert relative_l2(array, wanted) <= max(TOLERANCES[precision], 1e-3)
