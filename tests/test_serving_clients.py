"""Triton's own client, unmodified, against the server: HTTP and gRPC, each synchronous and asynchronous."""

import asyncio
import base64
import inspect
import itertools
import json
import queue
import socket

import grpc
import ml_dtypes
import numpy as np
import onnx
import pytest
import tritonclient.grpc
import tritonclient.grpc.aio
import tritonclient.http
import tritonclient.http.aio
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import serving
import vision
from serving import ONES, Server, parse_model

TYPES = ["bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"]
TYPES += ["bfloat16", "float16", "float32", "float64"]
MODULES = {
    m.__name__.removeprefix("tritonclient."): m
    for m in (tritonclient.http, tritonclient.http.aio, tritonclient.grpc, tritonclient.grpc.aio)
}
PICTURES = [vision.jpeg(vision.scene(80, 50, seed)) for seed in range(3)]


def reverser():
    """Reverses the rows of an input of each type, so that an echo of the request would not pass."""
    names = {
        name: onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name))).lower()
        for name in TYPES
    }
    ports = [", ".join(f"{kind}[n, m] {side}_{name}" for name, kind in names.items()) for side in "xy"]
    body = " ".join(f"y_{name} = Slice(x_{name}, back, far, one, back)" for name in TYPES)
    return parse_model(
        "({}) => ({})".format(*ports), body, "<int64[1] back = {-1}, int64[1] far = {-999}, int64[1] one = {1}>"
    )


def extremes(name):
    if name == "bool":
        return np.array([[True, False, False], [True, True, False]])
    if "int" in name:
        return np.array([[np.iinfo(name).min, np.iinfo(name).max, 0], [1, 2, np.iinfo(name).max - 1]], name)
    limits = ml_dtypes.finfo(name)
    return np.array([[limits.min, limits.smallest_subnormal, -0.0, 1 / 3], [np.nan, np.inf, -np.inf, limits.max]], name)


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def server(request, tmp_path_factory):
    files = {
        "reverse.onnx": reverser(),
        "add/3/model.onnx": serving.adder(),
        "table.onnx": serving.table(),
        "scalar.onnx": parse_model("(float x) => (float y)", "y = Neg(x)"),
        "where.onnx": parse_model("(float[6] x) => (int64[1, k] y)", "y = NonZero(x)"),
        "see.onnx": vision.seeing_detector(),
        "colours.onnx": vision.colour_classifier({"names": "{0: 'red', 1: 'grün', 2: 'blue'}"}),
    }
    with Server(tmp_path_factory.mktemp("models"), "--allow-load", files=files, device=request.param) as running:
        running.device = request.param
        yield running


class Client:
    """Any of the four, with its coroutines waited for and its messages as dicts."""

    def __init__(self, kind, server):
        self.module, self.is_grpc, self.loop = MODULES[kind], "grpc" in kind, asyncio.new_event_loop()

        async def connect():
            return self.module.InferenceServerClient(server.grpc_url if self.is_grpc else server.url)

        self.client = self.loop.run_until_complete(connect())

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            method = getattr(self.client, name)
            if "as_json" in inspect.signature(method).parameters:
                keywords["as_json"] = True
            result = method(*arguments, **keywords)
            return self.loop.run_until_complete(result) if inspect.iscoroutine(result) else result

        return call

    def tensors(self, binary=True, **arrays):
        made = [self.module.InferInput(name, list(a.shape), np_to_triton_dtype(a.dtype)) for name, a in arrays.items()]
        for tensor, array in zip(made, arrays.values(), strict=True):
            as_bytes = binary or array.dtype == "bfloat16"  # which the client does not put in JSON
            tensor.set_data_from_numpy(array, **({} if self.is_grpc else {"binary_data": as_bytes}))
        return made

    def wanted(self, *names, binary=True):
        return [self.module.InferRequestedOutput(n, **({} if self.is_grpc else {"binary_data": binary})) for n in names]

    def assert_refused(self, statuses, message, *arguments, **keywords):
        with pytest.raises(InferenceServerException) as caught:
            self.infer(*arguments, **keywords)
        assert message in caught.value.message()
        assert caught.value.status().removeprefix("StatusCode.") in statuses.split()


