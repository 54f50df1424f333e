"""bench/ prints a time only for a right result."""

import subprocess
import sys

import numpy as np
import onnx.parser
import pytest

import binding
from bench.cases import Case, worst_error

MODEL = """<ir_version: 9, opset_import: ["": 17]>
graph (float[batch, width] x) => (float[batch, width] y) { y = %s(x) }"""


def bench(*arguments):
    command = [sys.executable, "-m", "bench", "--device", "cpu", "--threads", "1", *arguments]
    return subprocess.run(command, cwd=binding.ROOT, capture_output=True, text=True, check=False)


def last_row(result):
    return [cell.strip() for cell in result.stdout.splitlines()[-1].strip("|").split("|")]


@pytest.fixture
def model(tmp_path):
    def write(operator):
        path = tmp_path / f"{operator}.onnx"
        onnx.save(onnx.parser.parse_model(MODEL % operator), path)
        return path

    return write


def test_a_file_is_compared_with_onnx_runtime(model):
    result = bench(model("Tanh"), "--batch", "3", "--dim", "width=50000")
    assert result.returncode == 0, result.stderr
    name, batch, ours, theirs, speed_up, _, error = last_row(result)
    assert (name, batch) == ("Tanh", "3")
    assert float(speed_up.removesuffix("x")) == pytest.approx(float(theirs) / float(ours), rel=0.1, abs=0.01)
    assert float(error) < 1e-4


def test_a_wrong_result_gets_no_time(model, tmp_path):
    impostor = tmp_path / "stoker"
    impostor.write_text(f'#!/bin/sh\nshift 2\nexec "{binding.BUILD}/stoker" bench "{model("Sigmoid")}" "$@"\n')
    impostor.chmod(0o755)
    result = bench(model("Tanh"), "--dim", "width=8", "--stoker", impostor, "--peer", "none")
    assert result.returncode == 1
    assert last_row(result)[2].startswith("wrong")


def test_an_axis_of_unknown_length_is_named(model):
    result = bench(model("Tanh"))
    assert result.returncode == 1
    assert "--dim width=N" in result.stderr


@pytest.mark.parametrize("score", [0.6, np.nan])
def test_large_boxes_do_not_hide_wrong_scores(score):
    case = Case("detector_n", path=None, built_in=True, batch=1, dims={}, device="cuda", threads=1)
    wanted = np.concatenate([np.full((1, 4, 10), 600.0), np.full((1, 80, 10), 0.5)], axis=1)
    found = np.where(wanted == 0.5, score, wanted)
    assert worst_error(case, {"output": found}, {"output": wanted}) > 0.1


def test_ranked_rows_may_change_places_and_on_a_gpu_a_few_may_be_others():
    random = np.random.default_rng(0)
    wanted = {"boxes": random.random((50, 4)), "scores": random.random(50), "labels": random.integers(1, 90, 50)}

    def errors(rows, **changed):
        found = {name: array[rows] for name, array in (wanted | changed).items()}
        cases = (Case("ssdlite", None, True, 1, {}, device, 1) for device in ("cpu", "cuda"))
        return [worst_error(case, found, wanted) > 1e-2 for case in cases]

    shuffled = random.permutation(50)
    assert errors(shuffled) == [False, False]
    assert errors(shuffled[2:]) == errors(np.r_[shuffled[2:], 0, 0]) == [True, False]
    assert errors(shuffled[6:]) == errors(np.r_[shuffled[10:], [0] * 10]) == [True, True]
    assert errors(shuffled, scores=wanted["scores"] * 1.02) == [True, True]
    assert errors(shuffled, scores=np.r_[np.nan, wanted["scores"][1:]]) == [True, True]
