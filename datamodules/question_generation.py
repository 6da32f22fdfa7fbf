"""Ask the question that a given answer answers."""

import random
from collections.abc import Sequence

from palix.data.rows import Row
from palix.data.task import Task
from palix.records import Example


class QuestionGeneration(Task):
    needs = ("image", "answer")
    truth = ("question",)

    prompt: str = "Generate a question in {lang} for {answer}"
    metrics: Sequence[str] = ("rouge_l",)

    def example(self, row: Row, rng: random.Random) -> Example:
        prompt = self.ask(row, answer=rng.choice(row.texts("answer")))
        return Example(images=self.pictures(row), prompt=prompt, targets=row.texts("question"))
