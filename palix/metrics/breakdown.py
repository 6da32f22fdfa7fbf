"""What stands behind a score: its uncertainty, and its value on parts of the set."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from palix.errors import PalixError
from palix.metrics.base import CorpusMetric, Scores, missing_detail
from palix.records import Prediction


def intervals(
    metric: CorpusMetric, predictions: Sequence[Prediction], *, resamples: int = 1000, seed: int = 0
) -> dict[str, tuple[float, float]]:
    """95% percentile intervals from a bootstrap over examples, whatever order these come in."""
    rescore = metric.resampler(sorted(predictions, key=lambda example: example.id))
    rng = np.random.default_rng(seed)
    samples = defaultdict(list)
    for _ in range(min(resamples, metric.max_resamples or resamples)):
        for name, value in rescore(rng.integers(len(predictions), size=len(predictions))).items():
            samples[name].append(value)
    bounds = {name: np.percentile(values, [2.5, 97.5]) for name, values in samples.items()}
    return {name: (float(low), float(high)) for name, (low, high) in bounds.items()}


def split_scores(metric: CorpusMetric, predictions: Sequence[Prediction], column: str) -> dict[Any, Scores]:
    """Scores the examples with each value of `details[column]` as a set of their own."""
    scores = {}
    for value, group in group_by(predictions, column).items():
        try:
            scores[value] = metric.score(group)
        except PalixError as error:
            raise PalixError(f"Where {column} is {value!r}: {error}") from error
    return scores


def group_by(predictions: Sequence[Prediction], column: str) -> dict[Any, list[Prediction]]:
    """Groups in order of their value. Examples that have none go under None."""
    readable = [example for example in predictions if not example.error]
    if readable and not any(column in example.details for example in predictions):
        raise missing_detail(readable[0], column)
    groups = defaultdict(list)
    for example in predictions:
        value = example.details.get(column)
        if isinstance(value, list | dict):
            raise PalixError(f"Cannot split by {column!r}: example {example.id!r} has several values there.")
        groups[value].append(example)
    return {value: groups[value] for value in sorted(groups, key=_numbers_then_text)}


def _numbers_then_text(value: Any) -> tuple[bool, Any]:
    return (False, value) if isinstance(value, int | float) else (True, str(value))
