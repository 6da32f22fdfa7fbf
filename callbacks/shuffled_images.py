"""The control that shows whether a model looks: the same questions, about other examples' images."""

from contextlib import suppress
from dataclasses import dataclass, replace

import lightning as L

from palix.callbacks.base import TaskCallback, looks
from palix.callbacks.scoring import overall_scores, rehearse
from palix.data.order import shuffled_row
from palix.data.pictures import digest
from palix.data.task import Task
from palix.errors import BadRow
from palix.records import Example
from palix.training.answering import predict


class ShuffledImages(TaskCallback):
    """Logs `eval/TASK/shuffled/METRIC`. A score that stays high there was not earned from the image."""

    def suits(self, task: Task) -> bool:
        return super().suits(task) and bool(task.metrics) and looks(task)

    def check(self, task: Task) -> None:
        rehearse(task)

    def evaluate(self, trainer: L.Trainer, name: str, task: Task) -> dict[str, float]:
        scores = overall_scores(task, predict(trainer, name, WithOtherImages(task)))
        return {f"shuffled/{metric}": scores[metric] for metric in task.metrics}


@dataclass
class WithOtherImages:
    task: Task

    def __call__(self, index: int) -> list[Example]:
        examples = self.task.held_out(index)
        own = list(map(digest, examples[0].images))
        # Several rows may share an image, so the first other row is not always another image.
        for offset in range(1, self.task.size + 1):
            row = shuffled_row((index + offset) % self.task.size, self.task.size, "images")
            with suppress(BadRow):
                other = self.task.held_out(row)[0]
                if list(map(digest, other.images)) != own:
                    return [replace(example, images=other.images) for example in examples]
        raise BadRow("there is no other image to show in its place")
