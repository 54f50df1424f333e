"""Writes the demo's files into a folder that holds scikit-image's wheel: photos/, labels.txt and resnet50.onnx.

The model is microsoft/resnet-50 from Hugging Face, which is published as bare weights. Its ONNX graph is put together
here, because an export would need gigabytes of PyTorch.
"""

import json
import sys
import zipfile
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from safetensors.numpy import load_file

REPOSITORY = "microsoft/resnet-50"
PHOTOS = {"cat": "chelsea.png", "coffee": "coffee.png"}  # both CC0


class ResNet:
    """Builds the graph layer by layer. Each method takes the names of its inputs and gives that of its output."""

    def __init__(self, weights_file: str) -> None:
        self.weights = load_file(weights_file)
        self.nodes: list[onnx.NodeProto] = []

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def convolution(self, x: str, layer: str, stride: int = 1) -> str:
        """With its batch norm."""
        kernel = f"{layer}.convolution.weight"
        padding = self.weights[kernel].shape[-1] // 2
        x = self.node("Conv", x, kernel, strides=[stride] * 2, pads=[padding] * 4)
        norm = [f"{layer}.normalization.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        return self.node("BatchNormalization", x, *norm)

    def bottleneck(self, x: str, block: str, stride: int) -> str:
        y = self.node("Relu", self.convolution(x, f"{block}.layer.0"))
        y = self.node("Relu", self.convolution(y, f"{block}.layer.1", stride))
        y = self.convolution(y, f"{block}.layer.2")
        if f"{block}.shortcut.convolution.weight" in self.weights:
            x = self.convolution(x, f"{block}.shortcut", stride)
        return self.node("Relu", self.node("Add", y, x))

    def model(self, depths: list[int], classes: int) -> onnx.ModelProto:
        x = self.node("Relu", self.convolution("pixels", "resnet.embedder.embedder", stride=2))
        x = self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage, depth in enumerate(depths):
            for block in range(depth):
                stride = 2 if stage > 0 and block == 0 else 1
                x = self.bottleneck(x, f"resnet.encoder.stages.{stage}.layers.{block}", stride)
        x = self.node("Flatten", self.node("GlobalAveragePool", x))
        self.nodes.append(
            helper.make_node("Gemm", [x, "classifier.1.weight", "classifier.1.bias"], ["logits"], transB=1)
        )
        used = {name for node in self.nodes for name in node.input}
        graph = helper.make_graph(
            self.nodes,
            "resnet50",
            [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 3, 224, 224])],
            [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", classes])],
            [numpy_helper.from_array(array, name) for name, array in self.weights.items() if name in used],
        )
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def write_photos(folder: Path) -> None:
    (folder / "photos").mkdir(exist_ok=True)
    with zipfile.ZipFile(max(folder.glob("scikit_image-*.whl"))) as wheel:
        for name, source in PHOTOS.items():
            with wheel.open(f"skimage/data/{source}") as file:
                Image.open(file).convert("RGB").save(folder / "photos" / f"{name}.jpg", quality=92)


def write_model(folder: Path) -> None:
    """The model comes last and appears whole, so its presence shows that the folder is complete."""
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    synonyms = [config["id2label"][str(index)] for index in range(len(config["id2label"]))]
    (folder / "labels.txt").write_text("".join(f"{names.split(',')[0]}\n" for names in synonyms))
    model = ResNet(hf_hub_download(REPOSITORY, "model.safetensors")).model(config["depths"], len(synonyms))
    partial = folder / "resnet50.part"
    partial.write_bytes(model.SerializeToString())
    partial.replace(folder / "resnet50.onnx")


if __name__ == "__main__":
    write_photos(Path(sys.argv[1]))
    write_model(Path(sys.argv[1]))
