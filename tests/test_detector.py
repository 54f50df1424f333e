"""Detectors and classifiers in the library: heads, limits and labels on small models whose outputs are known."""

import numpy as np
import pytest
from onnx import TensorProto

import binding
import vision
from vision import Classifier, Detector, colour_classifier, detector_giving, make_model, plain_jpeg
from vision_oracles import candidates, cells, detections

CANVAS = (96, 64)
SIZES = [(96, 64), (333, 127), (50, 201), (31, 17)]


def random_output(head, canvas=CANVAS, classes=4, seed=0, lively=1.0):
    """Only the part `lively` of the candidates can score."""
    random = np.random.default_rng(seed)
    count = {"yolov5": 3 * len(cells(canvas)), "end2end": 300}.get(head, len(cells(canvas)))
    centre, size = random.uniform(0, canvas, (count, 2)), random.uniform(4, 40, (count, 2))
    scores = random.uniform(0, 1, (count, 1 + classes)) ** 2 * (random.uniform(size=(count, 1)) < lively)
    columns = {
        "yolov5": [centre, size, scores],
        "yolov8": [centre, size, scores[:, 1:]],
        "yolox": [random.uniform(-1, 1.5, (count, 4)), scores],
        "end2end": [centre - size / 2, centre + size / 2, scores[:, :1], random.integers(0, classes, (count, 1))],
    }
    rows = np.float32(np.hstack(columns[head]))
    return (rows.T if head == "yolov8" else rows)[np.newaxis]


def assert_same_rows(found, expected):
    assert found[:, 5].tolist() == expected[:, 5].tolist()
    np.testing.assert_allclose(found[:, 4], expected[:, 4], atol=1e-5)
    np.testing.assert_allclose(found[:, :4], expected[:, :4], atol=0.01)


@pytest.mark.parametrize("head", ["yolov5", "yolov8", "yolox", "end2end"])
def test_each_head_gives_the_boxes_of_its_own_code_at_any_limits(device, head):
    output = random_output(head)
    files = [plain_jpeg("red", size) for size in SIZES]
    with Detector(detector_giving(output), device, head=head) as detector:
        # Many, none, and many again.
        for score, iou in [(0.25, 0.45), (1, 0.45), (0.05, 0.2), (0.6, 0.9)]:
            detector.set_limits(score, iou)
            for size, result in zip(SIZES, detector.run(*files), strict=True):
                assert result.error is None
                assert (len(result.rows) == 0) == (score == 1)
                assert_same_rows(result.rows, detections(output, head, size, CANVAS, score, iou))


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("head", "shape"), [("yolov5", (1, 25200, 85)), ("yolov8", (1, 84, 8400)), ("end2end", (1, 300, 6))]
)
def test_the_usual_exports_work_with_no_head_named(device, head, shape):
    output = random_output(head, (640, 640), classes=80, lively=0.1)
    assert output.shape == shape
    with Detector(detector_giving(output, ("batch", 3, "height", "width")), device) as detector:
        (result,) = detector.run(plain_jpeg("red", (500, 375)))
    assert len(result.rows) > 5
    assert_same_rows(result.rows, detections(output, head, (500, 375), (640, 640)))


def test_a_yolox_that_decodes_its_own_boxes_is_not_decoded_again():
    output = random_output("yolox")
    rows = candidates(output, "yolox", CANVAS)
    centres, sizes = (rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2]
    model = detector_giving(np.log(np.hstack([centres + 100, sizes, output[0, :, 4:]]))[np.newaxis])
    model.graph.node[-1].output[0] = "logarithms"
    shift = np.float32([100, 100] + [0] * 7)
    tail = make_model([("Exp", ["logarithms"], "e"), ("Sub", ["e", "shift"], "y")], (), {"shift": shift})
    model.graph.node.extend(tail.graph.node)
    model.graph.initializer.extend(tail.graph.initializer)
    with Detector(model, head="yolox") as detector:
        assert_same_rows(detector.run(plain_jpeg("red"))[0].rows, detections(output, "yolox", CANVAS, CANVAS))


