"""inspect, run and bench as a user meets them: files in and out, messages and exit statuses."""

import json
import os
import pty
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphs import Case, assert_close, normal

LAYER = Case("s = MatMul(x, W); r = Relu(s); total = ReduceSum<keepdims=0>(r)", keep=["r"], x=(2, 3), W=(3, 4))
OLD = b"the results of an earlier run"
TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "f2", "f4", "f8"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Every test starts in a folder that holds a model, its input and an old output."""
    monkeypatch.chdir(tmp_path)
    model = LAYER.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, "m.onnx")
    np.save("x.npy", LAYER.inputs["x"])
    Path("out.npz").write_bytes(OLD)


def results(path="out.npz"):
    with np.load(path) as archive:
        return dict(archive)


@pytest.fixture
def echo(cli):
    """What the command makes of in.npy, which should hold `like`."""

    def run(like, source="in.npy", **keywords):
        onnx.save(Case("Identity(x)", x=like).model(), "echo.onnx")
        cli("run", "echo.onnx", "--input", source, "--output", "out.npz", "--device", "cpu", **keywords)
        np.testing.assert_array_equal(results()["y"], like, strict=True)

    return run


def test_run_writes_every_output(cli, device):
    result = cli("run", "m.onnx", "--input", "x=x.npy", "--output", "out.npz", "--device", device)
    assert (result.stdout, result.stderr) == ("", "")
    assert_close(results(), LAYER.expected(), LAYER.tolerance(device))


def test_auto_says_which_device_it_took_and_why(cli):
    result = cli("run", "m.onnx", "--input", "x.npy", "--output", "out.npz", env=NO_GPU)
    assert result.stderr.startswith("stoker: using cpu (")
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("code", TYPES)
def test_arrays_of_every_type_and_order_arrive_unchanged(echo, code, order):
    array = (np.arange(24) * 7 % 23).reshape(2, 3, 4).astype(code)
    np.save("in.npy", array.astype(array.dtype.newbyteorder(">" if order == "F" else "<"), order=order))
    echo(array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (1, 2) * 4])
def test_every_npy_version_and_rank_is_read(echo, shape, version):
    array = np.asarray(normal(*shape)(np.random.default_rng(0)))
    with Path("in.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    echo(array)


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<i4', 'fortran_order': False, 'shape': (2L, 3L), }",  # Python 2
        '{"shape":(2,3),"fortran_order":False,"descr":"=i4"}',  # another language's writer
    ],
)
def test_headers_of_other_writers_are_read(echo, header):
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    Path("in.npy").write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + array.tobytes())
    echo(array)


def test_an_input_may_be_a_pipe(echo):
    with subprocess.Popen(["cat", "x.npy"], stdout=subprocess.PIPE) as source:
        echo(LAYER.inputs["x"], "/dev/stdin", stdin=source.stdout)


def test_names_and_paths_may_hold_any_character(cli):
    model = Case("Sub(a, b)", a=(2,), b=(2,)).model()
    graph = model.graph
    graph.input[0].name, graph.input[1].name = graph.node[0].input[:] = "a", "a=b:0"
    graph.output[0].name = graph.node[0].output[0] = "/tête/out 1"
    onnx.save(model, "mon modèle.ONNX")
    np.save("lr=1 é.npy", np.float32([5, 7]))
    np.save("b.npy", np.float32([1, 2]))
    cli("run", "mon modèle.ONNX", "--input", "a=b:0=b.npy", "--input=a=lr=1 é.npy", "--output", "é ", "--device=cpu")
    assert_close(results("é "), {"/tête/out 1": np.float32([4, 5])})


@pytest.mark.parametrize(
    "name", ["../y", "/a/../../y", "..\\y", "a/.. /y", "C:\\y", "c:/y", "y..z/..", "/0/y:0", "a:0"]
)
def test_an_output_whose_name_leads_out_of_the_archive_is_refused(cli, refused, name):
    model = Case("Neg(x)", x=(2,)).model()
    model.graph.output[0].name = model.graph.node[0].output[0] = name
    onnx.save(model, "named.onnx")
    np.save("ones.npy", np.ones(2, np.float32))
    arguments = ["run", "named.onnx", "--input=ones.npy", "--output=out.npz"]
    if name.endswith("y"):
        refused(f"the output '{name}' outside its folder", *arguments, "--device=cpu")
    else:
        cli(*arguments, "--device=cpu")
        assert list(results("out.npz")) == [name]


def test_an_output_whose_size_depends_on_the_data_is_cut_to_it(cli, device):
    boxes = np.float32([[[0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 30, 30]]])
    case = Case("NonMaxSuppression(B, s, K, I)", B=boxes, s=[[[0.5, 0.9, 0.1]]], K=[9], I=[0.5])
    onnx.save(case.model(), "nms.onnx")
    np.save("s.npy", case.inputs["s"])
    for command in (["run"], ["bench", "--runs", 1]):
        cli(*command, "nms.onnx", "--input", "s.npy", "--output", "out.npz", "--device", device)
        assert_close(results(), case.expected())


def test_an_output_that_is_a_link_stays_one(cli):
    Path("link.npz").symlink_to("out.npz")
    cli("run", "m.onnx", "--input", "x.npy", "--output", "link.npz", "--device", "cpu")
    assert Path("link.npz").is_symlink()
    assert_close(results(), LAYER.expected())


RUN = ("run", "m.onnx", "--output", "out.npz", "--device", "cpu")
# The path is read before the emulator is put on it.
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
BAD_MODELS = {
    "No such file": None,
    "the file is empty": lambda model: b"",
    "cut short": lambda model: model[: len(model) // 2],
    "not an ONNX model": lambda model: b"<!DOCTYPE html><title>404</title>",
    "Git LFS pointer": lambda model: b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
}


@pytest.mark.parametrize("command", [["inspect"], ["bench", "--output", "out.npz"], ["run", "--output", "out.npz"]])
@pytest.mark.parametrize("message", BAD_MODELS)
def test_a_bad_model_is_one_line(refused, command, message):
    if BAD_MODELS[message]:
        Path("bad.onnx").write_bytes(BAD_MODELS[message](Path("m.onnx").read_bytes()))
    refused(message, *command, "bad.onnx")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((2, 3)), "input 'x' is float64, but the model takes float32"),
        (np.zeros((2, 4), "f4"), "input 'x' has shape [2,4], but the model takes float32[batch,3]: axis 1 must be 3"),
        (np.zeros(3, "f4"), "its rank must be 2"),
        (np.zeros((9, 3), "f4"), "axis 0 (batch) must be from 1 to 8"),
        (np.zeros((1,) * 9, "f4"), "more than 8 dimensions"),
        (np.zeros(3, "c8"), "its type, '<c8', is not supported"),
        (np.array(["text"]), "'<U4', is not supported"),
        (np.array([None]), "'|O', is not supported"),
        (np.zeros(3, "f4,i4"), "structured array"),
    ],
)
def test_a_wrong_input_is_one_line(refused, array, message):
    np.save("bad.npy", array)
    refused(message, *RUN, "--input", "x=bad.npy", "--dim", "batch=1:2:8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--input", "X=x.npy"], "the model has no input 'X'; it has 'x'"),
        ([], "input 'x' is missing"),
        (["--input", "x.npy", "--input", "x=x.npy"], "input 'x' is given twice"),
        (["--input", "x=none.npy"], "cannot read 'none.npy': No such file"),
        (["--input", "x=."], "Is a directory"),
        (["--input", "x=m.onnx"], "not a .npy file"),
        (["--input", "x=two\nlines"], "'two lines'"),
        (["--input", "x.npy", "--dim", "rows=2"], "no free dimension 'rows'; they have 'batch'"),
        (["--input", "x.npy", "--output", "none/out.npz"], "cannot write 'none/out.npz': No such file"),
        (["--input", "x.npy", "--output", "."], "it is a folder"),
        (["--input", "x.npy", "--output", "./m.onnx"], "it is also read by this command"),
        (["--input", "x.npy", "--output", "x.npy"], "it is also read by this command"),
    ],
)
def test_a_wrong_name_or_path_is_one_line(refused, arguments, message):
    refused(message, *RUN, *arguments)


def test_an_npy_file_that_is_cut_anywhere_is_refused(refused):
    whole = Path("x.npy").read_bytes()
    for length in (0, 3, 7, 9, 40, 128, len(whole) - 1):
        Path("cut.npy").write_bytes(whole[:length])
        refused("cannot read 'cut.npy'", *RUN, "--input", "cut.npy")


def test_an_npy_file_that_was_copied_as_text_is_refused(refused):
    Path("dos.npy").write_bytes(Path("x.npy").read_bytes().replace(b"\n", b"\r\n"))
    refused("its line endings were converted", *RUN, "--input", "dos.npy")


def test_an_archive_is_not_taken_for_an_array(refused):
    np.savez("x.npz", **LAYER.inputs)
    refused("numpy.save()", *RUN, "--input", "x.npz")


def test_cuda_with_no_gpu_is_one_line(refused):
    refused("stoker: no ", *RUN, "--input", "x.npy", "--device", "cuda", env=NO_GPU)  # driver, or GPU


def test_a_run_that_fails_leaves_the_old_output(refused, device):
    onnx.save(Case("Gather(T, i)", T=(3,), i=[0]).model(), "gather.onnx")
    np.save("i.npy", np.int64([3]))
    refused("out of range", "run", "gather.onnx", "--input", "i.npy", "--output", "out.npz", "--device", device)


def test_a_full_disk_leaves_the_old_output(refused):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    refused("cannot write 'out.npz'", *RUN, "--input", "x.npy", preexec_fn=limit_file_size)


def test_results_that_cannot_be_printed_are_a_failure(cli):
    with Path("/dev/full").open("w") as full:
        assert "cannot write to standard output" in cli("inspect", "m.onnx", stdout=full, status=1).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("walk m.onnx", "no command 'walk'"),
        ("run", "usage: stoker run MODEL"),
        ("run m.onnx", "--output"),
        ("run m.onnx x.npy", "'x.npy' is an argument too many"),
        ("run m.onnx --output", "--output needs a value"),
        ("inspect m.onnx --yaml", "no option --yaml"),
        ("inspect m.onnx -xy", "no option -x"),
        ("inspect m.onnx --json=1", "--json takes no value"),
        ("bench m.onnx --device gpu", "cpu, cuda or cuda:N"),
        ("bench m.onnx --precision int4", "exact, fp16, int8 or fp8"),
        ("bench m.onnx --io disk", "--io cannot be 'disk'"),
        ("bench m.onnx --runs 0", "--runs cannot be '0'"),
        *(
            (f"bench m.onnx --dim {dim}", "NAME=MIN:OPT:MAX")
            for dim in ("batch", "=1", "b=-1", "b=1:2", "b=3:2:4", "b=1:")
        ),
    ],
)
def test_wrong_usage_is_status_2(refused, line, message):
    refused(message, *line.split(), status=2)


def test_inspect_describes_a_model(cli):
    described = json.loads(cli("inspect", "m.onnx", "--json").stdout)
    assert described["inputs"] == [{"name": "x", "type": "float32", "shape": ["batch", 3]}]
    assert [port["shape"] for port in described["outputs"]] == [["batch", 4], []]
    assert described["operators"] == {"MatMul": 1, "Relu": 1, "ReduceSum": 1}
    assert (described["parameters"], described["unsupported"]) == (12, [])
    assert "x      float32  [batch, 3]\n" in cli("inspect", "m.onnx").stdout


def test_inspect_lists_each_unsupported_thing_once(cli, refused):
    text = "a = Tie(x); b = Relu(a); c = Tie(b); d = com.acme.Warp(c); e = Elu<twist=1>(d); f = Elu<twist=2>(e); Abs(f)"
    model = Case(text, x=(2, 2, 2, 2)).model()
    for node in model.graph.node:
        node.name = f"node_{node.output[0]}"
    onnx.save(model, "new.onnx")
    listed = json.loads(cli("inspect", "new.onnx", "--json", env=NO_GPU).stdout)["unsupported"]
    assert [tuple(entry[key] for key in ("operator", "domain", "opset", "node", "count")) for entry in listed] == [
        ("Tie", "ai.onnx", 22, "node_a", 2),
        ("Warp", "com.acme", 1, "node_d", 1),
        ("Elu", "ai.onnx", 22, "node_e", 2),
    ]
    assert "twist" in listed[2]["reason"]
    rows = cli("inspect", "new.onnx").stdout.splitlines()[-3:]
    assert rows[1].split()[:5] == ["Warp", "com.acme", "1", "1", "node_d"]
    refused("Tie (ai.onnx opset 22, node 'node_a' and 1 more); Warp (com.acme", "bench", "new.onnx")


def test_a_models_text_cannot_steer_the_terminal(cli):
    model = LAYER.model()
    onnx.helper.set_model_props(model, {"note": "\x1b[2J\n" + "é" * 99, "raw": "BYTES"})
    Path("noted.onnx").write_bytes(model.SerializeToString().replace(b"BYTES", b'\xff"\\\xc3('))
    assert "\x1b" not in cli("inspect", "noted.onnx", errors="strict").stdout
    assert json.loads(cli("inspect", "noted.onnx", "--json").stdout)["metadata"]["note"].startswith("\x1b[2J\né")


@pytest.mark.parametrize("io", ["device", "host"])
def test_bench_reports_on_the_run_whose_results_it_saves(cli, device, io):
    arguments = ["--input", "x=x.npy", "--output", "out.npz", "--device", device, "--io", io, "--runs", 7]
    report = json.loads(cli("bench", "m.onnx", "--json", *arguments).stdout)
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p99_ms"]
    assert (report["runs"], report["io"]) == (7, io if device == "cuda" else "host")
    assert report["kernels"] >= 1
    assert_close(results(), LAYER.expected(), LAYER.tolerance(device))


def test_bench_makes_up_inputs_of_the_asked_size(cli, refused):
    onnx.save(Case("Identity(x)", x=(1, 1)).model("free"), "free.onnx")
    refused("--dim x1=N", "bench", "free.onnx")
    assert "median" in cli("bench", "free.onnx", "--dim", "x1=2:50:90", "--output", "out.npz", "--device", "cpu").stdout
    made = results()["y"]
    assert made.shape == (1, 50)
    assert 0 <= made.min() < made.max() <= 1


@pytest.mark.gpu
def test_a_terminal_gets_a_bar_and_a_table(cli, tmp_path):
    ours, theirs = pty.openpty()
    environment = {"TERM": "xterm", "STOKER_CACHE_DIR": str(tmp_path / "cache")}
    cli(*RUN, "--input", "x.npy", "--device", "cuda", stdout=theirs, stderr=theirs, env=environment)
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    bar, table = shown.rsplit("\r\033[K", 1)
    assert "....] " in bar
    assert table.splitlines() == ["output  type     shape", "r       float32  [2, 4]", "total   float32  []"]
