"""Checks and times `stoker serve` on loopback with h2load: python -m bench.serving DEVICE [DETECTOR FOLDER]

It times one client with a small tensor, in each protocol, beside the same run in a process. With a detector, it then
posts the first JPEG file of FOLDER from many clients, beside `stoker detect` on links to that file.
"""

import contextlib
import json
import re
import struct
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench import detecting
from bench.cases import BUILD

SECONDS, ELEMENTS, CLIENTS = 3, 16, (1, 16, 64, 128)
SMALL = (
    f'<ir_version: 10, opset_import: ["": 21]> m (float[1, {ELEMENTS}] x) => (float[1, {ELEMENTS}] y) {{y = Neg(x)}}'
)


class Server:
    def __init__(self, folder: Path, ports: list[str]) -> None:
        self.folder = folder
        self.http, self.grpc = (f"http://127.0.0.1:{port}" for port in ports)

    def call(self, path: str, body: bytes | None = None) -> Any:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.http + path, body) as reply:
            return json.load(reply)

    def load(self, url: str, body: bytes, *options: str) -> tuple[float, float, float]:
        """Gives the requests a second, and their median and 99th percentile in microseconds."""
        data, log = self.folder / ".body", self.folder / ".log"
        data.write_bytes(body)
        log.unlink(missing_ok=True)
        command = ["h2load", f"-D{SECONDS}", "--warm-up-time=1", f"--data={data}", f"--log-file={log}", *options, url]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        starts, statuses, times = np.loadtxt(log, ndmin=2).T
        if any(statuses != 200) or any(
            m["inference_stats"]["fail"]["count"] for m in self.call("/v2/models/stats")["model_stats"]
        ):
            sys.exit(f"a request to {url} failed")
        return (
            1e6 * len(times) / ((starts + times).max() - starts.min()),
            float(np.median(times)),
            float(np.quantile(times, 0.99)),
        )


@contextlib.contextmanager
def serving(model: Path, *options: str) -> Iterator[Server]:
    """Serves a model as "m"."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.onnx").symlink_to(model.resolve())
        command = [str(BUILD / "stoker"), "serve", folder, "--port=0", "--grpc-port=0", *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                log = ""
                while process.stderr and "ready" not in log and (line := process.stderr.readline()):
                    log += line
                if "stoker: ready" not in log:
                    sys.exit(log)
                yield Server(Path(folder), re.findall(r"127\.0\.0\.1:(\d+)", log))
            finally:
                process.terminate()


def field(number: int, content: bytes) -> bytes:
    """Of Protocol Buffers, with fewer than 128 bytes."""
    return bytes([number << 3 | 2, len(content)]) + content


def time_tensors(device: str, model: Path) -> None:
    onnx.save(onnx.parser.parse_model(SMALL), model)
    command = [str(BUILD / "stoker"), "bench", str(model), device, "--io=host", "--json"]
    alone = 1000 * json.loads(subprocess.check_output(command))["median_ms"]
    x = np.arange(ELEMENTS, dtype=np.float32) / 3
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, ELEMENTS]}
    text = json.dumps({"inputs": [tensor | {"data": x.tolist()}]}).encode()
    sized = tensor | {"parameters": {"binary_data_size": x.nbytes}}
    head = json.dumps({"inputs": [sized], "parameters": {"binary_data_output": True}}).encode()
    described = field(1, b"x") + field(2, b"FP32") + field(3, bytes([1, ELEMENTS]))
    message = field(1, b"m") + field(5, described) + field(7, x.tobytes())
    with serving(model, device) as server:
        if not np.array_equal(np.float32(server.call("/v2/models/m/infer", text)["outputs"][0]["data"]), -x):
            sys.exit("the reply is wrong")
        infer, method = f"{server.http}/v2/models/m/infer", f"{server.grpc}/inference.GRPCInferenceService/ModelInfer"
        ways = {
            "HTTP, JSON": (infer, text, ["--h1"]),
            "HTTP, binary": (infer, head + x.tobytes(), ["--h1", f"-HInference-Header-Content-Length: {len(head)}"]),
            "gRPC": (method, struct.pack(">BI", 0, len(message)) + message, ["-Hcontent-type: application/grpc"]),
        }
        print(f"The run alone takes {alone:.1f} us.\n")
        print("| One client | Median, us | p99, us | Added, us |\n|---|---|---|---|")
        for title, (url, body, options) in ways.items():
            _, median, p99 = server.load(url, body, *options)
            print(f"| {title} | {median:.0f} | {p99:.0f} | {median - alone:.0f} |", flush=True)


def time_pictures(device: str, model: str, picture: Path, links: Path) -> None:
    options = (device, "--precision=fp16")
    command = detecting.detect(model, picture, detecting.DEFAULT_SCORE, "--device=cpu")
    wanted = json.loads(subprocess.check_output(command))["detections"]
    score = wanted[detecting.USUAL_BOXES]["score"] if len(wanted) > detecting.USUAL_BOXES else detecting.DEFAULT_SCORE
    copies = 200 if device.endswith("cpu") else detecting.DEFAULT_COPIES
    for i in range(copies):
        (links / f"{i:07}.jpg").symlink_to(picture)
    own_rate, _ = detecting.run_folder(detecting.detect(model, links, score, *options), copies)
    print(f"\n`stoker detect` takes {own_rate:,.0f} pictures a second.\n")
    print("| Clients | Pictures a second | Of that rate | Median, ms | p99, ms |\n|---|---|---|---|---|")
    with serving(Path(model), *options, "--task=detect", f"--score={score}") as server:
        detecting.check(server.call("/v2/models/m/detect", picture.read_bytes())["detections"], wanted, "served")
        for clients in CLIENTS[: 2 if device.endswith("cpu") else None]:
            threads = f"-t{(clients + 31) // 32}"
            rate, median, p99 = server.load(
                f"{server.http}/v2/models/m/detect", picture.read_bytes(), "--h1", f"-c{clients}", threads
            )
            print(
                f"| {clients} | {rate:,.0f} | {rate / own_rate:.0%} | {median / 1e3:.2f} | {p99 / 1e3:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    if len(sys.argv) not in (2, 4):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        time_tensors(f"--device={sys.argv[1]}", Path(scratch, "small.onnx"))
        if len(sys.argv) == 4:
            time_pictures(
                f"--device={sys.argv[1]}", sys.argv[2], min(Path(sys.argv[3]).resolve().glob("*.jpg")), Path(scratch)
            )
