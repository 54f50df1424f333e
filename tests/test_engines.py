"""Engine files: the lasting format, what `stoker build` puts in them, and what happens to damaged ones."""

import json
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import binding
import engine_files
import stoker as package
import vision
from builds import as_another_release, outputs_in, run, stoker
from graphs import Case, assert_close

LAYER = Case("Conv<pads=[1,1,1,1]>(x, W)", x=(2, 16, 6, 6), W=(16, 16, 3, 3))
TOLERANCE = LAYER.tolerance("cuda", "fp16")

# y = x * W, with W = [2, 3] in the data file "w", the precision exact, batch=1:2:4, and a derived part that no release
# wrote. Every release must open it, so never change it.
FORMAT_1 = bytes.fromhex("""
    8953544f4b45520a 0100000000000000 1501000000000000 8ceeda6a7fa50a4c 0100000000000000 0100000000000000
    0500000000000000 6261746368000000 0100000000000000 0200000000000000 0400000000000000 6b00000000000000
    080a3a610a0e0a01 780a015712017922 034d756c1201672a 1808021001420157 6a0d0a086c6f6361 74696f6e12017770
    015a180a01781213 0a110801120d0a07 120562617463680a 02080262180a0179 12130a110801120d 0a07120562617463
    680a02080242040a 0010150000000000 0100000000000000 0100000000000000 7700000000000000 0800000000000000
    0000004000004040 0500000000000000 302e302e30000000 6f6620616e79206c 61796f7574
""")

# a = Relu(x) and y = a + a in the precision int8, with `a` as uint8 of scale 0.5 and zero point 3. Never change it.
FORMAT_2 = bytes.fromhex("""
    8953544f4b45520a 0200000000000000 d000000000000000 8e554f163a27d145 0300000000000000 0000000000000000
    0100000000000000 0100000000000000 6100000000000000 0200000000000000 0300000000000000 000000000000e03f
    4c00000000000000 080a3a420a0e0a01 7812016122045265 6c753a000a100a01 610a016112017922 034164643a001204
    636173655a130a01 78120e0a0c080112 080a0208010a0208 0462030a01794204 0a00101600000000 0000000000000000
    0500000000000000 302e302e30000000
""")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path / "cache"))
    model = LAYER.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, "m.onnx")
    np.save("x.npy", LAYER.inputs["x"])


def build(*options, model="m.onnx", output="m.stoker", device="cuda", **environment):
    return stoker("build", model, "-o", output, "--device", device, *options, **environment)


def files():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


# The format


def test_a_file_of_format_1_opens_whole(device):
    about = binding.inspect(FORMAT_1)["engine"]
    assert about == {
        "format": 1,
        "stoker": "0.0.0",
        "precision": "exact",
        "dims": {"batch": [1, 2, 4]},
        "kernel_bytes": 0,
    }
    with binding.Model(FORMAT_1, device) as model:
        assert model.run({"x": np.float32([[1, 10]])})["y"].tolist() == [[2, 30]]
        with pytest.raises(binding.Error, match="must be from 1 to 4"):
            model.run({"x": np.zeros((5, 2), np.float32)})


def test_a_file_of_format_2_opens_whole(device):
    assert binding.inspect(FORMAT_2)["engine"]["precision"] == "int8"
    x = {"x": np.float32([[-1, 0.375, 1.125, 500]])}
    assert binding.run(FORMAT_2, x, device=device)["y"].tolist() == [[0, 1, 2, 252]]
    assert binding.run(FORMAT_2, x, device=device, precision="exact")["y"].tolist() == [[0, 0.75, 2.25, 1000]]


@pytest.mark.parametrize("parts", [(1, 0, 1.0), (2, 256, 1.0), (3, 128, 1.0), (2, 0, 0.0), (2, 0, -1.0), (2, 0, 1e99)])
def test_a_scale_that_calibration_cannot_give_is_refused(parts):
    with pytest.raises(binding.Error, match="a tensor's scale is out of range"):
        binding.Model(engine_files.sealed(engine_files.body(b"", scales={"a": parts})))


def test_build_writes_the_documented_layout_and_needs_its_sources_no_more():
    case = Case("MatMul(x, W)", x=(1, 700), W=(700, 801))  # more than two blocks of the checksum
    model = case.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    Path("source/parts").mkdir(parents=True)
    onnx.save(model, "source/m.onnx", save_as_external_data=True, location="parts/w.bin")
    build("--precision=fp16", "--dim=n=1:2:3", model="source/m.onnx", output="named.onnx", device="cpu")
    body = engine_files.body(
        Path("source/m.onnx").read_bytes(),
        precision=2,
        dims={"n": (1, 2, 3)},
        data={"parts/w.bin": Path("source/parts/w.bin").read_bytes()},
        writer=binding.library().stoker_version().decode(),
    )
    assert Path("named.onnx").read_bytes() == engine_files.sealed(body)
    shutil.rmtree("source")
    assert_close(binding.run("named.onnx", case.inputs), case.expected())