@pytest.fixture(params=MODULES)
def client(request, server):
    made = Client(request.param, server)
    yield made
    made.close()
    made.loop.close()


@pytest.mark.parametrize("binary", [True, False])
def test_every_type_keeps_every_bit(client, binary):
    arrays = {f"x_{name}": np.resize(extremes(name), (2, 4)) for name in TYPES}
    outputs = [client.wanted(f"y_{name}", binary=binary or name == "bfloat16")[0] for name in reversed(TYPES)]
    result = client.infer("reverse", client.tensors(binary, **arrays), outputs=outputs)
    for name in TYPES:
        found, expected = result.as_numpy(f"y_{name}"), arrays[f"x_{name}"][:, ::-1]
        assert (found.dtype, found.shape, str(found.tolist())) == (expected.dtype, (2, 4), str(expected.tolist()))


@pytest.mark.parametrize("binary", [True, False])
def test_d1_empty_outputs_and_inputs_are_a_success(client, binary):
    for x in ([0, 1, 0, 0, 2, 3], [0] * 6, [5, 0, 0, 0, 0, 0]):
        result = client.infer(
            "where", client.tensors(binary, x=np.float32(x)), outputs=client.wanted("y", binary=binary)
        )
        np.testing.assert_array_equal(result.as_numpy("y"), np.array(np.nonzero(x)), strict=True)
    assert client.infer("add", client.tensors(binary, x=ONES[:0])).as_numpy("y").shape == (0, 4)


def test_scalars_versions_and_ids(client):
    assert client.infer("scalar", client.tensors(x=np.array(2, np.float32))).as_numpy("y") == -2
    response = client.infer(
        "add", client.tensors(x=ONES), model_version="3", request_id='é "1"', priority=1
    ).get_response()
    fields = ("model_name", "model_version", "id")
    assert [getattr(response, f) if client.is_grpc else response[f] for f in fields] == ["add", "3", 'é "1"']


@pytest.mark.parametrize("method", ["gzip", "deflate"])
def test_a_large_compressed_batch_is_cut_into_runs_and_joined(client, method):
    x = np.arange(4 * 333, dtype=np.float32).reshape(-1, 4)
    keyword = "compression_algorithm" if client.is_grpc else "request_compression_algorithm"
    np.testing.assert_array_equal(client.infer("add", client.tensors(x=x), **{keyword: method}).as_numpy("y"), x + 1)


def test_errors_name_their_cause_and_harm_nothing(client):
    good, invalid, absent = client.tensors(x=ONES), "400 INVALID_ARGUMENT", "404 NOT_FOUND"
    client.assert_refused(absent, "there is no model 'nü%'", "nü%", good)
    client.assert_refused(absent, "serves no version '1'", "add", good, model_version="1")
    client.assert_refused(invalid, "no input 'z'", "add", client.tensors(z=ONES))
    client.assert_refused(invalid, "'x' is missing", "add", [])
    client.assert_refused(invalid, "is float64", "add", client.tensors(x=np.ones((1, 4))))
    client.assert_refused(invalid, "is uint64", "add", client.tensors(x=np.ones((1, 4), np.uint64)))
    client.assert_refused(invalid, "axis 1 must be 4", "add", client.tensors(x=ONES[:, :3]))
    client.assert_refused(invalid, "no output 'z'; it has 'y'", "add", good, outputs=client.wanted("z"))
    client.assert_refused(invalid, "twice", "add", good, outputs=client.wanted("y", "y"))
    client.assert_refused(invalid, "Gather", "table", client.tensors(x=np.int64([9])))
    client.assert_refused(invalid, "sequence", "add", good, sequence_id=7)
    client.assert_refused(invalid, "score cannot be 'true'", "add", good, parameters={"score": True})
    client.assert_refused(invalid, "does not take a picture", "add", client.tensors(x=np.array([b"a"], object)))
    shared = client.tensors(x=ONES)
    shared[0].set_shared_memory("region", 16)
    client.assert_refused(invalid, "shared memory", "add", shared)
    assert client.infer("add", good).as_numpy("y").tolist() == [[2] * 4]


