"""Curves as coordinates for the report's SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from palix.comparison.runs import Arm

WIDTH, HEIGHT = 300, 160
MAX_POINTS = 120
WARM_UP = 0.05
"""The share of a run whose values may leave the chart. The first losses would flatten all the rest."""


@dataclass
class Chart:
    title: str
    lines: list[tuple[int, str]]
    """For each run, its arm's number and the `points` of its polyline."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(name: str, arms: Sequence[Arm]) -> Chart | None:
    """A line for each run that logged this value. None if no run did so twice."""
    runs = [
        (number, _points(run.curves.get(name, {}))) for number, arm in enumerate(arms) for run in arm.runs
    ]
    runs = [(number, points) for number, points in runs if len(points)]
    if not any(len(points) > 1 for _, points in runs):
        return None
    last = max(points[-1, 0] for _, points in runs)
    settled = np.concatenate([points[points[:, 0] >= WARM_UP * points[-1, 0], 1] for _, points in runs])
    margin = 0.06 * np.ptp(settled) or 1.0
    low, high = settled.min() - margin, settled.max() + margin

    def x(step: float) -> float:
        return round(WIDTH * step / last, 1)

    def y(value: float) -> float:
        return round(HEIGHT * (high - value) / (high - low), 1)

    return Chart(
        title=name,
        # The first point is there twice, so that a line of one point shows as a dot.
        lines=[(n, " ".join(f"{x(step)},{y(value)}" for step, value in [ps[0], *ps])) for n, ps in runs],
        x_ticks=[(x(step), f"{step:,.0f}") for step in _ticks(0, last) if step == int(step)],
        y_ticks=[(y(value), f"{value:zg}") for value in _ticks(low, high)],
    )


def _points(curve: Mapping[int, float]) -> NDArray[np.float64]:
    """[points, 2]. A long curve is averaged over stretches of steps."""
    points = np.array([point for point in sorted(curve.items()) if math.isfinite(point[1])]).reshape(-1, 2)
    if len(points) <= MAX_POINTS:
        return points
    return np.array([stretch.mean(axis=0) for stretch in np.array_split(points, MAX_POINTS)])


def _ticks(low: float, high: float) -> list[float]:
    """Up to six round numbers."""
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 5.5)
    return [count * gap for count in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
