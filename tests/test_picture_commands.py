"""`stoker detect` and `stoker classify` as a user meets them: paths, output, drawings, options and exit statuses."""

import json
import os
import pty
import re
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import binding
import vision
from vision import jpeg, plain_jpeg

GREY = plain_jpeg("grey", (384, 256))


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """Each test runs in a folder with two models. The detector always finds a cat and a dog."""
    monkeypatch.chdir(tmp_path)
    output = np.zeros((1, 10, 6))
    output[0, :2] = [(50, 10, 90, 60, 0.5, 1), (8, 16, 40, 48, 0.75, 0)]
    onnx.save(vision.detector_giving(output, metadata={"names": "{0: 'cat', 1: 'perro \"ñ\"'}"}), "detector.onnx")
    onnx.save(vision.colour_classifier(), "classifier.onnx")


@pytest.fixture
def detect(cli):
    return lambda *arguments, **keywords: cli("detect", "detector.onnx", "--device=cpu", *arguments, **keywords)


@pytest.fixture
def classify(cli):
    return lambda *arguments, **keywords: cli("classify", "classifier.onnx", "--device=cpu", *arguments, **keywords)


def write(*names, data=GREY):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def files_of(result):
    return [line["file"] for line in lines(result)]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_detect_writes_a_json_line_with_the_best_box_first(detect):
    write("a.jpg")
    result = detect("a.jpg")
    cat = {"class": 0, "label": "cat", "score": 0.75, "box": [32, 64, 160, 192]}
    dog = {"class": 1, "label": 'perro "ñ"', "score": 0.5, "box": [200, 40, 360, 240]}
    assert lines(result) == [{"file": "a.jpg", "width": 384, "height": 256, "detections": [cat, dog]}]
    assert result.stderr == ""
    assert lines(detect("a.jpg", "--score", 0.6))[0]["detections"] == [cat]
    assert lines(detect("a.jpg", "--score", 0.9))[0]["detections"] == []
    assert lines(detect("a.jpg", "--max-detections", 1))[0]["dropped"] == 1


def test_classify_passes_its_options_on(classify):
    data = plain_jpeg((200, 100, 40))
    write("a.jpg", data=data)
    Path("names.txt").write_text("x\ny\nz\n")
    options = ["--top=2", "--labels=names.txt", "--channels=BGR", "--mean=1, 2, 90", "--scale=1/50", "--crop=0.8"]
    odds = np.exp((vision.pillow_pixels(data)[0, 0, ::-1] - [1.0, 2, 90]) / 50)
    scores = [pytest.approx(score, abs=1e-5) for score in odds / odds.sum()]
    assert lines(classify("a.jpg", *options))[0]["classes"] == [
        {"class": 2, "label": "z", "score": scores[2]},
        {"class": 1, "label": "y", "score": scores[1]},
    ]
    assert [found["label"] for found in lines(classify("a.jpg"))[0]["classes"]] == [None] * 3


def test_a_long_folder_comes_out_in_order_with_each_pictures_own_result(cli, device):
    count = 700 if device == "cpu" else 70
    for i in range(count):
        write(f"many/{i:03}.jpg", data=plain_jpeg(("red", "lime", "blue")[i % 3], (16 + i % 50, 16)))
    found = lines(cli("classify", "classifier.onnx", "many", "--device", device))
    assert [(line["file"], line["width"], line["classes"][0]["class"]) for line in found] == [
        (f"many/{i:03}.jpg", 16 + i % 50, i % 3) for i in range(count)
    ]


def test_folders_are_searched_by_name_and_paths_keep_their_order(detect):
    wanted = ["p/A.JPG", 'p/b "é"\n.jpeg', "p/e.png", "p/f.WebP", "p/sub/c.jpg", "p/z.jfif"]
    write(*wanted, "p/._A.JPG", "p/.thumbnails/d.jpg", "p/notes.txt", "p/e.heic", "unnamed")
    Path("p/sub/loop").symlink_to("..")
    os.mkfifo("p/pipe.jpg")
    result = detect("unnamed", "p/", "p/A.JPG")
    assert files_of(result) == ["unnamed", *wanted, "p/A.JPG"]
    assert result.stderr == "stoker: p/: passing over 1 picture that is not JPEG, PNG or WebP\n"