def test_the_classification_extension_ranks_each_row_in_its_own_type(client):
    arrays = {f"x_{name}": np.resize(extremes(name), (2, 4)) for name in TYPES}
    for name, count in zip(TYPES, itertools.cycle((2, 9)), strict=False):
        wanted = [client.module.InferRequestedOutput(f"y_{name}", class_count=count)]
        found = client.infer("reverse", client.tensors(**arrays), outputs=wanted).as_numpy(f"y_{name}")
        for texts, row in zip(found.tolist(), arrays[f"x_{name}"][:, ::-1].tolist(), strict=True):
            order = sorted(range(4), key=lambda i, row=row: (1, 0) if np.isnan(row[i]) else (0, -row[i]))
            assert texts == [f"{row[i]:{'f' if 'float' in name else 'd'}}:{i}".encode() for i in order[:count]]


def test_classes_have_the_models_own_labels_and_pictures_have_theirs_already(client):
    wanted = [client.module.InferRequestedOutput("y", class_count=1)]
    x = np.zeros((1, 3, 16, 16), np.float32)
    x[0, 1] = 1
    (best,) = client.infer("colours", client.tensors(x=x), outputs=wanted).as_numpy("y").ravel()
    assert best.decode().endswith(":1:grün")
    assert client.infer("add", client.tensors(x=ONES[:0]), outputs=wanted).as_numpy("y").shape == (0, 1)
    wanted = [client.module.InferRequestedOutput("scores", class_count=1)]
    pictures = client.tensors(image=np.array(PICTURES[:1], object))
    client.assert_refused("400 INVALID_ARGUMENT", "ranked already", "colours", pictures, outputs=wanted)


def test_health_metadata_configuration_and_statistics(client):
    def numbers(values):
        return list(map(int, values))  # gRPC's JSON has them as strings

    assert [client.is_server_live(), client.is_server_ready(), client.is_model_ready("add", "3")] == [True] * 3
    assert [client.is_model_ready("add", "2"), client.is_model_ready("none")] == [False] * 2
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata = client.get_model_metadata("add")
    assert (metadata["name"], metadata["versions"]) == ("add", ["3"])
    assert [(p["name"], p["datatype"], numbers(p["shape"])) for p in metadata["inputs"] + metadata["outputs"]] == [
        ("x", "FP32", [-1, 4]),
        ("y", "FP32", [-1, 4]),
    ]
    config = client.get_model_config("add")
    config = config.get("config", config)
    assert config["max_batch_size"] > 1
    assert [(p["data_type"], numbers(p["dims"])) for p in config["input"] + config["output"]] == [
        ("TYPE_FP32", [4])
    ] * 2
    assert config["parameters"]["device"]["string_value"].startswith(
        "cpu" if config["instance_group"][0]["kind"] == "KIND_CPU" else "cuda"
    )

    def counts():
        (own,) = client.get_inference_statistics("add")["model_stats"]
        times = own["inference_stats"]
        return np.array(
            numbers([own.get("inference_count", 0), *(times[k].get("count", 0) for k in ("success", "fail"))])
        )

    before = counts()
    client.infer("add", client.tensors(x=np.ones((3, 4), np.float32)))
    client.assert_refused("400 INVALID_ARGUMENT", "missing", "add", [])
    assert list(counts() - before) == [3, 1, 1]
    assert len(client.get_inference_statistics()["model_stats"]) == 7


def test_load_and_unload(client):
    def entry():
        index = client.get_model_repository_index()
        return next(model for model in (index["models"] if client.is_grpc else index) if model["name"] == "scalar")

    client.unload_model("scalar")
    assert entry() == {"name": "scalar", "state": "UNAVAILABLE", "reason": "unloaded"}
    client.assert_refused("503 UNAVAILABLE", "unloaded", "scalar", client.tensors(x=np.array(2, np.float32)))
    with pytest.raises(InferenceServerException, match="only from the folder"):
        client.load_model("scalar", config="{}", files={"file:1/model.onnx": b"0"})
    client.load_model("scalar")
    assert entry() == {"name": "scalar", "version": "1", "state": "READY"}


