"""stoker.ray against the command. Each job runs in a network namespace with only loopback, and under strace.

These need `make .venv/clusters.group` and a build without sanitizers. installing.py runs one job on the wheel.
"""

import collections
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import pytest

import binding
from conftest import has_real_gpu
from stoker._listing import list_pictures
from vision import colour_classifier, jpeg, make_model, plain_jpeg, scene, seeing_detector

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
TRACED = ["strace", "--follow-forks", "--seccomp-bpf", "--decode-fds=socket", "--output=network", "--signal=none"]
TRACED += ["--trace=connect,listen"]


def run_job(python, *arguments, **variables):
    """Gives the job's output, having seen that all its processes listened on loopback alone and called nothing else."""
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, *TRACED, "true"], check=False).returncode:
        pytest.skip("Ray's tests need strace, ip, and unshare with the right to make namespaces")
    # With PYTHONDONTWRITEBYTECODE, each of Ray's processes would compile all its modules again.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "PYTHON"))}
    # Ray keeps a token in the home folder, and its sockets' paths must be short.
    with tempfile.TemporaryDirectory() as home:
        environment = inherited | {"HOME": home, "RAY_TMPDIR": home} | variables
        command = [*ISOLATED, *TRACED, "timeout", "600", python, *arguments]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    calls = Path("network").read_text()
    called = re.findall(r'connect\(.*AF_INET.*?"(.*?)"', calls)
    listening = re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?(.*?)\]?(?::\d+)?\]>", calls)
    for addresses in (called, listening):
        assert addresses
        assert set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    return result.stdout


def assert_same_results(rows, lines):
    """But for the order, the nulls, and the command's rounding."""
    expected = {line["file"]: line for line in map(json.loads, lines.splitlines())}
    assert collections.Counter(row["file"] for row in rows) == collections.Counter(expected.keys())
    for row in rows:
        line = expected[row["file"]]
        for found in line.get("detections", line.get("classes", ())):
            found["score"] = pytest.approx(found["score"], abs=1e-6, rel=0)
            if "box" in found:
                found["box"] = pytest.approx(found["box"], abs=0.00501, rel=0)
        assert {name: value for name, value in row.items() if value is not None} == line


def save_detector():
    Path("model").mkdir()
    onnx.save(seeing_detector(), "model/seeing.onnx", save_as_external_data=True, location="weights")
    Path("model/labels.txt").write_text("cat\ndog\nélan\n")


def save_photos(count):
    """All different, with the names and the flaws of real folders among them."""
    Path("photos/a b/.hidden").mkdir(parents=True)
    whole = jpeg(scene(96, 64))
    odd = {
        "_DSC1.JPG": whole,
        "a b/#1 é%20?.jpeg": whole,
        "\udce9.jpg": whole,
        "cut.jpg": whole[:900],
        "empty.png": b"",
    }
    for name, data in (odd | {"notes.txt": b"", "._0.jpg": b"", "a b/.hidden/x.jpg": whole}).items():
        Path("photos", name).write_bytes(data)
    Path("photos/nowhere.jpg").symlink_to("gone")
    Path("photos/a b/loop").symlink_to("..")
    for i in range(count - len(odd) - 1):
        Path(f"photos/{i}.jpg").write_bytes(jpeg(scene(40 + i % 37, 30 + i % 23, i)))


