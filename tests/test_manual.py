"""The manual's examples run as they are written, on small models with their names, and its links lead somewhere."""

import re
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

import binding
import serving
import vision
from graphs import Case

PAGES = {path.name: path for path in (binding.ROOT / "README.md", *sorted(binding.ROOT.glob("docs/*.md")))}
PICTURE = vision.plain_jpeg("gray")
# Only the time that trtexec takes is changed.
SHELL = f"""set -e -o pipefail
stoker() {{ "{binding.BUILD}/stoker" "$@" $([[ $1 == trtexec ]] && echo --duration=0 --warmUp=0); }}
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def pooling(shape, name):
    return serving.parse_model(f"(float[{shape}] {name}) => (float[n, 3, 1, 1] y)", f"y = GlobalAveragePool({name})")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """Commands see no GPU there, not even the emulator."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("STOKER_EMULATE_ARCH", "0")
    layers = "a = Conv(x, V); b = Relu(a); c = Conv(b, W); d = Relu(c); e = Conv(d, U); GlobalAveragePool(e)"
    classifier = Case(layers, x=(1, 3, 16, 16), V=(32, 3, 3, 3), W=(32, 32, 3, 3), U=(3, 32, 1, 1)).model()
    two_boxes = np.zeros((1, 10, 6))
    two_boxes[0, :2] = [(50, 10, 90, 60, 0.5, 1), (8, 16, 40, 48, 0.75, 0)]
    quantised = "q = QuantizeLinear(x, S); d = DequantizeLinear(q, S); w = DequantizeLinear(W, S); MatMul(d, w)"
    files = {
        "model.onnx": pooling("batch, 3, 640, 640", "images"),
        "model_qdq.onnx": Case(quantised, x=(1, 4), S=0.1, W=np.ones((4, 4), np.int8)).model(),
        "yolo11n.onnx": vision.detector_giving(two_boxes),
        "yolox_nano.onnx": vision.detector_giving(np.full((1, 126, 8), 0.9)),
    }
    files |= dict.fromkeys(("resnet50.onnx", "squeezenet.onnx"), classifier)
    files |= dict.fromkeys(("coco.txt", "imagenet.txt"), "a\nb\nc\n")
    serving.write_files(".", files | dict.fromkeys(("a.jpg", "b.jpg", "cat.jpg", "photos/a.jpg"), PICTURE))


# The other pages' commands need TensorRT or a plugin, or are those of make.
@pytest.mark.parametrize("page", ["README.md", "command.md", "engines.md", "pictures.md", "quantising.md", "shapes.md"])
def test_commands(page):
    np.save("x.npy", np.ones((1, 3, 640, 640), np.float32))
    with Path("x.bin").open("wb") as zeros:
        zeros.truncate(4 * 3 * 640 * 640 * 4)
    if page == "shapes.md":
        serving.write_files(".", {"model.onnx": pooling("batch, 3, 8, width", "x")})
    script = re.sub(r"(?m)^(make|stoker serve) .*", "", "".join(blocks(page, "sh")))
    assert "stoker " in script
    subprocess.run(["bash", "-c", SHELL + script], check=True)


def test_the_servers_commands():
    command, request = blocks("serving.md", "sh")[0].splitlines()
    files = {"yolox_nano.onnx": Path("yolox_nano.onnx").read_bytes()}
    with serving.Server(*command.split()[2:], files=files) as server:
        curl = [*request.replace("8000", str(server.port)).split(), "--noproxy", "*"]
        assert b'"box"' in subprocess.check_output(curl)


@pytest.mark.parametrize("page", ["README.md", "python.md"])
def test_python(page, monkeypatch):
    monkeypatch.delenv("STOKER_EMULATE_ARCH")  # this process may already be using it
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    serving.write_files(
        ".", {"model.onnx": pooling("1, 3, 2, 2", "images"), "m.onnx": pooling("batch, 3, 2, 2", "input")}
    )
    names = {"x": np.ones((1, 3, 2, 2), np.float32), "cv2": cv2, "jpeg_bytes": PICTURE}
    names["png_bytes"] = cv2.imencode(".png", cv2.imread("a.jpg"))[1].tobytes()
    exec("".join(blocks(page, "python")), names)
    assert names["outputs"]["y"].ravel().tolist() == [1, 1, 1]
    assert names["found"][0]["detections"]


AROUND = """#include <stdio.h>
#include <stoker.h>
int main(void) {
static char bytes[1 << 16];
const stoker_picture jpeg = {bytes, fread(bytes, 1, sizeof bytes, stdin)};
%s}"""


@pytest.mark.parametrize(
    ("page", "around", "printed"),
    [("README.md", AROUND, b"2 boxes\n"), ("pictures.md", "%s", b"class 0 scores 0.75\nclass 1 scores 0.50\n")],
    ids=["README.md", "pictures.md"],
)
def test_c(page, around, printed):
    Path("example.c").write_text(around % blocks(page, "c")[0])
    library = [f"-I{binding.ROOT}/include", f"-L{binding.BUILD}", f"-Wl,-rpath,{binding.BUILD}", "-lstoker"]
    subprocess.run(["cc", "-Wall", "-Werror", "example.c", "-o", "example", *library], check=True)
    assert subprocess.check_output(["./example", "yolo11n.onnx"], input=PICTURE) == printed


def test_every_option_of_the_help_is_in_the_manual(cli):
    manual = "".join(path.read_text() for path in PAGES.values())
    commands = re.findall(r"^  (\w+) ", cli("--help").stdout, re.MULTILINE)
    options = {
        option
        for command in commands
        for option in re.findall(r"^  (?:-\w, )?(--[\w-]+)", cli(command, "--help").stdout, re.MULTILINE)
    }
    assert len(options) > 50
    assert [option for option in options if option not in manual] == []


def test_links():
    def anchors(path):
        return [
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            for title in re.findall(r"(?m)^#+ (.*)", path.read_text())
        ]

    for page in PAGES.values():
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {name}#{anchor}"
