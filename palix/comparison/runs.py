"""What a run or an evaluation has left in its folder, and which of them differ only in their seed."""

from __future__ import annotations

import csv
import io
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from palix import metrics, recipe
from palix.errors import PalixError
from palix.files import digest
from palix.recipe import Values
from palix.records import Prediction

ABLATION, WHOLE = "ablation.json", "whole"
"""The file that marks an ablation's folder, and the arm there that leaves nothing out."""
FORMAT = 1

Curves = dict[str, dict[int, float]]
"""Each logged value, by step."""


@dataclass(eq=False)
class Run:
    folder: Path
    recipe: Values
    scores: dict[str, dict[str, float]]
    """Those of the last evaluation, by task."""
    curves: Curves = field(default_factory=dict)
    step: int | None = None
    """How far the model had trained when it was scored."""
    finished: bool = True
    knows_tasks: bool = True
    """If not, the recipe's evaluation tasks are those of the model's run, and only a guess."""
    knows_training: bool = True
    """If not, as for an export, the recipe tells only of the evaluation."""
    tokenizer: str | None = None
    """Its digest, if that is known."""

    @property
    def seed(self) -> Any:
        return self.recipe.get("seed", 0)

    @cached_property
    def predictions(self) -> dict[str, dict[str, Prediction]]:
        """By task and id. A task that has only a loss has none."""
        files = {task: self.folder / "predictions" / f"{task}.jsonl" for task in self.scores}
        return {
            task: {example.id: example for example in metrics.read_predictions(file)}
            for task, file in files.items()
            if file.is_file()
        }

    def task(self, name: str) -> Values:
        """An evaluation task's part of the recipe, if that is known."""
        return ((self.recipe.get("data") or {}).get("eval") or {}).get(name) or {}


@dataclass(eq=False)
class Arm:
    """Runs that differ only in their seed."""

    runs: list[Run]
    name: str = ""

    @property
    def tasks(self) -> list[str]:
        return [task for task in self.runs[0].scores if all(task in run.scores for run in self.runs)]

    def takes(self, run: Run) -> bool:
        first = self.runs[0]
        equally_far = (first.finished and run.finished) or first.step == run.step
        if not equally_far or run.seed in [other.seed for other in self.runs]:
            return False
        if run.folder.parent == first.folder.parent and (run.folder.parent.parent / ABLATION).is_file():
            return True  # Even if other keys, such as init_from, refer to the seed.
        return all(
            key == "seed" or recipe.INCIDENTAL.match(key) for key in recipe.changes(first.recipe, run.recipe)
        )


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """Each path is a run, an evaluation, or a folder of these such as an ablation's."""
    folders: dict[Path, Path] = {}
    for path in paths:
        found = list(_folders_in(path.parent if path.name == "scores.json" else path, depth=2))
        if not found:
            raise PalixError(
                f"{path} {'holds no run' if path.exists() else 'does not exist'}. Give the folder of a run, "
                "of an ablation, or of what `palix evaluate` wrote."
            )
        folders |= {folder.resolve(): folder for folder in found}
    return [_read(folder) for folder in folders.values()]


def group(runs: Sequence[Run]) -> list[Arm]:
    """In the order given, each under the shortest name that tells its folders from the others'."""
    arms: list[Arm] = []
    for run in runs:
        if arm := next((arm for arm in arms if arm.takes(run)), None):
            arm.runs.append(run)
        else:
            arms.append(Arm([run]))
    homes = [_home(arm, arms) for arm in arms]
    shared = os.path.commonpath([home.parent for home in homes])
    for arm, home in zip(arms, homes, strict=True):
        arm.name = home.relative_to(shared).as_posix()
    return arms


def _home(arm: Arm, arms: Sequence[Arm]) -> Path:
    """The folder of the arm's first run or, if that is named for its seed alone, the folder above."""
    folder = arm.runs[0].folder.resolve()
    neighbours = {run.folder.resolve().parent for other in arms if other is not arm for run in other.runs}
    return (
        folder.parent
        if re.fullmatch(r"seed-+\d+", folder.name) and folder.parent not in neighbours
        else folder
    )


