"""Headless Chromium, driven through its DevTools protocol over a pair of pipes. It can resolve no name."""

import base64
import itertools
import json
import os
import shutil
import subprocess

import pytest

from serving import PATIENCE, eventually

FLAGS = [
    "--no-sandbox",  # which root cannot have
    "--disable-gpu",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
    "--window-size=1200,1100",
]


class Browser:
    def __init__(self, profile):
        program = shutil.which("chromium-headless-shell")
        if not program:
            pytest.skip("the page's tests need chromium-headless-shell")
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >&2', "sh", program, *FLAGS, f"--user-data-dir={profile}"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self.numbers, self.events, self.unread, self.session = itertools.count(), [], b"", {}
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Network", "Runtime", "Log"):
            self.send(f"{domain}.enable")

    def close(self):
        self.session = {}
        self.send("Browser.close")
        self.process.communicate(timeout=PATIENCE)

    def send(self, method, **parameters):
        number = next(self.numbers)
        self.process.stdin.write(
            json.dumps({"id": number, "method": method, "params": parameters} | self.session).encode() + b"\0"
        )
        self.process.stdin.flush()
        while True:
            while b"\0" not in self.unread:
                more = self.process.stdout.read1()
                assert more, "the browser has ended"
                self.unread += more
            text, self.unread = self.unread.split(b"\0", 1)
            if (message := json.loads(text)).get("id") == number:
                return message["result"]
            self.events.append(message)

    def evaluate(self, script):
        outcome = self.send("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in outcome, outcome
        return outcome["result"].get("value")

    def text_with(self, selector, wanted):
        """Waits until an element's text holds `wanted`."""
        script = f"document.querySelector({selector!r})?.innerText ?? ''"
        return eventually(lambda: wanted in (text := self.evaluate(script)) and text)

    def drop(self, name, data):
        self.evaluate(f"""{{
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([Uint8Array.fromBase64({base64.b64encode(data).decode()!r})], {name!r}));
            document.querySelector('#drop').dispatchEvent(new DragEvent('drop', {{dataTransfer, bubbles: true}}));
        }}""")

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])
