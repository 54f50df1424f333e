"""A server of the tests' own on free ports of loopback, plain clients for it, and the small models that it serves."""

import http.client
import json
import os
import re
import signal
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import grpc
import numpy as np
import onnx
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype

import binding

ODD_PLUGIN = f"--plugin={binding.BUILD / 'programs/odd_plugin.so'}"
PATIENCE = 300  # seconds; only a test that fails waits so long


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def parse_model(signature, body, constants=""):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21, "odd": 1]> m {signature} {constants} {{{body}}}'
    )


def adder(amount=1, shape="n, 4"):
    return parse_model(f"(float[{shape}] x) => (float[{shape}] y)", "y = Add(x, k)", f"<float k = {{{amount}}}>")


def table():
    """Ten times each index, which must be below 5."""
    return parse_model("(int64[n] x) => (float[n] y)", "y = Gather(t, x)", "<float[5] t = {0, 10, 20, 30, 40}>")


def write_files(folder, files):
    """By path: models, texts or bytes."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content.SerializeToString() if isinstance(content, onnx.ModelProto) else content
        path.write_bytes(data.encode() if isinstance(data, str) else data)


def parameters(**values):
    """As a configuration spells them."""
    return "".join(
        f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n' for key, value in values.items()
    )


def gate(rows):
    """A configuration under which nothing runs until so many rows are waiting."""
    return f"max_batch_size: {rows} dynamic_batching {{ max_queue_delay_microseconds: {PATIENCE}000000 }}"


def stalling(pipe):
    """A model of odd_plugin.c's that adds 2, and whose build for a new shape waits while `pipe` is held."""
    return parse_model("(uint8[n] x) => (uint8[n] y)", f'y = odd.Stall<pipe = "{pipe}">(x)')


def json_request(**inputs):
    listed = [
        {"name": name, "datatype": np_to_triton_dtype(array.dtype), "shape": array.shape, "data": array.tolist()}
        for name, array in inputs.items()
    ]
    return json.dumps({"inputs": listed}).encode()


def grpc_request(model, **inputs):
    request = service_pb2.ModelInferRequest(model_name=model)
    for name, array in inputs.items():
        request.inputs.add(name=name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        request.raw_input_contents.append(array.tobytes())
    return request


def http_bytes(path, body, **headers):
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n{lines}\r\n".encode() + body


def grpc_bytes(request, method="ModelInfer", compressed=False, times=1, **more):
    """All that a new connection sends for one call, with the headers as literals of HPACK."""

    def frame(kind, flags, stream, payload):
        return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload

    headers = {":method": "POST", ":scheme": "http", ":authority": "localhost"}
    headers |= {":path": f"/inference.GRPCInferenceService/{method}", "content-type": "application/grpc"}
    headers |= {name.replace("_", "-"): value for name, value in more.items()}
    block = b"".join(bytes([0, len(k), *k.encode(), len(v), *v.encode()]) for k, v in headers.items())
    message = struct.pack(">BI", compressed, request.ByteSize()) + request.SerializeToString()
    frames = frame(4, 0, 0, b"") + frame(1, 4, 1, block) + frame(0, 1, 1, message * times)
    return b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frames


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def data(self):
        assert self.status == 200, self.body
        return self.json["outputs"][0]["data"]

    def assert_refused(self, status, message):
        assert (self.status, message in self.json["error"]) == (status, True), self.body


class Server:
    """On leaving a `with`, it must stop on SIGTERM with status 0, which under the sanitizers also means no leak."""

    def __init__(self, folder, *options, files=None, device="cpu", env=None):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        write_files(folder, files or {})
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        command = [binding.BUILD / "stoker", "serve", folder, "--port=0", "--grpc-port=0", f"--device={device}"]
        self.process = subprocess.Popen(
            [*command, "--threads=1", *options], stderr=self.errors, env=os.environ | (env or {})
        )
        self.await_log(r"stoker: (not )?ready")
        self.port, self.grpc_port = map(int, re.search(r":(\d+), and for gRPC on \S+:(\d+)", self.log).groups())
        self.url, self.grpc_url = f"127.0.0.1:{self.port}", f"127.0.0.1:{self.grpc_port}"
        self.channel = grpc.insecure_channel(self.grpc_url, [("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)])
        self.stub = service_pb2_grpc.GRPCInferenceServiceStub(self.channel)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.channel.close()
        if kind or "stopping" not in self.log:
            self.process.send_signal(signal.SIGKILL if kind else signal.SIGTERM)
        status = self.process.wait(PATIENCE)
        print(self.log)
        assert kind or status == 0

    @property
    def log(self):
        return os.pread(self.errors.fileno(), 1 << 20, 0).decode(errors="replace")

    def await_log(self, pattern):
        eventually(lambda: self.process.poll() is not None or re.search(pattern, self.log))
        assert re.search(pattern, self.log), self.log

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def call(self, path, body=None, connection=None, **headers):
        """A GET, or with a body a POST."""
        own = connection or self.connect()
        own.request("GET" if body is None else "POST", path, body, {k.replace("_", "-"): v for k, v in headers.items()})
        reply = Reply(own.getresponse())
        if not connection:
            own.close()
        return reply

    def infer(self, model, connection=None, **inputs):
        return self.call(f"/v2/models/{model}/infer", json_request(**inputs), connection)

    def start_infer(self, model, **inputs):
        """Gives a function that waits for the reply."""
        connection = self.connect()
        connection.request("POST", f"/v2/models/{model}/infer", json_request(**inputs))
        return lambda: (Reply(connection.getresponse()), connection.close())[0]

    def index(self):
        return self.call("/v2/repository/index", b"").json

    def statistics(self, model):
        return self.call(f"/v2/models/{model}/stats").json["model_stats"][0]

    def metric(self, name):
        """Summed over the models."""
        return sum(
            map(float, re.findall(rf"^stoker_{name}(?:{{.*}})? (.*)", self.call("/metrics").body.decode(), re.M))
        )

    def figure(self, file, name):
        """One of the kernel's about the process."""
        return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{self.process.pid}/{file}").read_text())[1])

    def footprint(self):
        """Resident bytes and open descriptors."""
        own = Path(f"/proc/{self.process.pid}")
        return int((own / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE"), len(
            list((own / "fd").iterdir())
        )


ONES = np.ones((1, 4), np.float32)
TRITON_CONFIG = """\ufeff# As Triton's users write them.
name: "m"
platform: 'onnxruntime_' "onnx"
max_batch_size : 4
input [ { name: "x", data_type: TYPE_FP32, dims: [ 4 ] } ]
instance_group [ { count: 2 kind: KIND_GPU }, { } ]
dynamic_batching < preferred_batch_size: [2, 4]; max_queue_delay_microseconds: 100 >
version_policy: { specific: { versions: [1, 10] } }
optimization { execution_accelerators { gpu_execution_accelerator : [ { name : "tensorrt" } ] } }
parameters { key: "intra_op_thread_count" value: { string_value: "0" } }
default_model_filename: "caf\\303\\251.onnx"
""".replace("\n", "\r\n")
