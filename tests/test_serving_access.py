"""Who may call the server, and how much they may send. Every server here listens on loopback."""

import gzip
import http.client
import socket
import ssl
import subprocess

import grpc
import pytest
import tritonclient.grpc

import serving
from serving import ONES, Reply, Server, adder, service_pb2

FILES = {"m.onnx": adder()}
INFER, BODY = "/v2/models/m/infer", serving.json_request(x=ONES)


def code_of(method, request, **keywords):
    try:
        method(request, **keywords)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def test_wrong_options_are_refused_before_anything_listens(tmp_path, refused, monkeypatch):
    monkeypatch.chdir(tmp_path)
    serving.write_files(".", {"empty": "\n", "words": "two words", "token": "secret"})
    serve = ("serve", ".", "--port=0", "--grpc-port=0")
    refused("give --token-file, or --no-auth", *serve, "--host=0.0.0.0")
    refused("must be one word", *serve, "--token-file=empty")
    refused("must be one word", *serve, "--token-file=words")
    refused("STOKER_TOKEN must be one word", *serve, env={"STOKER_TOKEN": ""})
    refused("a token too", *serve, "--token-file=token", "--no-auth", status=2)
    refused("go together", *serve, "--tls-key=token", status=2)
    refused("cannot use the certificate", *serve, "--tls-key=token", "--tls-cert=token")
    refused("cannot read the folder 'token'", "serve", "token")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused("Address already in use", *serve, f"--grpc-port={taken.getsockname()[1]}")


def test_a_token_guards_all_but_health_and_the_page(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    with Server(tmp_path, f"--token-file={tmp_path / 'token'}", files=FILES) as server:
        assert "listening on http://127.0.0.1:" in server.log
        for wrong in ("", "Bearer ", "Bearer s3cre", "Bearer s3crets", "Basic s3cret"):
            server.call(INFER, BODY, Authorization=wrong).assert_refused(401, "Bearer TOKEN")
            metadata = [("authorization", wrong.strip())]
            assert (
                code_of(server.stub.ModelInfer, serving.grpc_request("m", x=ONES), metadata=metadata)
                == "UNAUTHENTICATED"
            )
        assert {
            server.call(path).status for path in ("/v2", "/metrics", "/v2/models/m", "/v2/models/m/ready", "/x")
        } == {401}
        assert {server.call(path).status for path in ("/", "/v2/health/live", "/v2/health/ready")} == {200}
        assert server.stub.ServerReady(service_pb2.ServerReadyRequest()).ready
        assert server.call(INFER, BODY, Authorization="bearer s3cret", Host="any.example").data == [2] * 4
        assert server.stub.ModelInfer(serving.grpc_request("m", x=ONES), metadata=[("authorization", "Bearer s3cret")])


def test_a_page_from_another_origin_cannot_drive_it(tmp_path):
    with Server(tmp_path, "--allow-host=proxy.example", files=FILES) as server:
        for origin in ("http://other.example", "null", "http://127.0.0.1:1", f"http://{server.url}.example"):
            server.call(INFER, BODY, Origin=origin).assert_refused(403, "another origin")
        # A name that has been pointed at this machine is its own origin.
        server.call(INFER, BODY, Host="other.example", Origin="http://other.example").assert_refused(
            403, "--allow-host"
        )
        server.call("/v2/models/m", Host="localhost.example").assert_refused(403, "--allow-host")
        assert (
            code_of(server.stub.ModelInfer, serving.grpc_request("m", x=ONES), metadata=[("origin", "null")])
            == "PERMISSION_DENIED"
        )
        assert server.statistics("m")["inference_count"] == 0
        for host in (server.url, "LOCALHOST:8", "[::1]:8", "proxy.example"):
            reply = server.call(INFER, BODY, Host=host, Origin=f"http://{host}")
            assert reply.status == 200
            assert "Access-Control-Allow-Origin" not in reply.headers


def test_tls_on_both_ports(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=s"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    many = ONES.repeat(20000, 0)  # many records
    with Server(tmp_path, f"--tls-cert={certificate}", f"--tls-key={key}", files=FILES) as server:
        secure = http.client.HTTPSConnection(server.url, context=ssl.create_default_context(cafile=certificate))
        assert server.infer("m", secure, x=many).data == [2] * many.size
        with tritonclient.grpc.InferenceServerClient(
            server.grpc_url, ssl=True, root_certificates=certificate
        ) as client:
            tensor = tritonclient.grpc.InferInput("x", many.shape, "FP32").set_data_from_numpy(many)
            assert (client.infer("m", [tensor]).as_numpy("y") == many + 1).all()
        assert code_of(server.stub.ServerLive, service_pb2.ServerLiveRequest()) == "UNAVAILABLE"
        with pytest.raises((OSError, http.client.HTTPException)):
            server.call("/v2")


def test_the_limits_on_a_body(tmp_path):
    with Server(tmp_path, "--max-body=2", files=FILES) as server:
        large = BODY + b" " * (2 << 20)
        connection = server.connect()
        server.call(INFER, large, connection).assert_refused(413, "larger than 2 MiB")
        server.call(INFER, iter([large]), connection).assert_refused(413, "larger than 2 MiB")
        server.call(INFER, gzip.compress(large), connection, Content_Encoding="gzip").assert_refused(413, "2 MiB")
        server.call(INFER, gzip.compress(BODY)[:-1], connection, Content_Encoding="gzip").assert_refused(400, "damaged")
        server.call(INFER, b"[" * (1 << 20), connection).assert_refused(400, "not JSON")
        server.call(INFER, b'{"a": [' + b"0," * 900000 + b"0]}", connection).assert_refused(400, "longer than 1 MiB")
        server.call(INFER, BODY.replace(b"[1, 4]", b"[99999999999, 4]"), connection).assert_refused(400, "4 elements")
        assert server.call(INFER, BODY, connection).data == [2] * 4
        connection.request("POST", INFER, headers={"Content-Length": str(1 << 40)})  # and no byte of it
        Reply(connection.getresponse()).assert_refused(413, "larger than 2 MiB")
        assert (
            code_of(server.stub.ModelInfer, serving.grpc_request("m", x=ONES.repeat(1 << 17, 0)))
            == "RESOURCE_EXHAUSTED"
        )
        assert code_of(server.stub.TraceSetting, service_pb2.TraceSettingRequest()) == "UNIMPLEMENTED"
        assert code_of(server.stub.ModelInfer, serving.grpc_request("m", x=ONES)) == "OK"


def test_silent_connections_are_closed_but_not_those_that_await_a_reply(tmp_path):
    with Server(tmp_path, "--idle-timeout=1", files=FILES | {"m.pbtxt": serving.gate(3)}) as server:
        waiting = server.start_infer("m", x=ONES), server.stub.ModelInfer.future(serving.grpc_request("m", x=ONES))
        serving.eventually(lambda: server.metric("waiting_requests") == 2)
        starts = [
            serving.http_bytes(INFER, BODY)[:-9],
            serving.grpc_bytes(serving.grpc_request("m", x=ONES))[:-9],
            b"",
            b"",
        ]
        silent = [
            socket.create_connection(("127.0.0.1", port), serving.PATIENCE)
            for port in [server.port, server.grpc_port] * 2
        ]
        for connection, start in zip(silent, starts, strict=True):
            connection.sendall(start)
        for connection in silent:
            with connection:
                connection.makefile("rb").read()  # to its end
        assert server.infer("m", x=ONES).data == waiting[0]().data == [2] * 4
        assert waiting[1].result().raw_output_contents == [(ONES + 1).tobytes()]