NAMES = ["a.jpg", "my photos/café.JPG", " b.jpg ", "p"]
LISTS = {
    "plain": "{}\n{}\n{}\n{}\n",
    "windows": "\ufeff{}\r\n{}\r\n{}\r\n{}",
    "empty rows": "\n{}\n\r\n \t\n{}\r{}\n{}\n\n",
    "blanks and quotes": '  {}\t\n"{}"\r\n{}\n"{}" \n',
}


@pytest.mark.parametrize("text", LISTS.values(), ids=LISTS)
def test_a_list_on_standard_input_as_people_save_it(detect, text):
    write(*NAMES[:3], "p/c.jpg")
    Path("list.txt").write_bytes(text.format(*NAMES).encode())
    for options in ([], ["--draw", "out"]):
        with Path("list.txt").open("rb") as listed:
            assert files_of(detect("p", "-", "a.jpg", *options, stdin=listed)) == [
                "p/c.jpg",
                *NAMES[:3],
                "p/c.jpg",
                "a.jpg",
            ]


def test_a_list_from_windows_has_backslashes(detect):
    write("p/c.jpg", "a\\b.jpg")
    assert files_of(detect("-", input='p\\c.jpg\r\n".\\p\\c.jpg"\r\na\\b.jpg\r\n')) == [
        "p/c.jpg",
        "./p/c.jpg",
        "a\\b.jpg",
    ]


@pytest.mark.parametrize("content", [GREY, "a.jpg\n".encode("utf-16"), b"a.jpg\0", b"x" * 5000], ids=range(4))
def test_standard_input_that_is_no_list_is_one_error(detect, content):
    Path("list.txt").write_bytes(content)
    with Path("list.txt").open("rb") as listed:
        (line,) = lines(detect("-", stdin=listed, status=1))
    assert line == {"file": "-", "error": "standard input is not a list of paths; give one a line, in UTF-8"}
    assert detect("-", stdin=subprocess.DEVNULL).stdout == ""


def streaming(device="cpu", **keywords):
    command = [binding.BUILD / "stoker", "classify", "classifier.onnx", "-", "--device", device]
    return subprocess.Popen(command, stdin=subprocess.PIPE, **({"stdout": subprocess.PIPE} | keywords))


def test_each_path_is_answered_before_the_next_is_written():
    with streaming() as process:
        for i, colour in enumerate(["red", "lime", "blue"]):
            write(f"{i}.jpg", data=plain_jpeg(colour))
            os.write(process.stdin.fileno(), f"{i}.jpg\n".encode())
            assert json.loads(process.stdout.readline())["classes"][0]["class"] == i
    assert process.returncode == 0


def test_a_full_output_ends_the_command_though_its_input_stays_open():
    write("a.jpg")
    with Path("/dev/full").open("wb") as full, streaming(stdout=full, stderr=subprocess.PIPE) as process:
        os.write(process.stdin.fileno(), b"a.jpg\n")
        assert b"cannot write to standard output" in process.stderr.read()
    assert process.returncode == 1


@pytest.mark.heavy
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="the sanitizer holds freed memory back")
def test_memory_after_100000_files_is_what_it_was_after_10000(device):
    """One in ten fails."""
    onnx.save(vision.make_model([("GlobalAveragePool", ["x"], "y")], ("batch", 3, 4, 4)), "classifier.onnx")
    for i in range(10):
        write(f"{i}.jpg", data=plain_jpeg("red", (8 + i, 16))[: None if i else 200])
    paths = "".join(f"{i % 10}.jpg\n" for i in range(1000)).encode()

    def after(thousands):
        for _ in range(thousands):
            os.write(process.stdin.fileno(), paths)
            assert sum(b"error" in process.stdout.readline() for _ in range(1000)) == 100
        resident = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * resource.getpagesize()
        return resident, len(list(Path(f"/proc/{process.pid}/fd").iterdir()))

    with streaming(device, stderr=subprocess.DEVNULL) as process:
        early, late = after(10), after(90)
    assert process.returncode == 1
    assert late[0] - early[0] < 1 << 20
    assert late[1] == early[1]


