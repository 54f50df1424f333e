"""stoker trtexec as a script for TensorRT's trtexec meets it: flags, files, summary lines and statuses."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import binding
from graphs import Case, assert_close
from test_plugins import YOLO, yolo

LAYER = Case("s = MatMul(x, W); Add(s, z)", x=(3, 8), z=(3, 4), W=(8, 4))
QUICK = ["--warmUp=0", "--duration=0", "--iterations=1"]
RANGES = ["--minShapes='in:0':1x8,z:1x4", "--optShapes=in:0:2x8,z:2x4", "--maxShapes=in*:4x8,z:4x4"]
FILES = "--loadInputs='in:0':x.bin,z:z.bin"
STAMP = r"^\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[I\] "


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The model's inputs are `in:0` and `z`, and share the dimension `batch`."""
    monkeypatch.chdir(tmp_path)
    model = LAYER.model()
    model.graph.input[0].name = model.graph.node[0].input[0] = "in:0"
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, "m.onnx")
    for name, array in LAYER.inputs.items():
        array.tofile(f"{name}.bin")
    for name in ("y.json", "t.json", "old.engine"):
        Path(name).write_text("from an earlier run")


@pytest.fixture
def trtexec(cli):
    def run(*flags, device="cpu", status=0, **keywords):
        flags = (f"--device={0 if device == 'cuda' else device}", *flags)
        result = cli("trtexec", *flags, status=status, **keywords)
        lines = result.stdout.splitlines()
        for line, word in ((lines[0], "RUNNING"), (lines[-1], "FAILED" if status else "PASSED")):
            assert re.fullmatch(rf"&&&& {word} TensorRT\.trtexec \[.*\] # stoker trtexec (.*)", line)[1] == " ".join(
                flags
            )
        return result

    return run


def read(path):
    return json.loads(Path(path).read_text())


def exported():
    return {o["name"]: np.float32(o["values"]).reshape([*map(int, o["dimensions"].split("x"))]) for o in read("y.json")}


def test_an_engine_is_built_for_a_range_and_run_on_raw_files(trtexec, device):
    built = trtexec("--onnx=m.onnx", "--saveEngine=old.engine", "--fp16", "--skipInference", *RANGES, device=device)
    assert (built.stderr, "Throughput" in built.stdout) == ("", False)
    engine = binding.inspect("old.engine")["engine"]
    assert (engine["precision"], engine["dims"]) == ("fp16", {"batch": [1, 2, 4]})

    run = ["--loadEngine=old.engine", "--exportOutput=y.json", *QUICK]
    assert not trtexec(*run, "--shapes=z:3x4", FILES, device=device, env={"STOKER_CACHE_DIR": "unused"}).stderr
    assert not list(Path().glob("unused/kernels/*"))
    assert_close(exported(), LAYER.expected(), LAYER.tolerance(device, "fp16"))
    trtexec(*run, device=device)
    assert exported()["y"].shape == (2, 4)
    assert "must be from 1 to 4" in trtexec(*run, "--shapes=z:5x4", device=device, status=1).stderr


@pytest.mark.parametrize(
    ("flags", "precision", "dims"),
    [
        (["--shapes=z:3x4", "--noTF32"], "exact", {"batch": [3, 3, 3]}),
        (["--optShapes=z:3x4", "--best"], "fp16", {"batch": [3, 3, 3]}),
        (["--minShapes=z:1x4", "--maxShapes=z:6x4", "--shapes=z:2x4"], "default", {"batch": [1, 6, 6]}),
        ([], "default", {}),
    ],
)
def test_what_is_left_out_follows_from_the_rest(trtexec, tmp_path, flags, precision, dims):
    result = trtexec("--onnx=~/m.onnx", "--saveEngine=m.engine", "--buildOnly", *flags, env={"HOME": str(tmp_path)})
    engine = binding.inspect("m.engine")["engine"]
    assert (engine["precision"], engine["dims"]) == (precision, dims)
    assert ("its axis 0 is 1" in result.stderr) == (not dims)


