"""The vision encoder's own pretraining: an image's class, the words in it, or both."""

import random
from collections.abc import Sequence
from typing import Literal

from palix.data.labels import Labelled
from palix.data.rows import Row
from palix.data.words import words_of
from palix.errors import BadRow
from palix.records import Example, Spare, Text, Token


class ImageTags(Labelled):
    """For a recipe with `trains: vision`. Rows need a `label`, or `ocr` or `words`."""

    frames: int = 1
    evaluation: Literal["generate", "rank", "detect", "loss"] = "loss"
    metrics: Sequence[str] = ()

    def example(self, row: Row, rng: random.Random) -> Example:
        targets: list[Text] = [*self.present(row)]
        if unknown := set(targets) - set(self.classes):
            raise BadRow(f"its label {unknown.pop()!r} is not among `labels`")
        if "ocr" in row or "words" in row:
            targets.append([Token("separator"), *map(Spare, dict.fromkeys(words_of(row)))])
        return Example(images=self.pictures(row)[:1], prompt="", targets=targets)

    @property
    def classes(self) -> list[str]:
        return self.names if self.rows.has("label") else []

    def present(self, row: Row) -> list[str]:
        return row.texts("label", required=False)

    def needs_names(self) -> bool:
        return not (self.rows.has("ocr") or self.rows.has("words"))
