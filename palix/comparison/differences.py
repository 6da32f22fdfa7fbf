"""Each arm against the first: the keys that differ, and every score's difference with its noise."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from palix import metrics, recipe
from palix.comparison import noise
from palix.comparison.runs import Arm, Run, group, read_runs
from palix.console import cell
from palix.errors import PalixError
from palix.metrics.base import Scores
from palix.metrics.breakdown import bootstrap
from palix.records import Prediction

FEWEST_EXAMPLES = 20
"""With fewer, a bootstrap's interval is too narrow to judge by."""
ROUNDING = 1e-9
TOKENIZER_KEYS = ("model.backbone.name", "model.backbone.tokenizer")


@dataclass
class Difference:
    """One score of one arm, against the baseline's. With no other arm, `values` is empty."""

    arm: str
    task: str
    score: str
    baseline: list[float]
    """A value for each seed, as in `values`."""
    values: list[float]
    examples: int | None = None
    over_examples: noise.Interval | None = None
    comparable: bool = True

    @property
    def difference(self) -> float | None:
        if not (self.comparable and self.values):
            return None
        return statistics.fmean(self.values) - statistics.fmean(self.baseline)

    @property
    def over_seeds(self) -> noise.Interval | None:
        return None if self.difference is None else noise.over_seeds(self.baseline, self.values)

    @property
    def verdict(self) -> str:
        """A difference counts only if neither the examples nor the seeds could explain it."""
        if self.difference is None or not math.isfinite(self.difference):
            return "not comparable" if self.values else ""
        for interval, verdict in (
            (self.over_examples, "within noise"),
            (self.over_seeds, "within seed noise"),
        ):
            if interval and interval[0] <= ROUNDING and interval[1] >= -ROUNDING:
                return verdict
        if not (self.over_examples or self.over_seeds):
            return "noise unknown"
        if self.examples is not None and self.examples < FEWEST_EXAMPLES:
            return "too few examples"
        rises = is_higher_better(self.score)
        up, down = ("higher", "lower") if rises is None else ("better", "worse")[:: 1 if rises else -1]
        return (up if self.difference > 0 else down) + ("" if self.over_seeds else " (one seed)")


@dataclass
class Comparison:
    arms: list[Arm]
    """The first is the baseline."""
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def keys(self) -> dict[str, list[Any]]:
        """Each recipe key that differs, with its value in each arm. A part that some lack is one key."""
        firsts = [arm.runs[0] for arm in self.arms]
        keys = dict(_differing([run.recipe for run in firsts], ""))
        if all(run.knows_training for run in firsts):
            return keys
        return {key: values for key, values in keys.items() if key.startswith(("data.eval", "evaluation"))}


def compare(paths: Sequence[Path], *, everything: bool = False) -> Comparison:
    """With `everything`, all that was logged for a task, and not only its loss and its metrics."""
    runs = read_runs(paths)
    if not (scored := [run for run in runs if run.scores]):
        raise PalixError(
            f"{runs[0].folder} has no scores. Let it finish, or score its model with `palix evaluate`."
        )
    comparison = Comparison(group(scored), notes=list(_caveats(runs)))
    baseline, *others = comparison.arms
    judge = Judge(comparison.notes, everything)
    for arm in others or [Arm([], baseline.name)]:
        comparison.differences += judge.differences(baseline, arm)
    comparison.notes = list(dict.fromkeys(comparison.notes))
    return comparison


def is_higher_better(score: str) -> bool | None:
    """None for a value, such as a control's or a count, that is no measure of merit."""
    name = re.sub(r"^\d+_shots/", "", score).partition("/")[0]
    if name in metrics.NAMES and not score.endswith("_std"):
        return metrics.measure(name).higher_is_better
    return False if name == "loss" else None


def shared_ids(runs: Sequence[Run], task: str) -> tuple[str, ...]:
    """The examples that all these runs answered. The same id with another truth is another example."""
    first, *others = (run.predictions.get(task, {}) for run in runs)
    return tuple(
        id
        for id, example in first.items()
        if all(id in other and _same_truth(example, other[id]) for other in others)
    )


