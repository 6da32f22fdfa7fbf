"""A model wherever it is, on disk or in a LightningModule, with what is known of its training."""

from __future__ import annotations

import csv
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from palix.data.mixture import Mixture
from palix.errors import PalixError
from palix.training import Blueprint, PaLIXModule
from palix.training.checkpoint import MANIFEST, Checkpoint
from palix.training.parts import stored_name

SCORE = re.compile(r"eval/([\w.-]+/[\w.-]+)")
"""A whole task's. The names of subgroups' scores hold values from the data."""


@dataclass(frozen=True)
class Trained:
    blueprint: Blueprint
    """Its weights have any adapters merged in."""
    step: int = 0
    scores: dict[str, float] = field(default_factory=dict)
    """By TASK/METRIC, if these very weights were evaluated in training."""

    @staticmethod
    def of(model: str | Path | PaLIXModule) -> Trained:
        if isinstance(model, PaLIXModule):
            return _in_memory(model)
        if not isinstance(model, str | Path):
            raise PalixError(f"A model is a folder, a Hub id or a PaLIXModule, not a {type(model).__name__}.")
        checkpoint = Checkpoint(model)
        blueprint = Blueprint.from_checkpoint(checkpoint)
        with checkpoint.reading(MANIFEST):
            step, scores = checkpoint.step, dict(checkpoint.manifest.get("scores", {}))
        return Trained(
            blueprint, step, _finite(_logged_scores(checkpoint.run, step) if checkpoint.run else scores)
        )


def _finite(scores: dict[str, Any]) -> dict[str, float]:
    """A run that diverged logs NaN, which JSON lacks. Nor may a damaged score keep a model from loading."""
    finite = {}
    for name, value in scores.items():
        with suppress(TypeError, ValueError):
            if math.isfinite(number := float(value)):
                finite[name] = number
    return finite


def _logged_scores(run: Path, step: int) -> dict[str, str]:
    if not (log := run / "metrics.csv").exists():
        return {}
    with log.open(newline="", encoding="utf-8", errors="replace") as file:
        cells = [cell for row in csv.DictReader(file) if row.get("step") == str(step) for cell in row.items()]
    return {score[1]: value for name, value in cells if value and (score := SCORE.fullmatch(name or ""))}


def _in_memory(module: PaLIXModule) -> Trained:
    if not hasattr(module, "net"):  # No trainer has met it yet.
        return Trained(module.blueprint)
    if module.sharded:
        raise PalixError("This module is sharded over processes. Load one of its checkpoints instead.")
    state = {stored_name(name): tensor for name, tensor in module.net.state_dict().items()}

    def weight(name: str, _: torch.Size) -> Tensor:
        layer = name.removesuffix(".weight")
        if module.lora and f"{layer}.lora_A" in state:
            return module.lora.merged(state[name], state[f"{layer}.lora_A"], state[f"{layer}.lora_B"])
        return state[name]

    resolution = Mixture.of(module.trainer).resolution_after(module.global_step)
    return Trained(replace(module.blueprint.at_resolution(resolution), weights=weight), module.global_step)
