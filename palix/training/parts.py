"""The parts of a model that can be frozen, adapted, or given a learning rate of their own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

PartName = Literal["vision", "projector", "encoder", "decoder", "positions", "embeddings", "new_tokens"]


@dataclass(frozen=True, kw_only=True)
class Part:
    frozen: bool | None = None
    lr: float | None = None

    def __post_init__(self) -> None:
        if self.lr is not None and self.lr < 0:
            raise ValueError("lr is 0 or more")


@dataclass(frozen=True, kw_only=True)
class Lora:
    """Low-rank adapters on every linear layer of the backbone, whose own weights then stay frozen."""

    rank: int = 16
    alpha: int = 16

    def __post_init__(self) -> None:
        if self.rank < 1:
            raise ValueError("rank is 1 or more")

    def merged(self, weight: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return weight + b @ a * self.alpha / self.rank


def part_of(name: str) -> PartName:
    if name.startswith("vision."):
        return "vision"
    if not name.startswith("backbone."):
        return "projector"
    if name.startswith("backbone.vocabulary."):
        return "new_tokens" if ".added_" in name else "embeddings"
    if ".positions." in name:
        return "positions"
    return "encoder" if name.startswith("backbone.encoder.") else "decoder"


def add_adapters(backbone: nn.Module, lora: Lora) -> None:
    from peft import LoraConfig, inject_adapter_in_model

    linears = {
        name.rpartition(".")[2] for name, module in backbone.named_modules() if isinstance(module, nn.Linear)
    }
    inject_adapter_in_model(
        LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=sorted(linears)), backbone
    )


def freeze(net: nn.Module, parts: Mapping[PartName, Part], lora: Lora | None) -> None:
    for name, parameter in net.named_parameters():
        part = part_of(name)
        adapted = (
            lora is not None
            and name.startswith("backbone.")
            and part != "new_tokens"
            and ".lora_" not in name
        )
        parameter.requires_grad_(not (adapted or parts.get(part, Part()).frozen))


def stored_name(name: str) -> str:
    """A parameter's name in a checkpoint, which does not depend on how peft wraps a layer."""
    return name.replace(".base_layer.", ".").replace(".default.weight", "")