@pytest.mark.parametrize("transfers", [[], ["--includeDataTransfers", "--noCudaGraph"]])
def test_the_summary_is_that_of_the_exported_times(trtexec, device, transfers):
    flags = ["--warmUp=20", "--duration=0", "--iterations=40", "--percentile=50,97.5", "--exportTimes=t.json"]
    text = trtexec("--onnx=m.onnx", "--shapes=z:2x4", *flags, *transfers, device=device).stdout
    runs = read("t.json")
    assert len(runs) == 40
    assert runs[0]["startEnqMs"] >= 20
    assert any(run["h2dMs"] for run in runs) == (device == "cuda" and bool(transfers))
    for run in runs:
        assert run["latencyMs"] == pytest.approx(run["endD2hMs"] - run["startH2dMs"], abs=1e-5)
        assert run["computeMs"] == pytest.approx(run["endComputeMs"] - run["startComputeMs"], abs=1e-5)
        run["enqueue"] = run["endEnqMs"] - run["startEnqMs"]
    titles = {"Latency": "latencyMs", "Enqueue Time": "enqueue", "GPU Compute Time": "computeMs"}
    for title, key in (titles | {"H2D Latency": "h2dMs", "D2H Latency": "d2hMs"}).items():
        names = ["min", "max", "mean", "median", r"percentile\(50%\)", r"percentile\(97.5%\)"]
        line = re.search(f"{STAMP}{title}: " + ", ".join(rf"{name} = (\S+) ms" for name in names) + "$", text, re.M)
        times = np.sort([run[key] for run in runs])
        expected = [times[0], times[-1], times.mean(), np.median(times), times[19], times[38]]
        assert [*map(float, line.groups())] == pytest.approx(expected, rel=1e-4, abs=1e-5)
    throughput = float(re.search(rf"{STAMP}Throughput: (\S+) qps$", text, re.M)[1])
    assert throughput * float(re.search(r"Total Host Walltime: (\S+) s", text)[1]) == pytest.approx(40, rel=1e-4)


def test_the_duration_is_in_seconds(trtexec):
    text = trtexec("--onnx=m.onnx", "--warmUp=0", "--duration=0.05").stdout
    assert 0.05 <= float(re.search(r"Timing trace has \d+ queries over (\S+) s", text)[1]) < 2


def test_outputs_of_every_kind_are_exported_exactly(trtexec, device):
    arrays = {
        "a": np.float32([np.nan, -np.inf, 1 / 3, 1e-30]),
        "b": np.int64([2**53 + 1, -5]),
        "c": np.bool_([True, False]),
        "d": np.float16(0.333),
        "e": np.int8([-128]),
        "f": np.float64([1 / 3]),
    }
    text = "; ".join(f"{name}2 = Identity({name})" for name in arrays)
    onnx.save(Case(f"{text}; NonZero(c)", **arrays).model(), "m.onnx")
    for name, array in arrays.items():
        array.tofile(f"{name}.bin")
    flags = ["--loadInputs=" + ",".join(f"{name}:{name}.bin" for name in arrays), "--shapes=d:scalar", "--dumpOutput"]
    shown = trtexec("--onnx=m.onnx", *flags, "--exportOutput=y.json", *QUICK, device=device).stdout
    assert re.search(r"b2: \(2\)\n.* 9007199254740993 -5\n", shown)
    *copies, counted = read("y.json")
    assert counted == {"name": "y", "dimensions": "1x1", "values": [0]}
    for output, array in zip(copies, arrays.values(), strict=True):
        assert output["dimensions"] == "x".join(map(str, array.shape))
        np.testing.assert_array_equal(np.array(output["values"], array.dtype), array.ravel())


def test_the_profile_is_exported_by_layer(trtexec, device):
    shown = trtexec("--onnx=m.onnx", "--dumpProfile", "--exportProfile=p.json", *QUICK, device=device).stdout
    count, layer = read("p.json")
    assert (count, layer["name"]) == ({"count": 1}, "#0, #1")
    assert set(layer) == {"name", "timeMs", "averageMs", "medianMs", "percentage"}
    assert "#0, #1" in shown


