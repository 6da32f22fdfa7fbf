"""What a loader hands over: one rank's part of a training step, or of a round of evaluation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import torch
from torch.utils.data import Dataset

from palix.data.collation import collate, divide
from palix.data.order import draws, generator, keyed, shuffled_row
from palix.data.processor import Encoded, Processor
from palix.errors import BadRow, PalixError
from palix.records import Batch, Example

if TYPE_CHECKING:
    from palix.data.task import Task

T = TypeVar("T")

MAX_REPLACEMENTS = 50
ROW = "_row"
"""The key, in an evaluation example's details, of its row's number."""


class Step:
    """Batches, and what happened in making them. Errors travel as text: a worker's gain a traceback."""

    def __init__(self) -> None:
        self.batches: list[Batch] = []
        self.notes: list[tuple[str, str]] = []
        """Task and note."""
        self.bad_rows: list[tuple[str, str]] = []
        """Task and reason."""
        self.error: str | None = None
        self.examples: list[list[Example]] = []
        """In evaluation: each batch's examples, without their images."""
        self.unread: list[tuple[Example, str]] = []
        """In evaluation: the examples that could not be read, with the reason."""

    def to(self, device: torch.device, **_: Any) -> Self:
        self.batches = [
            batch.map(lambda x: x.to(device, non_blocking=device.type == "cuda")) for batch in self.batches
        ]
        return self

    def pin_memory(self) -> Self:
        self.batches = [batch.map(torch.Tensor.pin_memory) for batch in self.batches]
        return self


def stage_at(step: int, steps: int | None, stages: Sequence[T]) -> T:
    """Stages last equally many of a run's steps."""
    return stages[min(step * len(stages) // steps, len(stages) - 1) if steps else 0]


def describe(task: Task, index: int, error: BadRow) -> str:
    return f"{task.rows.where(index)}: {str(error).rstrip('.')}."


@dataclass(kw_only=True)
class TrainingSteps(Dataset[Step]):
    """Step s owns slots s * batch_size up to the next step's, and the ranks take turns at them."""

    tasks: Mapping[str, Task]
    weights: Mapping[str, float]
    processors: Sequence[Mapping[str, Processor]]
    """For each of the run's resolutions in turn, each task's processor."""
    steps: int | None
    batch_size: int
    token_budget: int
    seed: int
    rank: int = 0
    ranks: int = 1

    def __getitem__(self, number: int) -> Step:
        step, encoded = Step(), []
        processors = self.processors_at(number)
        slots = list(draws(self.weights, number * self.batch_size, (number + 1) * self.batch_size))
        try:
            for name, draw in slots[self.rank :: self.ranks]:
                encoded.append(self.draw(name, draw, processors[name], step.bad_rows)[1])
        except PalixError as error:
            step.error = str(error)
            return step
        cache = next((processor.cache for processor in processors.values() if processor.cache), None)
        step.batches = [
            collate([encoded[i] for i in group], cache) for group in divide(encoded, self.token_budget)
        ]
        step.notes = [(example.task, note) for example in encoded for note in example.notes]
        return step

    def processors_at(self, number: int) -> Mapping[str, Processor]:
        return stage_at(number, self.steps, self.processors)

    def draw(
        self, name: str, draw: int, processor: Processor, bad_rows: list[tuple[str, str]]
    ) -> tuple[Example, Encoded]:
        """A row that cannot be read is noted, and replaced by one that depends only on the draw."""
        task = self.tasks[name]
        index = shuffled_row(draw, task.size, self.seed, name)
        for attempt in range(MAX_REPLACEMENTS):
            try:
                example = task.training_example(index, generator(self.seed, name, draw, attempt))
                if not example.targets:
                    raise BadRow("it gives no target")
                encoded = processor.encode(example)
            except BadRow as error:
                bad_rows.append((name, describe(task, index, error)))
                index = keyed(self.seed, name, draw, attempt, "replacement") % task.size
            except PalixError as error:
                raise PalixError(f"data.train.{name}: {error}") from None
            else:
                encoded.task = name
                return example, encoded
        raise PalixError(
            f"data.train.{name}: {MAX_REPLACEMENTS} rows in a row could not be read. "
            f"The last: {bad_rows[-1][1]}"
        )


@dataclass(kw_only=True)
class EvaluationSteps(Dataset[Step]):
    """Each of a rank's rows once. Steps past them are empty, so that all ranks can take equally many."""

    name: str
    task: Task
    processor: Processor
    examples: Callable[[int], list[Example]]
    rows: range
    batch_size: int
    token_budget: int

    def __getitem__(self, number: int) -> Step:
        step = Step()
        try:
            rows = self.rows[number * self.batch_size :][: self.batch_size]
            readable = [pair for index in rows for pair in self._read(index, step)]
        except PalixError as error:
            step.error = f"data.eval.{self.name}: {error}"
            return step
        step.notes = [(self.name, note) for _, encoded in readable for note in encoded.notes]
        reweight = not self.task.shots or self.task.shots.reweight
        for group in divide([encoded for _, encoded in readable], self.token_budget):
            step.batches.append(
                collate([readable[i][1] for i in group], self.processor.cache, reweight=reweight)
            )
            step.examples.append([readable[i][0] for i in group])
        return step

    def _read(self, index: int, step: Step) -> Iterator[tuple[Example, Encoded]]:
        def summary(example: Example) -> Example:
            return replace(example, images=(), shots=(), targets=(), details={**example.details, ROW: index})

        try:
            examples = self.examples(index)
        except BadRow as error:
            step.unread.append((summary(self.task.unread(index)), describe(self.task, index, error)))
            return
        for example in examples:
            try:
                encoded = self.processor.encode(example)
            except BadRow as error:
                step.unread.append((summary(example), describe(self.task, index, error)))
            else:
                encoded.task = self.name
                yield summary(example), encoded


class Loader:
    """Makes its DataLoader anew for each pass, from wherever training stands, so there is no state to save.

    Lightning leaves such an iterable alone, where it would divide a DataLoader among the ranks again.
    """

    def __init__(self, load: Callable[[], Iterable[Step]]) -> None:
        self.load = load

    def __iter__(self) -> Iterator[Step]:
        yield from self.load()


class SizedLoader(Loader):
    def __init__(self, load: Callable[[], Iterable[Step]], length: int) -> None:
        super().__init__(load)
        self.length = length

    def __len__(self) -> int:
        return self.length
