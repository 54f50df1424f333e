"""The server's page, in a real browser."""

import contextlib
import re

import pytest

import serving
import vision
from browser import Browser
from serving import ONES, Server, eventually

SCRIPT, IMAGE = "<script>", "<img src=x onerror=alert(1)>"
PICTURE = vision.jpeg(vision.scene(320, 200))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("profile"))) as opened:
        yield opened


def test_it_shows_models_rates_and_boxes_and_names_stay_text(browser, tmp_path):
    files = {f"{SCRIPT}.onnx": vision.seeing_detector(), f"{SCRIPT}.pbtxt": serving.parameters(labels="names.txt")}
    files |= {"names.txt": f"{SCRIPT}a\n{SCRIPT}b\n{IMAGE}", "add.onnx": serving.adder(), f"{IMAGE}.onnx": "?"}
    with Server(tmp_path, files=files) as server:
        browser.events.clear()
        browser.send("Page.navigate", url=f"http://{server.url}/")
        table = browser.text_with("#models", "x FP32 [-1, 3, 32, 64]")
        assert all(text in table for text in (SCRIPT, IMAGE, "version 1 on cpu"))
        eventually(
            lambda: (
                server.infer("add", x=ONES)
                and re.search(r"\n\s*[1-9]\d*\t[\d.]+\t1\.0\t0$", browser.text_with("#models", "add"))
            )
        )

        expected = server.call("/v2/models/%3Cscript%3E/detect", PICTURE).json["detections"]
        browser.drop(IMAGE, PICTURE)
        assert browser.text_with("#verdict", "found") == f"{IMAGE}: {len(expected)} found"
        listed = browser.evaluate("[...document.querySelectorAll('#findings li')].map(li => li.firstChild.textContent)")
        assert listed == [each["label"] for each in expected]
        assert {SCRIPT + "a", IMAGE} <= set(listed)
        # The best box is drawn last, in the colour of its entry.
        x1, y1, _, y2 = expected[0]["box"]
        drawn, own = browser.evaluate(f"""{{
            const canvas = document.querySelector('canvas'), scale = canvas.width / 320;
            const [r, g, b] = canvas.getContext('2d').getImageData({x1} * scale, {(y1 + y2) / 2} * scale, 1, 1).data;
            [`rgb(${{r}}, ${{g}}, ${{b}})`, getComputedStyle(document.querySelector('#findings li')).borderLeftColor]
        }}""")
        assert drawn == own
        assert browser.evaluate("document.querySelectorAll('script, img').length") == 1
        assert not browser.seen("Runtime.exceptionThrown") + browser.seen("Log.entryAdded")
        requested = {each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")}
        assert all(url.startswith(f"http://{server.url}/") for url in requested)

        browser.drop("cut.jpg", PICTURE[:999])
        browser.text_with("#verdict", "cut.jpg: the JPEG data ends early")


def test_it_asks_for_the_token(browser, tmp_path):
    with Server(tmp_path, files={"m.onnx": vision.colour_classifier()}, env={"STOKER_TOKEN": "s3cret"}) as server:
        browser.send("Page.navigate", url=f"http://{server.url}/")
        browser.text_with("#state", "Enter the server's token")
        browser.evaluate("document.querySelector('#token').value = 's3cret'")
        browser.text_with("#model", "m 1 (classify)")
        browser.drop("blue.jpg", vision.plain_jpeg("blue"))
        assert browser.text_with("#findings", "class").startswith("class 2")


def test_another_origin_in_a_browser_runs_nothing(browser, tmp_path):
    with Server(tmp_path / "a", files={"m.onnx": serving.adder()}) as server, Server(tmp_path / "b") as other:
        browser.send("Page.navigate", url=f"http://{other.url}/v2")  # which has no policy of its own to stop it
        browser.text_with("body", "stoker")
        request = f"{{method: 'POST', mode: 'no-cors', body: {serving.json_request(x=ONES).decode()!r}}}"
        assert (
            browser.evaluate(f"fetch('http://{server.url}/v2/models/m/infer', {request}).then(r => r.type)") == "opaque"
        )
        assert server.statistics("m")["last_inference"] == 0
