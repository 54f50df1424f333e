"""Batching, floods, clients that leave, failing GPUs and stopping. STOKER_SOAK is the soak's number of requests."""

import contextlib
import gzip
import json
import os
import random
import re
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import onnx
import pytest

import binding
import serving
import vision
from serving import ONES, Server, adder, eventually, gate, grpc_request, parse_model, service_pb2

SOAK = int(os.environ.get("STOKER_SOAK", "2000"))
# A sanitizer holds freed memory back, and AddressSanitizer finds leaks by itself.
SANITIZED = re.search(rb"lib[at]san", (binding.BUILD / "stoker").read_bytes())
REQUEST = grpc_request("m", x=ONES)


def floats(reply):
    return np.frombuffer(reply.raw_output_contents[0], np.float32).tolist()


def runs(server, model):
    return server.statistics(model)["execution_count"]


def test_requests_share_a_run_and_get_their_own_rows(tmp_path, device):
    files = {"m.onnx": adder(1, "n, m"), "m.pbtxt": gate(6), "see.onnx": vision.seeing_detector(), "see.pbtxt": gate(3)}
    with Server(tmp_path, files=files, device=device) as server:
        inputs = [np.arange(rows * 4, dtype=np.float32).reshape(rows, 4) * rows for rows in (1, 2, 3)]
        waiting = [server.start_infer("m", x=x) for x in inputs[:2]]
        assert floats(server.stub.ModelInfer(grpc_request("m", x=inputs[2]))) == (inputs[2] + 1).ravel().tolist()
        assert [wait().data for wait in waiting] == [(x + 1).ravel().tolist() for x in inputs[:2]]
        assert runs(server, "m") == 1

        pictures = [vision.jpeg(vision.scene(80, 50, seed)) for seed in range(3)]
        pictures[1] = pictures[1][:900]
        with ThreadPoolExecutor() as pool:
            replies = list(pool.map(lambda picture: server.call("/v2/models/see/detect", picture), pictures))
        replies[1].assert_refused(400, "ends early")
        alone = vision.Detector(files["see.onnx"], device)
        for reply, picture in zip(replies[::2], pictures[::2], strict=True):
            np.testing.assert_allclose(
                [d["box"] for d in reply.json["detections"]], alone.run(picture)[0].rows[:, :4], atol=0.1
            )
        assert runs(server, "see") == 1


MIXERS = {
    "row 0 alone": ("first = Slice(x, zero, one, zero) y = Add(x, first)", lambda x: x + x[:1]),
    "a sum over the batch": ("all = ReduceSum(x, zero) y = Add(x, all)", lambda x: x + x.sum(0)),
    "the size of the batch": ("s = Shape<end = 1>(x) f = Cast<to = 1>(s) y = Add(x, f)", lambda x: x + len(x)),
}


@pytest.mark.parametrize("shape", ["n, 4", "n, m"])
@pytest.mark.parametrize("kind", MIXERS)
def test_c1_a_graph_that_mixes_rows_runs_requests_singly_and_says_why(tmp_path, kind, shape):
    body, oracle = MIXERS[kind]
    model = parse_model(f"(float[{shape}] x) => (float[{shape}] y)", body, "<int64[1] zero = {0}, int64[1] one = {1}>")
    with Server(tmp_path, files={"m.onnx": model, "m.pbtxt": gate(3)}) as server:
        inputs = [ONES * 2, np.float32([[3], [5]]) * ONES]
        waiting = [server.start_infer("m", x=x) for x in inputs]
        assert [wait().data for wait in waiting] == [oracle(x).ravel().tolist() for x in inputs]
        assert runs(server, "m") == 2
        reason = server.call("/v2/models/m/config").json["parameters"]["runs_singly"]["string_value"]
        assert "is not shown to keep the rows of a batch apart" in reason
        assert f"requests for m run singly, as {reason}" in server.log


def test_a_shape_that_the_model_refuses_does_not_end_batching(tmp_path):
    model = parse_model("(float[n, m] x) => (float[n, 4] y)", "y = Add(x, k)", "<float[4] k = {1, 2, 3, 4}>")
    with Server(tmp_path, files={"m.onnx": model, "m.pbtxt": gate(2)}) as server:
        for width, status in ((3, 400), (4, 200)):
            waiting = [server.start_infer("m", x=np.ones((1, width), np.float32)) for _ in range(2)]
            assert [wait().status for wait in waiting] == [status] * 2
        assert runs(server, "m") == 1


