"""ONNX files as exporters write them, with external data, and damaged in every way that we can think of."""

import contextlib
import os
from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import binding
from graphs import Case, assert_close, field
from operator_cases import CASES

LAYER = Case("p = MatMul(x, W); Add(p, B)", x=(2, 3), W=(3, 5), B=(5,))


def assert_runs(source, case=LAYER):
    assert_close(binding.run(source, case.inputs), case.expected())


def assert_refused(source, message, status=binding.INVALID):
    with pytest.raises(binding.Error, match=message) as failure:
        binding.Model(source)
    assert failure.value.status == status


@pytest.mark.parametrize("code", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "f2", "f4", "f8"])
def test_constants_in_typed_fields_equal_raw_ones(code):
    array = np.array([0, 1, -1, 100, -(2**40)]).astype(code) if code != "f2" else np.float16([0, 1.5, -1, 6e4])
    model = Case("Identity(C)", C=array).model()
    model.graph.initializer[0].CopyFrom(
        helper.make_tensor("C", helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array.tolist())
    )
    np.testing.assert_array_equal(binding.run(model, {})["y"], array, strict=True)


def test_nodes_may_be_in_any_order_and_constants_listed_as_inputs():
    model = LAYER.model()
    model.graph.node.reverse()
    model.graph.input.append(helper.make_tensor_value_info("W", TensorProto.FLOAT, [3, 5]))
    assert_runs(model)


def test_a_wrong_declared_output_shape_is_not_believed():
    model = LAYER.model()
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 1]))
    assert_runs(model)


def test_an_output_may_be_an_input_a_constant_or_listed_twice(device):
    model = LAYER.model()
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in ("x", "B", "y"))
    found = binding.run(model, LAYER.inputs, device=device, precision="exact")
    assert_close(found, LAYER.expected() | {name: LAYER.arrays[name] for name in ("x", "B")})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = Relu(b); b = Relu(a); Add(x, a)", "cycle"),
        ("Add(x, z)", "nothing defines its input 'z'"),
        ("a = Relu(x); a = Abs(x); Neg(a)", "'a' is defined twice"),
        ("MatMul(x, x)", r"\(MatMul\): the inner dimensions of the two operands differ: 3 and 2"),
        ("Softmax<axis: int = @outer>(x)", "'axis' refers to that of a function"),
        ('Softmax<axis="last">(x)', "axis must be an integer"),
    ],
)
def test_a_wrong_graph_is_named(text, message):
    assert_refused(Case(text, x=(2, 3)).model(), message)


@pytest.mark.parametrize("opset", [6, 99])
def test_an_opset_out_of_range_is_named(opset):
    assert_refused(Case("Relu(x)", x=(1,), opset=opset).model(), f"opset {opset} is not", binding.UNSUPPORTED)


@pytest.mark.parametrize("versions", [(13, 11), (11, 13), (1, 13)])
def test_the_highest_of_several_opsets_counts(versions):
    case = Case("Softmax(x)", x=(2, 3, 4), opset=13)  # until then it ran along all axes but the first
    model = case.model()
    del model.opset_import[:]
    model.opset_import.extend(map(helper.make_opsetid, ("", "ai.onnx"), versions))
    assert_runs(model, case)


def test_graphs_nested_thousands_deep_are_refused_without_recursion():
    graph, is_graph = b"", b"\xa0\x01\x05"
    for _ in range(3000):
        graph = field(
            1, field(2, b"y") + field(4, b"If") + field(5, field(1, b"then_branch") + is_graph + field(6, graph))
        )
    opset = helper.make_opsetid("", 17).SerializeToString()
    assert_refused(
        b"\x08\x08" + field(7, graph + field(12, field(1, b"y"))) + field(8, opset),
        "nested more than 32",
        binding.UNSUPPORTED,
    )


# External data


@pytest.fixture
def external(tmp_path):
    """Writes LAYER into a folder, with W at `offset` of the file `location`."""
    folder = tmp_path / "mes modèles"
    folder.mkdir()

    def write(location="weights.bin", offset=0):
        model = LAYER.model()
        weights = model.graph.initializer[0]
        with (folder / "weights.bin").open("wb") as file:
            file.seek(offset)
            file.write(weights.raw_data)
        onnx.external_data_helper.set_external_data(weights, location, offset, len(weights.raw_data))
        weights.ClearField("raw_data")
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        return folder / "m.onnx"

    return write


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_is_found_from_any_folder(tmp_path, monkeypatch, one_file):
    (tmp_path / "models").mkdir()
    path = tmp_path / "models/m.onnx"
    onnx.save(LAYER.model(), path, save_as_external_data=True, all_tensors_to_one_file=one_file, size_threshold=0)
    for folder in (tmp_path, path.parent, "/"):
        monkeypatch.chdir(folder)
        assert_runs(os.path.relpath(path))


@pytest.mark.parametrize("offset", [3, 5 << 30])
def test_external_data_may_be_unaligned_or_far_into_a_file(external, offset):
    assert_runs(external(offset=offset))


def test_an_external_tensor_may_be_above_2_gb(tmp_path):
    rows, last = 9 << 24, np.arange(4, dtype=np.float32)
    model = Case("Gather(T, i)", T=last[None], i=[0]).model()
    table = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(table, "table.bin")
    table.ClearField("raw_data")
    table.dims[0] = rows
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek((rows - 1) * last.nbytes)
        file.write(last.tobytes())
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with binding.Model(tmp_path / "m.onnx") as loaded:
        (tmp_path / "table.bin").write_bytes(b"")
        assert_close(loaded.run({"i": np.int64([rows - 1])}), {"y": last[None]})