@pytest.mark.parametrize(
    ("metadata", "dims", "canvas"),
    [({"imgsz": "[64, 96]"}, None, (96, 64)), ({"imgsz": "[64, 96]"}, {"height": 32, "width": 128}, (128, 32))],
)
def test_a_free_size_comes_from_the_metadata_or_the_user(metadata, dims, canvas):
    output = random_output("yolov8", canvas)
    with Detector(detector_giving(output, (1, 3, "height", "width"), metadata), dims=dims) as detector:
        assert_same_rows(detector.run(plain_jpeg("red"))[0].rows, detections(output, "yolov8", (96, 64), canvas))


def test_a_model_exported_with_a_fixed_batch_works(device):
    output = random_output("yolov8")
    with Detector(detector_giving(output.repeat(4, 0), (4, 3, 64, 96)), device) as detector:
        assert_same_rows(detector.run(plain_jpeg("red"))[0].rows, detections(output, "yolov8", CANVAS, CANVAS))
    with Classifier(make_model([("GlobalAveragePool", ["x"], "y")], (4, 3, 16, 16)), device) as classifier:
        assert [result.rows[0, 5] for result in classifier.run(plain_jpeg("blue"), plain_jpeg("lime"))] == [2, 1]


def test_a_cap_on_detections_that_is_hit_is_reported():
    with Detector(detector_giving(random_output("yolov8"))) as detector:
        (everything,) = detector.run(plain_jpeg("red"))
        detector.set_limits(most=3)
        (capped,) = detector.run(plain_jpeg("red"))
    assert (everything.dropped, capped.dropped) == (0, len(everything.rows) - 3)
    assert np.array_equal(capped.rows, everything.rows[:3])


def zeros(*shape, **keywords):
    return detector_giving(np.zeros(shape), **keywords)


TWO_OUTPUTS = make_model([("Relu", ["x"], "y"), ("Neg", ["x"], "z")], (1, 3, 8, 8), outputs=("y", "z"))
REFUSALS = {
    "another layout": (Detector, zeros(1, 100, 9), {}, r"'y' is float32\[1,100,9\].*not clearly"),
    "yolox's shape": (Detector, zeros(1, 126, 9), {}, "--head yolox"),
    "the wrong head": (Detector, zeros(1, 8, 126), {"head": "yolov5"}, r"\[1,8,126\].*yolov5 is \[1,N,5\+classes\]"),
    "a pose model": (Detector, zeros(1, 56, 126, metadata={"task": "pose"}), {}, "task is 'pose'"),
    "too few names": (Detector, zeros(1, 8, 126, metadata={"names": "{0: 'a'}"}), {}, "names 1 classes"),
    "a lost batch": (Detector, zeros(1, 8, 126, shape=(4, 3, 64, 96)), {}, "not clearly"),
    "no picture": (Detector, zeros(1, 8, 126, shape=(1, 80)), {}, r"a picture is \[N,C,H,W\]"),
    "an unknown dimension": (Detector, zeros(1, 8, 126), {"dims": {"h": 5}}, "no free dimension named 'h'"),
    "two outputs": (Detector, TWO_OUTPUTS, {}, "2 outputs"),
    "a classifier of two outputs": (Classifier, TWO_OUTPUTS, {}, "2 outputs"),
    "a detector as classifier": (Classifier, zeros(1, 8, 126), {}, "one real number a class"),
    "nvjpeg on the cpu": (Classifier, colour_classifier(), {"decoder": "nvjpeg"}, "needs a GPU"),
    "a crop above 1": (Classifier, colour_classifier(), {"crop": 1.5}, "crop must be"),
    "an infinite scale": (Classifier, colour_classifier(), {"scale": np.inf}, "finite"),
    "a mean for bytes": (
        Classifier,
        make_model([("Identity", ["x"], "y")], (1, 3, 1, 1), element=TensorProto.UINT8),
        {"mean": 1},
        "takes no mean",
    ),
}


