"""The limits of docs/limits.md: past each a refusal needs little memory, and within them results are right."""

import os
import resource
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import binding
import decoding
import test_control_flow as control
from graphs import Case, assert_close, field
from vision import colour_classifier

MEMORY_CAP = 512 << 20


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cap_memory():
    """The sanitizer's shadow memory would not fit."""
    if "asan" not in os.environ.get("LD_PRELOAD", ""):
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))


def declared(text, *, opset=22, **operands):
    """The model of a Case, with each tuple as the shape of an input that is never made."""
    shapes = {name: shape for name, shape in operands.items() if isinstance(shape, tuple) and name.islower()}
    model = Case(text, opset=opset, **(operands | dict.fromkeys(shapes, ()))).model()
    for value in model.graph.input:
        value.CopyFrom(helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shapes[value.name]))
    return model


def with_nodes(graph):
    return b"\x08\x08" + field(7, graph) + field(8, helper.make_opsetid("", 17).SerializeToString())


MANY = field(1, b"") * (1 << 20)
MODELS = {
    "more than 1048576 nodes": with_nodes(MANY + field(1, b"")),
    "has more than 1048576": with_nodes(field(1, field(5, field(6, MANY)))),
    "more than 256 attributes": declared(f"Relu<{', '.join(f'a{i}=1' for i in range(257))}>(x)", x=(1,)),
    "nested more than 32 deep": control.chain_of_functions(33, 1),
    "functions expand to more than": control.chain_of_functions(30, 2),
    "more than 4096 trips": control.UNSUPPORTED["more than 4096 trips"],
    "unrolls to more than 262144": control.UNSUPPORTED["unrolls to more than"],
    "4097 tensors": declared("s = SplitToSequence(x); SequenceLength(s)", x=(4097,)),
    "8193 time steps": declared("RNN<hidden_size=1>(x, W, R)", x=(8193, 1, 1), W=(1, 1, 1), R=(1, 1, 1)),
    "rank 9": declared("Relu(x)", x=(1,) * 9),
    "2^40 elements": declared("Add(a, b)", a=(1 << 20, 1), b=((1 << 20) + 1,)),
    "resized from or to more than": declared("Resize(x, , S)", x=(1 << 26,), S=[2.0]),
    "selects among 536870913": declared("v, i = TopK(x, K)", x=((1 << 29) + 1,), K=[1]),
    "length 16777217": declared("DFT(x)", x=(1, (1 << 24) + 1, 1)),
    "129 rows": declared("Det(x)", x=(129, 129)),
    "33 operands": declared(f'Einsum<equation="{",".join("i" * 33)}">({", ".join("x" * 33)})', x=(2,)),
    "513 tokens": declared(
        'y, s = LinearAttention<q_num_heads=1, kv_num_heads=1, update_rule="linear">(x, x, x)', opset=27, x=(1, 513, 2)
    ),
}


@pytest.mark.parametrize("message", MODELS)
def test_a_model_past_a_limit_is_refused_in_little_memory(refused, message):
    model = MODELS[message]
    Path("m.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    refused(message, "build", "m.onnx", "--device=cpu", "--threads=1", "-o", "m.stoker", preexec_fn=cap_memory)


FILES = {  # its content, and its size with the zeros that follow
    "larger than 4 GiB": ("m.onnx", b"\x08\x08", (4 << 30) + 1),
    "not an ONNX model": ("m.onnx", b"GGUF", 40 << 30),
    "larger than 64 MiB": ("labels.txt", b"a\nb\nc\n", (64 << 20) + 1),
    "512 MiB": ("picture", decoding.GOOD, (512 << 20) + 1),
    "above the limit of 268435456 pixels": ("picture", decoding.claiming(16385, 16384), 0),
}


@pytest.mark.parametrize("message", FILES)
def test_a_file_past_a_limit_is_refused_in_little_memory(cli, message):
    files = {"m.onnx": colour_classifier().SerializeToString(), "labels.txt": b"a\nb\nc\n", "picture": decoding.GOOD}
    name, content, size = FILES[message]
    for path, data in (files | {name: content}).items():
        Path(path).write_bytes(data)
    os.truncate(name, size or len(content))
    arguments = ["m.onnx", "picture", "--labels=labels.txt", "--device=cpu", "--threads=1"]
    result = cli("classify", *arguments, status=1, preexec_fn=cap_memory)
    assert message in result.stdout + result.stderr


@pytest.mark.heavy
@pytest.mark.parametrize("text", ["Concat<axis=1>", "Sum"])
def test_a_node_may_have_more_inputs_than_a_kernel_has_arguments(device, text):
    count = 4200
    case = Case(
        f"{text}({', '.join(f'c{i}' for i in range(count))}, x)", x=(2, 3), **{f"c{i}": (2, 3) for i in range(count)}
    )
    assert_close(binding.run(case.model(), case.inputs, device=device), case.expected(), 1e-4)


# Tensors above 2^31 elements. They are computed from their positions, or are zeros that no page of memory holds.

ROWS, COLUMNS = (1 << 16) + 3, 1 << 16


def test_positions_past_32_bits_are_right(device):
    places = np.int64([5, (1 << 31) + 7, (1 << 32) + 9, ROWS * COLUMNS - 1])
    text = "s = Add(a, b); t = Transpose(s); f = Reshape(t, F); Gather(f, i)"
    feed = {"a": np.arange(ROWS)[:, None] << 20, "b": np.arange(COLUMNS)[None], "i": places}
    found = binding.run(Case(text, F=[-1], **feed).model(), feed, device=device)
    assert_close(found, {"y": (places % ROWS << 20) + places // ROWS})


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("text", "oracle"),
    [
        ("Gather(x, R)", lambda x: x[[-1, 1 << 15]]),
        ("s = Slice(x, S, E, A, P); Transpose(s)", lambda x: x[2 :: 1 << 14, 2 :: 1 << 14].T),
        (
            "s = Slice(x, S, E, A, P); f = Cast<to=1>(s); MatMul(f, W)",
            lambda x: np.float32(x[2 :: 1 << 14, 2 :: 1 << 14]),
        ),
    ],
)
def test_an_input_past_32_bits_is_right(device, text, oracle):
    x = np.zeros((ROWS, COLUMNS), np.uint8)
    x[2 :: 1 << 14, 2 :: 1 << 14] = np.arange(1, 21).reshape(5, 4)
    x[1 << 15, 9] = 99
    constants = {
        "R": [-1, 1 << 15],
        "S": [2, 2],
        "E": [ROWS] * 2,
        "A": [0, 1],
        "P": [1 << 14] * 2,
        "W": np.eye(4, dtype="f"),
    }
    model = Case(text, x=x[:1, :1], **constants).model("free")
    wanted = oracle(x)
    found = np.empty(wanted.shape, wanted.dtype)
    with binding.Model(model, device) as loaded, loaded.session() as session:
        session.call("run", binding.describe({"x": x}), 1, binding.describe({"y": found}), 1)
    np.testing.assert_array_equal(found, wanted)
