"""Answer a question about an image or a video."""

import random
from collections.abc import Sequence
from typing import ClassVar

from palix.data.prompts import ANSWER
from palix.data.rows import Row
from palix.data.task import Task
from palix.records import Decoding, Example


class VQA(Task):
    """A row may list several people's answers. Training draws one, so common ones are taught more often."""

    needs: ClassVar[Sequence[str]] = ("image", "question")
    truth = ("answer",)
    use: ClassVar[str | None] = "answer"

    prompt: str = ANSWER
    decoding: Decoding = Decoding(max_tokens=48)

    def example(self, row: Row, rng: random.Random) -> Example:
        answers = self.answers(row)
        targets = [rng.choice(answers)] if answers else []
        return Example(images=self.pictures(row), prompt=self.ask(row), targets=targets, references=answers)

    def answers(self, row: Row) -> list[str]:
        return row.texts("answer")
