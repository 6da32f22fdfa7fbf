"""What the callbacks that work on evaluation tasks share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import lightning as L

from palix.data.mixture import Mixture
from palix.data.rows import MEDIA
from palix.data.task import Task
from palix.errors import PalixError
from palix.training.answering import module_of


class TaskCallback(L.Callback, ABC):
    """Does something with each evaluation task whenever the trainer validates, after the held-out loss."""

    kinds: ClassVar[Sequence[str]] = ("generate", "rank", "detect")
    """The values of a task's `evaluation` that it works with."""

    def __init__(self, *, tasks: Sequence[str] | None = None) -> None:
        """Without `tasks`, it takes all that it suits."""
        self.tasks = tasks

    @abstractmethod
    def evaluate(self, trainer: L.Trainer, name: str, task: Task) -> dict[str, float]:
        """Values to log under `eval/NAME/`. Every rank is called, and must give the same."""

    def suits(self, task: Task) -> bool:
        return task.evaluation in self.kinds

    def check(self, task: Task) -> None:
        """Raises now whatever `evaluate` would raise only after training."""

    def setup(self, trainer: L.Trainer, module: L.LightningModule, stage: str) -> None:
        suited = [name for name, task in Mixture.of(trainer).eval.items() if self.suits(task)]
        if wrong := [name for name in self.tasks or () if name not in suited]:
            raise PalixError(
                f"{type(self).__name__} cannot take the task {wrong[0]!r}. "
                f"The evaluation tasks that it suits: {', '.join(suited) or 'none'}."
            )
        for name, task in self._chosen(trainer).items():
            try:
                self.check(task)
            except PalixError as error:
                raise PalixError(f"data.eval.{name}: {error}") from None

    def on_validation_epoch_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        if trainer.sanity_checking:
            return
        for name, task in self._chosen(trainer).items():
            values = self.evaluate(trainer, name, task)
            module_of(trainer).record({f"eval/{name}/{key}": value for key, value in values.items()})

    def _chosen(self, trainer: L.Trainer) -> dict[str, Task]:
        return {
            name: task
            for name, task in Mixture.of(trainer).eval.items()
            if self.suits(task) and (self.tasks is None or name in self.tasks)
        }


def predictions_folder(trainer: L.Trainer) -> Path:
    folder = Path(trainer.default_root_dir, "predictions")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def looks(task: Task) -> bool:
    """Whether its examples have images or videos."""
    return any(column in task.needs for column in MEDIA)
