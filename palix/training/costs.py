"""What a batch costs in arithmetic, and what known devices can do."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

from palix.model.config import Architecture
from palix.model.ragged import group_by_size
from palix.model.vision import VisionEncoder
from palix.records import Batch


class Device(NamedTuple):
    gigabytes: float
    flops: float
    """The maker's peak for dense bfloat16."""


DEVICES = {
    "b200": Device(180, 2250e12),
    "h200": Device(141, 989e12),
    "h100-pcie": Device(80, 756e12),
    "h100": Device(80, 989e12),
    "a100-40gb": Device(40, 312e12),
    "a100": Device(80, 312e12),
    "l40s": Device(48, 362e12),
    "l4": Device(24, 121e12),
    "rtx-4090": Device(24, 165e12),
}


def known_device(name: str) -> Device | None:
    """By the name that CUDA reports."""
    words = set(name.lower().replace("-", " ").split())
    return next((device for key, device in DEVICES.items() if words.issuperset(key.split("-"))), None)


@dataclass(frozen=True)
class Workload:
    """Model FLOPs: a forward pass, and twice that for the backward pass wherever gradients flow."""

    architecture: Architecture
    vit_weights: int
    vit_layers: int
    vit_trains: bool

    @classmethod
    def of(cls, net: nn.Module, architecture: Architecture) -> "Workload":
        vision = next(module for module in net.modules() if isinstance(module, VisionEncoder))
        weights = sum(weight.numel() for block in vision.blocks for weight in block.parameters())
        return cls(architecture, weights, len(vision.blocks), not vision.frozen)

    def vision_flops(self, images: int, resolution: int) -> float:
        shape = self.architecture.vision
        patches = (resolution // shape.patch) ** 2
        forward = images * patches * (2 * self.vit_weights + 4 * self.vit_layers * patches * shape.width)
        return forward * (3 if self.vit_trains else 1)

    def backbone_flops(self, length: int, target_lengths: list[int]) -> float:
        shape, targets = self.architecture.backbone, sum(target_lengths)
        inner = shape.heads * shape.head_width
        layer = shape.width * (4 * inner + (3 if shape.gated else 2) * shape.hidden_width)
        encoder = length * (layer + 2 * length * inner)
        crossing = 2 * inner * (shape.width * (length + targets) + length * targets)
        decoder = targets * layer + inner * sum(size * size for size in target_lengths) + crossing
        head = targets * shape.width * (shape.vocabulary + self.architecture.added_tokens)
        return 6 * (shape.encoder_layers * encoder + shape.decoder_layers * decoder + head)

    def flops(self, batch: Batch, *, backbone: bool = True) -> float:
        pixels = batch.images.pixels
        text = sum(map(self.backbone_flops, batch.lengths, batch.target_lengths)) if backbone else 0
        return self.vision_flops(len(pixels), pixels.shape[-1]) + text


def padding(batch: Batch) -> int:
    """Padded places in self-attention. No other layer has any."""
    targets = [length for example in batch.target_lengths for length in example]
    return sum(
        len(group) * max(lengths[index] for index in group) - sum(lengths[index] for index in group)
        for lengths in (batch.lengths, targets)
        for group in group_by_size(lengths, lengths)
    )