class Judge:
    """Scores pairs of arms on the examples that they share, and notes what it could not compare."""

    def __init__(self, notes: list[str], everything: bool) -> None:
        self.notes, self.everything = notes, everything
        self.rescored: dict[tuple, tuple[Scores, dict[str, NDArray[np.float64]]]] = {}

    def differences(self, baseline: Arm, arm: Arm) -> Iterator[Difference]:
        runs = [*baseline.runs, *arm.runs]
        for task in dict.fromkeys(task for run in runs for task in run.scores):
            if lacking := [run for run in runs if task not in run.scores]:
                self.notes.append(f"{task} is not compared for {arm.name}: {lacking[0].folder} lacks it.")
                continue
            ids = shared_ids(runs, task)
            alike = self._asked_alike(runs, task, ids, arm.name)
            for score in self._scores(runs, task):
                before, after = ([run.scores[task][score] for run in side.runs] for side in (baseline, arm))
                row = Difference(arm.name, task, score, before, after, comparable=alike)
                if score == "loss" and not _same_tokens(runs):
                    self.notes.append(f"Losses of {arm.name} are not compared: its tokens may be others.")
                    row.comparable = False
                if ids and alike:
                    row.examples = len(ids)
                self._rescore(row, runs, ids)
                yield row

    def _scores(self, runs: Sequence[Run], task: str) -> list[str]:
        common = [score for score in runs[0].scores[task] if all(score in run.scores[task] for run in runs)]
        asked = runs[0].task(task).get("metrics") or ()
        asked = [score for score in ([asked] if isinstance(asked, str) else asked) if score in common]
        known = [score for score in common if score in metrics.NAMES]
        headlines = asked or [score for score in known if metrics.measure(score).family == score]
        shown = [*headlines, *(score for score in common if score == "loss")]
        if not headlines and any(score in metrics.NAMES for run in runs for score in run.scores[task]):
            self.notes.append(f"{task}: the runs have no metric in common.")
        return list(dict.fromkeys([*shown, *common])) if self.everything else shown

    def _asked_alike(self, runs: Sequence[Run], task: str, ids: Sequence[str], arm: str) -> bool:
        sizes = [len(run.predictions.get(task, ())) for run in runs]
        if not all(sizes):
            if any(sizes):
                lacking = runs[sizes.index(0)].folder
                self.notes.append(f"{task}: {lacking} has no predictions, so examples are not resampled.")
            alike = all(run.knows_tasks and run.task(task) == runs[0].task(task) for run in runs)
            if not alike:
                self.notes.append(f"{task} is not compared for {arm}: its examples may be others.")
            return alike
        if not ids:
            self.notes.append(f"{task} is not compared for {arm}: no example is the same in all its runs.")
        elif len(ids) < max(sizes):
            self.notes.append(
                f"{task}: for {arm}, both sides are scored on the {len(ids):,} examples that all runs share, "
                f"of up to {max(sizes):,}."
            )
        for run in runs:
            if unread := sum(bool(example.error) for example in run.predictions[task].values()):
                self.notes.append(f"{task}: {run.folder} could not read {unread:,}, which count as wrong.")
        return len(ids) == max(sizes)

    def _rescore(self, row: Difference, runs: Sequence[Run], ids: tuple[str, ...]) -> None:
        """Takes the row's values from the predictions, if it is a metric of them or of one subgroup."""
        name, _, subgroup = row.score.partition("/")
        if subgroup and ids:
            ids = tuple(id for id in ids if subgroup in _subgroups(runs[0].predictions[row.task][id]))
        if name not in metrics.NAMES or not ids:
            return
        try:
            found = [self._bootstrap(run, row.task, name, ids) for run in runs]
        except PalixError as error:
            self.notes.append(f"{row.task}: {row.score} cannot be scored again. {error}")
            return
        if all(name in scores and name in samples for scores, samples in found):
            values, samples = zip(*((scores[name], samples[name]) for scores, samples in found), strict=True)
            seeds = len(row.baseline)
            row.baseline, row.values = list(values[:seeds]), list(values[seeds:])
            row.examples, row.comparable = len(ids), True
            row.over_examples = noise.over_examples(samples[:seeds], samples[seeds:]) if row.values else None

    def _bootstrap(
        self, run: Run, task: str, name: str, ids: tuple[str, ...]
    ) -> tuple[Scores, dict[str, NDArray[np.float64]]]:
        family = metrics.measure(metrics.measure(name).family)
        if (key := (run, task, family.name if self.everything else name, ids)) not in self.rescored:
            measure = family if self.everything else family.only(name)
            self.rescored[key] = bootstrap(measure, [run.predictions[task][id] for id in ids])
        return self.rescored[key]


def _caveats(runs: Sequence[Run]) -> Iterator[str]:
    for run in runs:
        if not run.scores:
            yield f"{run.folder} has no scores, and is left out."
        elif not run.finished:
            yield f"{run.folder} is unfinished. Its scores are those of step {run.step:,}."
    if not all(run.knows_tasks for run in runs):
        yield "An evaluation did not keep its recipe, so its decoding and other settings are not compared."
    if 0 < len(unknown := [run.folder for run in runs if not run.knows_training]) < len(runs):
        yield f"{unknown[0]} scored a model apart from its run, so keys of training are not compared."
    steps = sorted({run.step for run in runs if run.step is not None})
    if len(steps) > 1:
        yield f"The runs were scored after different numbers of steps, from {steps[0]:,} to {steps[-1]:,}."


def _differing(nodes: Sequence[Any], key: str) -> Iterator[tuple[str, list[Any]]]:
    if key in ("run_dir", "seed") or all(node == nodes[0] for node in nodes):
        return
    mappings = [node for node in nodes if isinstance(node, dict)]
    is_part = len(mappings) < len(nodes) and re.fullmatch(r"(data\.(train|eval)|callbacks)\.[^.]+", key)
    if is_part:
        yield key, [node.get("_target_", node) if isinstance(node, dict) else node for node in nodes]
        if all(node == mappings[0] for node in mappings):
            return
    if not mappings or not all(isinstance(node, dict | None) for node in nodes):
        yield key, list(nodes)
        return
    for name in dict.fromkeys(name for node in mappings for name in node):
        children = [(node or {}).get(name) for node in nodes]
        if not is_part or any(node.get(name) != mappings[0].get(name) for node in mappings):
            yield from _differing(children, f"{key}.{name}" if key else str(name))


def _same_tokens(runs: Sequence[Run]) -> bool:
    if all(run.tokenizer for run in runs):  # A recipe need not name its model, and an export has no recipe.
        return len({run.tokenizer for run in runs}) == 1
    return not any(
        key in recipe.changes(runs[0].recipe, run.recipe) for run in runs for key in TOKENIZER_KEYS
    )


def _same_truth(one: Prediction, other: Prediction) -> bool:
    """An example that could not be read may have lost its truth, and must still count as wrong."""
    same = (one.references, one.reference_boxes) == (other.references, other.reference_boxes)
    return same or bool(one.error or other.error)


def _subgroups(example: Prediction) -> set[str]:
    """As scores.json and as metrics.csv spell them."""
    labels = [f"{column}={value}" for column, value in example.details.items()]
    return {*labels, *map(cell, labels)}
