"""The published architectures, with trained weights where Hugging Face can be reached and else with seeded ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

from bench import hub
from bench.catalogue import CLIP_END, MODELS

MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}


class Plain(nn.Module):
    """Gives a model of transformers the positional inputs and the tuple of outputs that exporters want."""

    def __init__(self, model: nn.Module, inputs: list[str], outputs: tuple[str, ...]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


class UNet(nn.Module):
    """With transposed convolutions on the way up, padded to their neighbours' size so that any picture fits."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512), classes: int = 2) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> nn.Module:
            unit = torchvision.ops.Conv2dNormActivation
            return nn.Sequential(unit(inputs, outputs), unit(outputs, outputs))

        self.down = nn.ModuleList(map(twice, (3, *widths), widths))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(twice(2 * width, width) for width in widths[-2::-1])
        self.classify = nn.Conv2d(widths[0], classes, 1)

    def forward(self, pictures: Tensor) -> Tensor:
        levels = [self.down[0](pictures)]
        for stage in self.down[1:]:
            levels.append(stage(nn.functional.max_pool2d(levels[-1], 2)))
        features = levels.pop()
        for widen, stage, level in zip(self.widen, self.up, reversed(levels), strict=True):
            wide = widen(features)
            missing = [0, level.shape[3] - wide.shape[3], 0, level.shape[2] - wide.shape[2]]
            features = stage(torch.cat([level, nn.functional.pad(wide, missing)], dim=1))
        return self.classify(features)


def configured(class_name: str, **settings: Any) -> nn.Module:
    import transformers

    architecture = getattr(transformers, class_name)
    return architecture(architecture.config_class(**settings))


def rt_detr() -> nn.Module:
    import transformers

    widths = [64, 128, 256, 512]
    backbone = transformers.RTDetrResNetConfig(
        hidden_sizes=widths, depths=[2] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    sizes = {"encoder_in_channels": widths[1:], "hidden_expansion": 0.5, "decoder_layers": 3, "num_labels": 80}
    return configured("RTDetrForObjectDetection", backbone_config=backbone, **sizes)


# Each class of transformers, and the settings in which the published model differs from its defaults.
TRANSFORMERS: dict[str, tuple[str, dict[str, Any]]] = {
    "minilm_hub": ("BertModel", MINILM),
    "bert_uncased": ("BertModel", {}),
    "vit_base": ("ViTForImageClassification", {"num_labels": 1000}),
    "dinov2_small": ("Dinov2Model", {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}),
    "detr_r50": ("DetrForObjectDetection", {"num_labels": 91}),
    "whisper_encoder": ("WhisperModel", {}),
    "clip_text": ("CLIPTextModelWithProjection", {"eos_token_id": CLIP_END}),
    "clip_vision": ("CLIPVisionModelWithProjection", {}),
}
OTHERS: dict[str, Callable[[], nn.Module]] = {
    "rtdetr_r18": rt_detr,
    # The threshold lets about a hundred of the seeded scores through.
    "ssdlite": partial(
        torchvision.models.detection.ssdlite320_mobilenet_v3_large, weights_backbone=None, score_thresh=0.55
    ),
    "convnext_tiny": torchvision.models.convnext_tiny,
    "swin_tiny": torchvision.models.swin_t,
    "mobilenet_v3": torchvision.models.mobilenet_v3_small,
    "unet": UNet,
}
# With a low bias in its batch norms a seeded network magnifies rounding errors, and with a high one it forgets its
# input. Detectors that rank their scores must do little of the first, and DETR's attention averages much away.
NORM_BIASES = {"detr_r50": 0.1, "rtdetr_r18": 2.5, "ssdlite": 2.5}


def seed_weights(network: nn.Module) -> None:
    """Initial weights are made for training: with biases of 0, gains of 1 and even attention, faults would not show."""
    for path, layer in network.named_modules():
        for name, tensor in layer.named_parameters(recurse=False):
            if name == "weight" and isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d):
                gain = 1.2 if path.endswith(("query", "key", "q_proj", "k_proj")) else 0.8
                tensor.normal_(0, gain * tensor[0].numel() ** -0.5)
            elif name == "weight" and tensor.ndim == 1:
                tensor.normal_(1, 0.1)
            elif name in {"layer_scale", "lambda1"}:
                tensor.normal_(0.5, 0.1)
            elif name == "relative_position_bias_table" or path.endswith("query_position_embeddings"):
                tensor.normal_()
            elif name == "bias":
                tensor.normal_(0, 0.05)


def fit_batch_norms(network: nn.Module, inputs: list[Tensor], bias: float) -> None:
    """Each takes its statistics from these inputs, frozen ones too."""

    def fit(norm: nn.Module, given: tuple[Tensor, ...]) -> None:
        features = given[0].transpose(0, 1).flatten(1)
        norm.running_mean.copy_(features.mean(1))
        # Where a level has few positions, their variance says little about that of other inputs.
        norm.running_var.copy_(features.var(1) + features.square().mean() * 8 / features.shape[1])
        norm.bias.fill_(bias)

    hooks = [layer.register_forward_pre_hook(fit) for layer in network.modules() if hasattr(layer, "running_mean")]
    if hooks:
        network(*inputs)
    for hook in hooks:
        hook.remove()


def create(name: str) -> tuple[nn.Module, str]:
    """The model, ready for inference, and where its weights are from. Seeded ones are the same in every process."""
    model = MODELS[name]
    trained = model.trained and hub.fetch(model.trained, "config.json")
    torch.manual_seed(0)
    if name in OTHERS:
        network = OTHERS[name]()
    elif trained:
        import transformers

        network = getattr(transformers, TRANSFORMERS[name][0]).from_pretrained(model.trained)
    else:
        network = configured(TRANSFORMERS[name][0], **TRANSFORMERS[name][1])
    if name == "whisper_encoder":
        network = network.encoder
    if hasattr(network, "config"):
        network = Plain(network, list(model.inputs), model.outputs)
    network.requires_grad_(False).eval()
    if trained:
        return network, f"the trained weights of {model.trained}"
    seed_weights(network)
    inputs = [torch.from_numpy(array) for array in model.draw({"batch": 2}, seed=0).values()]
    fit_batch_norms(network, inputs, NORM_BIASES.get(name, 1.0))
    return network, "seeded weights"
