"""The weights that a new model starts from: pretrained where the recipe names some, else seeded.

Each tensor is made alone and from its name, so a sharded model never has to be whole anywhere,
and starts the same on any number of ranks.
"""

import zlib
from functools import cached_property

import torch
from torch import Tensor

from palix.errors import PalixError
from palix.model.attention import PositionBias
from palix.model.config import Architecture, ModelConfig
from palix.model.pretrained import PretrainedT5, transformers_names
from palix.model.vision import create_vit


def seeded_noise(seed: int, name: str, size: torch.Size) -> Tensor:
    return torch.randn(size, generator=torch.Generator().manual_seed(zlib.crc32(f"{seed}/{name}".encode())))


class InitialWeights:
    def __init__(self, config: ModelConfig, architecture: Architecture, seed: int) -> None:
        self.config, self.architecture, self.seed = config, architecture, seed
        self.t5 = PretrainedT5(config.backbone.name) if config.backbone.name else None
        self.t5_names = transformers_names(architecture.backbone)

    def __call__(self, name: str, size: torch.Size) -> Tensor:
        part, _, inner = name.partition(".")
        if part == "vision" and self.config.vision.pretrained:
            return self._vit[inner.removeprefix("vit.")]
        vars(self).pop("_vit", None)  # Its library reads the ViT whole. It comes first, and can now go.
        if part == "backbone" and inner in self.t5_names and self.t5:
            return self.t5.read(inner)

        noise = seeded_noise(self.seed, name, size)
        if name == "tags.bias":
            return torch.full(size, -7.0)  # Nearly every tag is absent from nearly every image.
        if inner == "vocabulary.scale":
            return self._statistics["embedding"][1].reshape(size)
        if inner.startswith("vocabulary.added_"):
            return self._added_rows(inner, noise)
        if name.endswith("bias"):
            return torch.zeros(size)
        if len(size) == 1:
            return torch.ones(size)
        if part == "backbone":
            return self._backbone(inner, noise)
        if part == "vision":
            return noise * 0.02
        # Features start at about half the size of a token's embedding. A pretrained ViT's already say where
        # they are, and a random one's do not.
        is_place = inner.startswith(("rows", "columns"))
        return noise * size[1] ** -0.5 * (2.0 if is_place and not self.config.vision.pretrained else 0.5)

    @cached_property
    def _vit(self) -> dict[str, Tensor]:
        shape, name = self.architecture.vision, self.config.vision.name
        try:
            return create_vit(shape.library, shape.architecture, shape.options, weights=name).state_dict()
        except (OSError, RuntimeError) as error:
            raise PalixError(f"model.vision.name: cannot load the weights of {name!r}. {error}") from error

    def _backbone(self, name: str, noise: Tensor) -> Tensor:
        shape = self.architecture.backbone
        if name == "vocabulary.embedding":
            return noise
        if "positions" in name:
            return self._nearness(causal=name.startswith("decoder"))
        layer, _, role = name.removesuffix(".weight").rpartition("_")
        if not layer.endswith(("self", "cross")):
            return noise * noise.shape[1] ** -0.5 * (1.0 if role == "in" else 0.5)

        # Keys start like queries and outputs like values, so that attention begins by fetching what is
        # similar, as trained heads do. Learning from shots needs that, and finds it only slowly by itself.
        size = torch.Size([2, shape.heads * shape.head_width, shape.width])
        match, carry = seeded_noise(self.seed, layer, size) * shape.width**-0.5
        # T5 does not scale its attention logits; smaller queries stand in for that.
        queries = match * shape.head_width**-0.5
        if layer == "encoder.blocks.0.self":
            queries *= 0.1  # The first layer goes by position, and hands each token its neighbours.
        shared = {"q": queries, "k": match, "v": carry}
        return 1.5 * carry.T if role == "out" else torch.cat([shared[part] for part in role])

    def _nearness(self, *, causal: bool) -> Tensor:
        """A position bias that gives each head its own reach, and in the encoder its own side.

        From a flat start it takes thousands of steps to learn that order matters at all.
        """
        shape = self.architecture.backbone
        offsets = torch.arange(-shape.max_distance, 1 if causal else shape.max_distance + 1)
        with torch.device("meta"):
            buckets = PositionBias(shape, causal=causal).buckets
        typical = torch.zeros(shape.position_buckets).scatter_reduce(
            0, buckets(offsets), offsets.float(), "mean", include_self=False
        )[:, None]
        bias = -typical.abs().log1p() * torch.linspace(2, 0, shape.heads)
        sides = torch.tensor([-1, -1, 1, 0]).repeat(shape.heads)[: shape.heads]
        return bias if causal else bias - 5.0 * ((typical * sides <= 0) & (sides != 0))

    def _added_rows(self, name: str, noise: Tensor) -> Tensor:
        """New tokens start near the average token, which a pretrained model finds unlikely."""
        is_head = "added_head" in name
        mean, scale = self._statistics["head" if is_head else "embedding"]
        if is_head:
            rows = noise * 0.1 * scale
        else:
            rows, mean = noise * (0.1 if self.architecture.backbone.tied_head else 0.5), mean / scale
        # Only the first wave of the position code is constant.
        rows[: 1 if name.endswith("locations") else len(rows)] += mean
        return rows

    @cached_property
    def _statistics(self) -> dict[str, tuple[Tensor, Tensor]]:
        """The mean row and the RMS of the backbone's embedding and head."""
        shape = self.architecture.backbone
        size = torch.Size([shape.vocabulary, shape.width])
        names = ["embedding"] if shape.tied_head else ["embedding", "head"]
        tables = ((name, self(f"backbone.vocabulary.{name}", size)) for name in names)
        return {name: (table.mean(0), table.square().mean().sqrt()) for name, table in tables}
