"""Optimizers, learning-rate schedules and clipping, all of which work on shards."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from palix.errors import PalixError
from palix.training.parts import Part, PartName, part_of
from palix.training.sharding import joined, local, my_rows, summed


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


class ShardedAdafactor(torch.optim.Optimizer):
    """The update of `torch.optim.Adafactor` at its defaults, which itself cannot work on shards.

    Ranks exchange only the state, a row and a column per matrix, and each keeps that whole.
    """

    DECAY, SMALLEST_SCALE, EPSILON = -0.8, 1e-3, torch.finfo(torch.float32).eps

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._update(parameter, local(parameter.grad), group["lr"], group["weight_decay"])
        return loss

    def _update(self, parameter: Tensor, gradient: Tensor, lr: float, weight_decay: float) -> None:
        step = float(self.state[parameter].setdefault("step", torch.tensor(0.0)).add_(1))
        variance = self._variance(parameter, gradient.square(), step**self.DECAY)
        weight, update = local(parameter), variance.clamp(min=self.EPSILON**2).rsqrt_().mul_(gradient)
        squares = summed(torch.stack([weight.square().sum(), update.square().sum()]), over=parameter)
        weight_rms, update_rms = (squares / parameter.numel()).sqrt()
        rate = min(lr, step**-0.5) * weight_rms.clamp(min=self.SMALLEST_SCALE) / update_rms.clamp(min=1)
        weight.mul_(1 - lr * weight_decay).sub_(update.mul_(rate))

    def _variance(self, parameter: Tensor, squares: Tensor, novelty: float) -> Tensor:
        """The running estimate of the squared gradient, for this rank's rows."""
        state, mine = self.state[parameter], my_rows(parameter)

        def running(key: str, value: Tensor) -> Tensor:
            return state.setdefault(key, value).lerp_(value, novelty)

        if parameter.ndim == 1:
            return running("variance", joined(squares, over=parameter))[mine]
        rows = running("row_var", joined(squares.mean(-1, keepdim=True), over=parameter))
        columns = squares.sum(-2, keepdim=True) / parameter.shape[-2]
        if parameter.ndim == 2:
            columns = running("col_var", summed(columns, over=parameter))
        else:  # A stack of matrices, each of them whole on one rank.
            columns = running("col_var", joined(columns, over=parameter))[mine]
        return (rows / rows.mean(-2, keepdim=True).clamp(min=self.EPSILON))[mine] * columns


def total_norm(gradients: Sequence[Tensor]) -> Tensor:
    """Of the whole model's gradient, however it is sharded."""
    mine = torch.nn.utils.get_total_norm([local(gradient) for gradient in gradients], foreach=True)
    return summed(mine.square(), over=gradients[0]).sqrt()


def clip(gradients: Sequence[Tensor], norm: Tensor, limit: float, *, by_value: bool = False) -> None:
    shards = [local(gradient) for gradient in gradients]
    if by_value:
        for shard in shards:
            shard.clamp_(-limit, limit)
    else:
        torch._foreach_mul_(shards, (limit / norm).clamp(max=1))
