"""A comparison as one HTML file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from palix import pages
from palix.comparison import charts, terminal
from palix.comparison.differences import Comparison, Difference
from palix.comparison.examples import Changes, changes
from palix.console import say
from palix.errors import PalixError
from palix.output import Output
from palix.records import Box, Prediction

if TYPE_CHECKING:
    from palix.comparison.inputs import Input

MARK = "palix-comparison-1"
"""In every report, so that only a report is ever replaced."""


def write_page(comparison: Comparison, path: Path, *, trusted: bool = False) -> None:
    out = Output(path, "an earlier report", lambda opening: MARK.encode() in opening)
    changed = list(changes(comparison))
    inputs, missing = _inputs(comparison, changed, trusted)
    scored = [f"eval/{row.task}/{row.score}" for row in comparison.differences]
    logged = [name for arm in comparison.arms for run in arm.runs for name in run.curves]
    by_task = [name for name in logged if name.startswith("train/loss/")]
    html = pages.render(
        "comparison.html",
        mark=MARK,
        comparison=comparison,
        notes=[*comparison.notes, *missing],
        curves=_charts(comparison, ["train/loss", *scored]),
        task_curves=_charts(comparison, by_task),
        changes=changed,
        inputs=inputs,
        words=terminal,
        plot=charts,
        reach=_reach,
        counted=_counted,
        distinct=_distinct,
    )
    out.write(html)
    for note in missing:
        say(note, "yellow")
    say(f"The report is in {out.path}.")


def _charts(comparison: Comparison, names: Sequence[str]) -> list[charts.Chart]:
    return [chart for name in dict.fromkeys(names) if (chart := charts.chart(name, comparison.arms))]


def _inputs(
    comparison: Comparison, changed: Sequence[Changes], trusted: bool
) -> tuple[dict[tuple[str, str], "Input | None"], list[str]]:
    """By task and id, and the reasons for those that were not found."""
    found: dict[tuple[str, str], Input | None] = {}
    missing = []
    for task in dict.fromkeys(each.task for each in changed if each.most):
        from palix.comparison.inputs import Inputs  # It loads Lightning.

        wanted = {one.example.id: one.example for each in changed if each.task == task for one in each.most}
        try:
            inputs = Inputs(comparison.arms[0].runs[0], task, trusted=trusted)
            found |= {(task, id): inputs.of(example) for id, example in wanted.items()}
        except PalixError as error:
            missing.append(f"{task}: the report has no pictures. {error}")
        else:
            if lost := sum(found[task, id] is None for id in wanted):
                missing.append(
                    f"{task}: {lost} of the examples shown have changed or gone, and have no picture."
                )
    return found, missing


def _reach(row: Difference) -> float:
    """How far from zero the row's intervals go."""
    return max(map(abs, (*(row.over_examples or ()), *(row.over_seeds or ())))) or 1.0


def _distinct(answers: Sequence[Prediction]) -> list[tuple[str, int]]:
    """What the seeds said, and how many said each."""
    return Counter(map(_spelled, answers)).most_common()


def _counted(boxes: Sequence[Box]) -> str:
    counts = Counter(box.label for box in boxes).most_common()
    return ", ".join(f"{label} ({count})" for label, count in counts) or "(no box)"


def _spelled(answer: Prediction) -> str:
    if answer.error:
        return f"(unread: {answer.error})"
    if answer.boxes is not None:
        return _counted(answer.boxes)
    return answer.prediction or "(nothing)"
