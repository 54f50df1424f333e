"""The folder of models: its layouts, configurations, and versions that change under load."""

import contextlib
import json
import shutil
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import serving
import vision
from serving import ONES, Server, adder, eventually, parameters, write_files


def amount(server, model):
    return server.infer(model, x=ONES).data[0] - 1


def reasons(server):
    return {(model["name"], model.get("version")): model.get("reason") for model in server.index()}


def test_layouts_and_what_is_wrong_with_the_others(tmp_path, cli):
    write_files(tmp_path, {"a.onnx": adder(5, "1, 4")})
    cli("build", tmp_path / "a.onnx", "-o", tmp_path / "a.stoker", "--device=cpu")
    files = {
        "Mon modèle.ONNX": adder(1),
        "triton/2/model.onnx": adder(2),
        "triton/10/model.onnx": adder(10),
        "triton/10/other.onnx": adder(0),
        "triton/old/model.onnx": adder(0),
        "triton/011/model.onnx": adder(0),
        "nested/001/model.onnx/model.onnx": adder(3),
        "bare/model.onnx": adder(4),
        "engine.stoker": (tmp_path / "a.stoker").read_bytes(),
        "fallback/1/model.onnx": adder(6),
        "fallback/2/model.onnx": b"\xff" * 9,
        "twice.onnx": adder(),
        "twice/1/model.onnx": adder(),
        "python/1/model.py": "",
        "photos/a.jpg": "",
        "._triton.onnx": "",
    }
    with Server(tmp_path / "models", files=files) as server:
        names = ["Mon%20mod%C3%A8le", "triton", "nested", "bare", "engine", "fallback"]
        assert [amount(server, name) for name in names] == [1, 10, 3, 4, 5, 6]
        wrong = {key: reason for key, reason in reasons(server).items() if reason}
        assert list(wrong) == [("fallback", "2"), ("python", "1"), ("twice", None)]
        assert len(server.index()) == len(server.call("/v2/repository/index", '{"ready": true}').json) + 3 == 9
        server.infer("python", x=ONES).assert_refused(503, "has no ONNX or engine file")
        server.infer("twice", x=ONES).assert_refused(503, "twice.onnx give its name")
        assert server.call("/v2/health/ready").status == 200


def test_a_configuration_is_honoured_and_the_rest_is_named(tmp_path):
    files = {f"m/{version}/café.onnx": adder(version) for version in (1, 2, 10)} | {
        "m/config.pbtxt": serving.TRITON_CONFIG
    }
    with Server(tmp_path, files=files) as server:
        config = server.call("/v2/models/m/config").json
        assert (config["max_batch_size"], config["instance_group"][0]["count"]) == (4, 3)
        assert config["dynamic_batching"] == {"max_queue_delay_microseconds": 100}
        ignored = "dynamic_batching.preferred_batch_size, instance_group.kind, "
        ignored += "input.data_type, input.dims, parameters.intra_op_thread_count, optimization"
        assert config["parameters"]["ignored"]["string_value"] == ignored
        assert f"ignoring {ignored}" in server.log
        assert server.call("/v2/models/m").json["versions"] == ["1", "10"]
        assert [amount(server, name) for name in ("m", "m/versions/1")] == [10, 1]
        server.infer("m", x=np.ones((5, 4), np.float32)).assert_refused(400, "max_batch_size is 4")


def test_a_configuration_as_protobuf_prints_and_reads_it(tmp_path):
    config = 'max_batch_size: 0x10 default_model_filename: "" parameters { key: "unset" value {} }'
    config += " instance_group [{ kind: KIND_CPU }, { kind: KIND_CPU }]"
    with Server(tmp_path, files={"m/1/model.onnx": adder(), "m/config.pbtxt": config}) as server:
        assert server.call("/v2/models/m/config").json["max_batch_size"] == 16
        assert "ignoring instance_group.kind, parameters.unset\n" in server.log


