"""trained_resnet.py PHOTOS FOLDER writes a trained ResNet-18 as resnet.onnx, and PyTorch's answers as pytorch.json.

It needs PyTorch, torchvision and a way to Hugging Face. The folder lets a machine with none of them run the test. The
file stores its weights as float16, to be small enough to carry; PyTorch uses them as they were published.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
import torchvision
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageOps
from safetensors.torch import load_file


def halve_weights(graph):
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            graph.node.insert(0, helper.make_node("Cast", [f"{tensor.name}.half"], [tensor.name], to=TensorProto.FLOAT))
            tensor.CopyFrom(numpy_helper.from_array(np.float16(numpy_helper.to_array(tensor)), f"{tensor.name}.half"))


def write(photos, folder):
    network = torchvision.models.resnet18().eval()
    network.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    prepare = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms()
    answers = {}
    with torch.no_grad():
        for path in sorted(photos.glob("*.jpg")):
            pixels = prepare(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
            answers[path.name] = network(pixels[None])[0].softmax(0).tolist()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pytorch.json").write_text(json.dumps(answers))
    model = torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), verbose=False).model_proto
    halve_weights(model.graph)
    onnx.save(model, folder / "resnet.onnx")


if __name__ == "__main__":
    write(*map(Path, sys.argv[1:]))
