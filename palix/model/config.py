"""What a model is made of: first as a recipe names it, then with every shape filled in."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class VisionConfig:
    name: str
    """`timm/NAME` for timm, else a transformers model id or folder."""
    pretrained: bool = True
    resolution: int | None = None
    """Pixels on a side. Unset, it is that of `init_from`, else the ViT's own."""
    pool: int | None = None
    """Averages each pool x pool square of patches into one token. The paper does not pool."""
    options: dict[str, Any] = field(default_factory=dict)
    """Arguments for `timm.create_model`, or changes to the transformers config."""

    def __post_init__(self) -> None:
        if any(size is not None and size < 1 for size in (self.resolution, self.pool)):
            raise ValueError("resolution and pool are 1 or more")


@dataclass(frozen=True, kw_only=True)
class BackboneConfig:
    name: str | None = None
    """A T5, Flan-T5, mT5 or UL2 model id or folder. Without one, weights are random."""
    tokenizer: str | None = None
    """Where the tokenizer comes from, if not from `name`. With neither, the built-in one serves."""
    dropout: float = 0.0
    shape: BackboneShape | None = None
    """Needed only without a name."""

    def __post_init__(self) -> None:
        if (self.name is None) == (self.shape is None):
            raise ValueError("give either the name of pretrained weights or a shape")


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    vision: VisionConfig
    backbone: BackboneConfig
    image_codes: int = 512
    """Tokens set aside for masked image-token prediction."""


@dataclass(frozen=True, kw_only=True)
class BackboneShape:
    width: int
    heads: int
    head_width: int
    hidden_width: int
    encoder_layers: int
    decoder_layers: int
    vocabulary: int = 0
    """Rows of the embedding table; 0 for as many as the tokenizer has pieces."""
    activation: Literal["relu", "gelu", "gelu_new", "silu"] = "silu"
    gated: bool = True
    tied_head: bool = False
    scale_output: bool = False
    position_buckets: int = 32
    max_distance: int = 128
    epsilon: float = 1e-6


@dataclass(frozen=True, kw_only=True)
class VisionShape:
    """Enough to build the ViT, and to prepare its input, with no network."""

    library: Literal["timm", "transformers"]
    architecture: str
    options: dict[str, Any]
    patch: int
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resolution: int
    pool: int

    @property
    def identity(self) -> tuple:
        """Equal for ViTs that can take each other's weights and images."""
        # A transformers config also holds its library's version and folder, and dropout has no weights.
        sizes = {
            key: value
            for key, value in self.options.items()
            if "drop" not in key and (self.library == "timm" or type(value) is int)
        }
        return (
            self.architecture,
            self.patch,
            self.width,
            self.mean,
            self.std,
            json.dumps(sizes, sort_keys=True),
        )


@dataclass(frozen=True, kw_only=True)
class Architecture:
    vision: VisionShape
    backbone: BackboneShape
    added_tokens: int
    """Tokens beyond the backbone's own, location bins included."""
    dropout: float = 0.0
