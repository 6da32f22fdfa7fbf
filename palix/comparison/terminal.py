"""A comparison in words and figures, for the terminal and the report alike."""

import json
import statistics
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from palix.comparison.differences import Comparison, Difference
from palix.comparison.noise import Interval, spread
from palix.comparison.runs import Arm
from palix.console import console, say, table

LEGEND = (
    "± is the standard deviation over seeds. Intervals are 95%: a paired bootstrap over the examples, and "
    "Student's t over the seeds. A difference is within noise if either holds zero."
)
WIDE = 100
"""A narrower terminal has no room for the interval over seeds, which the verdict still goes by."""
ONE_SEED = "With one seed a side, training's own noise is unknown: fit's --seeds measures it."


def show(comparison: Comparison) -> None:
    baseline, *others = comparison.arms
    if comparison.keys:
        headings = ("key", *(arm.name for arm in comparison.arms))
        table(headings, [(key, *map(setting, values)) for key, values in comparison.keys.items()])
    elif others:
        say("No key of their recipes differs.")
    if not others:
        say(introduce(baseline), "bold")
        rows = [(row.task, row.score, mean(row, row.baseline)) for row in comparison.differences]
        table(("task", "score", "mean"), rows)
    for arm in others:
        say(f"{introduce(arm)} against {introduce(baseline)}", "bold")
        _differences([row for row in comparison.differences if row.arm == arm.name])
    for note in comparison.notes:
        say(note, "yellow")
    say(legend(comparison), "dim")


def _differences(rows: Sequence[Difference]) -> None:
    columns = {
        "score": [f"  {row.score}" for row in rows],
        "baseline": [mean(row, row.baseline) for row in rows],
        "this": [mean(row, row.values) for row in rows],
        "change": [signed(row, row.difference) for row in rows],
        "over examples": [span(row, row.over_examples) for row in rows],
        "over seeds": [span(row, row.over_seeds) for row in rows if console.width >= WIDE],
        "verdict": [row.verdict for row in rows],
    }
    filled = {heading: cells for heading, cells in columns.items() if any(cells)}
    lines = zip(rows, zip(*filled.values(), strict=True), strict=True)
    by_task = groupby(lines, key=lambda line: line[0].task)
    table(
        list(filled), [cells for task, part in by_task for cells in [(task,), *(cells for _, cells in part)]]
    )


def legend(comparison: Comparison) -> str:
    baseline, *others = comparison.arms
    if not others:
        several = len(baseline.runs) > 1
        return (
            "± is the standard deviation over seeds." if several else "Name another run to compare it with."
        )
    return LEGEND + f" {ONE_SEED}" * any(len(arm.runs) == len(baseline.runs) == 1 for arm in others)


def introduce(arm: Arm) -> str:
    return f"{arm.name} ({len(arm.runs)} seed{'s' * (len(arm.runs) > 1)})"


def setting(value: Any) -> str:
    return (
        "unset"
        if value is None
        else value
        if isinstance(value, str)
        else json.dumps(value, ensure_ascii=False)
    )


def mean(row: Difference, values: Sequence[float]) -> str:
    digits, deviation = _digits(row), spread(values)
    return f"{statistics.fmean(values):.{digits}f}" + (
        "" if deviation is None else f" ±{deviation:.{digits}f}"
    )


def signed(row: Difference, value: float | None) -> str:
    return "" if value is None else f"{value:+z.{_digits(row)}f}"


def span(row: Difference, interval: Interval | None) -> str:
    return f"{signed(row, interval[0])} to {signed(row, interval[1])}" if interval else ""


def _digits(row: Difference) -> int:
    return 3 if row.score == "loss" else 1