def test_every_cut_and_every_flipped_bit_is_refused():
    for size in range(1, len(FORMAT_1)):
        with pytest.raises(binding.Error, match="the engine file is cut short"):
            binding.Model(FORMAT_1[:size])
    for bit in range(8 * len(engine_files.MAGIC), 8 * len(FORMAT_1)):
        damaged = bytearray(FORMAT_1)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(binding.Error, match=r"the engine file (is damaged|is cut short|has format)"):
            binding.Model(bytes(damaged))


def test_a_right_checksum_does_not_make_lengths_trusted():
    body = FORMAT_1[engine_files.HEADER_BYTES :]
    lasting = body.index(b"0.0.0") + 8
    for size in range(lasting):
        with pytest.raises(binding.Error, match="a field runs past its end"):
            binding.Model(engine_files.sealed(body[:size]))
    for count in (engine_files.numbers(0, 2**64 - 1), engine_files.numbers(0, 0, 2**64 - 8)):
        with pytest.raises(binding.Error, match="a field runs past its end"):
            binding.Model(engine_files.sealed(count + bytes(64)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FORMAT_1[:-1], f"is cut short: it has {len(FORMAT_1) - 1} bytes, and should have {len(FORMAT_1)}"),
        (FORMAT_1 + b"\n", "is damaged: it has"),
        (FORMAT_1[:-1] + b"?", "is damaged: its checksum is wrong"),
        (FORMAT_1[:8] + b"\3" + FORMAT_1[9:], "has format 3"),
    ],
    ids=["cut", "longer", "changed", "newer"],
)
@pytest.mark.parametrize("command", ["inspect", "bench"])
def test_the_command_names_the_file_and_its_fault(cli, command, content, message):
    Path("m.stoker").write_bytes(content)
    (line,) = cli(command, "m.stoker", status=1).stderr.splitlines()
    assert line.startswith(f"stoker: m.stoker: the engine file {message}")


def test_an_engine_from_a_later_release_may_need_that_release():
    with pytest.raises(binding.Error, match=r"from Stoker 7\.0\.0, and has a precision") as error:
        binding.Model(engine_files.sealed(engine_files.body(b"", precision=99, writer="7.0.0")))
    assert error.value.status == binding.UNSUPPORTED


def test_an_engine_takes_no_data_from_beside_it():
    onnx.save(LAYER.model(), "outer.onnx", save_as_external_data=True, location="w.bin")
    Path("m.stoker").write_bytes(engine_files.sealed(engine_files.body(Path("outer.onnx").read_bytes())))
    with pytest.raises(binding.Error, match=r"'w\.bin' is not in the engine file"):
        binding.Model("m.stoker")


# Settings


def test_settings_stay_until_options_replace_them(cli):
    build("--precision=fp16", "--dim=batch=1:3:4", device="cpu")
    cli("bench", "m.stoker", "--device=cpu", "--runs=1", "--output=y.npz")
    assert len(outputs_in("y.npz")["y"]) == 3
    assert "batch=1:3:4" in cli("inspect", "m.stoker").stdout

    build("--dim=batch=8", model="m.stoker", output="wide.stoker", device="cpu")
    build("--precision=exact", model="m.stoker", output="exact.stoker", device="cpu")
    wide, exact = (binding.inspect(name)["engine"] for name in ("wide.stoker", "exact.stoker"))
    assert (wide["precision"], wide["dims"]) == ("fp16", {"batch": [8, 8, 8]})
    assert (exact["precision"], exact["dims"]) == ("exact", {"batch": [1, 3, 4]})
    build("--precision=default", model="m.stoker", output="default.stoker", device="cpu")
    assert binding.inspect("default.stoker")["engine"]["precision"] == "default"
    assert "engine" not in binding.inspect("m.onnx")


def test_python_loads_an_engine():
    build(device="cpu")
    assert_close(package.load("m.stoker", device="cpu").run(LAYER.inputs), LAYER.expected())


# Failed builds


def fill_the_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


@pytest.mark.parametrize(
    ("arguments", "message", "keywords"),
    [
        (["m.onnx", "-o", "old.stoker"], "cannot write 'old.stoker': File too large", {"preexec_fn": fill_the_disk}),
        (["m.onnx", "-o", "old.stoker", "--dim=rows=2"], "no free dimension 'rows'", {}),
        (["x.npy", "-o", "old.stoker"], "not an ONNX model", {}),
        (["m.onnx", "-o", "m.onnx"], "it is also read by this command", {}),
        (["m.onnx", "-o", "nowhere/m.stoker"], "No such file or directory", {}),
        (["m.onnx"], "-o FILE.stoker is missing", {"status": 2}),
        (["m.onnx", "-o"], "-o needs a value", {"status": 2}),
    ],
)
def test_a_failed_build_changes_no_file(cli, arguments, message, keywords):
    Path("old.stoker").write_bytes(FORMAT_1)
    before = files()
    assert message in cli("build", "--device=cpu", *arguments, **({"status": 1} | keywords)).stderr
    assert files() == before