def test_memory_that_batches_keep_turns_no_request_away(tmp_path):
    widener = parse_model("(float[n, 4] x) => (float[n, m] y)", "y = MatMul(x, w)")
    widener.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((4, 40_000), np.float32), "w"))
    with Server(tmp_path, "--max-memory=1", files={"m.onnx": widener, "m.pbtxt": gate(8)}) as server:
        for _ in range(2):
            waiting = [server.stub.ModelInfer.future(grpc_request("m", x=ONES.repeat(4, 0))) for _ in range(2)]
            assert [future.code().name for future in waiting] == ["OK"] * 2


def test_a_classifier_that_could_not_be_opened_is_tried_again(tmp_path):
    labels, picture = tmp_path / "labels.txt", vision.plain_jpeg("lime", (16, 16))
    with Server(tmp_path / "models", f"--labels={labels}", files={"m.onnx": vision.colour_classifier()}) as server:
        for _ in range(2):
            server.call("/v2/models/m/classify", picture).assert_refused(500, "labels.txt")
        labels.write_text("red\ngreen\nblue\n")
        assert server.call("/v2/models/m/classify", picture).json["classes"][0]["label"] == "green"


def test_q1_a_flood_is_bounded_in_count_and_bytes_while_health_answers(tmp_path):
    with Server(
        tmp_path, "--max-queue=8", "--max-memory=4", files={"m.onnx": adder(), "m.pbtxt": gate(65536)}
    ) as server:
        small = [server.start_infer("m", x=ONES) for _ in range(8)]
        eventually(lambda: server.metric("waiting_requests") == 8)
        for wait in [server.start_infer("m", x=ONES) for _ in range(80)]:
            reply = wait()
            reply.assert_refused(429, "queue is full")
            assert reply.headers["Retry-After"] == "1"
        assert server.stub.ModelInfer.future(REQUEST).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert (server.call("/v2/health/ready").status, server.metric("refusals_total")) == (200, 81)
        server.process.send_signal(signal.SIGTERM)
        assert [wait().data for wait in small] == [[2] * 4] * 8

    wide = {"m.onnx": adder(1, "n, m"), "m.pbtxt": gate(65536)}
    with Server(tmp_path, "--max-memory=4", files=wide) as server:
        large = []
        for count in range(1, 41):
            large.append(server.stub.ModelInfer.future(grpc_request("m", x=np.ones((1, 1 << 18), np.float32))))
            eventually(lambda count=count: server.metric("waiting_requests") + sum(f.done() for f in large) == count)
        assert server.metric("request_memory_bytes") < 5.1 * 2**20
        server.infer("m", x=np.ones((1, 999), np.float32)).assert_refused(429, "hold the 4 MiB")
        assert server.stub.ServerReady(service_pb2.ServerReadyRequest()).ready
        server.process.send_signal(signal.SIGTERM)
        assert [future.code().name for future in large] == ["OK"] * 4 + ["RESOURCE_EXHAUSTED"] * 36


def test_q1_a_flood_cannot_take_every_connection(tmp_path):
    with Server(tmp_path, "--max-connections=32", files={"m.onnx": adder(), "m.pbtxt": gate(999)}) as server:
        waiting = []
        eventually(lambda: waiting.append(server.start_infer("m", x=ONES)) or server.metric("waiting_requests") == 24)
        for connection in [server.connect() for _ in range(100)]:  # which would all stay open
            reply = server.infer("m", connection, x=ONES)
            reply.assert_refused(429, "too many connections")
            assert reply.headers["Connection"] == "close"
            assert server.call("/v2/health/ready").status == 200
        server.process.send_signal(signal.SIGTERM)
        assert sum(wait().status == 200 for wait in waiting) == 24