def detect_in_process(server, score=0.25):
    detector = vision.Detector(server.folder / "see.onnx", server.device)
    detector.set_limits(score)
    return [detector.run(picture)[0].rows for picture in PICTURES]


def test_pictures_in_a_bytes_input(client, server):
    expected = detect_in_process(server, 0.5)
    result = client.infer("see", client.tensors(image=np.array(PICTURES, object)), parameters={"score": "0.5"})
    assert list(result.as_numpy("counts")) == list(map(len, expected))
    assert all(map(len, expected))
    found = np.column_stack([result.as_numpy(name) for name in ("boxes", "scores", "classes")])
    np.testing.assert_allclose(found, np.concatenate(expected), atol=1e-2)
    nothing = client.infer("see", client.tensors(image=np.array(PICTURES, object)), parameters={"score": 1})
    assert nothing.as_numpy("boxes").shape == (0, 4)


def test_g1_a_bad_picture_fails_the_request_unless_the_errors_are_asked_for(client):
    pictures = client.tensors(image=np.array([[vision.plain_jpeg("green")], [PICTURES[0][:700]]], object))
    client.assert_refused("400 INVALID_ARGUMENT", "picture 1: ", "colours", pictures)
    result = client.infer("colours", pictures, outputs=client.wanted("errors", "counts", "labels"))
    assert [bool(error) for error in result.as_numpy("errors")] == [False, True]
    assert list(result.as_numpy("counts")) == [3, 0]
    assert result.as_numpy("labels")[0].decode() == "grün"


def test_a_posted_picture_gives_what_the_command_does(server, cli, tmp_path):
    (tmp_path / "a.jpg").write_bytes(PICTURES[0])
    for task, model, query, options in (
        ("detect", "see", "?score=0.4&max_detections=3", ["--score=0.4", "--max-detections=3"]),
        ("classify", "colours", "", []),
    ):
        line = json.loads(
            cli(task, server.folder / f"{model}.onnx", tmp_path / "a.jpg", f"--device={server.device}", *options).stdout
        )
        del line["file"]
        assert (
            server.call(f"/v2/models/{model}/{task}{query}", PICTURES[0]).json
            == {"model_name": model, "model_version": "1"} | line
        )
    coded = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [base64.b64encode(PICTURES[0]).decode()]}
    body = json.dumps({"inputs": [coded], "outputs": [{"name": "labels"}]}).replace("/", "\\/")
    assert server.call("/v2/models/colours/infer", body).data == [each["label"] for each in line["classes"]]
    server.call("/v2/models/see/detect", b"").assert_refused(400, "empty")
    server.call("/v2/models/see/detect?scor=1", PICTURES[0]).assert_refused(400, "no parameter 'scor'")
    server.call("/v2/models/see/detect?score=2", PICTURES[0]).assert_refused(400, "score cannot be '2'")
    server.call("/v2/models/see/detect", b"-", Content_Type="multipart/form-data").assert_refused(400, "--data-binary")
    for _ in range(2):
        server.call("/v2/models/add/detect", PICTURES[0]).assert_refused(400, "a picture is")


def test_many_requests_at_once_by_callback_and_by_stream(server):
    rows = [np.int64([i % 6]) for i in range(60)]  # every sixth is out of range
    expected = [[10 * int(x[0])] if x[0] < 5 else None for x in rows]
    client, replies = Client("grpc", server), queue.Queue()

    def take(result, error):
        replies.put(None if error else result.as_numpy("y").tolist())

    client.start_stream(take)
    for x in rows:
        client.async_stream_infer("table", client.tensors(x=x))
    assert [replies.get(timeout=serving.PATIENCE) for _ in rows] == expected
    client.stop_stream()
    for x in rows:
        client.async_infer("table", client.tensors(x=x), take)
    assert sorted((replies.get(timeout=serving.PATIENCE) for _ in rows), key=str) == sorted(expected, key=str)
    client.close()
    with tritonclient.http.InferenceServerClient(server.url, concurrency=8) as pooled:
        pending = [pooled.async_infer("table", Client("http", server).tensors(x=x)) for x in rows[:5]]
        assert [each.get_result().as_numpy("y").tolist() for each in pending] == expected[:5]


