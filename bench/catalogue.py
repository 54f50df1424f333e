"""The built-in models: what each takes and gives, and where it comes from. This module stays free of PyTorch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Tensors = Mapping[str, NDArray[Any]]
Shape = tuple[int | str, ...]
Draw = Callable[[list[int], int], NDArray[Any]]  # from a shape and a seed

CLIP_END = 49407


def sample(shape: list[int], seed: int = 1) -> NDArray[np.float32]:
    """The same noise in [0, 1) in every process."""
    return np.random.default_rng(seed).random(shape, dtype=np.float32)


def blotches(shape: list[int], seed: int) -> NDArray[np.float32]:
    """Noise with as much detail at each scale as at the next, as in a photo. A network pools plain noise to nothing."""
    random = np.random.default_rng(seed)
    *planes, height, width = shape
    layers = []
    for step in (1, 4, 16, 64, 256):
        coarse = random.standard_normal((*planes, height // step + 1, width // step + 1), dtype=np.float32)
        layers.append(coarse[..., np.arange(height)[:, None] // step, np.arange(width) // step])
    total: NDArray[np.float32] = np.sum(layers, axis=0) / np.float32(len(layers) ** 0.5)
    return total


def unit_blotches(shape: list[int], seed: int) -> NDArray[np.float32]:
    return (0.5 + blotches(shape, seed) / 4).clip(0, 1).astype(np.float32)


def words(shape: list[int], seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).integers(1000, 30000, shape)


def padding_mask(shape: list[int], _: int = 0) -> NDArray[np.int64]:
    """The first row is full, and each of the others is shorter than the one before it."""
    rows, length = shape
    return (np.arange(length) * rows < length * np.arange(rows, 0, -1)[:, None]).astype(np.int64)


def two_sentences(shape: list[int], _: int) -> NDArray[np.int64]:
    return np.tile(np.arange(shape[1]) * 3 // (2 * shape[1]), (shape[0], 1))


def captions(shape: list[int], seed: int) -> NDArray[np.int64]:
    """CLIP reads its result where the end mark first stands, and pads with the same mark."""
    mask = padding_mask(shape)
    return np.where(np.arange(shape[1]) < mask.sum(axis=1, keepdims=True) - 1, words(shape, seed), CLIP_END)


@dataclass(frozen=True)
class Model:
    inputs: Mapping[str, tuple[Draw, Shape]]
    outputs: tuple[str, ...] = ("output",)
    exporter: Literal["dynamo", "TorchScript"] = "dynamo"
    usual: Mapping[str, int] = field(default_factory=dict)  # each free axis but the batch
    other: Mapping[str, int] = field(default_factory=dict)  # a second size for them
    trained: str | None = None  # the repository on Hugging Face with its weights
    ready: tuple[str, str] | None = None  # a repository and a file there that is already exported
    opset: int | None = None
    ranked: bool = False  # the rows of its outputs were picked by their scores

    def draw(self, sizes: Mapping[str, int], seed: int = 1) -> Tensors:
        """Inputs of the usual sizes, but for those given."""
        lengths = {"batch": 1, **self.usual, **sizes}
        return {
            name: draw([lengths[axis] if isinstance(axis, str) else axis for axis in shape], seed)
            for name, (draw, shape) in self.inputs.items()
        }


def square(side: int, draw: Draw = sample) -> dict[str, tuple[Draw, Shape]]:
    return {"input": (draw, ("batch", 3, side, side))}


def sides(height: int, width: int) -> dict[str, int]:
    return {"height": height, "width": width}


# With PyTorch's own initial weights. These are what the benchmark times unless it is told otherwise.
YARDSTICKS = {
    "resnet50": Model(square(224)),
    "detector_n": Model(square(640)),
    "detector_s": Model(square(640)),
    "efficientnet_b0": Model(square(224)),
    "vit_b16": Model(square(224)),
    "bert_base": Model({"input": (words, ("batch", 128))}),
    "minilm_l6": Model({"input": (words, ("batch", 128))}),
}

TEXT: Shape = ("batch", "tokens")
SENTENCES = {
    "input_ids": (words, TEXT),
    "attention_mask": (padding_mask, TEXT),
    "token_type_ids": (two_sentences, TEXT),
}
ANY_PICTURE: Shape = ("batch", 3, "height", "width")
PIXELS = {"pixel_values": (blotches, ("batch", 3, 224, 224))}
ANY_PIXELS = {"pixel_values": (blotches, ANY_PICTURE)}
HIDDEN = ("last_hidden_state",)
POOLED = (*HIDDEN, "pooler_output")
DETECTIONS = ("logits", "pred_boxes")

# As people export them from transformers, torchvision and timm.
PUBLISHED = {
    "minilm_hub": Model(
        SENTENCES,
        HIDDEN,
        "TorchScript",
        usual={"tokens": 128},
        other={"tokens": 37},
        trained="sentence-transformers/all-MiniLM-L6-v2",
        ready=("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        opset=14,  # so that its norms are spelt out, as in that file
    ),
    "bert_uncased": Model(
        SENTENCES, POOLED, usual={"tokens": 128}, other={"tokens": 37}, trained="google-bert/bert-base-uncased"
    ),
    "vit_base": Model(PIXELS, ("logits",), "TorchScript", trained="google/vit-base-patch16-224"),
    "dinov2_small": Model(
        ANY_PIXELS, POOLED, "TorchScript", sides(224, 224), sides(168, 252), trained="facebook/dinov2-small"
    ),
    "detr_r50": Model(
        ANY_PIXELS, DETECTIONS, "TorchScript", sides(480, 640), sides(333, 250), trained="facebook/detr-resnet-50"
    ),
    "whisper_encoder": Model(
        {"input_features": (blotches, ("batch", 80, 3000))}, HIDDEN, trained="openai/whisper-tiny"
    ),
    "rtdetr_r18": Model({"pixel_values": (blotches, ("batch", 3, 640, 640))}, DETECTIONS, "TorchScript", ranked=True),
    "ssdlite": Model(
        {"input": (unit_blotches, (1, 3, "height", "width"))},
        ("boxes", "scores", "labels"),
        "TorchScript",
        sides(320, 320),
        sides(375, 500),
        ranked=True,
    ),
    "convnext_tiny": Model({"input": (blotches, ANY_PICTURE)}, usual=sides(224, 224), other=sides(160, 256)),
    "swin_tiny": Model(square(224, blotches), exporter="TorchScript"),
    "mobilenet_v3": Model({"input": (blotches, ANY_PICTURE)}, usual=sides(224, 224), other=sides(171, 250)),
    "clip_text": Model(
        {"input_ids": (captions, TEXT), "attention_mask": (padding_mask, TEXT)},
        ("text_embeds", *HIDDEN),
        usual={"tokens": 77},
        other={"tokens": 19},
    ),
    "clip_vision": Model(PIXELS, ("image_embeds", *HIDDEN)),
    "unet": Model({"input": (blotches, ANY_PICTURE)}, ("output",), "TorchScript", sides(256, 256), sides(171, 250)),
}

MODELS = YARDSTICKS | PUBLISHED
