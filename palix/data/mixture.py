"""Hands a blend of tasks to Lightning. It alone knows about ranks."""

import math
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import lightning as L
from torch.utils.data import DataLoader, Dataset

from palix.data.blend import Blend
from palix.data.feature_cache import FeatureCache
from palix.data.steps import Loader, SizedLoader, Step
from palix.data.workers import outlive_signals
from palix.errors import PalixError
from palix.records import Example

MAX_WORKERS = 8


class Mixture(Blend, L.LightningDataModule):
    def __post_init__(self) -> None:
        L.LightningDataModule.__init__(self)
        super().__post_init__()

    @staticmethod
    def of(trainer: L.Trainer) -> "Mixture":
        datamodule = getattr(trainer, "datamodule", None)
        mixture = getattr(datamodule, "alone", datamodule)
        if not isinstance(mixture, Mixture):
            raise PalixError("Give the trainer a palix Task or Mixture as its datamodule.")
        return mixture

    def setup(self, stage: str) -> None:
        steps = self._steps_to_run() if stage == "fit" else self.steps or self._steps_to_run()
        self.prepare(self._module.blueprint.processor(), steps)
        if self.exclusion and self._trainer.world_size > 1:
            # Machines that each searched for themselves may have rounded a close call differently.
            self.leave_out(self._trainer.strategy.broadcast(self.left_out))
        vars(self).pop("_cache", None)  # The ViT may have changed since the last run.

    def train_dataloader(self) -> Loader:
        trainer = self._trainer
        self.processor = replace(self.processor, cache=self._cache)
        steps = self.training_steps(trainer.global_rank, trainer.world_size)
        last = self.steps or sys.maxsize
        if not self._epochs:
            return Loader(lambda: self._load(steps, range(trainer.global_step, last)))
        length = self._steps_per_epoch

        def rest_of_epoch() -> range:
            return range(trainer.global_step, (trainer.global_step // length + 1) * length)

        return SizedLoader(lambda: self._load(steps, rest_of_epoch()), length)

    def val_dataloader(self) -> list[SizedLoader]:
        return [self.evaluation_loader(name, task.labelled) for name, task in self.eval.items()]

    def evaluation_loader(
        self, name: str, examples: Callable[[int], list[Example]], limit: int | None = None
    ) -> SizedLoader:
        """This rank's part of an evaluation task, whose rows are turned into `examples`."""
        trainer, task = self._trainer, self.eval[name]
        self.processor = replace(self.processor, cache=self._cache)
        size = min(task.size, limit or task.size)
        rows = range(trainer.global_rank, size, trainer.world_size)
        length = math.ceil(size / (trainer.world_size * self.eval_batch_size))

        def load() -> Iterable[Step]:
            return self._load(self.evaluation_steps(name, examples, rows, trainer.global_step), range(length))

        return SizedLoader(load, length)

    def _steps_to_run(self) -> int | None:
        limits = (self._trainer.max_steps, self._epochs * self._steps_per_epoch if self._epochs else 0)
        return min((limit for limit in limits if limit > 0), default=None)

    @property
    def _epochs(self) -> int:
        """0 unless the trainer counts epochs."""
        return max(0, self._trainer.max_epochs or 0)

    @property
    def _steps_per_epoch(self) -> int:
        rows = sum(task.size for task in self.train.values() if task.weight)
        return math.ceil(rows / self.global_batch_size)

    @cached_property
    def _cache(self) -> FeatureCache | None:
        vision = self._module.frozen_vision() if self.cache_gigabytes else None
        if not vision:
            return None
        return FeatureCache(vision, gigabytes=self.cache_gigabytes, writers=self._trainer.world_size)

    @property
    def _trainer(self) -> L.Trainer:
        assert self.trainer is not None
        return self.trainer

    @property
    def _module(self) -> Any:
        """A `PaLIXModule`, which the data must not import."""
        return self._trainer.lightning_module

    def _load(self, steps: Dataset, numbers: range) -> DataLoader:
        device, workers = self._trainer.strategy.root_device, self.workers
        if workers is None:
            spare_cores = (os.cpu_count() or 1) // self._trainer.num_devices - 1
            workers = 0 if device.type == "cpu" else max(0, min(MAX_WORKERS, spare_cores))
        return DataLoader(
            steps,
            batch_size=None,
            sampler=numbers,
            num_workers=workers,
            worker_init_fn=outlive_signals,
            pin_memory=device.type == "cuda",
        )