def test_a_stream_marks_each_reply_as_final_and_may_end_at_the_first_error(server):
    requests = [serving.grpc_request("table", x=np.int64([index])) for index in (1, 9, 2)]
    replies = list(server.stub.ModelStreamInfer(iter(requests)))
    assert [bool(reply.error_message) for reply in replies] == [False, True, False]
    assert all(reply.infer_response.parameters["triton_final_response"].bool_param for reply in replies)
    strict = server.stub.ModelStreamInfer(iter(requests), metadata=[("triton_grpc_error", "true")])
    assert next(strict) == replies[0]
    with pytest.raises(grpc.RpcError, match=r"(?s)INVALID_ARGUMENT.*Gather"):
        next(strict)


def test_grpcs_own_health_service_answers(server):
    check = server.channel.unary_unary("/grpc.health.v1.Health/Check")
    assert [check(request) for request in (b"", b"\n\3any")] == [b"\x08\x01"] * 2  # status: SERVING


def test_grpcs_messages_stay_text_when_they_are_cut(server, caplog):
    for start in ("", "x"):
        assert "éé" in server.stub.ModelInfer.future(serving.grpc_request(start + "é" * 999)).details()
    assert "Invalid encoding" not in caplog.text  # the client's complaint


def test_grpc_takes_typed_contents(server):
    fields = {"bool": "bool", "int64": "int64", "uint64": "uint64", "float32": "fp32", "float64": "fp64"}
    request = serving.grpc_request("reverse")
    arrays = {name: np.resize(extremes(name), (2, 4)) for name in TYPES}
    for name, array in arrays.items():
        tensor = request.inputs.add(name=f"x_{name}", datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        getattr(tensor.contents, f"{fields.get(name, 'uint' if name[0] == 'u' else 'int')}_contents").extend(
            [] if "float16" in name else array.ravel().tolist()
        )
    with pytest.raises(grpc.RpcError, match="'x_bfloat16' is BF16"):
        server.stub.ModelInfer(request)
    with pytest.raises(grpc.RpcError, match="'x_float16' is FP16"):
        server.stub.ModelInfer(type(request)(model_name="reverse", inputs=request.inputs[::-1]))
    for name, model, shape in (("float32", "add", (2, 4)), ("int64", "table", (8,))):
        tensor = request.inputs[TYPES.index(name)]
        values = getattr(tensor.contents, f"{fields[name]}_contents")
        values[:], tensor.name, tensor.shape[:] = [0, 1, 2, 3, 4, -1, -2, -3], "x", shape
        reply = server.stub.ModelInfer(type(request)(model_name=model, inputs=[tensor]))
        expected = np.add(values, 1) if model == "add" else np.mod(values, 5) * 10
        assert np.frombuffer(reply.raw_output_contents[0], np.float32).tolist() == expected.tolist()
    request.inputs[1].contents.uint_contents[0] = 256
    with pytest.raises(grpc.RpcError, match="256, which does not fit UINT8"):
        server.stub.ModelInfer(request)


@pytest.mark.parametrize(
    ("datatype", "data", "message"),
    [
        ("FP32", "[1, 2, 3]", "has 3 elements, but its shape needs 4"),
        ("FP32", '[1, 2, "3", 4]', "element 2 of input 'x' is no FP32"),
        ("FP32", "[1, null, 3, 4]", "element 1"),
        ("UINT64", "[1, -1, 3, 4]", "element 1 of input 'x' is no UINT64"),
        ("UINT64", "[18446744073709551615, 18446744073709551616, 3, 4]", "element 1 of input 'x' is no UINT64"),
        ("BF16", "[3e38, 4e38, 3, 4]", "element 1 of input 'x' is no BF16"),
        ("COMPLEX64", "[1, 2, 3, 4]", "the datatype 'COMPLEX64', which is not supported"),
        ("FP32", "[1e39, 2, 3, 4]", "element 0"),
        ("FP16", "[1, 2, 3, 70000]", "element 3"),
        ("INT8", "[1, 2, 3, 128]", "128, which does not fit INT8"),
        ("INT64", "[1, 2.5, 3, 4]", "element 1"),
        ("INT64", "[1, 9223372036854775808, 3, 4]", "element 1"),
        ("BOOL", "[true, 2, 0, 1]", "does not fit BOOL"),
        ("FP32", "[1, 2, 3, 4,]", "not JSON"),
        ("FP32", "[1, 2 3, 4]", "not JSON"),
        ("FP32", "4", "needs a list"),
        ("FP32", '{"at": 1, "end": 999999, "count": 4}', "needs a list"),
        ("BYTES", '["*", "", "", ""]', "base64"),
    ],
)
def test_json_that_does_not_fit_its_type_is_refused(server, datatype, data, message):
    body = f'{{"inputs": [{{"name": "x", "shape": [1, 4], "datatype": "{datatype}", "data": {data}}}]}}'
    server.call("/v2/models/add/infer", body).assert_refused(400, message)


def test_json_as_people_write_it(server):
    body = '\ufeff{\r\n"inputs": [{"data" : [ [1, 2.5e0,\r\n\t-3 , 4] ], '
    body += '"datatype": "fp32", "shape": [1, 4], "name": "x"}]}\r\n'
    assert server.call("/v2/models/add/infer/", body.encode()).data == [2, 3.5, -2, 5]
    assert server.call("/v2/models/add/infer", iter([body[:9].encode(), body[9:].encode()])).data == [2, 3.5, -2, 5]
    server.call("/v2/models/add/infer").assert_refused(405, "takes POST")
    server.call("/v1/models").assert_refused(404, "nothing at /v1/models")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        ({"content_type": "text/plain"}, b"415"),
        ({"compressed": True, "grpc_encoding": "snappy"}, b"12"),
        ({"compressed": True}, b"13"),
        ({"grpc_timeout": "1n"}, b"4"),
    ],
)
def test_grpcs_own_refusals(server, sent, status):
    with socket.create_connection(("127.0.0.1", server.grpc_port), serving.PATIENCE) as connection:
        connection.sendall(serving.grpc_bytes(serving.grpc_request("add", x=ONES), **sent))
        replies, kind = connection.makefile("rb"), None
        while kind != 1:  # HEADERS
            head = replies.read(9)
            kind, fields = head[3], replies.read(int.from_bytes(head[:3]))
    assert bytes([len(status)]) + status in fields  # Huffman's code would be no shorter


def test_replies_have_the_fields_that_their_schemas_require(server):
    assert server.call("/v2/models/add/ready").json == {"name": "add", "ready": True}
    statistics = server.statistics("add")
    assert statistics["batch_stats"] == []
    assert [statistics["inference_stats"][f"cache_{kind}"] for kind in ("hit", "miss")] == [{"count": 0, "ns": 0}] * 2


def test_prometheus_reads_the_metrics(server):
    server.infer("add", x=ONES)
    server.call("/v2/models/see/detect", PICTURES[0])
    samples = [
        s for family in text_string_to_metric_families(server.call("/metrics").body.decode()) for s in family.samples
    ]
    sums = {(s.labels["model"], s.labels["stage"]): s.value for s in samples if s.name == "stoker_stage_seconds_sum"}
    assert all(sums["see", stage] > 0 for stage in ("queue", "decode", "request"))
    assert sums["add", "decode"] == 0
    assert 0 < sums["add", "execute"] < sums["add", "request"]
    counted = {s.labels["model"]: s.value for s in samples if s.name == "stoker_requests_total"}
    assert counted["add"] == server.statistics("add")["inference_stats"]["success"]["count"]
