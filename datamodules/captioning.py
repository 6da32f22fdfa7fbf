"""Describe an image or a video."""

import random
from collections.abc import Sequence
from typing import ClassVar

from palix.data.prompts import CAPTION
from palix.data.rows import Row
from palix.data.task import Task
from palix.records import Example


class Captioning(Task):
    truth = ("caption",)
    gather = "caption"
    use: ClassVar[str | None] = "caption"

    prompt: str = CAPTION
    metrics: Sequence[str] = ("cider", "exact_match")
    targets_per_image: int = 5
    """How many of an image's captions share its one pass through the encoder."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.targets_per_image < 1:
            raise ValueError("targets_per_image is 1 or more")

    def example(self, row: Row, rng: random.Random) -> Example:
        return self.describe(row, row.texts("caption"), rng)

    def describe(self, row: Row, captions: list[str], rng: random.Random) -> Example:
        targets = rng.sample(captions, min(len(captions), self.targets_per_image))
        return Example(images=self.pictures(row), prompt=self.ask(row), targets=targets, references=captions)