# Kernels


@pytest.mark.gpu
@pytest.mark.parametrize(("built", "loaded"), [("full:3", "off"), ("off", "full"), ("random:1", "full")])
def test_an_engine_needs_no_compiler_and_no_cache_and_gives_the_same_bytes(built, loaded):
    assert build("--dim=batch=1:2:4", "--precision=fp16", STOKER_TUNING=built).compiled
    direct, _ = run("m.onnx", "--precision=fp16", STOKER_TUNING=built)
    assert_close(direct, LAYER.expected(), TOLERANCE)
    shutil.rmtree("cache")
    found, compiled = run("m.stoker", STOKER_TUNING=loaded)
    assert not compiled
    assert not Path("cache").exists()
    np.testing.assert_equal(found, direct)
    np.testing.assert_equal(binding.run("m.stoker", LAYER.inputs, "gpu", device="cuda"), direct)


@pytest.mark.gpu
def test_an_engine_serves_its_ranges_and_compiles_for_others():
    build("--dim=batch=1:1:4")
    shutil.rmtree("cache")
    found, compiled = run("m.stoker")
    assert not compiled
    assert_close(found, LAYER.expected(), TOLERANCE)
    assert not stoker("bench", "m.stoker", "--device=cuda", "--runs=1").compiled
    found, compiled = run("m.stoker", "--dim=batch=1:2:2")
    assert compiled
    assert_close(found, LAYER.expected(), TOLERANCE)


@pytest.mark.gpu
def test_an_engine_with_both_precisions_redoes_an_overflow_without_the_compiler():
    build("--dim=batch=2")
    build("--precision=fp16", model="m.stoker", output="both.stoker")
    shutil.rmtree("cache")
    np.save("x.npy", LAYER.inputs["x"] * 1e6)
    found, compiled = run("both.stoker")
    assert not compiled
    assert_close(found, {"y": LAYER.expected()["y"] * 1e6}, TOLERANCE)


@pytest.mark.gpu
def test_the_benchmark_of_loading_runs_from_an_engine():
    build()
    result = subprocess.run([binding.BUILD / "programs/first_result", "m.stoker"], capture_output=True, check=True)
    assert list(json.loads(result.stdout)) == ["load_ms", "prepare_ms", "run_ms", "first_result_ms"]


@pytest.mark.gpu
def test_other_releases_and_devices_rebuild_from_an_engine():
    build("--dim=batch=2")
    assert binding.inspect("m.stoker")["engine"]["kernel_bytes"] > 0
    assert_close(binding.run("m.stoker", LAYER.inputs, device="cpu"), LAYER.expected())
    for elsewhere in [as_another_release(), *[{"STOKER_EMULATE_ARCH": "75"}] * binding.EMULATED]:
        found, compiled = run("m.stoker", **elsewhere)
        assert compiled
        assert_close(found, LAYER.expected(), TOLERANCE)


def test_a_saved_classifier_keeps_its_size_and_its_kernels(cli, device):
    onnx.save(vision.colour_classifier(), "c.onnx")
    Path("red.jpg").write_bytes(vision.plain_jpeg("red", (64, 48)))
    options = ["red.jpg", "--device", device, "--decoder=libjpeg"]
    first = stoker("classify", "c.onnx", *options, "--save=c.stoker")
    shutil.rmtree("cache", ignore_errors=True)
    second = stoker("classify", "c.stoker", *options)
    assert not second.compiled
    assert json.loads(second.stdout) == json.loads(first.stdout)
    assert "--save cannot be 'red.jpg'" in cli("classify", "c.onnx", "--save", *options, status=2).stderr


def test_a_detector_takes_its_size_from_the_engine():
    onnx.save(vision.detector_giving(np.zeros((1, 8, 126)), (1, 3, "height", "width")), "d.onnx")
    Path("red.jpg").write_bytes(vision.plain_jpeg("red", (64, 48)))
    build("--dim=height=64", "--dim=width=96", model="d.onnx", device="cpu")
    assert json.loads(stoker("detect", "m.stoker", "red.jpg", "--device=cpu").stdout)["detections"] == []
    # The head is told by its 126 cells, which suit that size alone.
    with pytest.raises(binding.Error):
        vision.Detector("d.onnx", "cpu")
