"""`torch.compile`, a block at a time. Blocks share their code, so depth adds nothing to the wait."""

from collections.abc import Callable
from functools import partial
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import Timer
from torch import nn

from palix.model.attention import triton_works
from palix.model.backbone import Block
from palix.training.sharding import blocks
from palix.training.trainer import callbacks_of

LONG_STEPS, LONG_SECONDS = 2000, 600


def repays_compiling(trainer: L.Trainer) -> bool:
    """Decided by the recipe and not by a clock, so that a resumed run rounds as an unbroken one does."""
    if trainer.strategy.root_device.type != "cuda" or not triton_works():
        return False
    seconds = [timer.time_remaining() for timer in callbacks_of(trainer, Timer)]
    is_brief = any(limit is not None and limit < LONG_SECONDS for limit in seconds)
    return not is_brief and not 0 <= trainer.max_steps < LONG_STEPS


def compile_blocks(net: nn.Module, device: torch.device) -> None:
    """For training alone. Evaluation's many shapes would compile for longer than they run."""
    for block in blocks(net):
        # On a CPU, a frozen ViT is faster as it is, with its weights in oneDNN's layout.
        if (
            isinstance(block, Block)
            or device.type != "cpu"
            or any(w.requires_grad for w in block.parameters())
        ):
            block.forward = partial(_either, block.forward, torch.compile(block.forward, dynamic=True))


def _either(plain: Callable, compiled: Callable, *args: Any, **kwargs: Any) -> Any:
    return (compiled if torch.is_grad_enabled() else plain)(*args, **kwargs)