def test_reshape_format_and_labels_are_those_of_tritons_image_client(tmp_path):
    files = {
        "net.onnx": serving.parse_model("(float[1, 3, 1, 1] x) => (float[1, 3, 1, 1] y, z)", "y = Neg(x) z = Abs(x)"),
        "net.pbtxt": """max_batch_size: 0
            input { name: "x" format: FORMAT_NCHW dims: [3, 1, 1] reshape { shape: [1, 3, 1, 1] } }
            output { name: "y" dims: 3 reshape { shape: [1, 3, 1, 1] } label_filename: "net.txt" }""",
        "net.txt": "a\r\nb\r\né\r\n",
        "table.onnx": serving.table(),
        "table.pbtxt": """max_batch_size: 4
            input { name: "x" dims: 1 reshape { shape: [] } } output { name: "y" dims: 1 reshape {} }""",
    }
    with Server(tmp_path, files=files) as server:
        metadata = server.call("/v2/models/net").json
        assert [port["shape"] for port in metadata["inputs"] + metadata["outputs"]] == [[3, 1, 1], [3], [1, 3, 1, 1]]
        (port,) = server.stub.ModelConfig(serving.service_pb2.ModelConfigRequest(name="net")).config.input
        assert (port.format, port.dims) == (port.FORMAT_NCHW, [3, 1, 1])
        for shape in ((3, 1, 1), (1, 3, 1, 1)):
            body = json.loads(serving.json_request(x=np.float32([3, 2, 1]).reshape(shape)))
            assert server.call("/v2/models/net/infer", json.dumps(body)).json["outputs"][0]["shape"] == [3]
            body["outputs"] = [{"name": name, "parameters": {"classification": 2}} for name in "yz"]
            assert [
                (o["shape"], o["data"]) for o in server.call("/v2/models/net/infer", json.dumps(body)).json["outputs"]
            ] == [
                ([2], ["-1.000000:2:é", "-2.000000:1:b"]),
                ([2], ["3.000000:0", "2.000000:1"]),
            ]
        (output,) = server.infer("table", x=np.int64([[1], [2]])).json["outputs"]
        assert (output["shape"], output["data"]) == ([2, 1], [10, 20])
        assert server.call("/v2/models/table/config").json["input"][0]["dims"] == [1]


def test_a_name_that_is_not_text_can_be_asked_for_as_it_is_listed(tmp_path):
    with Server(tmp_path, files={"caf\udce9.onnx": adder(1), "th\udce9/1/model.onnx": adder(2)}) as server:
        assert [amount(server, urllib.parse.quote(model["name"])) for model in server.index()] == [1, 2]


@pytest.mark.parametrize("options", [[], ["--dim=n=1:2:4"]])
def test_a_model_that_gets_a_range_is_read_once(tmp_path, options):
    model = adder()
    model.doc_string = " " * (4 << 20)
    with Server(tmp_path, *options, files={"m.onnx": model}) as server:
        assert server.figure("io", "rchar") >> 22 == 1
        assert server.infer("m", x=ONES.repeat(9, 0)).data == [2] * 36


def test_a_fixed_first_dimension_is_no_batch(tmp_path):
    with Server(tmp_path, "--dim=n=2", files={"m.onnx": adder()}) as server:
        config = server.call("/v2/models/m/config").json
        assert (config["max_batch_size"], config["input"][0]["dims"]) == (0, [2, 4])


def test_strict_readiness_needs_every_model_that_is_not_unloaded(tmp_path):
    files = {"good.onnx": adder(), "bad.onnx": "text"}
    with Server(tmp_path, "--strict-readiness", "--allow-load", files=files) as server:
        assert server.call("/v2/health/ready").status == 503
        assert server.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x02"  # NOT_SERVING
        server.call("/v2/repository/models/bad/unload", b"")
        assert server.call("/v2/health/ready").status == 200


def test_a_faulty_configuration_names_its_cause(tmp_path):
    faults = {
        "line 2: expected a value": "name: 'm'\nmax_batch_size: }",
        "line 1: expected the name of a field, or the end of a message": "a { b: 1",
        "expected the end of the string": 'name: "m\n',
        "at most 32 messages": "a {" * 40,
        "max_batch_size must be a number": "max_batch_size: -1",
        "more than 64 instances": "instance_group [{count: 64}, {}]",
        "UTF-16": "name: 'm'".encode("utf-16"),
        "head cannot be 'yolo'": parameters(head="yolo"),
        "no free dimension 'batch'": parameters(dim="batch=2"),
        "not a path": 'default_model_filename: "../a.onnx"',
        "dims must be at most 8 numbers": "input { name: 'x' dims: -2 reshape {} }",
        "reshape of input 'x' does not fit": "input { name: 'x' dims: [2, 3] reshape { shape: 4 } }",
        "reshape of output 'z' does not fit": "output { name: 'z' dims: [2, 2] reshape { shape: 4 } }",
        "File too large": "#" * (2 << 20),
    }
    files = {
        f"{i}.{end}": text for i, own in enumerate(faults.values()) for end, text in (("pbtxt", own), ("onnx", adder()))
    }
    with Server(tmp_path, files=files) as server:
        for i, message in enumerate(faults):
            server.infer(str(i), x=ONES).assert_refused(503, message)
        assert [server.call(f"/v2/health/{kind}").status for kind in ("live", "ready")] == [200, 503]


