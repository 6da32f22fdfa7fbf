"""Keeps the best checkpoint, and stops when a score no longer improves."""

import math
from pathlib import Path
from typing import Any, Literal

import lightning as L

from palix import metrics
from palix.data.mixture import Mixture
from palix.data.task import Task
from palix.errors import PalixError
from palix.training.answering import module_of
from palix.training.checkpoint import Checkpoint, checkpoints_in, remove_checkpoint
from palix.training.saving import save


class Watcher(L.Callback):
    """Acts on one logged value after each validation in training."""

    def __init__(self, *, monitor: str, mode: Literal["max", "min"] | None = None) -> None:
        """`monitor` is a name like eval/TASK/cider. Without `mode`, losses and error rates are minimised."""
        self.monitor = monitor
        names = [part for part in monitor.split("/")[2:] if part in metrics.NAMES]
        rises = metrics.create(names[0]).higher_is_better if names else "loss" not in monitor.split("/")
        self.sign = 1 if (mode == "max" if mode else rises) else -1

    @property
    def state_key(self) -> str:
        return self._generate_state_key(monitor=self.monitor)

    def setup(self, trainer: L.Trainer, module: L.LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        tasks = Mixture.of(trainer).eval
        known = [f"eval/{name}/{score}" for name, task in tasks.items() for score in _scores_of(task)]
        # Longer names are those of subgroups and of other callbacks, which only a validation can tell.
        is_longer = self.monitor.count("/") > 2 and self.monitor.split("/")[1] in tasks
        if not tasks or not (self.monitor in known or is_longer or self.monitor.startswith("train/")):
            raise PalixError(
                f"{type(self).__name__}: no validation will log {self.monitor}. "
                + (f"Choose from: {', '.join(known)}." if tasks else "Add a task to data.eval.")
            )

    def merit(self, trainer: L.Trainer) -> float | None:
        """The watched value, signed so that higher is better. None outside training."""
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return None
        if self.monitor not in trainer.callback_metrics:
            logged = ", ".join(name for name in trainer.callback_metrics if name.startswith("eval/"))
            raise PalixError(f"Nothing logged {self.monitor}. Choose from: {logged}.")
        return self.sign * float(trainer.callback_metrics[self.monitor])


class KeepBest(Watcher):
    """Keeps `checkpoints/best-STEP`, which the run's folder then stands for wherever a model is asked for."""

    def on_validation_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        if (merit := self.merit(trainer)) is None:
            return
        folder = Path(trainer.default_root_dir, "checkpoints")
        # The record to beat is read from the checkpoint itself, so it holds across a resume.
        earlier = trainer.strategy.broadcast(checkpoints_in(folder, "best"))
        record = Checkpoint(earlier[-1]).manifest["best"].get(self.monitor) if earlier else None
        target = folder / f"best-{trainer.global_step:08}"
        if (record is None or merit > self.sign * record) and not math.isnan(merit) and target not in earlier:
            save(trainer, module_of(trainer), target, resumable=False, best={self.monitor: self.sign * merit})
            for old in earlier if trainer.is_global_zero else ():
                remove_checkpoint(old)


class EarlyStopping(Watcher):
    def __init__(
        self,
        *,
        monitor: str,
        mode: Literal["max", "min"] | None = None,
        patience: int = 3,
        min_delta: float = 0.0,
    ) -> None:
        """Stops after `patience` validations in a row that improve by no more than `min_delta`."""
        super().__init__(monitor=monitor, mode=mode)
        if patience < 1 or min_delta < 0:
            raise ValueError("patience is 1 or more, and min_delta 0 or more")
        self.patience, self.min_delta = patience, min_delta
        self.best, self.waited = -math.inf, 0

    def on_validation_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        if (merit := self.merit(trainer)) is None:
            return
        if merit > self.best + self.min_delta:
            self.best, self.waited = merit, 0
        else:
            self.waited += 1
        trainer.should_stop |= self.waited >= self.patience

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "waited": self.waited}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best, self.waited = state["best"], state["waited"]


def _scores_of(task: Task) -> list[str]:
    own = () if task.evaluation == "loss" else task.metrics
    return [
        "loss",
        *dict.fromkeys(score for name in own for score in (name, *metrics.create(name).sub_scores)),
    ]