def test_files_beyond_a_chunks_room_keep_their_order(classify):
    for i, colour in enumerate(["red", "lime", "blue"]):
        write(f"{i}.jpg", data=plain_jpeg(colour))
        os.truncate(f"{i}.jpg", (25 << 20) + i)
    found = lines(classify(*[f"{i % 3}.jpg" for i in range(14)]))
    assert [line["classes"][0]["class"] for line in found] == [i % 3 for i in range(14)]


def test_a_name_that_is_not_utf8_still_gives_json(detect):
    write(os.fsdecode(b"p/caf\xe9.jpg"))
    assert files_of(detect("p", "--draw", "out")) == ["p/caf\ufffd.jpg"]
    assert [os.fsencode(path) for path in Path("out").iterdir()] == [b"out/caf\xe9.jpg"]


def test_a_picture_can_come_through_a_pipe(detect):
    write("a.jpg", data=jpeg(vision.scene(900, 700)))
    with subprocess.Popen(["cat", "a.jpg"], stdout=subprocess.PIPE) as source:
        assert lines(detect("/dev/stdin", stdin=source.stdout))[0]["width"] == 900


def test_each_bad_path_fails_alone_with_its_cause(detect):
    write("good.jpg", "huge.jpg")
    write("cut.jpg", data=GREY[:800])
    write("empty.jpg", "nothing/notes.txt", data=b"")
    os.truncate("huge.jpg", 1 << 30)
    errors = {
        "cut.jpg": "the JPEG data ends early",
        "missing.jpg": "No such file or directory",
        "empty.jpg": "the file is empty",
        "nothing": "the folder holds no JPEG, PNG or WebP files",
        "huge.jpg": "the file is larger than 512 MiB",
    }
    result = detect("good.jpg", *errors, "good.jpg", "--draw", "out", status=1)
    first, *failed, last = lines(result)
    assert failed == [{"file": name, "error": error} for name, error in errors.items()]
    assert first["detections"] == last["detections"] != []
    assert result.stderr.splitlines() == [f"stoker: {name}: {error}" for name, error in errors.items()]
    assert len(list(Path("out").iterdir())) == 2


@pytest.mark.parametrize(
    "option",
    [
        *("--head=yolo", "--score=50", "--iou=nan", "--top=3", "--mean=0,5", "--mean=1,2,3,4", "--mean=1,", "--mean="),
        *("--scale=1/0", "--scale=1/", "--crop=0", "--crop=224", "--crop=0.9 --fit=stretch", "--draw="),
    ],
)
def test_a_wrong_option_is_wrong_usage(detect, option):
    result = detect("a.jpg", *option.split(), status=2)
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
    assert option.split("=")[0] in result.stderr


def test_a_model_that_is_refused_leaves_nothing_behind(detect):
    write("a.jpg")
    result = detect("a.jpg", "--head=yolov8", "--draw=out", status=1)
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
    assert not Path("out").exists()