def _folders_in(folder: Path, depth: int) -> Iterator[Path]:
    if (folder / "recipe.yaml").is_file() or (folder / "scores.json").is_file():
        yield folder
    elif depth and folder.is_dir():
        for child in sorted(folder.iterdir(), key=lambda child: (child.name != WHOLE, child.name)):
            yield from _folders_in(child, depth - 1)


def _read(folder: Path) -> Run:
    try:
        return _read_training(folder) if (folder / "recipe.yaml").is_file() else _read_evaluation(folder)
    except OSError as error:
        raise PalixError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except (AttributeError, KeyError, TypeError, ValueError, csv.Error, yaml.YAMLError) as error:
        raise PalixError(
            f"In {folder}, recipe.yaml, metrics.csv, run.json or scores.json is not as palix wrote it "
            f"({type(error).__name__}: {error}). Restore it, or leave this folder out."
        ) from None


def _read_training(folder: Path) -> Run:
    finished = (folder / "run.json").is_file() and _read_record(folder / "run.json")["finished"]
    curves = _read_curves(folder / "metrics.csv", finished)
    evaluated = {
        name: curve for name, curve in curves.items() if re.fullmatch(r"eval/.+/.+", name, re.DOTALL)
    }
    step = max((max(curve) for curve in evaluated.values()), default=None)
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for name, curve in evaluated.items():
        if step in curve:
            _, task, score = name.split("/", 2)
            scores[task][score] = curve[step]
    tokenizer = next(map(digest, folder.glob("checkpoints/step-*[0-9]/tokenizer.json")), None)
    return Run(folder, _read_recipe(folder), dict(scores), curves, step, finished, tokenizer=tokenizer)


def _read_evaluation(folder: Path) -> Run:
    """Its recipe is that of the model's run, if this can be found, with the evaluation's own tasks."""
    record = _read_record(folder / "scores.json")
    model, tasks = Path(record["model"]), record["tasks"]
    inside = [(folder.resolve(), "evaluations"), (model, "checkpoints")]
    homes = (path.parent.parent for path, parent in inside if path.parent.name == parent)
    home = next((run for run in homes if (run / "recipe.yaml").is_file()), None)
    values = _read_recipe(home) if home else {}
    if "recipe" in record:
        values["data"] = values.get("data", {}) | {"eval": record["recipe"]["data"]["eval"]}
    step = re.fullmatch(r"(?:step|best)-(\d+)", model.name)
    values["evaluation"] = {
        "checkpoint": model.name.partition("-")[0] if home else str(model),
        **{key: {name: task[key] for name, task in tasks.items()} for key in ("resolution", "examples")},
    }
    scores = {
        name: {key: float(value) for key, value in task["scores"].items()} for name, task in tasks.items()
    }
    return Run(
        folder,
        values,
        scores,
        step=int(step[1]) if step else None,
        knows_tasks="recipe" in record,
        knows_training=home is not None,
        tokenizer=record.get("tokenizer"),
    )


def _read_recipe(folder: Path) -> Values:
    values = dict(recipe.parse((folder / "recipe.yaml").read_text(encoding="utf-8-sig")))
    if isinstance(model := values.get("model"), dict) and model.get("fallback"):  # It was init_from's.
        values["model"] = {
            part: {key: value for key, value in model[part].items() if f"{part}.{key}" in recipe.ADJUSTABLE}
            for part in ("vision", "backbone")
        }
    return values


def _read_record(path: Path) -> dict[str, Any]:
    record = json.loads(path.read_bytes())
    if record["format"] != FORMAT:
        raise PalixError(f"{path} was written by a later palix. Upgrade palix.")
    return record


def _read_curves(path: Path, finished: bool) -> Curves:
    text = path.read_text(encoding="utf-8-sig") if path.is_file() else ""
    if not finished:  # It may be half way through its last line.
        text = text.rpartition("\n")[0]
    curves: Curves = defaultdict(dict)
    for row in csv.DictReader(io.StringIO(text)):
        for name, value in row.items():
            if value and name != "step":
                curves[name][int(row["step"])] = float(value)
    return dict(curves)
