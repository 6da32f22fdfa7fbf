"""Which tasks a run draws from, in what shares and at what resolution. None of it needs a trainer."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from palix.data.audit import Audit
from palix.data.order import capped_shares
from palix.data.processor import Processor
from palix.data.steps import MAX_REPLACEMENTS, EvaluationSteps, TrainingSteps
from palix.errors import PalixError
from palix.records import Example

if TYPE_CHECKING:
    from palix.data.task import Task

SIZES = (
    "global_batch_size",
    "eval_batch_size",
    "micro_batch_tokens",
    "max_prompt_tokens",
    "max_target_tokens",
)


@dataclass(kw_only=True, eq=False, repr=False)
class Blend:
    """The keys of a recipe's `data`."""

    train: Mapping[str, Task] = field(default_factory=dict)
    eval: Mapping[str, Task] = field(default_factory=dict)
    global_batch_size: int = 32
    """Examples in a step, over all ranks."""
    eval_batch_size: int = 32
    micro_batch_tokens: int = 8192
    """A rank's part of a step is cut into batches of this many tokens. It sets memory, not the result."""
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
        for name in SIZES:
            if getattr(self, name) < 1:
                raise ValueError(f"{name} is 1 or more")
        # A task reads one split at a time, so one that has both roles needs a twin.
        self.eval = {
            name: copy.copy(task) if task in self.train.values() else task for name, task in self.eval.items()
        }
        for task in self.train.values():
            task.take_role(training=True)
        for task in self.eval.values():
            task.take_role(training=False)
        self.steps: int | None = None
        self.audit = Audit(self.max_bad_share)

    def prepare(self, processor: Processor, steps: int | None) -> None:
        """Checks every task's data, for a run of this many steps. It needs no weights."""
        self.steps = steps
        self.processor = replace(
            processor, max_prompt_tokens=self.max_prompt_tokens, max_target_tokens=self.max_target_tokens
        )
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
            rows = range(min(task.size, MAX_REPLACEMENTS))
            held_out = replace(self.evaluation_steps(name, task.held_out, rows), batch_size=1)
            for step in map(held_out.__getitem__, rows):
                if step.error:
                    raise PalixError(step.error)
                if not step.unread:
                    break
            else:
                reason = step.unread[0][1]
                raise PalixError(
                    f"data.eval.{name}: none of the first {len(rows)} rows can be read. {reason}"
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
            supply = sum(caps.values()) + 1e-9  # Rounding must not refuse a run that uses the data exactly.
            if supply < 1:
                raise PalixError(
                    f"With data.max_epochs={self.max_epochs:g} the data lasts for {int(supply * self.steps)} "
                    f"steps, not {self.steps}. Lower trainer.max_steps, or raise data.max_epochs or set it "
                    "to null."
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

    def evaluation_steps(
        self, name: str, examples: Callable[[int], list[Example]], rows: range, steps_done: int = 0
    ) -> EvaluationSteps:
        """These rows of an evaluation task, at the resolution that training has reached."""
        return EvaluationSteps(
            name=name,
            task=self.eval[name],
            processor=self._suited(self.eval[name], self.resolution_after(steps_done)),
            examples=examples,
            rows=rows,
            batch_size=self.eval_batch_size,
            token_budget=self.micro_batch_tokens,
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
