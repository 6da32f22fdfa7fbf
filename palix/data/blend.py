"""Which tasks a run draws from, in what shares and at what resolution. None of it needs a trainer."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from palix.data.audit import Audit
from palix.data.copies.exclusion import Exclusion, KeptRows
from palix.data.copies.listing import read_copies
from palix.data.copies.search import Findings, find_copies, find_copies_in_pools
from palix.data.order import capped_shares
from palix.data.processor import Processor
from palix.data.steps import MAX_REPLACEMENTS, EvaluationSteps, TrainingSteps, stage_at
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
DEDUP = "dedup"
EXAMINED = frozenset({"decoding", "evaluation", "labels"})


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
    resolutions: Sequence[int] = ()
    """Train at each of these in turn, for equally many steps."""
    max_prompt_tokens: int = 1024
    max_target_tokens: int = 512
    max_bad_share: float = 0.2
    exclude: str | Path | None = None
    """A list of images that `palix dedup` wrote, or the word `dedup`, to make one at start-up."""
    cache_gigabytes: float = 20.0
    workers: int | None = None
    """Unset: none when training on the CPU, whose cores the model needs, else up to 8 for each device."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name in SIZES:
            if getattr(self, name) < 1:
                raise ValueError(f"{name} is 1 or more")
        if min(self.workers or 0, self.max_bad_share, self.cache_gigabytes) < 0:
            raise ValueError("workers, max_bad_share and cache_gigabytes are 0 or more")
        # A task reads one split at a time, so one that has both roles needs a twin.
        self.eval = {
            name: copy.copy(task) if task in self.train.values() else task for name, task in self.eval.items()
        }
        for task in self.train.values():
            task.take_role(training=True)
        for name, task in self.eval.items():
            task.take_role(training=False)
            alike = {
                other: teacher
                for other, teacher in self.train.items()
                if isinstance(teacher, type(task)) and not isinstance(task.source, Mapping)
            }
            task.taught_by = alike.get(name) or (next(iter(alike.values())) if len(alike) == 1 else None)
        self.steps: int | None = None
        self.audit = Audit(self.max_bad_share)
        self.findings: Findings | None = None
        self.exclusion: Exclusion | None = None
        self.left_out: dict[str, Sequence[int]] = {}
        """For each training task, the rows that `exclude` has taken from it."""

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
        if self.train and not steps and len(self.resolutions) > 1:
            raise PalixError("data.resolutions divides up a run's steps, so set trainer.max_steps.")
        if self.exclude and not self.exclusion:
            self.exclusion = exclusion = self._exclusion(self.exclude)
            for task in (*self.train.values(), *self.eval.values()):
                task.exclusion = exclusion
            self.leave_out(
                exclusion.rows_of({name: task for name, task in self.train.items() if task.weight})
            )

    def _exclusion(self, exclude: str | Path) -> Exclusion:
        if exclude == DEDUP:
            self.findings = find_copies(self.train, self.eval, self.workers)
            return Exclusion(self.findings.copies)
        path = Path(exclude).expanduser()
        if not (self.train or path.exists() or any(task.shots for task in self.eval.values())):
            return Exclusion([])  # Whoever only evaluates may not have the list.
        try:
            return Exclusion(read_copies(path), path.parent)
        except PalixError as error:
            raise PalixError(f"data.exclude: {error}") from None

    def exclude_from_shots(self, shown: Sequence[Task]) -> None:
        """Extends `exclude: dedup` to the pools of tasks that a callback has given shots."""
        if self.exclude != DEDUP or not self.exclusion:
            return
        searched = [task.rows for task in self.train.values() if task.weight and not task.limit]
        if copies := find_copies_in_pools(shown, searched, self.eval, self.workers).copies:
            self.exclusion = Exclusion(list(dict.fromkeys([*self.exclusion.copies, *copies])))
            for task in self.eval.values():
                task.exclusion = self.exclusion

    def leave_out(self, rows: Mapping[str, Sequence[int]]) -> None:
        """The tasks shrink, so the slot order keeps all its promises for the rows that remain."""
        self.left_out = dict(rows)
        for name, indices in rows.items():
            task = self.train[name]
            task.rows = task.rows.whole if isinstance(task.rows, KeptRows) else task.rows
            if len(indices) == task.size:
                raise PalixError(
                    f"data.train.{name}: data.exclude={self.exclude} leaves none of its {task.size:,} rows, "
                    "as all have evaluation images. Evaluate on other images, or set data.exclude=null."
                )
            if indices:
                task.rows = KeptRows(task.rows, task.size, indices)

    def uses(self) -> dict[str, dict[str, Any]]:
        """How to ask the trained model: in its training's words, and decoded as it was evaluated."""
        uses: dict[str, dict[str, Any]] = {}
        for task in self.train.values():
            if task.use and task.weight and task.use not in uses:
                exam = next((exam.usage() for exam in self.eval.values() if exam.taught_by is task), {})
                uses[task.use] = task.usage() | {key: exam[key] for key in exam.keys() & EXAMINED}
        return uses

    def overlaps(self) -> Iterator[tuple[str, str, int]]:
        """Evaluation task, training task, and how many of the former's files the latter trains on."""
        held_out = {name: files for name, task in self.eval.items() if (files := task.rows.files(task.size))}
        for trained, task in self.train.items() if held_out else ():
            seen = task.rows.files(task.size)
            for name, files in held_out.items():
                both = files & seen
                if self.exclusion:
                    both = {file for file in both if not self.exclusion.entries_at(Path(file))}
                if both:
                    yield name, trained, len(both)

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
        weights = {name: task.weight for name, task in tasks.items()}
        sized = {name: task.weight * task.size for name, task in tasks.items() if task.by_size}
        pooled = sum(weights[name] for name in sized)
        weights |= {name: pooled * size / sum(sized.values()) for name, size in sized.items()}

        examples = (self.steps or 0) * self.global_batch_size
        caps = {
            name: task.max_epochs * task.size / examples if task.max_epochs and examples else 1.0
            for name, task in tasks.items()
        }
        supply = sum(caps.values()) + 1e-9  # Rounding must not refuse a run that uses the data exactly.
        if self.steps and supply < 1:
            raise PalixError(
                f"With their max_epochs, the data of {', '.join(tasks)} lasts for {int(supply * self.steps)} "
                f"steps, not {self.steps}. Lower trainer.max_steps, or set data.train.TASK.max_epochs=null."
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
            steps=self.steps,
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
        return stage_at(max(steps - 1, 0), self.steps, self.resolutions)

    def _suited(self, task: Task, resolution: int) -> Processor:
        images = task.size * (task.frames if task.rows.has("video") else 1)
        return replace(self.processor, resolution=resolution).suited_to(
            images=images, max_resolution=task.max_resolution
        )
