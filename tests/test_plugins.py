"""Plugins: the example, and one that tries the corners of the interface."""

import ctypes
import os
import subprocess

import numpy as np
import onnx
import pytest

import binding
import driver
import stoker
from graphs import Case, assert_close

YOLO, ODD = (binding.BUILD / "programs" / f"{name}_plugin.so" for name in ("yolo", "odd"))
ANCHORS = np.float32([[10, 13], [16, 30], [33, 23]])


def decoded(features, stride=8):
    images, _, rows, columns = features.shape
    fields = features.reshape(images, len(ANCHORS), -1, rows, columns).transpose(0, 1, 3, 4, 2)
    result = 1 / (1 + np.exp(-fields))
    result[..., :2] = (result[..., :2] + np.stack(np.meshgrid(range(columns), range(rows)), -1)) * stride
    result[..., 2:4] = np.exp(fields[..., 2:4]) * ANCHORS[:, None, None]
    return result.reshape(images, -1, fields.shape[-1])


def yolo(name):
    """Kernels of Stoker's stand before the plugin, after it and beside it."""
    return Case(
        f"t = Tanh(x); side = Neg(x); d = example.{name}<stride=8>(t, A); y = Sqrt(d)",
        x=(2, 21, 4, 5),
        A=ANCHORS,
        oracle=lambda x, _: {"side": -x, "y": np.sqrt(decoded(np.tanh(x)))},
    )


def test_a_plugin_runs_inside_a_body():
    case = Case(
        "Scan<num_scan_inputs=1, body = b (t) => (d) { d = example.YoloDecode<stride=8>(t, A) }>(x)",
        x=(3, 2, 21, 4, 5),
        A=ANCHORS,
    )
    found = binding.run(case.model(), case.inputs, plugins=[YOLO])
    assert_close(found, {"y": np.stack([decoded(x) for x in case.inputs["x"]]).astype(np.float32)})


def bumped(array, step=2):
    return (array.view(np.uint8) + step).view(array.dtype)


def live_nodes():
    return ctypes.c_int.in_dll(ctypes.CDLL(str(ODD)), "odd_live_nodes").value


@pytest.mark.parametrize(("name", "graphs"), [("YoloDecode", 1), ("YoloDecodeOnStream", 2)])
def test_m1_a_plugin_stays_in_the_graph_unless_it_wants_the_stream(device, name, graphs):
    case = yolo(name)
    with binding.Model(case.model("free"), device, plugins=[YOLO]) as model:
        for images in (2, 1, 2):
            x = case.inputs["x"][:images]
            before = driver.emulator_count("graph_launches")
            assert_close(model.run({"x": x}), case.oracle(x, None))
            if binding.EMULATED and device == "cuda":
                assert driver.emulator_count("graph_launches") - before == graphs
        named = [line for line in model.log if f"(plugin {name})" in line and "between two CUDA graphs" in line]
        assert bool(named) == (device == "cuda" and graphs == 2)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["YoloDecode", "YoloDecodeOnStream"])
def test_m1_a_capture_takes_the_one_kind_and_survives_the_other(name):
    case, launches = yolo(name), []
    expected = case.expected()
    with (
        driver.primary_context(),
        driver.new_stream() as stream,
        driver.Memory(case.inputs["x"]) as x,
        driver.Memory(0 * expected["y"]) as y,
        binding.Model(case.model(), "cuda", plugins=[YOLO]) as model,
        model.session() as session,
    ):
        session.set_outputs(["y"])
        session.call("set_stream", stream)
        arguments = (driver.on_gpu(x=x), 1, driver.on_gpu(y=y), 1)
        with driver.capture(stream, launches):
            if name == "YoloDecode":
                session.call("run", *arguments)
            else:
                with pytest.raises(binding.Error, match=rf"plugin {name}\).* cannot be captured"):
                    session.call("run", *arguments)
        if name == "YoloDecode":
            launches[0]()
        else:
            session.call("run", *arguments)
        assert_close({"y": y.read()}, {"y": expected["y"]})


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64])
def test_a_plugin_gets_the_files_types_a_workspace_and_a_tear_down(device, dtype):
    x = np.arange(1, 7, dtype=dtype)
    case = Case("n = Neg(x); a = odd.Bump(n); b = odd.Bump(a); c = odd.Bump(C); d = odd.Bump(x)", x=x, C=x)
    with binding.Model(case.model(), device, "fp16", plugins=[YOLO, ODD]) as model:
        for memory in ["host", "gpu"][: 1 + (device == "cuda")]:
            assert_close(model.run(case.inputs, memory), {"b": bumped(-x, 4), "c": bumped(x), "d": bumped(x)})
        assert live_nodes() == 4
    assert live_nodes() == 0