def test_a_model_in_a_download_cache_of_links_is_read(external, tmp_path):
    blobs = external().parent
    for name, blob in (("m.onnx", "1f"), ("weights.bin", "2e")):
        (tmp_path / name).symlink_to((blobs / name).rename(blobs / blob))
    assert_runs(tmp_path / "m.onnx")


@pytest.mark.parametrize("kind", ["inline", "external", "engine"])
def test_files_may_be_written_over_once_they_are_loaded(cli, tmp_path, kind):
    case = Case("Gather(T, i)", T=np.arange(20000).astype(np.uint8), i=[19999])  # bytes are never misaligned
    path = tmp_path / "m.onnx"
    onnx.save(case.model(), path, save_as_external_data=kind == "external", location="m.data")
    if kind == "engine":
        cli("build", path, "--device=cpu", "-o", path := tmp_path / "m.stoker")
    with binding.Model(path) as model:
        for file in tmp_path.iterdir():
            file.write_bytes(bytes(file.stat().st_size))
        assert_close(model.run(case.inputs), case.expected())
        assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_missing_external_data_is_named(external):
    assert_refused(external("lost.bin"), "tensor 'W'.*lost.bin.*No such file", binding.IO)


def test_short_external_data_is_named(external):
    path = external()
    os.truncate(path.with_name("weights.bin"), 59)
    assert_refused(path, "tensor 'W'.*'weights.bin' is too short")


@pytest.mark.parametrize("location", ["../other.bin", "{tmp}/other.bin", "link.bin", "up/other.bin"])
def test_external_data_outside_the_models_folder_is_refused(external, tmp_path, location):
    (tmp_path / "other.bin").write_bytes(bytes(100))
    path = external(location.format(tmp=tmp_path))
    path.with_name("link.bin").symlink_to("../other.bin")
    path.with_name("up").symlink_to("..")
    assert_refused(path, "tensor 'W'.*outside the model's folder")


# Damage. Whatever the bytes, the library gives a result or one line; the sanitizers watch for the rest.

EXTREMES = [0, 1, -1, 2, 3, -4, 9, 2**31, -(2**31), 2**40 + 1, 2**62, 2**63 - 1, -(2**63)]
SMALL_CASES = [case for case in CASES if sum(array.nbytes for array in case.arrays.values()) < 4000]
ROUNDS = int(os.environ.get("STOKER_MUTATIONS", "12"))


def survives(content, inputs):
    """Whether the model also ran. One that has grown large is only built."""
    try:
        with contextlib.suppress(binding.Error):
            binding.inspect(content)
        with binding.Model(content, threads=1) as model, model.session() as session:
            outputs = session.prepare(binding.describe(inputs))
            if session.stats().arena_bytes + sum(output.bytes for output in outputs) < 1 << 20:
                session.run(inputs)
    except binding.Error as error:
        message = error.message
    else:
        return True
    assert message
    assert "\n" not in message
    return False


def test_a_model_that_is_cut_anywhere_is_refused():
    whole = LAYER.model().SerializeToString()
    assert not any(survives(whole[:length], LAYER.inputs) for length in range(len(whole)))


def change_bytes(model, random):
    content = bytearray(model.SerializeToString())
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(content))
        content[at : at + random.choice([1, 1, 1, 0, 2])] = [random.choice([content[at] ^ 1, random.randrange(256)])]
    return bytes(content)


def change_meaning(model, random):
    """Keeps the encoding valid, so that the damage reaches the operators' rules."""
    graph, extreme = model.graph, random.choice(EXTREMES)
    node = random.choice(graph.node)
    lists = [a.ints for a in node.attribute if a.ints] + [tensor.dims for tensor in graph.initializer if tensor.dims]
    numbers = [a for a in node.attribute if a.type == a.INT]
    tensors = [tensor for tensor in graph.initializer if 0 < len(tensor.raw_data) <= 64]
    choice = random.randrange(6)
    if choice == 0 and lists:
        chosen = random.choice(lists)
        chosen[random.randrange(len(chosen))] = extreme
    elif choice == 1 and numbers:
        random.choice(numbers).i = extreme
    elif choice < 4 and tensors:
        tensor = random.choice(tensors)
        array = numpy_helper.to_array(tensor).copy()
        real = array.dtype.kind == "f" and random.random() < 0.5
        with np.errstate(over="ignore"):
            array.flat[random.randrange(array.size)] = np.array(np.nan if real else extreme).astype(array.dtype)
        tensor.raw_data = array.tobytes()
    elif choice < 5 and node.input:
        names = [value.name for value in (*graph.input, *graph.initializer)]
        node.input[random.randrange(len(node.input))] = random.choice(["", *names])
    else:
        node.op_type = random.choice(random.choice(CASES).nodes).op_type
        del node.attribute[random.randint(0, len(node.attribute)) :]
    return model.SerializeToString()


@pytest.mark.parametrize("change", [change_bytes, change_meaning])
def test_a_damaged_model_gives_a_result_or_one_line(change):
    outcomes = set()
    for case in SMALL_CASES:
        for seed in range(ROUNDS):
            model = case.model("free" if seed % 2 else "fixed")
            outcomes.add(survives(change(model, Random(f"{case.text} {seed}")), case.inputs))
    assert outcomes == {True, False}
