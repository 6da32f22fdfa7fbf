"""The LightningModule, and what it takes to optimise, shard, save and resume it."""

from palix.training.blueprint import Blueprint
from palix.training.module import PaLIXModule
from palix.training.optimizers import Optimizer
from palix.training.parts import Lora, Part

__all__ = ["Blueprint", "Lora", "Optimizer", "PaLIXModule", "Part"]