def test_h2_h3_a_changed_plugin_counts_and_an_engine_sets_it_up(cli, device, tmp_path):
    x = np.uint8([1, 2, 3])
    onnx.save(Case("odd.Bump(x)", x=x).model(), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x)
    copy = tmp_path / "my plugin.so"
    copy.write_bytes(ODD.read_bytes())
    options = ("--device", device, "--plugin", copy.name)
    cli("build", "m.onnx", "-o", "m.stoker", *options, cwd=tmp_path)
    for step in (1, 3):
        copy.write_bytes(ODD.read_bytes().replace(b"step=1", b"step=%d" % step))
        for model in ("m.onnx", "m.stoker"):
            cli("run", model, "--input", "x.npy", "--output", "y.npz", *options, cwd=tmp_path)
            assert np.load(tmp_path / "y.npz")["y"].tolist() == (x + 2 * step).tolist()
    assert (
        "Bump (odd opset 1" in cli("run", "m.stoker", "--input", "x.npy", "-o", "y.npz", cwd=tmp_path, status=1).stderr
    )


def test_python_takes_plugins(device, tmp_path):
    case = yolo("YoloDecode")
    onnx.save(case.model(), tmp_path / "m.onnx")
    assert_close(stoker.load(tmp_path / "m.onnx", device, plugins=[YOLO]).run(case.inputs), case.expected())


@pytest.mark.parametrize(
    ("name", "on_cpu", "on_gpu"),
    [
        ("NoShape", "not today", "not today"),
        ("Shapeless", "no valid type and shape", "no valid type and shape"),
        ("NoSetUp", "not today", "not today"),
        ("NoRun", "not today", "not today"),
        ("NoBody", "cannot run on the CPU", "cannot run on a GPU"),
        ("NoKernel", "cannot run on the CPU", "launched no kernel"),
        ("NoSource", "cannot run on the CPU", "error"),
    ],
)
def test_a_plugins_failure_names_its_node(device, name, on_cpu, on_gpu):
    case = Case(f"odd.{name}(x)", x=(3,))
    with pytest.raises(
        binding.Error, match=rf"node '#0' \((plugin )?{name}\): .*{on_cpu if device == 'cpu' else on_gpu}"
    ):
        binding.run(case.model(), case.inputs, device=device, plugins=[ODD])
    assert live_nodes() == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot load the plugin"),
        ("int other;", "has no stoker_plugin_entry"),
        ("const stoker_plugin stoker_plugin_entry = {99};", "version 99 of the interface"),
        ('const stoker_plugin stoker_plugin_entry = {1, &(stoker_operator){"", "A"}, 1};', "no shape rule"),
        (
            "static const char *shape(stoker_node *node) { return node->name; }\n"
            'const stoker_plugin stoker_plugin_entry = {1, &(stoker_operator){"", "Relu", shape}, 1};',
            "Relu, which Stoker has built in",
        ),
    ],
)
def test_a_wrong_library_is_refused(tmp_path, source, message):
    if source:
        command = ["cc", "-shared", "-fPIC", f"-I{binding.ROOT}/include", "-xc", "-", "-o", tmp_path / "p.so"]
        text = f"#include <stoker.h>\n{source}"
        subprocess.run(command, input=text, text=True, env={"PATH": os.environ["PATH"]}, check=True)
    with pytest.raises(binding.Error, match=message):
        binding.Model(Case("Relu(x)", x=(1,)).model(), plugins=[tmp_path / "p.so"])