def test_a_small_request_cannot_ask_for_huge_outputs(tmp_path):
    model = parse_model("(float[n, 1] x) => (float[n, 65536] y)", "y = Expand(x, s)", "<int64[2] s = {1, 65536}>")
    with Server(tmp_path, "--max-memory=4", files={"m.onnx": model}) as server:
        server.infer("m", x=np.ones((999, 1), np.float32)).assert_refused(413, "--max-memory")
        assert server.infer("m", x=ONES[:, :1]).data == [1] * 65536


def test_replies_that_are_not_read_stop_the_requests_behind_them(tmp_path):
    model = parse_model("(float[1, 1] x) => (float[1, 250000] y)", "y = Expand(x, s)", "<int64[2] s = {1, 250000}>")
    request = grpc_request("m", x=ONES[:, :1])
    with Server(tmp_path, "--max-memory=4", files={"m.onnx": model}) as server, socket.socket() as deaf:
        deaf.connect(("127.0.0.1", server.grpc_port))
        deaf.sendall(serving.grpc_bytes(request, "ModelStreamInfer", times=100))
        eventually(lambda: server.metric("requests_total") + server.metric("failures_total") == 100)
        assert server.metric("refusals_total") > 80
        assert server.metric("request_memory_bytes") < 24 << 20


def test_a_compressed_request_is_not_refused_for_its_own_size(tmp_path):
    body = serving.json_request(x=ONES) + b" " * 2000
    with Server(tmp_path, "--max-memory=1", files={"m.onnx": adder()}) as server:
        packed = gzip.compress(body, 0)
        packed = packed[:10] + b"\0\0\0\xff\xff" * 300_000 + packed[10:]  # empty blocks
        assert server.call("/v2/models/m/infer", packed, Content_Encoding="gzip").data == [2] * 4


def test_decoded_pictures_count_against_the_memory(tmp_path):
    def ask(pictures):
        request = grpc_request("m")
        request.inputs.add(name="x", datatype="BYTES", shape=[len(pictures)]).contents.bytes_contents.extend(pictures)
        request.outputs.add(name="classes")
        return np.frombuffer(server.stub.ModelInfer(request).raw_output_contents[0], np.int32)[::3].tolist()

    large = [vision.plain_jpeg(colour, (2000, 2000)) for colour in ("red", "lime", "blue")]  # 11.4 MiB each
    small = vision.plain_jpeg("lime", (16, 16))
    with Server(tmp_path, "--max-memory=16", "--threads=8", files={"m.onnx": vision.colour_classifier()}) as server:
        assert ask([small] * 8) == [1] * 8
        before = server.figure("status", "VmHWM")
        assert ask([small, small, *large, *large, small]) == [1, 1, 0, 1, 2, 0, 1, 2, 1]
        assert SANITIZED or server.figure("status", "VmHWM") < before + (32 << 10)
        assert server.metric("request_memory_bytes") < 1 << 20
        server.call("/v2/models/m/classify", vision.plain_jpeg("red", (1000, 1000)))
        assert server.metric("request_memory_bytes") > 3_000_000
        server.call("/v2/models/m/classify", vision.plain_jpeg("red", (3000, 2000))).assert_refused(413, "3000 x 2000")


def test_a_build_for_a_new_shape_leaves_its_connection_answering(tmp_path):
    pipe = tmp_path / "pipe"
    with Server(tmp_path / "models", serving.ODD_PLUGIN, files={"m.onnx": serving.stalling(pipe)}) as server:
        for _ in range(5):
            server.stub.ModelInfer(grpc_request("m", x=np.uint8([1])))
        os.mkfifo(pipe)
        building = server.stub.ModelInfer.future(grpc_request("m", x=np.uint8([1, 2])))
        with pipe.open("w"):
            assert server.stub.ServerLive(service_pb2.ServerLiveRequest(), timeout=serving.PATIENCE).live
        assert building.result().raw_output_contents == [bytes([3, 4])]


def test_a_request_that_can_share_no_run_does_not_wait_for_a_batch(tmp_path):
    model = parse_model("(float x) => (float y)", "y = Neg(x)")
    with Server(tmp_path, files={"m.onnx": model, "m.pbtxt": gate(2)}) as server:
        reply = server.stub.ModelInfer(grpc_request("m", x=np.float32(2)), timeout=serving.PATIENCE / 2)
        assert floats(reply) == [-2]