def test_a_terminal_gets_a_progress_bar_and_a_table(detect):
    write("p/a.jpg", "p/b.jpg")
    ours, theirs = pty.openpty()
    detect("p", stdout=theirs, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    assert "Detecting" in shown
    assert re.search(r"p/b\.jpg +cat +0\.750 +32 +64 +160 +192\r\n +perro \"ñ\" +0\.500 +200 +40 +360 +240", shown)
    assert "2 pictures in" in shown


def test_a_drawing_is_the_upright_picture_with_labelled_boxes(detect):
    exif = Image.Exif()
    exif[0x112] = 6
    write("a.jpg", data=jpeg(Image.new("RGB", (256, 384), "grey"), exif=exif))
    assert lines(detect("a.jpg", "--draw", "new/out/"))[0]["drawing"] == "new/out/a.jpg"
    pixels = np.int32(vision.pillow_pixels(Path("new/out/a.jpg").read_bytes()))
    painted = np.abs(pixels - 128).max(2) > 40
    assert painted.shape == (256, 384)
    for left, top, right, bottom in [(32, 64, 160, 192), (200, 40, 360, 240)]:
        assert painted[[top, bottom - 1], left:right].all()
        assert painted[top:bottom, [left, right - 1]].all()
        assert not painted[top + 4 : bottom - 4, left + 4 : right - 4].any()
        assert (pixels[top - 16 : top, left : left + 50].max(2) < 100).sum() > 30, "there is no text above the box"
    assert np.abs(pixels[100, 32] - pixels[100, 200]).max() > 60, "the classes have one colour"


def test_boxes_and_labels_larger_than_the_picture_are_clipped(detect):
    Path("names.txt").write_text("€𝄞語" * 100 + "\nb\n")
    for size in [(1, 1), (300, 2), (2, 300)]:
        write("a.jpg", data=plain_jpeg("grey", size))
        detect("a.jpg", "--labels=names.txt", "--draw=out")
        with Image.open("out/a.jpg") as drawing:
            assert drawing.size == size


def test_no_two_drawings_share_a_name(detect):
    names = ["p/x.jpg", "p/sub/x.jpg", "q/X.jpg", "r/x", "s/x-3.jpg"]
    for i, name in enumerate(names):
        write(name, data=plain_jpeg("grey", (100 + i, 64)))
    found = lines(detect("p", "q", "r/x", "s", "--draw", "out"))
    drawings = ["out/sub/x.jpg", "out/x.jpg", "out/X-3.jpg", "out/x-4.jpg", "out/x-3-5.jpg"]
    assert [line["drawing"] for line in found] == drawings
    for line in found:
        assert vision.decode(Path(line["drawing"]).read_bytes()).shape[1] == line["width"]


def test_a_second_run_replaces_its_drawings_and_does_not_take_them_for_photos(detect):
    write("a.jpg")
    detect(".", "--draw", "out")
    before = contents()
    assert files_of(detect(".", "--draw", "out", "--score", 0.6)) == ["./a.jpg"]
    assert [path for path, data in contents().items() if data != before[path]] == [Path("out/a.jpg")]


@pytest.mark.parametrize(
    ("path", "folder", "cause"),
    [
        ("p", "p", "the input 'p/a.jpg'"),
        ("p/a.jpg", "link", "the input 'link/a.jpg'"),
        ("drawn/a.jpg", "drawn", "the input 'drawn/a.jpg'"),
        ("p", "album", "'album/a.jpg', which Stoker did not draw"),
        ("p", "detector.onnx", "is a file"),
    ],
)
def test_drawings_never_replace_an_input_or_a_users_file(detect, path, folder, cause):
    write("p/a.jpg", "album/a.jpg")
    Path("link").symlink_to("p")
    detect("p", "--draw", "drawn")
    before = contents()
    assert cause in detect(path, "--draw", folder, status=1).stderr
    assert contents() == before


def test_a_full_disk_leaves_the_earlier_drawing_whole(detect):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    write("a.jpg")
    detect("a.jpg", "--draw", "out")
    before = contents()
    result = detect("a.jpg", "--draw", "out", status=1, preexec_fn=limit_files)
    assert lines(result) == [{"file": "a.jpg", "error": "cannot write 'out/a.jpg': File too large"}]
    assert contents() == before


@pytest.mark.gpu
def test_several_devices_give_one_device_s_results_in_input_order(cli, refused):
    """The same GPU stands for each of them."""
    for i, colour in enumerate(["red", "lime", "blue", "blue", "red", "lime", "red"]):
        write(f"photos/{i}.jpg", data=plain_jpeg(colour, (16 + i, 16)))
    write("photos/3b.jpg", data=b"")
    one, three = (
        lines(cli("classify", "classifier.onnx", "photos", "--device", devices, status=1))
        for devices in ("cuda:0", "cuda:0,0,cuda:0")
    )
    assert [line["classes"][0]["class"] for line in three if "classes" in line] == [0, 1, 2, 2, 0, 1, 0]
    assert three == one
    refused("cuda:99", "classify", "classifier.onnx", "photos", "--device=cuda:0,99")
    for wrong in ("cuda:0,", "cpu,0", "cuda:0,cpu", "cuda:0" + ",0" * 16):
        refused("--device", "classify", "classifier.onnx", "photos", "--device", wrong, status=2)
