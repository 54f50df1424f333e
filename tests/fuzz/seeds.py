"""seeds.py PARSER FOLDER writes the files that a fuzzer starts from. A function for each parser gives them."""

import base64
import io
import itertools
import json
import sys
from pathlib import Path

import numpy as np
from onnx import external_data_helper

import decoding
import engine_files
import serving
import test_control_flow as control
from graphs import Case
from operator_cases import CASES
from random_cases import KINDS, random_case
from vision import colour_classifier, scene
from vision import jpeg as as_jpeg

MOST_BYTES = 4096


def onnx():
    cases = [*CASES, *(random_case(kind, seed) for kind in KINDS for seed in range(20))]
    models = [case.model(dims) for case in cases for dims in ("fixed", "free")]
    models += [case.model("constant") for case in cases[::8]]
    models += [
        control.nested(3),
        control.chain_of_functions(3, 2),
        control.parse(control.OVER_TIME),
        control.halving(""),
    ]
    return [model.SerializeToString() for model in (*models, control.scan())]


def engine():
    model = Case("MatMul(x, W)", x=(2, 3), W=(3, 2)).model("free")
    inside, weights = model.SerializeToString(), model.graph.initializer[0]
    data = {"weights.bin": weights.raw_data}
    external_data_helper.set_external_data(weights, "weights.bin", 0, len(weights.raw_data))
    weights.ClearField("raw_data")
    settings = [{}, {"precision": 2, "dims": {"x0": (1, 2, 4)}}, {"precision": 3, "scales": {"x": (2, 128, 0.5)}}]
    bodies = [engine_files.body(inside, **chosen) for chosen in settings]
    bodies += [engine_files.body(model.SerializeToString(), data=data)]
    version = (Path(__file__).parents[2] / "CMakeLists.txt").read_text().split("stoker VERSION ")[1].split()[0]
    bodies += [engine_files.body(inside, writer=version) + engine_files.numbers(1, 2) + engine_files.string(b"kernel")]
    return map(engine_files.sealed, bodies)


def jpeg():
    picture = scene(19, 11)
    yield from (decoding.random_jpeg(seed, 40) for seed in range(40))
    yield from (data for data, _ in decoding.bad_files())
    yield from (as_jpeg(picture, progressive=True), as_jpeg(picture.convert("CMYK")))
    yield decoding.without_codes(as_jpeg(picture))
    yield from (decoding.lossless_jpeg(np.asarray(picture)[:4, :6, :count], count, 0, 2) for count in (1, 3))
    for kind in ("JPEG", "PNG", "WEBP"):
        yield decoding.saved(picture, kind, exif=decoding.exif(6), xmp=b'tiff:Orientation="3"')


def npy():
    for code in ("<f4", ">i8", "?", "f2", "i4,f4", "U2"):
        for shape, order, version in (((), "C", 1), ((2, 3, 2), "F", 2), ((0, 3), "C", 3)):
            file = io.BytesIO()
            np.lib.format.write_array(file, np.ones(shape, code, order), (version, 0))
            yield file.getvalue()


def config():
    settings = serving.parameters(head="yolox", mean="1,2,3", dim="n=1:2:3", labels="a.txt", precision="fp16")
    yield from (text.encode() for text in (serving.TRITON_CONFIG, serving.gate(4) + settings))
    yield b'input { name: "x" format: FORMAT_NCHW dims: [2, -1] reshape { shape: [-1, 0x2] } }'
    yield b'version_policy { latest { num_versions: 2 } all {} } output [{ label_filename: "\\x41" }]'


def request():
    models = {"a.onnx": serving.adder(), "b.onnx": serving.table(), "c.onnx": colour_classifier()}
    serving.write_files(Path(sys.argv[2], "../request-models").resolve(), models)
    picture = as_jpeg(scene(8, 8), optimize=True)
    arrays = [np.ones((2, 4), kind) for kind in ("f4", "f2", "f8", "?", "u2")] + [np.int64([1, -7])]
    for model, x in itertools.product("ab", arrays):
        message = serving.grpc_request(model, x=x)
        message.outputs.add(name="y").parameters["classification"].int64_param = 2 * (model == "a")
        message.parameters["timeout"].int64_param = 9999
        yield from (model.encode() + serving.json_request(x=x), b"m" + message.SerializeToString())
        yield from (b"h" + serving.grpc_bytes(message, method) for method in ("ModelInfer", "ModelStreamInfer"))
        del message.raw_input_contents[:]
        message.inputs[0].contents.fp32_contents.extend([1] * 8)
        message.inputs[0].contents.int64_contents.extend([1, 2])
        yield b"m" + message.SerializeToString()
    tensor = {"name": "x", "datatype": "BYTES", "shape": [1]}
    rest = {"id": "1", "parameters": {"score": 0.5, "task": "classify"}, "outputs": [{"name": "errors"}]}
    yield b"c" + json.dumps({"inputs": [tensor | {"data": [base64.b64encode(picture).decode()]}]} | rest).encode()
    binary = tensor | {"parameters": {"binary_data_size": 4 + len(picture)}}
    yield b"c" + json.dumps({"inputs": [binary]}).encode() + b"\0" + len(picture).to_bytes(4, "little") + picture
    message = serving.grpc_request("c")
    message.inputs.add(**tensor).contents.bytes_contents.append(picture)
    yield from (b"m" + message.SerializeToString(), b"q\n\1a", b"h" + serving.grpc_bytes(message, "ModelStatistics"))


if __name__ == "__main__":
    parser, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(globals()[parser]()):
        if len(seed) <= MOST_BYTES:
            (folder / f"seed-{number}").write_bytes(seed)
