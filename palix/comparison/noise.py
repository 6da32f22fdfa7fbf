"""How far a difference could be from chance: in the choice of examples, and in the choice of seeds."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from palix.metrics.breakdown import middle

Interval = tuple[float, float]
Samples = Sequence[NDArray[np.float64]]
"""For each seed, its score on each resample of the examples."""


def over_examples(baseline: Samples, other: Samples) -> Interval | None:
    """The paired bootstrap's 95% interval for the difference of the means over seeds."""
    differences = np.mean(other, axis=0) - np.mean(baseline, axis=0)
    return None if np.isnan(differences).all() else middle(differences)


def over_seeds(baseline: Sequence[float], other: Sequence[float]) -> Interval | None:
    """Student's 95% interval for the same. It pools the variance, so one side may have a single seed."""
    freedom = len(baseline) + len(other) - 2
    if not freedom or not np.isfinite([*baseline, *other]).all():
        return None
    variance = sum(statistics.pvariance(side) * len(side) for side in (baseline, other)) / freedom
    margin = float(stdtrit(freedom, 0.975)) * math.sqrt(variance * (1 / len(baseline) + 1 / len(other)))
    centre = statistics.fmean(other) - statistics.fmean(baseline)
    return centre - margin, centre + margin


def spread(values: Sequence[float]) -> float | None:
    """The standard deviation over seeds."""
    return statistics.stdev(values) if len(values) > 1 and np.isfinite(values).all() else None
