"""What a batch costs in arithmetic, and what known devices can do."""

import os
import time
from dataclasses import dataclass
from typing import NamedTuple

import torch

from palix.model.config import Architecture
from palix.model.palix import PaLIX
from palix.model.ragged import group_by_size
from palix.model.tagger import Tagger
from palix.records import Batch


class Device(NamedTuple):
    gigabytes: float
    flops: float
    """The peak for dense matrix products, in bfloat16 unless `running_in` gave it."""
    float32_flops: float

    def running_in(self, dtype: torch.dtype) -> "Device":
        return self._replace(flops=self.float32_flops) if dtype == torch.float32 else self


DEVICES = {
    "b200": Device(180, 2250e12, 75e12),
    "h200": Device(141, 989e12, 67e12),
    "h100-pcie": Device(80, 756e12, 51e12),
    "h100": Device(80, 989e12, 67e12),
    "a100-40gb": Device(40, 312e12, 19.5e12),
    "a100": Device(80, 312e12, 19.5e12),
    "l40s": Device(48, 362e12, 91.6e12),
    "l4": Device(24, 121e12, 30.3e12),
    "rtx-4090": Device(24, 165e12, 82.6e12),
}
"""The makers' figures. A longer name comes before any that it contains."""


def known_device(name: str) -> Device | None:
    """By the name that CUDA reports."""
    words = set(name.lower().replace("-", " ").split())
    return next((device for key, device in DEVICES.items() if words.issuperset(key.split("-"))), None)


def this_device(kind: str, dtype: torch.dtype) -> Device:
    """This machine's CPU or first GPU, with the rate of its fastest of a few large matrix products."""
    side = 1024 if kind == "cpu" else 8192
    matrix, times = torch.randn(side, side, dtype=dtype, device=kind), []
    for _ in range(8):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    if kind == "cpu":
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    else:
        memory = torch.cuda.get_device_properties().total_memory
    return Device(memory / 1e9, *[2 * side**3 / min(times)] * 2)


@dataclass(frozen=True)
class Workload:
    """Model FLOPs: a forward pass, and twice that for the backward pass wherever gradients flow."""

    architecture: Architecture
    vit_weights: int
    vit_layers: int
    vit_trains: bool
    has_backbone: bool

    @classmethod
    def of(cls, net: PaLIX | Tagger, architecture: Architecture) -> "Workload":
        vision = net.vision
        weights = sum(weight.numel() for block in vision.blocks for weight in block.parameters())
        return cls(architecture, weights, len(vision.blocks), not vision.frozen, isinstance(net, PaLIX))

    def vision_flops(self, images: int, resolution: int) -> float:
        shape = self.architecture.vision
        patches = (resolution // shape.patch) ** 2
        forward = images * patches * (2 * self.vit_weights + 4 * self.vit_layers * patches * shape.width)
        return forward * (3 if self.vit_trains else 1)

    def backbone_flops(self, length: int, target_lengths: list[int]) -> float:
        if not self.has_backbone:
            return 0
        shape, targets = self.architecture.backbone, sum(target_lengths)
        inner = shape.heads * shape.head_width
        layer = shape.width * (4 * inner + (3 if shape.gated else 2) * shape.hidden_width)
        encoder = length * (layer + 2 * length * inner)
        crossing = 2 * inner * (shape.width * (length + targets) + length * targets)
        decoder = targets * layer + inner * sum(size * size for size in target_lengths) + crossing
        head = targets * shape.width * (shape.vocabulary + self.architecture.added_tokens)
        return 6 * (shape.encoder_layers * encoder + shape.decoder_layers * decoder + head)

    def flops(self, batch: Batch) -> float:
        pixels = batch.images.pixels
        text = sum(map(self.backbone_flops, batch.lengths, batch.target_lengths))
        return self.vision_flops(len(pixels), pixels.shape[-1]) + text


def padding(batch: Batch) -> int:
    """Padded places in self-attention. No other layer has any."""
    targets = [length for example in batch.target_lengths for length in example]
    return sum(
        len(group) * max(lengths[index] for index in group) - sum(lengths[index] for index in group)
        for lengths in (batch.lengths, targets)
        for group in group_by_size(lengths, lengths)
    )
