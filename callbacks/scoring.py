"""A task's metrics over its predictions, under the names that they are logged by."""

import statistics
from collections.abc import Iterable, Sequence
from contextlib import suppress

from palix import metrics
from palix.data.task import Task
from palix.metrics.base import TooFewExamples
from palix.metrics.breakdown import group_by
from palix.records import Prediction
from palix.training.answering import blank_predictions


def overall_scores(task: Task, predictions: Sequence[Prediction]) -> dict[str, float]:
    """Each metric with its sub-scores."""
    scores: dict[str, float] = {}
    for name in task.metrics:
        if name not in scores:
            scores |= metrics.create(name).score(predictions)
    return scores


def subgroup_scores(task: Task, predictions: Sequence[Prediction]) -> dict[str, float]:
    """Each metric on each value of a `split_by` column, and their mean if every one has a score."""
    scores: dict[str, float] = {}
    for column in task.split_by:
        groups = _subgroups(predictions, column)
        for metric in map(metrics.create, task.metrics):
            found = {}
            for label, group in groups.items():
                with suppress(TooFewExamples):
                    found[f"{metric.name}/{label}"] = metric.score(group)[metric.name]
            scores |= found
            if len(found) == len(groups):
                scores[f"{metric.name}/mean_by_{column}"] = statistics.mean(found.values())
    return scores


def intervals(task: Task, predictions: Sequence[Prediction]) -> dict[str, tuple[float, float]]:
    """95% intervals of the overall scores and of each subgroup's."""
    bounds: dict[str, tuple[float, float]] = {}
    for metric in map(metrics.create, task.metrics):
        if metric.name not in bounds:
            bounds |= metrics.intervals(metric, predictions)
        for column in task.split_by:
            for label, group in _subgroups(predictions, column).items():
                with suppress(TooFewExamples):
                    bounds[f"{metric.name}/{label}"] = metrics.intervals(metric, group)[metric.name]
    return bounds


def rehearse(task: Task) -> None:
    """Scores empty answers to as few rows as will do, so that whatever scoring lacks is missed now."""
    for count in _growing(task.size):
        try:
            blanks = blank_predictions(task, count)
            overall_scores(task, blanks)
        except TooFewExamples:
            if count == task.size:
                raise
        else:
            subgroup_scores(task, blanks)
            return


def _growing(most: int) -> Iterable[int]:
    count = 4
    while count < most:
        yield count
        count *= 8
    yield most


def _subgroups(predictions: Sequence[Prediction], column: str) -> dict[str, list[Prediction]]:
    return {f"{column}={value}": group for value, group in group_by(predictions, column).items()}
