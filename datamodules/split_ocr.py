"""Given the first words of an image's text, read the rest."""

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from palix.data.rows import Row
from palix.data.task import Task
from palix.data.words import words_of
from palix.errors import BadRow
from palix.records import Decoding, Example, Spare


class SplitOCR(Task):
    """Reads `ocr` (text in reading order) or `words` (boxes). Evaluation reads from the first word."""

    use = "read"

    prompt: str = "Generate ocr_text in {lang}:"
    from_start: float = 0.0
    """The chance that a training example, too, is read from the first word."""
    metrics: Sequence[str] = ("wer", "cer")
    decoding: Decoding = Decoding(max_tokens=512)

    def required_columns(self, *, labelled: bool) -> list[str]:
        column = "words" if self.rows.has("words") else "ocr"
        return super().required_columns(labelled=labelled) + ([column] if labelled else [])

    def example(self, row: Row, rng: random.Random) -> Example:
        words = words_of(row)
        start = rng.randrange(len(words)) if words and rng.random() >= self.from_start else 0
        return self.read(row, words, start)

    def queries(self, row: Row, rng: random.Random) -> list[Example]:
        return [self.read(row, words_of(row), 0)]

    def unread(self, index: int) -> Example:
        example = super().unread(index)
        with suppress(BadRow):
            return replace(example, references=[" ".join(words_of(self.rows[index]))])
        return example

    def read(self, row: Row, words: list[str], start: int) -> Example:
        # If the prompt must be cut, the words just before the target are the ones to keep.
        given = [Spare(word, worth=place) for place, word in enumerate(words[:start])]
        return Example(
            images=self.pictures(row),
            prompt=[self.ask(row), *given],
            targets=[[Spare(word) for word in words[start:]]],
            references=[" ".join(words[start:])],
        )
