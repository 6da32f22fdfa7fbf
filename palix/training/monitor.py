"""Logs how training is going. The module adds this callback to any trainer."""

from __future__ import annotations

import logging
from collections import Counter
from typing import TYPE_CHECKING, Any, cast

import lightning as L
import torch

from palix.data.mixture import Mixture
from palix.data.steps import Step
from palix.training.costs import Workload, known_device, padding
from palix.training.ranks import gather
from palix.training.tally import Losses, Throughput, peak_memory

if TYPE_CHECKING:
    from palix.training.module import PaLIXModule

log = logging.getLogger(__name__)

BAD_ROWS_SHOWN = 20


class Monitor(L.Callback):
    """Losses are those of the logged step alone, so a resumed run logs the same ones as an unbroken run."""

    def __init__(self) -> None:
        self.throughput, self.shown = Throughput(), 0

    def on_train_start(self, trainer: L.Trainer, _: L.LightningModule) -> None:
        module = cast("PaLIXModule", trainer.lightning_module)
        self.throughput, self.workload = Throughput(), Workload.of(module.net, module.blueprint.architecture)
        self.peak_flops = None
        if module.device.type == "cuda" and (
            device := known_device(torch.cuda.get_device_name(module.device))
        ):
            self.peak_flops = device.running_in(module.compute_dtype).flops * trainer.world_size

    def on_train_batch_start(self, *_: Any) -> None:
        self.throughput.waiting += self.throughput.lap()

    def on_validation_end(self, *_: Any) -> None:
        self.throughput.lap()

    def on_train_batch_end(
        self, trainer: L.Trainer, _: L.LightningModule, __: Any, step: Step, ___: int
    ) -> None:
        module = cast("PaLIXModule", trainer.lightning_module)
        for batch in step.batches:
            self.throughput.counts.update(
                examples=len(batch.lengths),
                targets=sum(map(len, batch.target_lengths)),
                tokens=len(batch.tokens) + len(batch.targets),
                padding=padding(batch),
                flops=int(self.workload.flops(batch)),
            )
        self.throughput.working += self.throughput.lap()
        self._name_bad_rows(trainer)
        done, every = trainer.global_step, trainer.log_every_n_steps  # type: ignore[attr-defined]
        if done in (1, trainer.max_steps) or trainer.should_stop or (every and done % every == 0):
            module.record({f"train/{name}": value for name, value in self._values(trainer, module).items()})

    def _values(self, trainer: L.Trainer, module: PaLIXModule) -> dict[str, float]:
        losses, counts, memory = zip(
            *gather((module.step_losses, self.throughput.counts, peak_memory(module.device))), strict=True
        )
        loss, audit = Losses.merge(losses), Mixture.of(trainer).audit
        self.throughput.counts = sum(counts, Counter())
        return {
            "loss": loss.mean,
            **{f"loss/{task}": value for task, value in loss.by_task.items()},
            **{f"share/{task}": count / audit.examples.total() for task, count in audit.examples.items()},
            **{f"skipped/{task}": count for task, count in audit.skipped.items()},
            **{f"{note.replace(' ', '_')}/{task}": count for (task, note), count in audit.notes.items()},
            "lr": module.trainer.optimizers[0].param_groups[-1]["lr"],
            "gradient_norm": float(module.gradient_norm),
            **self.throughput.read(self.peak_flops),
            "peak_memory_gb": max(memory),
        }

    def _name_bad_rows(self, trainer: L.Trainer) -> None:
        reasons = Mixture.of(trainer).audit.reasons
        if trainer.is_global_zero and self.shown < min(len(reasons), BAD_ROWS_SHOWN):
            for reason in list(reasons)[self.shown : BAD_ROWS_SHOWN]:
                log.warning("Skipped %s", reason)
            self.shown = len(reasons)
