"""bench --profile: every node is in a kernel, the work is counted right, and the trace is one that viewers take."""

import itertools
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import binding
from graphs import Case, assert_close, integers

LAYER = Case("s = MatMul(x, W); b = Add(s, B); Relu(b)", x=(24, 128), W=(128, 32), B=(32,))
BRANCHES = Case("a = MatMul(x, W); t = Tanh(a); b = MatMul(x, V); MatMul(t, b)", x=(16, 16), W=(16, 16), V=(16, 16))
CONVOLUTIONS = {"x": (1, 8, 4, 4), "W": (192, 8, 1, 1)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def profile(cli, device):
    def run(case, *arguments, dims="fixed"):
        onnx.save(case.model(dims), "m.onnx")
        result = cli("bench", "m.onnx", "--device", device, "--runs", 1, "--profile", "--json", *arguments)
        return json.loads(result.stdout)["profile"]

    return run


def test_a_fused_kernel_has_its_nodes_and_its_work(profile, device):
    np.save("x.npy", LAYER.inputs["x"])
    report = profile(LAYER, "--input", "x.npy", "--output", "out.npz", "--precision", "fp16")
    (step,) = report["steps"]
    assert step["nodes"] == [{"name": f"#{i}", "operator": o} for i, o in enumerate(["MatMul", "Add", "Relu"])]
    weight_bytes = 2 if device == "cuda" else 4
    assert step["bytes"] == 4 * (24 * 128 + 32 + 24 * 32) + weight_bytes * 128 * 32
    assert step["operations"] == pytest.approx(2 * 24 * 128 * 32, rel=0.01)
    assert report["total_us"] > 0
    if device == "cuda":
        peaks = report["peaks"]
        assert 100 < peaks["memory_gb_s"] < 20000
        assert step["memory_limit_us"] == pytest.approx(step["bytes"] / peaks["memory_gb_s"] / 1e3, rel=1e-4)
        assert step["arithmetic_limit_us"] == pytest.approx(2 * 24 * 128 * 32 / peaks["fp16_tflops"] / 1e6, rel=1e-4)
    else:
        assert (report["peaks"], step["memory_limit_us"], step["arithmetic_limit_us"]) == (None, None, None)
    with np.load("out.npz") as saved:
        assert_close(dict(saved), LAYER.expected(), LAYER.tolerance(device, "fp16"))


@pytest.mark.parametrize(
    "case",
    [
        Case("a = Conv(x, W); b = Conv(z, W); s = Add(a, b); Relu(s)", z=(1, 8, 4, 4), **CONVOLUTIONS),
        Case("a = Conv(x, W); r = Relu(a); Conv<group=192>(r, D)", D=(192, 1, 3, 3), **CONVOLUTIONS),
        pytest.param(
            Case("m = GlobalAveragePool(x); Conv(m, W)", x=(1, 1, 256, 256), W=(4, 1, 1, 1)), marks=pytest.mark.heavy
        ),
        Case("t = Transpose(x); a = Exp(t); y, i = TopK(a, K)", x=(8, 4), K=[2]),
        Case('e = Einsum<equation="ij,jk,kl->il">(x, W, V); Exp(e)', x=(8, 4), W=(4, 9), V=(9, 3)),
    ],
    ids=["joined", "bundled", "split", "selection", "made of other operators"],
)
def test_no_node_is_lost(profile, case):
    named = {node["name"] for step in profile(case)["steps"] for node in step["nodes"]}
    assert named == {f"#{i}" for i in range(len(case.nodes))}


def test_a_plugin_and_a_model_with_no_work_have_profiles(profile):
    plugin = binding.BUILD / "programs" / "odd_plugin.so"
    steps = profile(Case("a = Abs(x); b = odd.Bump(a); Neg(b)", x=(4,)), "--plugin", plugin)["steps"]
    assert [[node["operator"] for node in step["nodes"]] for step in steps] == [["Abs"], ["Bump"], ["Neg"]]
    assert profile(Case("Neg(x)", x=(0,)), "--trace", "t.json")["steps"] == []


def test_a_table_counts_by_the_rows_that_are_taken(profile):
    steps = profile(Case("Gather(T, i)", T=(4000, 16), i=integers(0, 9, 5)))["steps"]
    assert 2 * 5 * 16 * 4 <= sum(step["bytes"] for step in steps) < 1000


def test_work_is_that_of_the_runs_shape(profile):
    np.save("x.npy", np.ones(10, np.float32))
    (step,) = profile(Case("Neg(x)", x=(1,)), "--dim", "x0=1:500:1000", "--input", "x.npy", dims="free")["steps"]
    assert step["operations"] == 10
    assert 80 <= step["bytes"] <= 88


def test_the_table_and_the_trace_show_every_kernel(cli, device):
    onnx.save(BRANCHES.model(), "m.onnx")
    lines = cli("bench", "m.onnx", "--device", device, "--runs", 1, "--trace", "t.json").stdout.splitlines()
    assert ("of limit" if device == "cuda" else "GFLOP/s") in lines[0]
    assert sorted(line.split("  ")[-1] for line in lines[1:4]) == ["#0, #1", "#2", "#3"]
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert sorted(event["name"] for event in events) == ["MatMul", "MatMul", "MatMul, Tanh"]
    assert [len(event["args"]["after"]) for event in events] == ([0, 0, 2] if device == "cuda" else [0, 1, 1])
    for event in events:
        assert (event["ph"], event["dur"] >= 0) == ("X", True)
        assert all(events[i]["ts"] + events[i]["dur"] <= event["ts"] for i in event["args"]["after"])
    for a, b in itertools.combinations(events, 2):
        assert a["tid"] != b["tid"] or a["ts"] + a["dur"] <= b["ts"]


@pytest.mark.gpu
@pytest.mark.heavy
def test_the_kernels_add_up_to_the_graph(cli):
    text = "; ".join(f"x{i + 1} = MatMul(x{i}, W)" for i in range(6))
    onnx.save(Case(text, x0=(2048, 1024), W=np.eye(1024, dtype=np.float32)).model(), "m.onnx")
    report = json.loads(cli("bench", "m.onnx", "--device", "cuda", "--runs", 1, "--profile", "--json").stdout)[
        "profile"
    ]
    assert report["total_us"] > sum(step["arithmetic_limit_us"] for step in report["steps"])
    assert sum(step["added_us"] for step in report["steps"]) == pytest.approx(report["total_us"], rel=0.5)


def test_a_failure_leaves_the_trace_as_it_was(refused):
    onnx.save(LAYER.model(), "m.onnx")
    Path("t.json").write_text("old")
    Path("bad.onnx").write_text("no model")
    refused("bad.onnx", "bench", "bad.onnx", "--trace", "t.json")
    refused("also read", "bench", "m.onnx", "--trace", "m.onnx")
    refused("No such file", "bench", "m.onnx", "--trace", "nowhere/t.json")
    refused("--trace needs a value", "bench", "m.onnx", "--trace", status=2)
