"""A comparison for programs and spreadsheets."""

import csv
import io
import json
import math
import statistics
from typing import Any

from palix.comparison.differences import Comparison, Difference
from palix.comparison.noise import spread
from palix.console import cell

FORMAT = 1
COLUMNS = (
    *("arm", "task", "score", "examples"),
    *("baseline_mean", "baseline_std", "mean", "std", "difference"),
    *("examples_low", "examples_high", "seeds_low", "seeds_high", "verdict"),
)


def as_json(comparison: Comparison) -> str:
    record = {
        "format": FORMAT,
        "baseline": comparison.arms[0].name,
        "arms": {
            arm.name: [{"folder": str(run.folder), "seed": run.seed, "step": run.step} for run in arm.runs]
            for arm in comparison.arms
        },
        "keys": {
            key: {arm.name: value for arm, value in zip(comparison.arms, values, strict=True)}
            for key, values in comparison.keys.items()
        },
        "scores": [
            _flat(row)
            | {"baseline_values": [*map(_finite, row.baseline)], "values": [*map(_finite, row.values)]}
            for row in comparison.differences
        ],
        "notes": comparison.notes,
    }
    return json.dumps(record) + "\n"


def as_csv(comparison: Comparison) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    for row in map(_flat, comparison.differences):
        writer.writerow(cell(value) if isinstance(value, str) else value for value in row.values())
    return text.getvalue()


def _flat(row: Difference) -> dict[str, Any]:
    numbers = (
        *(statistics.fmean(row.baseline), spread(row.baseline)),
        *(statistics.fmean(row.values) if row.values else None, spread(row.values), row.difference),
        *(row.over_examples or (None, None)),
        *(row.over_seeds or (None, None)),
    )
    values = (row.arm, row.task, row.score, row.examples, *map(_finite, numbers), row.verdict)
    return dict(zip(COLUMNS, values, strict=True))


def _finite(value: float | None) -> float | None:
    """JSON has no NaN, which is what a run that diverged logs."""
    return value if value is not None and math.isfinite(value) else None
