"""Makes examples of a task's rows exactly as a run would, and counts what happens."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import median_high
from typing import NamedTuple

from palix import report
from palix.data.demo.sources import Generated
from palix.data.mixture import Mixture
from palix.data.order import shuffled_row
from palix.data.parallel import in_chunks
from palix.data.processor import Encoded
from palix.data.steps import describe
from palix.errors import BadRow, PalixError
from palix.records import IMAGE

SECONDS = 8
"""Unless a number of rows is asked for, the tasks share this much time."""
FEWEST_ROWS, MOST_ROWS = 32, 5000
HEADINGS = ("task", "rows", "share", "epochs", "checked", "bad", "images", "prompt", "target", "cut")
LEGEND = "For one example: images, and text tokens in the prompt and in a target, as median/longest."


class Measure(NamedTuple):
    images: int
    prompt: int
    targets: list[int]
    notes: list[str]

    @classmethod
    def of(cls, encoded: Encoded) -> Measure:
        text = len(encoded.tokens) - encoded.tokens.count(IMAGE)
        return cls(len(encoded.frames), text, [len(target.ids) for target in encoded.targets], encoded.notes)


class Reading:
    """A task's rows in a shuffled order, which for a training task is the run's own."""

    def __init__(self, mixture: Mixture, name: str, *, training: bool) -> None:
        self.name, self.title = name, name if training else f"eval.{name}"
        self.task = (mixture.train if training else mixture.eval)[name]
        self.steps = mixture.training_steps() if training else None
        if self.steps:
            self.processor = self.steps.processors[0][name]
        else:
            self.processor = mixture.evaluation_steps(name, self.task.held_out, range(0)).processor

    def examples(self, draw: int) -> list[Encoded] | str:
        """Or why the row gives none."""
        if self.steps:
            bad_rows: list[tuple[str, str]] = []
            _, encoded = self.steps.draw(self.name, draw, self.processor, bad_rows)
            return bad_rows[0][1] if bad_rows else [encoded]
        index = shuffled_row(draw, self.task.size, "preview")
        try:
            return [self.processor.encode(example) for example in self.task.held_out(index)]
        except BadRow as error:
            return describe(self.task, index, error)
        except PalixError as error:
            raise PalixError(f"data.{self.title}: {error}") from None

    def first(self, count: int) -> list[Encoded]:
        made = map(self.examples, range(self.task.size))
        return list(islice((each[0] for each in made if each and not isinstance(each, str)), count))

    def measures(self, draws: range) -> list[list[Measure] | str]:
        made = map(self.examples, draws)
        return [each if isinstance(each, str) else list(map(Measure.of, each)) for each in made]


@dataclass
class Check:
    reading: Reading
    rows: int = 0
    bad: list[str] = field(default_factory=list)
    cut: int = 0
    """Examples that lost something to a length limit."""
    notes: Counter[str] = field(default_factory=Counter)
    """How many examples have each."""
    images: Counter[int] = field(default_factory=Counter)
    prompts: Counter[int] = field(default_factory=Counter)
    targets: Counter[int] = field(default_factory=Counter)

    def add(self, row: list[Measure] | str) -> None:
        self.rows += 1
        if isinstance(row, str):
            self.bad.append(row)
            return
        for example in row:
            self.images[example.images] += 1
            self.prompts[example.prompt] += 1
            self.targets.update(example.targets)
            self.notes.update(list(dict.fromkeys(example.notes)))
            self.cut += any(note.endswith(" cut") for note in example.notes)

    def cells(self, mixture: Mixture) -> Sequence[str]:
        """Under `HEADINGS`."""
        reading, examples = self.reading, self.images.total()
        share = report.share_and_epochs(mixture, reading.name) if reading.steps else ("", "")
        counts = (f"{count:,}" for count in (self.rows, len(self.bad)))
        spreads = map(_spread, (self.images, self.prompts, self.targets))
        cut = f"{max(self.cut / examples, 0.001):.1%}" if self.cut else "0"
        return (reading.title, f"{reading.task.size:,}", *share, *counts, *spreads, cut)

    def warnings(self, mixture: Mixture) -> Iterator[str]:
        for note, count in self.notes.items():
            yield f"{self.reading.title}: {note} in {count:,} of {self.images.total():,} examples."
        if self.reading.steps and len(self.bad) > mixture.max_bad_share * self.rows:
            yield (
                f"{self.reading.title}: {len(self.bad):,} of {self.rows:,} rows cannot be read. "
                f"A run would stop, as that is more than data.max_bad_share={mixture.max_bad_share:g} allows."
            )


def _spread(counts: Counter[int]) -> str:
    if not counts:
        return ""
    return f"{median_high(counts.elements()):,}" + f"/{max(counts):,}" * (len(counts) > 1)


def check_tasks(mixture: Mixture, rows: int | None) -> list[Check]:
    """On this many rows of each, or else on as many as there is time for."""
    readings = [Reading(mixture, name, training=True) for name in (mixture.shares if mixture.train else ())]
    readings += [Reading(mixture, name, training=False) for name in mixture.eval]
    checks = [Check(reading) for reading in readings]
    deadline = time.monotonic() + SECONDS
    # The small tasks go first, and leave the time that they do not need to the others.
    for done, check in enumerate(sorted(checks, key=lambda check: check.reading.task.size)):
        reading = check.reading
        if rows is None:
            measured = _until(
                reading, time.monotonic() + (deadline - time.monotonic()) / (len(checks) - done)
            )
        else:
            measured = in_chunks(
                reading.measures, min(rows, reading.task.size), "Checking rows", mixture.workers
            )
        for row in measured:
            check.add(row)
    return checks


def _until(reading: Reading, deadline: float) -> Iterator[list[Measure] | str]:
    most = FEWEST_ROWS if isinstance(reading.task.rows.source, Generated) else MOST_ROWS
    for draw in range(min(reading.task.size, most)):
        if draw >= FEWEST_ROWS and time.monotonic() > deadline:
            return
        yield from reading.measures(range(draw, draw + 1))