def test_flags_with_no_meaning_here_are_named(trtexec):
    def named(*flags):
        return re.findall(r"^stoker: --(\w+) has no effect: \w", trtexec("--skipInference", *flags).stderr, re.M)

    flags = ["--int8", "--memPoolSize=workspace:1024", "--useCudaGraph", "--noTF32", "--exportTimes=t.json"]
    assert named("--onnx=m.onnx", "--fp16", "--saveEngine=e", *flags) == [re.search(r"\w+", f)[0] for f in flags]
    assert named("--loadEngine=e", "--fp16", "--onnx=gone.onnx", "--maxShapes=z:9x4") == ["fp16", "onnx", "maxShapes"]
    assert "only the last one counts" in trtexec("--onnx=gone.onnx", "--onnx=m.onnx", "--skipInference").stderr


def test_plugins_are_loaded_and_those_of_tensorrt_are_named(trtexec):
    case = yolo("YoloDecode")
    onnx.save(case.model(), "yolo.onnx")
    case.inputs["x"].tofile("x.bin")
    foreign = binding.BUILD / "libstoker.so"
    flags = [f"--plugins={foreign}", "--plugins=libnvinfer_plugin.so", f"--staticPlugins={YOLO}", *QUICK]
    for source in (["--onnx=yolo.onnx", "--saveEngine=e"], ["--loadEngine=e"]):
        notes = trtexec(*source, *flags, "--loadInputs=x:x.bin", "--exportOutput=y.json").stderr
        assert re.findall(r"the plugin '(.*)' has no effect", notes) == [str(foreign), "libnvinfer_plugin.so"]
        assert "given again" not in notes
        assert_close(exported(), case.expected())


def test_help_lists_the_flags(cli):
    assert "--loadInputs=SPEC" in cli("trtexec", "--help").stdout


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--fp17", 2, "no flag --fp17"),
        ("--fp", 2, "no flag --fp;"),
        ("--", 2, "no flag --;"),
        ("m.onnx", 2, "'m.onnx' is no flag"),
        ("--shapes z:1x4", 2, "--shapes needs a value"),
        ("--fp16=1", 2, "takes no value"),
        ("--loadEngine=e", 2, "exclude each other"),
        ("--duration=-1", 2, "--duration cannot be"),
        ("--iterations=many", 2, "--iterations cannot be"),
        ("--percentile=50,101", 2, "--percentile cannot be"),
        *(
            (f"--shapes={s}", 2, "--shapes cannot be")
            for s in ("", "1x4", "z:1x", "z:-1x4", "'z:1x4", "z:" + "1x" * 8 + "1")
        ),
        ("--shapes=y:1x4", 1, "no such input"),
        ("--shapes=z:4", 1, "1 axes, but it has 2"),
        ("--shapes=z:1x5", 1, "fixed at 4"),
        ("--shapes=z:1x4,in:0:2x8", 1, "dimension 'batch'"),
        ("--minShapes=z:3x4 --maxShapes=z:2x4", 1, "min <= opt <= max"),
        ("--shapes=z:999999999999x4", 1, "2^40"),
        ("--shapes=z:2x4 --loadInputs=z:z.bin", 1, "too long: input 'z' takes 32 bytes"),
        ("--shapes=z:99999999x4 --loadInputs=z:z.bin", 1, "too short"),
        ("--loadInputs=z:gone.bin", 1, "cannot read 'gone.bin'"),
        ("--shapes=z:2x4 --loadInputs=z:.", 1, "Is a directory"),
        ("--loadInputs=z:y.json", 1, "also read"),
        ("--exportProfile=nowhere/p.json", 1, "No such file"),
        ("--onnx=x.bin", 1, "x.bin"),
    ],
)
def test_a_failure_is_named_and_changes_no_file(trtexec, flags, status, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outputs = ["--saveEngine=old.engine", "--exportOutput=y.json", "--exportTimes=t.json"]
    assert message in trtexec("--onnx=m.onnx", *outputs, *flags.split(), status=status).stderr.splitlines()[-1]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_model_and_the_device_must_be_there(trtexec):
    assert "is missing" in trtexec(status=2).stderr
    assert "--device cannot be" in trtexec("--onnx=m.onnx", device="gpu", status=2).stderr
    assert len(trtexec("--onnx=m.onnx", device=99, status=1).stderr.splitlines()) == 1
