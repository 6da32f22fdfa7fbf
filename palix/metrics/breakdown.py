"""What stands behind a score: its uncertainty, and its value on parts of the set."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from palix.errors import PalixError
from palix.metrics.base import Measure, Scores, missing_detail
from palix.records import Prediction


def intervals(
    metric: Measure, predictions: Sequence[Prediction], *, resamples: int = 1000, seed: int = 0
) -> dict[str, tuple[float, float]]:
    """95% percentile intervals from a bootstrap over examples, whatever order these come in."""
    _, samples = bootstrap(metric, predictions, resamples=resamples, seed=seed)
    return {name: middle(values) for name, values in samples.items()}


def bootstrap(
    metric: Measure, predictions: Sequence[Prediction], *, resamples: int = 1000, seed: int = 0
) -> tuple[Scores, dict[str, NDArray[np.float64]]]:
    """The scores, and each one's value on each resample: NaN where a resample gives none.

    The resamples depend on the ids alone, so those of two models' answers to the same examples are paired.
    """
    rescore = metric.resampler(sorted(predictions, key=lambda example: example.id))
    rng, count = np.random.default_rng(seed), min(resamples, metric.max_resamples or resamples)
    samples: dict[str, NDArray[np.float64]] = defaultdict(lambda: np.full(count, np.nan))
    for number in range(count):
        for name, value in rescore(rng.integers(len(predictions), size=len(predictions))).items():
            samples[name][number] = value
    return rescore(np.arange(len(predictions))), dict(samples)


def middle(samples: NDArray[np.float64]) -> tuple[float, float]:
    """The bounds of the middle 95%."""
    low, high = np.nanpercentile(samples, [2.5, 97.5])
    return float(low), float(high)


def split_scores(metric: Measure, predictions: Sequence[Prediction], column: str) -> dict[Any, Scores]:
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
