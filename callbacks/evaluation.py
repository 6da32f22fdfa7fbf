"""Scores evaluation tasks with corpus-level metrics, and keeps their predictions."""

import logging
from collections.abc import Sequence

import lightning as L

from palix import metrics
from palix.callbacks.base import TaskCallback, predictions_folder
from palix.callbacks.scoring import overall_scores, rehearse, subgroup_scores
from palix.data.task import Task
from palix.metrics.submissions import check_submission, write_submission
from palix.records import Prediction
from palix.training.answering import blank_predictions, predict
from palix.training.trainer import callbacks_of

log = logging.getLogger(__name__)


class Evaluation(TaskCallback):
    """Logs each task's metrics, and writes `predictions/TASK.jsonl` in the trainer's root folder."""

    def __init__(self, *, tasks: Sequence[str] | None = None) -> None:
        super().__init__(tasks=tasks)
        self.predictions: dict[str, list[Prediction]] = {}
        """Those of the latest validation, by task."""

    def check(self, task: Task) -> None:
        rehearse(task)
        if task.submission:
            check_submission(task.submission, blank_predictions(task, 1))

    def on_validation_epoch_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        self.predictions = {}

    def evaluate(self, trainer: L.Trainer, name: str, task: Task) -> dict[str, float]:
        made = self.predictions[name] = predict(trainer, name)
        unread = [prediction.error for prediction in made if prediction.error]
        if trainer.is_global_zero:
            folder = predictions_folder(trainer)
            metrics.write_predictions(folder / f"{name}.jsonl", made)
            if task.submission:
                category_ids = getattr(task.rows.source, "category_ids", {})
                write_submission(task.submission, folder / f"{name}.submission", made, category_ids)
            if unread:
                log.warning(
                    f"{name}: {len(unread):,} of {len(made):,} examples could not be read, and count as "
                    f"wrong. The first: {unread[0]}"
                )
        scores = overall_scores(task, made) | subgroup_scores(task, made)
        return scores | ({"unread": len(unread)} if unread else {})


class Generation(Evaluation):
    """For tasks whose answer is written."""

    kinds = ("generate",)


class LabelScoring(Evaluation):
    """For tasks with `evaluation: rank`, whose answer is the likeliest of their labels or choices."""

    kinds = ("rank",)


class Detection(Evaluation):
    """For tasks whose answer is boxes."""

    kinds = ("detect",)


def latest_predictions(trainer: L.Trainer) -> dict[str, list[Prediction]]:
    """What the trainer's evaluation callbacks have predicted in this validation so far, by task."""
    return {
        name: made for each in callbacks_of(trainer, Evaluation) for name, made in each.predictions.items()
    }
