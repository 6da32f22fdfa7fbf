"""An ablation from start to end: a recipe whole and without each named task, for each of several seeds."""

import copy
import gc
import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from palix import recipe
from palix.comparison import compare, terminal
from palix.comparison.runs import ABLATION, WHOLE
from palix.console import say
from palix.errors import PalixError
from palix.experiment import Experiment
from palix.files import write_whole
from palix.fitting import train, trainable
from palix.hardware import is_first_process
from palix.run_folder import RunFolder, is_unused, numbered_folders

FORMAT = 1
MAX_SEEDS = 100

Arms = dict[str, list[str]]
"""The training tasks that each arm goes without, by the name of its folder."""


def ablate(name: str, overrides: Sequence[str] = (), without: Sequence[str] = (), seeds: int = 1) -> Path:
    """Trains those runs that are not yet finished, compares all, and returns the folder that holds them."""
    if not 1 <= seeds <= MAX_SEEDS:
        raise PalixError(f"--seeds is {seeds}. Give how many seeds to train with, from 1 to {MAX_SEEDS}.")
    composed = recipe.compose(name, overrides)
    experiment, saved = trainable(composed), recipe.parse(recipe.dump(composed))
    arms = _arms(experiment, without)
    root = _choose(experiment.run_dir, f"{Path(name).stem}-ablation", saved)
    # Data that refers to ${seed} keeps the first, so that every run is split and asked alike.
    composed["data"] = saved["data"]
    runs = {
        folder: _variant(composed, folder, seed, tasks)
        for seed in range(experiment.seed, experiment.seed + seeds)
        for arm, tasks in arms.items()
        for folder in [root / arm / f"seed-{seed}"]
    }
    finished = {
        folder: RunFolder.choose(str(folder), "", recipe.dump(run)).finished for folder, run in runs.items()
    }
    if not all(finished.values()):
        _rehearse(experiment, arms)
    del experiment  # With the data that it opened.

    if first := is_first_process():
        _record(root, saved)
    for number, (folder, run) in enumerate(runs.items(), start=1):
        if first:
            say(f"Run {number} of {len(runs)}: {folder}" + " has finished." * finished[folder], "bold")
        if not finished[folder]:
            train(run, "", alone=False)
            _release()
    if first:
        terminal.show(compare([root]))
        say(f"For curves and examples:\n  palix compare {shlex.quote(str(root))} --html report.html")
    return root


def _arms(experiment: Experiment, without: Sequence[str]) -> Arms:
    if not experiment.mixture.eval:
        raise PalixError("This recipe has no data.eval task, so its runs would have no scores to compare.")
    drawn = [name for name, task in experiment.mixture.train.items() if task.weight]
    arms: Arms = {WHOLE: []}
    for entry in without:
        tasks = sorted({name.strip() for name in entry.split("+")})
        if unknown := [name for name in tasks if name not in drawn]:
            raise PalixError(
                f"--ablate: this recipe trains on no task {unknown[0]!r}, only on: {', '.join(drawn)}."
            )
        if len(tasks) == len(drawn):
            raise PalixError(f"--ablate: without {' and '.join(tasks)}, there is nothing left to train on.")
        arms[f"without-{'+'.join(tasks)}"] = tasks
    return arms


def _variant(composed: recipe.Values, folder: Path, seed: int, without: Sequence[str]) -> recipe.Values:
    values = copy.deepcopy(composed)
    values.update(run_dir=str(folder).replace("${", r"\${"), seed=seed)
    for name in without:
        # Not dropped: an evaluation task may take its shots and class names from this one.
        values["data"]["train"][name]["weight"] = 0
    return values


def _rehearse(experiment: Experiment, arms: Arms) -> None:
    """Raises now what an arm would raise only after the runs before it."""
    mixture = experiment.mixture
    mixture.prepare(experiment.blueprint().processor(), experiment.steps)
    mixture.try_tasks()
    for arm, tasks in arms.items():
        rest = replace(
            mixture, train={n: task for n, task in mixture.train.items() if n not in tasks}, eval={}
        )
        rest.steps = experiment.steps
        try:
            _ = rest.shares
        except PalixError as error:
            raise PalixError(f"{arm}: {error}") from None


def _choose(run_dir: str | None, name: str, saved: recipe.Values) -> Path:
    """With no `run_dir`: the first of runs/NAME, NAME-2... that is new, or is an ablation of this recipe."""
    if not run_dir:
        return next(root for root in numbered_folders(name) if not _objection(root, saved))
    root = Path(run_dir).expanduser()
    if objection := _objection(root, saved):
        raise PalixError(f"run_dir: {root} {objection}. Choose a new run_dir.")
    return root


def _objection(root: Path, saved: recipe.Values) -> str | None:
    """Stricter than a single run's: all runs here must be equally long, and be evaluated alike."""
    if is_unused(root):
        return None
    try:
        record = json.loads((root / ABLATION).read_bytes())
        if record["format"] != FORMAT:
            return "was written by a later palix"
        changes = recipe.changes(record["recipe"], saved)
    except (OSError, KeyError, TypeError, ValueError):
        return "holds files that are not an ablation's"
    changes = {key: pair for key, pair in changes.items() if not recipe.INCIDENTAL.match(key)}
    if changes and any(root.glob("*/*/metrics.csv")):
        return f"holds an ablation of another recipe ({recipe.spell_changes(changes)})"
    return None


def _record(root: Path, saved: recipe.Values) -> None:
    try:
        root.mkdir(parents=True, exist_ok=True)
        write_whole(root / ABLATION, json.dumps({"format": FORMAT, "recipe": saved}, indent=1))
    except OSError as error:
        raise PalixError(f"run_dir: cannot write to {root}: {error.strerror}.") from None


def _release() -> None:
    """Runs share a process, as they must under torchrun or srun. The next needs the last one's memory."""
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
