"""The yardsticks: full-size layers with seeded, untrained weights. They show speed and agreement, not accuracy."""

from collections.abc import Callable
from functools import partial

import torch
import torchvision
from torch import Tensor, nn

from bench import published
from bench.catalogue import MODELS, PUBLISHED

CLASSES = 80
BINS = 16  # each side of a box is a distribution over this many distances
STRIDES = (8, 16, 32)


class Unit(nn.Sequential):
    """Convolution, batch norm and SiLU."""

    def __init__(self, inputs: int, outputs: int, size: int = 1, stride: int = 1) -> None:
        convolution = nn.Conv2d(inputs, outputs, size, stride=stride, padding=size // 2, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class CrossStage(nn.Module):
    """Half of the channels pass through a chain of blocks, and the result of every link is kept."""

    def __init__(self, inputs: int, outputs: int, blocks: int = 1, *, shortcut: bool = False) -> None:
        super().__init__()
        width = outputs // 2
        self.shortcut = shortcut
        self.spread = Unit(inputs, 2 * width)
        self.chain = nn.ModuleList([nn.Sequential(Unit(width, width, 3), Unit(width, width, 3)) for _ in range(blocks)])
        self.merge = Unit((blocks + 2) * width, outputs)

    def forward(self, features: Tensor) -> Tensor:
        bypass, link = self.spread(features).chunk(2, dim=1)
        kept = [bypass, link]
        for block in self.chain:
            link = block(link) + link if self.shortcut else block(link)
            kept.append(link)
        merged: Tensor = self.merge(torch.cat(kept, dim=1))
        return merged


class SpatialPooling(nn.Module):
    """Three max pools in a row stand for windows of 5, 9 and 13."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = Unit(channels, channels // 2)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.merge = Unit(2 * channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        narrow = self.narrow(features)
        over_5 = self.pool(narrow)
        over_9 = self.pool(over_5)
        merged: Tensor = self.merge(torch.cat([narrow, over_5, over_9, self.pool(over_9)], dim=1))
        return merged


class Junction(nn.Module):
    """Brings one level of the pyramid to the size of its neighbour and mixes the two."""

    def __init__(self, resize: nn.Module, inputs: int, outputs: int) -> None:
        super().__init__()
        self.resize = resize
        self.mix = CrossStage(inputs, outputs)

    def forward(self, level: Tensor, neighbour: Tensor) -> Tensor:
        mixed: Tensor = self.mix(torch.cat([self.resize(level), neighbour], dim=1))
        return mixed


class Head(nn.Module):
    """Predicts `outputs` numbers for each cell of each level: [batch, outputs, cells]."""

    def __init__(self, widths: list[int], hidden: int, outputs: int) -> None:
        super().__init__()
        self.towers = nn.ModuleList()
        for width in widths:
            layers = Unit(width, hidden, 3), Unit(hidden, hidden, 3), nn.Conv2d(hidden, outputs, 1)
            self.towers.append(nn.Sequential(*layers, nn.Flatten(2)))

    def forward(self, levels: list[Tensor]) -> Tensor:
        return torch.cat([tower(level) for tower, level in zip(self.towers, levels, strict=True)], dim=2)


class BoxDecoder(nn.Module):
    """Turns distributions of the distances from a cell to a box's sides into a centre and a size in pixels."""

    def __init__(self, side: int) -> None:
        super().__init__()
        centres, strides = [], []
        for stride in STRIDES:
            ticks = torch.arange(side // stride) + 0.5
            centres.append(torch.stack(torch.meshgrid(ticks, ticks, indexing="xy")).flatten(1))
            strides.append(torch.full([len(ticks) ** 2], float(stride)))
        self.centres = nn.Buffer(torch.cat(centres, dim=1))
        self.strides = nn.Buffer(torch.cat(strides))
        self.distances = nn.Buffer(torch.arange(float(BINS)).reshape(1, 1, BINS, 1))

    def forward(self, logits: Tensor) -> Tensor:
        odds = logits.unflatten(1, (4, BINS)).softmax(dim=2)
        before, after = (odds * self.distances).sum(dim=2).chunk(2, dim=1)
        return torch.cat([self.centres + (after - before) / 2, before + after], dim=1) * self.strides


class Detector(nn.Module):
    """A detector without anchors, with YOLOv8's layer shapes: `stem` is 16 for its size n and 32 for s."""

    def __init__(self, stem: int, side: int) -> None:
        super().__init__()
        fine, middle, coarse = widths = [4 * stem, 8 * stem, 16 * stem]

        def stage(inputs: int, blocks: int) -> list[nn.Module]:
            return [Unit(inputs, 2 * inputs, 3, 2), CrossStage(2 * inputs, 2 * inputs, blocks, shortcut=True)]

        self.fine = nn.Sequential(Unit(3, stem, 3, 2), *stage(stem, 1), *stage(2 * stem, 2))
        self.middle = nn.Sequential(*stage(fine, 2))
        self.coarse = nn.Sequential(*stage(middle, 1), SpatialPooling(coarse))
        self.coarse_to_middle = Junction(nn.Upsample(scale_factor=2), coarse + middle, middle)
        self.middle_to_fine = Junction(nn.Upsample(scale_factor=2), middle + fine, fine)
        self.fine_to_middle = Junction(Unit(fine, fine, 3, 2), fine + middle, middle)
        self.middle_to_coarse = Junction(Unit(middle, middle, 3, 2), middle + coarse, coarse)
        self.boxes = Head(widths, 4 * BINS, 4 * BINS)
        self.scores = Head(widths, max(fine, CLASSES), CLASSES)
        self.decode = BoxDecoder(side)

    def forward(self, pictures: Tensor) -> Tensor:
        fine = self.fine(pictures)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.coarse_to_middle(coarse, middle)
        fine = self.middle_to_fine(middle, fine)
        middle = self.fine_to_middle(fine, middle)
        levels = [fine, middle, self.middle_to_coarse(middle, coarse)]
        boxes, scores = self.boxes(levels), self.scores(levels)
        return torch.cat([self.decode(boxes), scores.sigmoid()], dim=1)


def text_encoder(**settings: int) -> nn.Module:
    return published.Plain(published.configured("BertModel", **settings), ["input_ids"], ("last_hidden_state",))


def vision_transformer() -> nn.Module:
    import timm

    return timm.create_model("vit_base_patch16_224")


ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "resnet50": torchvision.models.resnet50,
    "detector_n": partial(Detector, 16, 640),
    "detector_s": partial(Detector, 32, 640),
    "efficientnet_b0": torchvision.models.efficientnet_b0,
    "vit_b16": vision_transformer,
    "bert_base": text_encoder,
    "minilm_l6": partial(text_encoder, **published.MINILM),
}


def create(name: str) -> tuple[nn.Module, str]:
    """Any built-in model, ready for inference, with the same weights in every process; and where those are from.

    Untrained weights would make activations vanish or explode, so each batch norm takes its statistics from one batch
    of noise. Its bias keeps most activations above zero; without that, rounding errors grow from layer to layer.
    """
    if name in PUBLISHED:
        return published.create(name)
    torch.manual_seed(0)
    network = ARCHITECTURES[name]().requires_grad_(False)
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        norm.bias.fill_(0.5)
    if norms:
        network.train()(torch.rand(4, *MODELS[name].inputs["input"][1][1:]))
    return network.eval(), "seeded weights"