def test_sigterm_does_not_wait_for_a_load(tmp_path):
    with Server(tmp_path) as server:
        os.mkfifo(tmp_path / "m.pbtxt")
        serving.write_files(tmp_path, {"m.onnx": adder()})
        with (tmp_path / "m.pbtxt").open("w"):
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(serving.PATIENCE) == 0


def leave(port, sent, abruptly, read):
    with socket.create_connection(("127.0.0.1", port), serving.PATIENCE) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", abruptly, 0))
        connection.sendall(sent)
        if read:
            connection.recv(1)


def test_q2_clients_leave_at_every_stage_and_their_batch_mates_are_right(tmp_path):
    config = "dynamic_batching { max_queue_delay_microseconds: 300 }"
    with Server(tmp_path, files={"m.onnx": adder(), "m.pbtxt": config}) as server:
        whole = {server.port: serving.http_bytes("/v2/models/m/infer", serving.json_request(x=ONES))}
        whole[server.grpc_port] = serving.grpc_bytes(REQUEST)
        draw, mate = random.Random(0), server.connect()
        assert server.infer("m", mate, x=ONES).status == 200
        held, (_, descriptors) = server.metric("request_memory_bytes"), server.footprint()
        for i in range(10_000 if "STOKER_SOAK" in os.environ else 1000):
            port, data = draw.choice(list(whole.items()))
            cut = draw.choice([draw.randrange(len(data)), len(data)])
            leave(port, data[:cut], draw.random() < 0.5, cut == len(data) and draw.random() < 0.3)
            if i % 10 == 0:
                assert server.infer("m", mate, x=ONES * i).data == [i + 1] * 4
                server.stub.ModelInfer.future(REQUEST).cancel()
        eventually(
            lambda: server.metric("request_memory_bytes") <= held + 4096 and server.footprint()[1] <= descriptors + 2
        )
        statistics = server.statistics("m")
        assert statistics["execution_count"] < statistics["inference_count"]


def test_q3_an_index_out_of_range_fails_its_own_request_alone(tmp_path, device):
    with Server(tmp_path, files={"m.onnx": serving.table(), "m.pbtxt": gate(4)}, device=device) as server:
        waiting = [server.start_infer("m", x=np.int64(x)) for x in ([1, 2], [1 << 40], [4])]
        first, bad, last = (wait() for wait in waiting)
        bad.assert_refused(400, "Gather")
        assert (first.data, last.data) == ([10, 20], [40])
        assert server.call("/v2/health/live").status == 200


@pytest.mark.gpu
def test_q3_a_sticky_cuda_error_fails_both_health_checks(tmp_path):
    files = {"m.onnx": parse_model("(uint8[4] x) => (uint8[4] y)", "y = odd.Crash(x)")}
    with Server(tmp_path, serving.ODD_PLUGIN, files=files, device="cuda", env={"STOKER_EMULATE_STICKY": "1"}) as server:
        assert server.infer("m", x=np.zeros(4, np.uint8)).status == 200
        assert server.infer("m", x=np.ones(4, np.uint8)).status == 500
        assert [server.call(f"/v2/health/{kind}").status for kind in ("live", "ready")] == [503, 503]
        assert not server.stub.ServerLive(service_pb2.ServerLiveRequest()).live
        assert not server.stub.ServerReady(service_pb2.ServerReadyRequest()).ready
        assert "must be restarted" in server.log


@pytest.mark.gpu
def test_several_devices_serve_one_model(tmp_path):
    with Server(tmp_path, files={"m.onnx": adder()}, device="cuda:0,0") as server:
        pending = [server.stub.ModelInfer.future(grpc_request("m", x=ONES * i)) for i in range(40)]
        assert [floats(future.result()) for future in pending] == [[i + 1] * 4 for i in range(40)]