def test_a_folder_stands_for_the_files_that_the_command_takes(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_photos(12)
    onnx.save(colour_classifier(), "m.onnx")
    lines = cli("classify", "m.onnx", "photos", "--device=cpu", status=1).stdout.splitlines()
    listed = [os.fsencode(path).decode(errors="replace") for path in list_pictures("photos")]
    assert listed == [json.loads(line)["file"] for line in lines]
    assert len(listed) == 12


def check_job_with_a_killed_worker(python, cli, count, **variables):
    save_detector()
    save_photos(count)
    arguments = ["model/seeing.onnx", "photos", "missing.jpg", "--labels", "model/labels.txt", "--device", "cpu"]
    lines = cli("detect", *arguments, status=1).stdout
    run_job(python, binding.ROOT / "tests/ray_job.py", **variables)
    rows = json.loads(Path("boxes").read_text())
    assert len(rows) == count + 1
    assert sum(row["error"] is not None for row in rows) == 4
    assert len({str(row["detections"]) for row in rows}) > 0.95 * count
    assert_same_results(rows, lines)

    batches = [json.loads(line) for line in Path("batches").read_text().splitlines()]
    *_, lost = (batch["files"] for batch in batches if batch["worker"] == int(Path("killed").readlink().name))
    runs = collections.Counter(file for batch in batches for file in batch["files"])
    assert all(runs[file] == 2 for file in lost)


@pytest.fixture
def built(tmp_path, monkeypatch):
    """The variables with which a job finds the package."""
    if not importlib.util.find_spec("ray") or "libasan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("needs `make .venv/clusters.group`, and a build without sanitizers")
    monkeypatch.chdir(tmp_path)
    return {"PYTHONPATH": str(binding.BUILD / "python")}


@pytest.fixture
def job(built):
    """Runs a script, and gives the `result` that it sets."""

    def run(script):
        frame = "import json, numpy, ray, stoker.ray\n{}\nopen('result', 'w').write(json.dumps(result))"
        run_job(sys.executable, "-c", frame.format(script), **built)
        return json.loads(Path("result").read_text())

    return run


def test_ten_thousand_pictures_give_the_commands_results_once_each_though_a_worker_is_killed(built, cli):
    check_job_with_a_killed_worker(sys.executable, cli, 10_000, RAY_OVERRIDE_RESOURCES='{"CPU": 4}', **built)


def test_a_dataset_keeps_its_other_columns_and_one_core_is_enough(job, cli):
    onnx.save(colour_classifier(), "colours.onnx")
    Path("photos").mkdir()
    for name, data in {"r.jpg": plain_jpeg("red"), "b.jpg": plain_jpeg("blue"), "x.jpg": b"text"}.items():
        Path("photos", name).write_bytes(data)
    rows = job("""
stoker.ray.start(num_cpus=1)
files = ray.data.read_binary_files("photos", include_paths=True).rename_columns({"path": "file"})
stoker.ray.classify("colours.onnx", files, top=2, batch_size=1, device="cpu").write_parquet("classes")
result = ray.data.read_parquet("classes").take_all()
""")
    lines = cli("classify", "colours.onnx", "photos", "--top", 2, "--device", "cpu", status=1).stdout
    assert_same_results(rows, lines)


# Not marked `gpu`, since that would make Ray a need of every machine with one.
@pytest.mark.skipif(not binding.EMULATED and not has_real_gpu(), reason="needs a GPU or the emulator")
def test_workers_take_the_gpu_that_ray_gives_them_and_two_stages_can_share_it(job):
    onnx.save(make_model([("Neg", ["x"], "y")], ("batch", 2)), "negate.onnx")
    rows = job("""
stoker.ray.start(num_gpus=1)
class Telling(stoker.ray.TensorWorker):
    def __call__(self, batch):
        where = f"{self.model.device} of {ray.get_gpu_ids()}"
        return super().__call__(batch) | {"where": [where] * len(batch["x"])}
stoker.ray.TensorWorker = Telling
rows = ray.data.from_items([{"id": i, "x": numpy.float32([i, 1])} for i in range(5)])
once = stoker.ray.run("negate.onnx", rows, gpu_share=0.5).rename_columns({"y": "x"})
twice = stoker.ray.run("negate.onnx", once, gpu_share=0.5)
result = sorted([int(row["id"]), row["y"].tolist(), str(row["where"])] for row in twice.take_all())
""")
    assert rows == [[i, [i, 1], "cuda:0 of [0]"] for i in range(5)]


def test_a_row_never_depends_on_those_that_share_its_block(job):
    onnx.save(
        make_model([("ReduceMax", ["x"], "m", {"axes": [0]}), ("Add", ["x", "m"], "y")], ("batch", 2)), "mix.onnx"
    )
    rows = job("""
stoker.ray.start(num_gpus=0)
rows = ray.data.from_numpy(numpy.arange(10, dtype="f").reshape(5, 2)).rename_columns({"data": "x"})
result = sorted(row["y"].tolist() for row in stoker.ray.run("mix.onnx", rows).take_all())
""")
    assert rows == [[4 * i, 4 * i + 2] for i in range(5)]


def test_an_output_that_is_not_a_row_for_each_row_ends_the_job(job):
    onnx.save(make_model([("ReduceMax", ["x"], "y", {"axes": [0], "keepdims": 0})], ("batch", 2)), "most.onnx")
    error = job("""
stoker.ray.start(num_gpus=0)
rows = ray.data.from_numpy(numpy.ones((5, 2), "f")).rename_columns({"data": "x"})
try:
    result = str(stoker.ray.run("most.onnx", rows).take_all())
except Exception as error:
    result = str(error)
""")
    assert "the output 'y' has the shape (2,) for 1 rows" in error


def test_mistakes_end_the_job_with_their_cause(job):
    save_detector()
    Path("a.jpg").write_bytes(plain_jpeg("red"))
    errors = job("""
stoker.ray.start(num_gpus=0)
rows, result = ray.data.from_items([{"bytes": b"", "width": 1}]), []
for model, pictures, options in [
    ("a.jpg", "a.jpg", {}),
    ("model/seeing.onnx", "a.jpg", {"device": "cuda:1"}),
    ("model/seeing.onnx", "a.jpg", {"device": "cuda"}),
    ("model/seeing.onnx", "a.jpg", {"head": "yolov9"}),
    ("model/seeing.onnx", rows, {"column": "image"}),
    ("model/seeing.onnx", rows, {}),
    ("model/seeing.onnx", [], {}),
]:
    try:
        result.append(str(stoker.ray.detect(model, pictures, **options).take_all()))
    except Exception as error:
        result.append(str(error))
""")
    causes = ["a.jpg", "expected auto, cpu or cuda", "Ray has no GPU", "head is 'yolov9'", "no column 'image'"]
    for error, cause in zip(errors, [*causes, "replace the columns ['width']", "[]"], strict=True):
        assert cause in error
