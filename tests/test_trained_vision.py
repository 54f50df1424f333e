"""The main job on trained models and real photos, through the command. `pytest -rP` shows the largest differences."""

import json
import os
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest

from vision_oracles import detections, fitted, placement

pytestmark = pytest.mark.heavy

CANVAS = (416, 416)
SCORE, SCORE_TOLERANCE, CORNER_TOLERANCE = 0.3, 0.02, 2
WAYS = pytest.mark.parametrize(
    "options",
    [
        "--device cpu",
        pytest.param("--device cuda --decoder nvjpeg", marks=pytest.mark.gpu),
        pytest.param("--device cuda", marks=pytest.mark.gpu),
        pytest.param("--device cuda --precision fp16", marks=pytest.mark.gpu),
    ],
)


def lines_by_name(result):
    return {Path(line["file"]).name: line for line in map(json.loads, result.stdout.splitlines())}


@pytest.fixture(scope="module")
def yolox_rows(material):
    session = onnxruntime.InferenceSession(material / "models/yolox_nano.onnx", providers=["CPUExecutionProvider"])
    expected = {}
    for path in sorted((material / "photos").iterdir()):
        pixels = cv2.imread(str(path))
        (output,) = session.run(None, {"images": np.float32(fitted(pixels, CANVAS, "corner").transpose(2, 0, 1)[None])})
        expected[path.name] = detections(output, "yolox", pixels.shape[1::-1], CANVAS, SCORE)
    return expected


@WAYS
def test_yolox_nano_matches_onnx_runtime_with_opencv_on_every_photo(cli, material, yolox_rows, options):
    model = material / "models/yolox_nano.onnx"
    lines = lines_by_name(cli("detect", model, material / "photos", "--head=yolox", "--score", SCORE, *options.split()))
    assert list(lines) == list(yolox_rows)
    faults, worst_score, worst_corner = [], 0, 0
    for name, line in lines.items():
        found = np.array([(*row["box"], row["score"], row["class"]) for row in line["detections"]]).reshape(-1, 6)
        expected = yolox_rows[name]
        ratio = placement((line["width"], line["height"]), CANVAS, "corner")[0]
        right = sorted(found[:, 5]) == sorted(expected[:, 5])
        # Boxes of nearly equal scores may change places, so each is paired with the nearest of its class.
        for row in expected if right else []:
            twin = min(found[found[:, 5] == row[5]], key=lambda other, row=row: np.abs(other - row).max())
            score, corner = abs(twin[4] - row[4]), np.abs(twin - row)[:4].max() * ratio
            worst_score, worst_corner = max(worst_score, score), max(worst_corner, corner)
            right &= score <= SCORE_TOLERANCE and corner <= CORNER_TOLERANCE
        if not right:
            with np.printoptions(precision=3, suppress=True):
                faults.append(f"{name}, at a ratio of {ratio:.3f}: found\n{found}\nexpected\n{expected}")
    count = sum(map(len, yolox_rows.values()))
    print(f"{options}: {count} boxes in {len(lines)} photos; worst score {worst_score:.6f}, corner {worst_corner:.4f}")
    assert count > 20
    assert not faults, "\n".join(faults)


@pytest.fixture(scope="module")
def resnet():
    if "STOKER_RESNET" not in os.environ:
        pytest.skip("no trained ResNet; set STOKER_RESNET to a folder that tests/trained_resnet.py wrote")
    return Path(os.environ["STOKER_RESNET"])


@WAYS
def test_a_trained_resnet_gives_pytorchs_top_class_on_every_photo(cli, material, resnet, options):
    expected = json.loads((resnet / "pytorch.json").read_text())
    lines = lines_by_name(cli("classify", resnet / "resnet.onnx", material / "photos", *options.split()))
    worst = max(
        abs(found["score"] - expected[name][found["class"]]) for name in lines for found in lines[name]["classes"]
    )
    print(f"{options}: {len(lines)} photos; worst probability {worst:.5f}")
    assert {name: line["classes"][0]["class"] for name, line in lines.items()} == {
        name: np.argmax(scores) for name, scores in expected.items()
    }
    assert worst < 0.05


def test_a_float16_caffe_classifier_matches_onnx_runtime(cli, material, device):
    model, labels = material / "models/squeezenet_fp16.onnx", material / "models/imagenet_labels.txt"
    photo = material / "photos/skimage_coffee.jpg"
    options = ["--channels=bgr", "--mean=104,117,123", "--fit=stretch", "--resize=opencv", "--decoder=libjpeg"]
    line = json.loads(cli("classify", model, photo, "--labels", labels, "--device", device, *options).stdout)
    pixels = fitted(cv2.imread(str(photo)), (224, 224), "stretch") - np.float16([104, 117, 123])
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    expected = session.run(None, {"data_0": pixels.transpose(2, 0, 1)[None]})[0].ravel()
    best = line["classes"][0]
    assert (best["class"], best["label"]) == (expected.argmax(), "espresso")
    assert best["score"] == pytest.approx(expected.max(), abs=0.02)
