"""Scores a mixture's evaluation tasks with corpus-level metrics, whenever the trainer validates."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import lightning as L

from palix import metrics
from palix.data.mixture import Mixture
from palix.data.task import Task
from palix.errors import PalixError
from palix.metrics.submissions import check_submission, write_submission
from palix.records import Prediction
from palix.training import PaLIXModule
from palix.training.answering import predictions

log = logging.getLogger(__name__)


def score(task: Task, made: Sequence[Prediction], *, split: bool = True) -> dict[str, float]:
    """Each of the task's metrics with its sub-scores, and its headline for each value of `split_by`."""
    scores: dict[str, float] = {}
    for name in task.metrics:
        metric = metrics.create(name)
        if name not in scores:
            scores |= metric.score(made)
        for column in task.split_by if split else ():
            for value, group in metrics.breakdown.group_by(made, column).items():
                with suppress(
                    PalixError
                ):  # A group can be too small for a metric, as one image is for CIDEr.
                    scores[f"{name}/{column}={value}"] = metric.score(group)[name]
    return scores


class TaskCallback(L.Callback):
    """Does something with each evaluation task, after the held-out loss."""

    kinds: ClassVar[Sequence[str]] = ("generate", "rank", "detect")

    def __init__(self, *, tasks: Sequence[str] | None = None) -> None:
        """Without `tasks`, it takes all that it suits."""
        self.tasks = tasks

    def setup(self, trainer: L.Trainer, module: L.LightningModule, stage: str) -> None:
        known = Mixture.of(trainer).eval
        if unknown := [name for name in self.tasks or () if name not in known]:
            raise PalixError(
                f"{type(self).__name__}: there is no evaluation task {unknown[0]!r}. There are: {', '.join(known)}."
            )
        for name, task in self.chosen(trainer).items():
            try:
                self.check(task)
            except PalixError as error:
                raise PalixError(f"data.eval.{name}: {error}") from None

    def chosen(self, trainer: L.Trainer) -> dict[str, Task]:
        tasks = Mixture.of(trainer).eval.items()
        return {
            n: task
            for n, task in tasks
            if task.evaluation in self.kinds and (self.tasks is None or n in self.tasks)
        }

    def on_validation_epoch_end(self, trainer: L.Trainer, module: PaLIXModule) -> None:  # type: ignore[override]
        for name, task in {}.items() if trainer.sanity_checking else self.chosen(trainer).items():
            module.record(
                {f"eval/{name}/{key}": value for key, value in self.evaluate(trainer, name, task).items()}
            )

    def check(self, task: Task) -> None:
        """Raises now whatever `evaluate` would raise only after training."""

    @abstractmethod
    def evaluate(self, trainer: L.Trainer, name: str, task: Task) -> dict[str, float]:
        """Values to log under `eval/NAME/`. Every rank is called, and must give the same."""


class Evaluation(TaskCallback):
    """Logs each task's metrics, and writes `predictions/TASK.jsonl` in the trainer's root folder."""

    def __init__(self, *, tasks: Sequence[str] | None = None) -> None:
        super().__init__(tasks=tasks)
        self.predictions: dict[str, list[Prediction]] = {}

    def check(self, task: Task) -> None:
        for name in task.metrics:
            metrics.create(name)
        if "cider" in task.metrics and task.size < 2:
            raise PalixError(
                "cider compares images with each other, so it needs two or more. Add rows, or set other metrics."
            )
        check_submission(task.submission)

    def evaluate(self, trainer: L.Trainer, name: str, task: Task) -> dict[str, float]:
        made = self.predictions[name] = predictions(trainer, name)
        unread = [prediction.error for prediction in made if prediction.error]
        if trainer.is_global_zero:
            folder = Path(trainer.default_root_dir, "predictions")
            folder.mkdir(parents=True, exist_ok=True)
            metrics.write_predictions(folder / f"{name}.jsonl", made)
            if task.submission:
                write_submission(task.submission, folder / f"{name}.submission.json", made)
            if unread:
                log.warning(
                    "%s: %d of %d examples could not be read, and count as wrong. The first: %s",
                    name,
                    len(unread),
                    len(made),
                    unread[0],
                )
        return score(task, made) | ({"unread": len(unread)} if unread else {})


class Generation(Evaluation):
    """For tasks whose answer is written."""

    kinds = ("generate",)


class LabelScoring(Evaluation):
    """For tasks with `evaluation: rank`, whose answer is the likeliest of their labels or choices."""

    kinds = ("rank",)


class Detection(Evaluation):
    """For tasks whose answer is boxes."""

    kinds = ("detect",)
