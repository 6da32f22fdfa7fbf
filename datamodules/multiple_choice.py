"""Pick the answer from choices that the prompt lists."""

import random
from dataclasses import replace

from palix.data.rows import Row
from palix.datamodules.vqa import VQA
from palix.errors import BadRow
from palix.records import Example


class MultipleChoice(VQA):
    """`choices` is a list, and `answer` the right one's text. `evaluation: rank` takes the likeliest."""

    needs = ("image", "question", "choices")
    use = None

    prompt: str = "Answer in {lang}: {question} Choose from: {choices}"

    def example(self, row: Row, rng: random.Random) -> Example:
        choices = row.changed(choices=row.structure("choices")).texts("choices")
        if wrong := [answer for answer in self.answers(row) if answer not in choices]:
            raise BadRow(f"its answer {wrong[0]!r} is not the text of one of its choices")
        return replace(super().example(row.changed(choices=" ; ".join(choices)), rng), choices=choices)
