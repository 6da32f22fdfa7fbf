"""Optimizers and learning-rate schedules."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

from palix.errors import PalixError
from palix.training.parts import Part, PartName, part_of
from palix.training.sharding import assign, whole


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    name: Literal["adamw", "adafactor"] = "adamw"
    lr: float = 5e-4
    """Adafactor's is relative to each weight's size, so it is usually 10 to 20 times AdamW's."""
    schedule: Literal["linear", "cosine", "inverse_sqrt", "constant"] = "linear"
    warmup_steps: int = 20
    weight_decay: float = 0.0
    betas: tuple[float, float] = (0.9, 0.98)

    def __post_init__(self) -> None:
        if min(self.lr, self.warmup_steps, self.weight_decay) < 0 or not all(
            0 <= beta < 1 for beta in self.betas
        ):
            raise ValueError("lr, warmup_steps and weight_decay are 0 or more, and betas from 0 to under 1")

    def factor(self, step: int, progress: float) -> float:
        """The share of the peak rate for a step, when this much of the run, from 0 to 1, is done."""
        warm = (step + 1) / max(1, self.warmup_steps)
        decay = {
            "linear": 1 - progress,
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
            "inverse_sqrt": min(1, warm**-0.5),
            "constant": 1,
        }
        return min(1, warm) * decay[self.schedule]

    def create(self, net: nn.Module, parts: Mapping[PartName, Part]) -> torch.optim.Optimizer:
        members = defaultdict(list)
        for name, parameter in net.named_parameters():
            if parameter.requires_grad:
                lr = parts.get(part_of(name), Part()).lr
                members[self.lr if lr is None else lr, self.weight_decay * (parameter.ndim > 1)].append(
                    parameter
                )
        if not members:
            raise PalixError("parts: everything is frozen, so there is nothing to train.")
        groups = [
            {"params": parameters, "lr": lr, "peak_lr": lr, "weight_decay": decay}
            for (lr, decay), parameters in members.items()
        ]
        if self.name == "adafactor":
            return ShardedAdafactor(groups)
        return torch.optim.AdamW(groups, betas=self.betas, fused=True)


class ShardedAdafactor(torch.optim.Adafactor):
    """PyTorch's Adafactor, which cannot work on shards, run on one gathered parameter at a time.

    Its state is a row and a column per matrix, small enough for every rank to keep whole.
    """

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            options = {key: group[key] for key in ("lr", "weight_decay")}
            for parameter in (parameter for parameter in group["params"] if parameter.grad is not None):
                gathered = whole(parameter).detach()
                gathered.grad = whole(parameter.grad)
                stock = torch.optim.Adafactor([gathered], **options)
                stock.state[gathered] = self.state[parameter]
                stock.step()
                assign(parameter, gathered)
        return loss
