"""The cache between processes: what it depends on, what it survives, its bound, and `stoker cache`."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import binding
import vision
from builds import as_another_release, outputs_in, run, start_run, stoker
from graphs import Case, assert_close, runtime_session

LAYER = Case("Conv<pads=[1,1,1,1]>(x, W)", x=(1, 16, 6, 6), W=(16, 16, 3, 3))
TOLERANCE = LAYER.tolerance("cuda", "fp16")
BLOCK = 4096


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("STOKER_TUNING", "off")
    onnx.save(LAYER.model("free"), "m.onnx")
    np.save("x.npy", LAYER.inputs["x"])


def entries():
    return sorted(Path("cache").glob("*/*"))


# What it depends on


@pytest.mark.gpu
@pytest.mark.parametrize("holder", ["m.onnx", "w.bin"])
def test_one_changed_weight_byte_shows_though_name_size_and_time_stay(holder):
    onnx.save(LAYER.model(), "m.onnx", save_as_external_data=holder == "w.bin", location="w.bin")
    before, _ = run("m.onnx")
    about, content = Path(holder).stat(), bytearray(Path(holder).read_bytes())
    largest = 4 * int(np.abs(LAYER.arrays["W"]).argmax())
    content[content.index(LAYER.arrays["W"].tobytes()) + largest + 3] ^= 0x80
    Path(holder).write_bytes(content)
    os.utime(holder, ns=(about.st_atime_ns, about.st_mtime_ns))

    after, _ = run("m.onnx")
    assert np.abs(after["y"] - before["y"]).max() > 1
    assert_close(after, {"y": runtime_session(onnx.load("m.onnx")).run(None, LAYER.inputs)[0]}, TOLERANCE)


@pytest.mark.gpu
def test_precision_version_gpu_and_shape_each_miss():
    assert [run("m.onnx")[1] for _ in range(2)] == [True, False]
    changes = [(["--precision=fp16"], {}), (["--precision=exact"], {}), ([], as_another_release())]
    for options, environment in changes + [([], {"STOKER_EMULATE_ARCH": "80"})] * binding.EMULATED:
        found, compiled = run("m.onnx", *options, **environment)
        assert compiled, (options, environment)
        assert_close(found, LAYER.expected(), TOLERANCE)
    np.save("x.npy", LAYER.inputs["x"][:, :, :5])
    assert run("m.onnx")[1]


@pytest.mark.gpu
def test_other_preprocessing_gets_its_own_results():
    onnx.save(vision.colour_classifier(), "c.onnx")
    Path("red.jpg").write_bytes(vision.plain_jpeg("red", (64, 48)))

    def scores(device, *options):
        result = stoker("classify", "c.onnx", "red.jpg", "--decoder=libjpeg", "--device", device, *options)
        return {found["class"]: found["score"] for found in json.loads(result.stdout)["classes"]}

    plain = scores("cuda")
    for option in ["--channels=bgr", "--mean=255,-200,0"]:
        found = scores("cuda", option)
        assert found != pytest.approx(plain, abs=1e-2)
        assert found == pytest.approx(scores("cpu", option), abs=1e-2)


# What it survives


@pytest.mark.gpu
def test_a_cold_build_and_a_hit_give_the_same_bytes_from_host_and_gpu_memory(monkeypatch):
    monkeypatch.setenv("STOKER_TUNING", "full:3")
    cold, compiled = run("m.onnx")
    assert compiled
    assert_close(cold, LAYER.expected(), TOLERANCE)
    written = {path: path.stat().st_ino for path in entries()}
    for memory in binding.MEMORIES:
        np.testing.assert_equal(binding.run("m.onnx", LAYER.inputs, memory, device="cuda"), cold)
    assert {path: path.stat().st_ino for path in entries()} == written


@pytest.mark.gpu
def test_sixteen_cold_processes_make_one_build():
    processes = [start_run("m.onnx", output=f"{i}.npz", STOKER_TUNING="full:3") for i in range(16)]
    assert sum(process.wait().compiled for process in processes) == 1
    for i in range(16):
        np.testing.assert_equal(outputs_in(f"{i}.npz"), outputs_in("0.npz"))
    assert_close(outputs_in("0.npz"), LAYER.expected(), TOLERANCE)


@pytest.mark.gpu
def test_a_killed_build_blocks_nobody():
    victim = start_run("m.onnx", "--threads=1", STOKER_TUNING="full").process
    while victim.poll() is None and not entries():
        time.sleep(0.005)
    victim.kill()
    victim.communicate()
    assert victim.returncode == -signal.SIGKILL
    found, compiled = run("m.onnx", STOKER_TUNING="full:4")
    assert compiled
    assert_close(found, LAYER.expected(), TOLERANCE)


# Its bound


def plant(name, blocks=1, age=0):
    path = Path("cache", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(blocks * BLOCK))
    os.utime(path, (time.time() - age,) * 2)
    return path


@pytest.mark.gpu
def test_a_build_evicts_what_was_used_longest_ago(cli):
    run("m.onnx")
    used = entries()
    for path in used:
        os.utime(path, (0, 0))
    unused = plant(f"kernels/{1:032x}", blocks=1024, age=100)
    assert not run("m.onnx")[1]
    run("m.onnx", "--precision=fp16", STOKER_CACHE_LIMIT="4M")
    assert not unused.exists()
    assert set(used) < set(entries())

    found, _ = run("m.onnx", "--precision=exact", STOKER_CACHE_LIMIT="0")
    assert_close(found, LAYER.expected())
    assert json.loads(cli("cache", "list", "--json").stdout)["bytes"] == 0


def test_list_counts_each_kind(cli):
    assert json.loads(cli("cache", "list", "--json").stdout)["bytes"] == 0
    assert not Path("cache").exists()
    for name, blocks in [(f"kernels/{1:032x}", 256), (f"kernels/{2:032x}", 128), (f"choices/{3:032x}", 1)]:
        plant(name, blocks)
    assert json.loads(cli("cache", "list", "--json", env={"STOKER_CACHE_LIMIT": "3g"}).stdout) == {
        "folder": os.environ["STOKER_CACHE_DIR"],
        "limit_bytes": 3 << 30,
        "bytes": 385 * BLOCK,
        "kinds": [
            {"kind": "kernels", "entries": 2, "bytes": 384 * BLOCK},
            {"kind": "choices", "entries": 1, "bytes": BLOCK},
        ],
    }
    assert ["kernels", "2", "1.5"] in [line.split() for line in cli("cache", "list").stdout.splitlines()]


def test_prune_keeps_the_latest_and_removes_what_killed_writers_left(cli):
    planted = [plant(f"kernels/{age:032x}", age=age) for age in (10, 20, 30)]
    writing = plant(f"kernels/{1:032x}.0123abcd.tmp")
    plant(f"kernels/{2:032x}.0123abcd.tmp", age=86400)
    cli("cache", "prune")
    assert entries() == [writing, *planted]
    cli("cache", "prune", env={"STOKER_CACHE_LIMIT": "12K"})
    assert entries() == [writing, *planted[:2]]


def test_clear_removes_entries_and_nothing_else(cli):
    others = [plant(name) for name in ("kernels/notes.txt", f"kernels/{1:032x}.cu", f"mine/{1:032x}")]
    plant(f"kernels/{1:032x}")
    plant(f"choices/{1:032x}")
    cli("cache", "clear")
    assert entries() == sorted(others)


@pytest.mark.parametrize("limit", ["big", "-1", "1.5G", "2GB", "9999999T", "G"])
def test_a_wrong_limit_is_refused(cli, limit):
    kept = plant(f"kernels/{1:032x}")
    result = cli("cache", "prune", status=1, env={"STOKER_CACHE_LIMIT": limit})
    assert f"STOKER_CACHE_LIMIT is '{limit}'" in result.stderr
    assert kept.exists()


def test_a_wrong_action_is_refused(cli):
    assert "expected list, prune or clear" in cli("cache", "empty", status=2).stderr
