"""Picks and collates the examples of several tasks. It alone knows about ranks."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import lightning as L
from torch.utils.data import DataLoader, Dataset

from palix.data.audit import Audit
from palix.data.feature_cache import FeatureCache
from palix.data.order import capped_shares
from palix.data.processor import Processor
from palix.data.steps import MAX_REPLACEMENTS, EvaluationSteps, Loader, SizedLoader, Step, TrainingSteps
from palix.errors import PalixError
from palix.records import Example

if TYPE_CHECKING:
    from palix.data.task import Task


@dataclass(kw_only=True, eq=False, repr=False)
class Mixture(L.LightningDataModule):
    train: Mapping[str, Task] = field(default_factory=dict)
    eval: Mapping[str, Task] = field(default_factory=dict)
    global_batch_size: int = 32
    """Examples in a step, over all ranks."""
    eval_batch_size: int = 32
    micro_batch_tokens: int = 8192
    """A rank's part of a step is cut into batches of at most this many tokens. It sets memory, not the result."""
    weighting: Literal["equal", "size"] = "equal"
    """With `size`, each task's weight is multiplied by its number of rows."""
    max_epochs: float | None = None
    """No task is drawn more often than this over the run; the others make up for it."""
    resolutions: Sequence[int] = ()
    """Train at each of these in turn, for equally many steps."""
    max_prompt_tokens: int = 1024
    max_target_tokens: int = 512
    max_bad_share: float = 0.2
    cache_gigabytes: float = 20.0
    workers: int | None = None
    """Unset: none when training on the CPU, whose cores the model needs, else up to 8 for each device."""
    seed: int = 0

    def __post_init__(self) -> None:
        super().__init__()
        sizes = (
            "global_batch_size",
            "eval_batch_size",
            "micro_batch_tokens",
            "max_prompt_tokens",
            "max_target_tokens",
        )
        for name in sizes:
            if getattr(self, name) < 1:
                raise ValueError(f"{name} is 1 or more")
        self.audit = Audit(self.max_bad_share)

    @staticmethod
    def of(trainer: L.Trainer) -> Mixture:
        datamodule = getattr(trainer, "datamodule", None)
        mixture = getattr(datamodule, "alone", datamodule)
        if not isinstance(mixture, Mixture):
            raise PalixError("Give the trainer a palix Task or Mixture as its datamodule.")
        return mixture

    def prepare(self, processor: Processor, steps: int | None) -> None:
        """Checks every task's data, for a run of this many steps. It needs no weights."""
        limits = {"max_prompt_tokens": self.max_prompt_tokens, "max_target_tokens": self.max_target_tokens}
        self.processor, self.steps = replace(processor, **limits), steps  # type: ignore[arg-type]
        for role, tasks in (("train", self.train), ("eval", self.eval)):
            for name, task in tasks.items():
                try:
                    task.prepare(processor.tokenizer, training=role == "train")
                except PalixError as error:
                    raise PalixError(f"data.{role}.{name}: {error}") from None
        if self.train and not steps and (self.max_epochs or len(self.resolutions) > 1):
            raise PalixError(
                "data.max_epochs and data.resolutions divide up a run's steps: set trainer.max_steps."
            )

    def try_tasks(self) -> None:
        """Makes one example of each task, so that a wrong path or prompt shows before any weights load."""
        if self.train:
            steps = self.training_steps()
            for name in steps.weights:
                steps.draw(name, 0, steps.processors[0][name], [])
        for name, task in self.eval.items():
            processor = self._suited(task, self.processor.resolution)
            rows = range(min(task.size, MAX_REPLACEMENTS))
            held_out = EvaluationSteps(
                name=name,
                task=task,
                processor=processor,
                examples=task.held_out,
                rows=rows,
                batch_size=1,
                token_budget=1,
            )
            for row in rows:
                step = held_out[row]
                if step.error:
                    raise PalixError(step.error)
                if not step.unread:
                    break
            else:
                raise PalixError(
                    f"data.eval.{name}: none of the first {len(rows)} rows can be read. {step.unread[0][1]}"
                )

    @property
    def shares(self) -> dict[str, float]:
        """Each training task's share of the examples."""
        tasks = {name: task for name, task in self.train.items() if task.weight}
        if not tasks:
            raise PalixError("data.train has no task with a weight above 0.")
        weights = {
            name: task.weight * (task.size if self.weighting == "size" else 1) for name, task in tasks.items()
        }
        caps = dict.fromkeys(tasks, 1.0)
        if self.max_epochs and self.steps:
            caps = {
                name: self.max_epochs * task.size / (self.steps * self.global_batch_size)
                for name, task in tasks.items()
            }
            if sum(caps.values()) < 1:
                raise PalixError(
                    f"With data.max_epochs={self.max_epochs:g} the data lasts for {int(sum(caps.values()) * self.steps)} "
                    f"steps, not {self.steps}. Lower trainer.max_steps, or raise data.max_epochs or set it to null."
                )
        return capped_shares(weights, caps)

    def training_steps(self, rank: int = 0, ranks: int = 1) -> TrainingSteps:
        if self.global_batch_size < ranks:
            raise PalixError(
                f"data.global_batch_size={self.global_batch_size} is too small for {ranks} processes."
            )
        resolutions = self.resolutions or [self.processor.resolution]
        return TrainingSteps(
            tasks=self.train,
            weights=self.shares,
            processors=[
                {name: self._suited(task, size) for name, task in self.train.items()} for size in resolutions
            ],
            steps_per_resolution=self.steps / len(resolutions) if self.steps else math.inf,
            batch_size=self.global_batch_size,
            token_budget=self.micro_batch_tokens,
            seed=self.seed,
            rank=rank,
            ranks=ranks,
        )

    def resolution_after(self, steps: int) -> int:
        """The resolution that the model has last trained at."""
        if not self.resolutions:
            return self.processor.resolution
        stage = int(max(steps - 1, 0) / (self.steps / len(self.resolutions))) if self.steps else 0
        return self.resolutions[min(stage, len(self.resolutions) - 1)]

    def _suited(self, task: Task, resolution: int) -> Processor:
        images = task.size * (task.frames if task.rows.has("video") else 1)
        return replace(self.processor, resolution=resolution).suited_to(
            images=images, max_resolution=task.max_resolution
        )

    # What follows needs a trainer.

    def setup(self, stage: str) -> None:
        trainer = self._trainer
        if self.train and self._counts_epochs:
            steps: int | None = self._steps_per_epoch * (trainer.max_epochs or 0)
        else:
            steps = trainer.max_steps if trainer.max_steps > 0 else None
        if stage == "fit" or not hasattr(self, "processor"):
            self.prepare(trainer.lightning_module.blueprint.processor(), steps)  # type: ignore[union-attr,operator]
        vars(self).pop("_cache", None)

    def train_dataloader(self) -> Loader:
        trainer = self._trainer
        self.processor = replace(self.processor, cache=self._cache)
        steps = self.training_steps(trainer.global_rank, trainer.world_size)
        if self._counts_epochs:
            length = self._steps_per_epoch

            def epoch() -> range:
                return range(trainer.global_step, (trainer.global_step // length + 1) * length)

            return SizedLoader(lambda: self._load(steps, epoch()), length)
        return Loader(lambda: self._load(steps, range(trainer.global_step, self.steps or sys.maxsize)))

    def val_dataloader(self) -> list[SizedLoader]:
        return [self.evaluation_loader(name, task.labelled) for name, task in self.eval.items()]

    def evaluation_loader(
        self, name: str, examples: Callable[[int], list[Example]], limit: int | None = None
    ) -> SizedLoader:
        """This rank's part of an evaluation task, whose rows are turned into `examples`."""
        trainer, task = self._trainer, self.eval[name]
        self.processor = replace(self.processor, cache=self._cache)
        size = min(task.size, limit or task.size)
        length = math.ceil(size / (trainer.world_size * self.eval_batch_size))

        def load() -> Iterable[Step]:
            steps = EvaluationSteps(
                name=name,
                task=task,
                processor=self._suited(task, self.resolution_after(trainer.global_step)),
                examples=examples,
                rows=range(trainer.global_rank, size, trainer.world_size),
                batch_size=self.eval_batch_size,
                token_budget=self.micro_batch_tokens,
            )
            return self._load(steps, range(length))

        return SizedLoader(load, length)

    @cached_property
    def _cache(self) -> FeatureCache | None:
        trainer = self._trainer
        vision = trainer.lightning_module.frozen_vision() if self.cache_gigabytes else None  # type: ignore[operator]
        return (
            FeatureCache(vision, gigabytes=self.cache_gigabytes, writers=trainer.world_size)
            if vision
            else None
        )

    @property
    def _counts_epochs(self) -> bool:
        return self._trainer.max_steps < 0 and (self._trainer.max_epochs or 0) > 0

    @property
    def _steps_per_epoch(self) -> int:
        return math.ceil(sum(task.size for task in self.train.values()) / self.global_batch_size)

    @property
    def _trainer(self) -> L.Trainer:
        assert self.trainer is not None
        return self.trainer

    def _load(self, steps: Dataset, numbers: range) -> DataLoader:
        trainer = self._trainer
        on_gpu = trainer.strategy.root_device.type != "cpu"
        spare_cores = (os.cpu_count() or 1) // trainer.num_devices - 1
        workers = self.workers if self.workers is not None else max(0, min(8, spare_cores)) if on_gpu else 0
        return DataLoader(
            steps,
            batch_size=None,
            sampler=numbers,
            num_workers=workers,
            worker_init_fn=_leave_process_group,
            pin_memory=trainer.strategy.root_device.type == "cuda",
        )


def _leave_process_group(worker: int) -> None:
    """Ctrl-C signals the whole group. Workers must outlive it, until the step in hand is saved."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()