def test_sigterm_finishes_what_was_accepted(tmp_path):
    with Server(tmp_path, files={"m.onnx": adder(), "m.pbtxt": gate(99)}) as server:
        data = serving.http_bytes("/v2/models/m/infer", serving.json_request(x=ONES), Expect="100-continue")
        uploading = socket.create_connection(("127.0.0.1", server.port), serving.PATIENCE)
        uploading.sendall(data[: data.index(b"{")])
        assert b" 100 " in uploading.recv(99)
        expiring = grpc_request("m", x=ONES)
        expiring.parameters["timeout"].int64_param = 1
        waiting = server.start_infer("m", x=ONES), *map(server.stub.ModelInfer.future, (REQUEST, expiring))
        with ThreadPoolExecutor() as pool:
            more = pool.submit(server.process.wait, serving.PATIENCE)  # the client never ends its stream
            stream = server.stub.ModelStreamInfer(REQUEST for last in (False, True) if not last or more.result())
            eventually(lambda: server.metric("waiting_requests") == 4)
            server.process.send_signal(signal.SIGTERM)
            assert waiting[0]().data == floats(waiting[1].result()) == floats(next(stream).infer_response) == [2] * 4
            assert (waiting[2].code().name, stream.code().name) == ("DEADLINE_EXCEEDED", "UNAVAILABLE")
            assert server.call("/v2/health/ready").status == 503
            server.infer("m", x=ONES).assert_refused(503, "stopping")
            with uploading:
                uploading.sendall(data[data.index(b"{") :])
                assert b'"data":[2,2,2,2]' in uploading.makefile("rb").read()


def test_a_client_that_trickles_holds_little_memory_and_cannot_keep_the_server(tmp_path):
    with Server(tmp_path, "--idle-timeout=1", files={"m.onnx": adder()}) as server, socket.socket() as slow:
        slow.connect(("127.0.0.1", server.port))
        slow.sendall(serving.http_bytes("/v2/models/m/infer", bytes(1 << 24))[:2000])
        assert eventually(lambda: (held := server.metric("request_memory_bytes")) > 20_000 and held) < 100_000
        server.process.send_signal(signal.SIGTERM)
        with contextlib.suppress(ConnectionError):
            eventually(lambda: slow.send(b"0") and server.process.poll() is not None)


def test_a_soak_of_mixed_requests_has_no_wrong_reply_and_flat_memory(tmp_path):
    files = {"m.onnx": adder(), "table.onnx": serving.table(), "colours.onnx": vision.colour_classifier()}
    pictures = [vision.plain_jpeg(colour, (16, 16)) for colour in ("red", "lime", "blue")]

    def ask(server, connection, draw):
        kind, rows, value = draw.randrange(8), draw.choice([1, 1, 2, 5, 20]), draw.randrange(1000)
        x = np.arange(value, value + 4 * rows, dtype=np.float32).reshape(rows, 4)
        if kind < 2:
            assert floats(server.stub.ModelInfer(grpc_request("m", x=x))) == (x + 1).ravel().tolist()
        elif kind == 2:
            assert server.infer("m", connection, x=x).data == (x + 1).ravel().tolist()
        elif kind == 3:
            tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
            head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
            reply = server.call(
                "/v2/models/m/infer", head + x.tobytes(), connection, Inference_Header_Content_Length=len(head)
            )
            assert reply.body[int(reply.headers["Inference-Header-Content-Length"]) :] == (x + 1).tobytes()
        elif kind < 6:
            reply = server.infer("table", connection, x=np.int64([value % 6] * rows))
            assert reply.status == 400 if value % 6 == 5 else reply.data == [value % 6 * 10] * rows
        elif kind == 6:
            reply = server.call("/v2/models/colours/classify", pictures[value % 3], connection)
            assert reply.json["classes"][0]["class"] == value % 3
        else:
            path, body = draw.choice([("colours/classify", pictures[0]), ("m/infer", serving.json_request(x=x))])
            assert server.call(f"/v2/models/{path}", body[: value % (len(body) - 9)], connection).status == 400

    def client(server, seed):
        draw, connection = random.Random(seed), server.connect()
        for _ in range(SOAK // 40):
            ask(server, connection, draw)
        connection.close()

    with Server(tmp_path, files=files) as server, ThreadPoolExecutor(4) as pool:
        sizes = []
        for first in range(0, 40, 4):
            list(pool.map(client, [server] * 4, range(first, first + 4)))
            sizes.append(server.footprint()[0] >> 10)
        print("resident KiB after each tenth:", sizes)
        assert server.metric("requests_total") + server.metric("failures_total") == SOAK // 40 * 40
        assert SANITIZED or sizes[-1] < sizes[1] + 4096