@pytest.mark.parametrize(("kind", "model", "fields", "message"), REFUSALS.values(), ids=REFUSALS)
def test_what_cannot_be_read_with_certainty_is_refused_by_name(kind, model, fields, message):
    with pytest.raises(binding.Error, match=message):
        kind(model, **fields)


@pytest.mark.parametrize("ending", [[], [("Softmax", ["logits"], "y", {"axis": 1})]], ids=["logits", "softmax"])
def test_a_classifier_gives_probabilities_whether_or_not_the_model_does(device, ending):
    model = make_model([("GlobalAveragePool", ["x"], "logits" if ending else "y"), *ending], (1, 3, 16, 16))
    data = plain_jpeg((40, 200, 120))
    with Classifier(model, device, decoder="libjpeg", scale=0.01) as classifier:
        (result,) = classifier.run(data)
    odds = np.exp(vision.pillow_pixels(data)[0, 0] * 0.01)
    assert result.rows[:, 5].tolist() == [1, 2, 0]
    np.testing.assert_allclose(result.rows[:, 4], (odds / odds.sum())[[1, 2, 0]], rtol=1e-4)


def test_an_output_that_is_not_finite_fails_the_picture():
    with Classifier(colour_classifier(), scale=3e38) as classifier:
        assert "not finite" in classifier.run(plain_jpeg("red"))[0].error


def names_of(metadata=None, **fields):
    with Classifier(colour_classifier(metadata), scale=0.01, **fields) as classifier:
        return classifier.run(plain_jpeg((250, 150, 50)))[0].labels


NAMES = ["café au lait", 'a "b", c', "3 wheeler"]
LABEL_FILES = {
    "plain": "{}\n{}\n{}\n",
    "no last newline": "{}\n{}\n{}",
    "windows": "\ufeff{}\r\n{}\r\n{}\r\n",
    "old mac": "{}\r{}\r{}\r",
    "spaces": "  {} \n\t{}\n{}\t\n",
    "no-break spaces": "{}\u00a0\n\u00a0{}\n{}\n",
    "empty rows": "\n{}\n\n{}\n \n{}\n\n\n",
    "numbered": "0: {}\n1: {}\n2: {}\n",
    "numbered with tabs": "0\t{}\n1\t{}\n2\t{}\n",
    "spreadsheet": '{0}\r\n"a ""b"", c"\r\n"{2}"\r\n',
    "numbered spreadsheet": '0,{0}\r\n1,"a ""b"", c"\r\n2,{2}\r\n',
}


@pytest.mark.parametrize("text", LABEL_FILES.values(), ids=LABEL_FILES)
def test_label_files_as_people_save_them_give_the_same_names(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.format(*NAMES).encode())
    assert names_of(labels=tmp_path / "labels.txt") == NAMES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no names"),
        (b"a\nb\n", "has 2 names, but the model has 3 classes"),
        (b"name\na\nb\nc\n", "has 4 names"),
        ("a\nb\nc\n".encode("utf-16"), "save it as UTF-8"),
        ("a\nb\né\n".encode("latin-1"), "save it as UTF-8"),
        *(
            (b"a\nb\n" + wrong, "save it as UTF-8")
            for wrong in (b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\x80")
        ),
        (None, "No such file"),
    ],
)
def test_a_label_file_that_does_not_fit_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "labels.txt").write_bytes(content)
    with pytest.raises(binding.Error, match=message) as refusal:
        names_of(labels=tmp_path / "labels.txt")
    assert "labels.txt" in refusal.value.message


def test_names_come_from_ultralytics_metadata_unless_a_file_is_given(tmp_path):
    names = ["it's", "a \"b\", 'c'}", "back\\slash é"]
    for stated in (dict(enumerate(names)), names):
        assert names_of({"names": str(stated)}) == names
    assert names_of({"names": "{0: 'cut"}) == names_of() == [None] * 3
    (tmp_path / "labels.txt").write_text("x\n\nz\n")
    assert names_of({"names": str(names)}, labels=tmp_path / "labels.txt") == ["x", "", "z"]
