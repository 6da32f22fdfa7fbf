"""The examples whose scores changed most between two arms."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from palix import metrics
from palix.comparison.differences import ROUNDING, Comparison, shared_ids
from palix.comparison.runs import Arm, Run
from palix.records import Prediction

SHOWN = 4
"""Of the gains, and again of the losses."""


@dataclass
class Change:
    answers: tuple[list[Prediction], list[Prediction]]
    """The baseline's and the other arm's, one for each seed."""
    scores: tuple[float, float]
    gained: bool

    @property
    def example(self) -> Prediction:
        return self.answers[0][0]


@dataclass
class Changes:
    """Those of one arm on one task."""

    arm: Arm
    task: str
    measure: str
    gains: int
    losses: int
    examples: int
    most: list[Change]


def changes(comparison: Comparison) -> Iterator[Changes]:
    """By each task's first metric, averaged over seeds."""

    @cache
    def each(run: Run, task: str, family: str, ids: tuple[str, ...]) -> NDArray[np.float64]:
        return metrics.measure(family).each([run.predictions[task][id] for id in ids])

    baseline, *others = comparison.arms
    for arm in others:
        rows = [row for row in comparison.differences if row.arm == arm.name and row.over_examples]
        for task in dict.fromkeys(row.task for row in rows if row.score in metrics.NAMES):
            first = next(row.score for row in rows if row.task == task and row.score in metrics.NAMES)
            measure = metrics.measure(metrics.measure(first).family)
            sides, ids = (baseline.runs, arm.runs), shared_ids([*baseline.runs, *arm.runs], task)
            before, after = (
                np.mean([each(run, task, measure.name, ids) for run in s], axis=0) for s in sides
            )
            gain = np.nan_to_num(after - before) * (1 if measure.higher_is_better else -1)
            order = np.argsort(-np.abs(gain), kind="stable")
            gains, losses = order[gain[order] > ROUNDING], order[gain[order] < -ROUNDING]
            most = [
                Change(
                    (_answers(baseline, task, ids[place]), _answers(arm, task, ids[place])),
                    (before[place], after[place]),
                    gain[place] > 0,
                )
                for place in (*losses[:SHOWN], *gains[:SHOWN])
            ]
            yield Changes(arm, task, measure.each_name, len(gains), len(losses), len(ids), most)


def _answers(arm: Arm, task: str, id: str) -> list[Prediction]:
    return [run.predictions[task][id] for run in arm.runs]
