"""Few-shot episodes: which solved rows go before an example, and on which side of the model."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

from palix.data.order import keyed, shuffled_row
from palix.data.pictures import digest, unmarked_pictures
from palix.data.similarity import ImageIndex
from palix.errors import BadRow, PalixError
from palix.records import Example, Picture

if TYPE_CHECKING:
    from palix.data.rows import Row, Rows
    from palix.data.task import Task

MAX_SHOTS = 32


@dataclass(frozen=True, kw_only=True)
class Shots:
    count: int = 4
    at_least: int | None = None
    """In training, draw each episode's number of shots between this and `count`."""
    group: str | None = None
    """Take shots from the rows that share this column's value, such as a page's URL."""
    pool: Any = None
    """The source to take shots from. Unset, it is the training rows, or else the task's own."""
    pool_size: int = 256
    """Without `group`, shots come from this many rows, drawn once."""
    choose: Literal["random", "nearest"] = "random"
    image_encoder: str | None = None
    """The timm model that judges nearness. Without one, colour thumbnails do."""
    side: Literal["encoder", "decoder", "both"] = "encoder"
    """Where the shots' answers go in training. In evaluation they are all in the encoder."""
    text_only: bool = False
    """Leave out the shots' images, as the zero-shot protocol does."""
    reweight: bool = True
    """In evaluation, weigh the decoder's attention to the example against that to its shots."""
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= (self.at_least or 0) <= self.count <= MAX_SHOTS:
            raise ValueError(f"count is from 0 to {MAX_SHOTS}, and at_least no more than count")
        if self.pool_size < 1:
            raise ValueError("pool_size is 1 or more")

    def rows_for(self, task: Task) -> Rows:
        """The rows that this task's shots come from."""
        if self.pool is not None:
            return task.open(self.pool)
        # A group's rows lie in one split.
        return task.rows if self.group else task.training_rows or task.rows


class Episodes:
    def __init__(self, task: Task, shots: Shots) -> None:
        pool = shots.rows_for(task)
        for name in task.required_columns(labelled=True):
            if name not in task.split_by and not pool.has(name):
                raise PalixError(f"shots.pool: {pool.lacks(name)}")
        self.task, self.shots, self.pool = task, shots, pool
        self.groups: dict[str, list[int]] = defaultdict(list)
        if shots.group:
            if not (pool.has(shots.group) and task.rows.has(shots.group)):
                raise PalixError(
                    f"shots.group: there is no column {shots.group!r}. There are: {pool.listing}."
                )
            for index, group in enumerate(pool.column(shots.group)):
                if group not in (None, ""):  # A row with no group is related to none.
                    self.groups[str(group)].append(index)
        else:
            size = min(shots.pool_size, len(pool))
            self.groups[""] = [shuffled_row(draw, len(pool), "pool", shots.seed) for draw in range(size)]
        self.index = ImageIndex(shots.image_encoder) if shots.choose == "nearest" else None

    def add(self, example: Example, row: Row, rng: random.Random, *, training: bool) -> Example:
        count = self.shots.count
        if training and self.shots.at_least is not None:
            count = rng.randint(self.shots.at_least, count)
        shots = list(islice(self._candidates(row, rng), count))
        if self.shots.text_only:
            shots = [replace(shot, images=()) for shot in shots]
        in_decoder = 0
        if training and shots and self.shots.side != "encoder":
            in_decoder = len(shots) if self.shots.side == "decoder" else rng.randrange(len(shots))
        return replace(
            example,
            shots=shots[::-1],
            decoder_shots=in_decoder,
            notes=[*example.notes, *["too few shots"] * (len(shots) < count)],
        )

    def _candidates(self, row: Row, rng: random.Random) -> Iterator[Example]:
        """Solved examples, best first, and never one about the row's own image or an excluded one."""
        own, exclusion = self._subjects(row), self.task.exclusion
        for index in self._ranked(row, keyed(self.shots.seed, rng.getrandbits(64))):
            try:
                other = self.pool[index]
                if own & self._subjects(other) or (exclusion and exclusion.entries_for(other, self.task)):
                    continue
                shot = self.task.complete(self.task.example(other, rng), other)
            except BadRow:
                continue
            if shot.targets:
                yield shot

    def _subjects(self, row: Row) -> set[str]:
        """What a row is about: its pictures before any objective draws on them, or else its text."""
        task = self.task
        pictures = unmarked_pictures(row, task.frames, task.video_reader) if self.pool.has("image") else []
        return set(map(digest, pictures)) or {repr([row.get(name) for name in task.needs])}

    def _ranked(self, row: Row, key: int) -> Iterator[int]:
        members = self.groups.get(str(row[self.shots.group]) if self.shots.group else "", [])
        if self.index and self.pool.has("image") and (own := self.task.pictures(row)):
            return self.index.nearest(own[0], members, self._first_picture)
        return (members[shuffled_row(draw, len(members), key)] for draw in range(len(members)))

    def _first_picture(self, index: int) -> Picture:
        if not (pictures := self.task.pictures(self.pool[index])):
            raise BadRow("it has no image to be near")
        return pictures[0]