def test_settings_come_from_the_command_line_and_then_the_configuration(tmp_path):
    files = {f"{name}.onnx": vision.colour_classifier() for name in "ab"} | {"add.onnx": adder()}
    files |= {"b.pbtxt": parameters(top=2, channels="bgr") + 'output { label_filename: "b.txt" }', "b.txt": "x\ny\nz"}
    with Server(tmp_path, "--top=1", "--task=classify", "--dim=n=1:1:3", files=files) as server:
        found = [server.call(f"/v2/models/{name}/classify", vision.plain_jpeg("red")).json["classes"] for name in "ab"]
        assert [(len(each), each[0]["class"], each[0]["label"]) for each in found] == [(1, 0, None), (2, 2, "z")]
        assert server.call("/v2/models/add/config").json["max_batch_size"] == 3


@contextlib.contextmanager
def asking(server, model):
    """Gives the list of amounts that each of two clients sees, while they ask without a pause."""
    seen, stop = ([], []), threading.Event()

    def by_grpc():
        return (
            np.frombuffer(server.stub.ModelInfer(serving.grpc_request(model, x=ONES)).raw_output_contents[0], "f")[0]
            - 1
        )

    def ask(own, once):
        while not stop.wait(0.002):
            own.append(once())

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask, seen[0], lambda: amount(server, model)), pool.submit(ask, seen[1], by_grpc)]
        try:
            yield lambda wanted: eventually(
                lambda: any(c.done() for c in clients) or all(wanted in own for own in seen)
            )
        finally:
            stop.set()
    for client, own in zip(clients, seen, strict=True):
        client.result()
        assert own == sorted(own)


def test_a_new_version_takes_over_and_a_broken_one_leaves_the_old_serving(tmp_path, device):
    with (
        Server(tmp_path, files={"m/1/model.onnx": adder(1, "1, 4")}, device=device) as server,
        asking(server, "m") as reach,
    ):
        reach(1)
        write_files(tmp_path, {"m/2/model.onnx": adder(2, "1, 4")})
        reach(2)
        for version in "12":
            shutil.rmtree(tmp_path / "m" / version)
        write_files(tmp_path, {"m/3/model.onnx": adder(3).SerializeToString()[:40], "new.onnx": adder(7, "1, 4")})
        eventually(lambda: reasons(server).get(("m", "3")) and ("new", "1") in reasons(server))
        assert [amount(server, "m"), amount(server, "new")] == [2, 7]
        (tmp_path / "new.onnx").unlink()
        write_files(tmp_path, {"m/3/model.onnx": adder(3, "1, 4")})
        reach(3)
        eventually(lambda: reasons(server) == {("m", "3"): None})


def test_files_that_are_written_over_do_not_change_what_is_served(tmp_path):
    def save(value):
        model = serving.parse_model("(float[n, 4] x) => (float[n, 4] y)", "y = MatMul(x, w)")
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((4, 4), (value + 1) / 4, np.float32), "w"))
        (tmp_path / "m.data").write_bytes(b"")
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)

    save(1)
    with Server(tmp_path) as server, asking(server, "m") as reach:
        write_files(tmp_path, {"m.data": b""})
        eventually(lambda: reasons(server)["m", "1"])
        assert server.infer("m", x=np.ones((3, 4), np.float32)).data == [2] * 12  # a new shape reads the weights again
        server.call("/v2/models/m/classify", b"").assert_refused(503, "have changed")
        save(2)
        reach(2)


@pytest.mark.parametrize("allowed", [False, True])
def test_load_and_unload_are_off_by_default_and_reach_only_the_folder(tmp_path, allowed):
    write_files(tmp_path, {"outside.onnx": adder(), "outside/1/model.onnx": adder()})
    with Server(tmp_path / "models", *["--allow-load"] * allowed, files={"m.onnx": adder()}) as server:
        assert server.call("/v2/repository/models/m/unload", b"").status == (200 if allowed else 403)
        assert server.infer("m", x=ONES).status == (503 if allowed else 200)
        for name in ("..", "../outside", str(tmp_path / "outside")):
            with pytest.raises(serving.grpc.RpcError, match="there is no model" if allowed else "--allow-load"):
                server.stub.RepositoryModelLoad(serving.service_pb2.RepositoryModelLoadRequest(model_name=name))
        write_files(server.folder, {"late.onnx": adder(2)})
        assert server.call("/v2/repository/models/late/load", b"").status == (200 if allowed else 403)
        assert not allowed or amount(server, "late") == 2
