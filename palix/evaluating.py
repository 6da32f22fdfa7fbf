"""An evaluation from start to end: predictions, scores with their intervals, and the files that keep them."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lightning as L
from lightning.pytorch.loggers import TensorBoardLogger

from palix import metrics, recipe, report
from palix.building import convert
from palix.callbacks import FairnessCheck, Gallery, scoring
from palix.callbacks.evaluation import latest_predictions
from palix.console import say
from palix.data.labels import Labelled
from palix.data.mixture import Mixture
from palix.data.steps import ROW, Step
from palix.errors import PalixError
from palix.experiment import Experiment
from palix.files import digest, numbered, write_whole
from palix.hardware import share_cores
from palix.training import Blueprint
from palix.training.answering import module_of
from palix.training.checkpoint import TOKENIZER, Checkpoint
from palix.training.ranks import gather
from palix.training.trainer import callbacks_of

FORMAT = 1
OUR_SCORES = re.compile(rb'{\s*"format": \d+,\s*"model":')
RESOLUTION = "model.vision.resolution"

Result = dict[str, Any]
"""A task's entry in scores.json."""


class UnreadInLoss(L.Callback):
    """Counts the unreadable rows of tasks that have only a loss, and so no predictions to tell of them."""

    def __init__(self) -> None:
        self.rows: set[tuple[str, int]] = set()

    def on_validation_batch_start(
        self, trainer: L.Trainer, module: L.LightningModule, step: Step, number: int, dataloader_idx: int = 0
    ) -> None:
        name, task = list(Mixture.of(trainer).eval.items())[dataloader_idx]
        if task.evaluation == "loss":
            self.rows |= {(name, example.details[ROW]) for example, _ in step.unread}

    def on_validation_epoch_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        counts = Counter(name for rows in gather(self.rows) for name, _ in rows)
        module_of(trainer).record({f"eval/{name}/unread": rows for name, rows in counts.items()})


def evaluate(
    model: str | Path, name: str, overrides: Sequence[str] = (), *, out: Path | None = None
) -> dict[str, Any]:
    """What scores.json holds, on the first process. Of the recipe's model, only the resolution is used."""
    checkpoint = Checkpoint(model)
    changed = [override.partition("=")[0] for override in overrides]
    if fixed := [key for key in changed if key.startswith("model.") and key != RESOLUTION]:
        raise PalixError(f"{fixed[0]} comes from {model}. Only {RESOLUTION} can change in an evaluation.")
    values = recipe.load(name, overrides)
    data, blueprint = values.get("data") or {}, Blueprint.from_checkpoint(checkpoint)
    # A run that rose through several resolutions has left its recipe's first behind.
    resolution = dict(recipe.flatten(values)).get(RESOLUTION)
    if resolution and (RESOLUTION in changed or not data.get("resolutions")):
        blueprint = blueprint.at_resolution(convert(resolution, int, RESOLUTION))
    unused = {"model": None, "lora": None, "parts": None}
    experiment = Experiment.of(values | unused | {"data": {**data, "resolutions": None}})
    mixture = experiment.mixture
    mixture.train = {}  # Evaluation tasks have met theirs, and open them only for shots and class names.
    if not mixture.eval:
        raise PalixError(f"{name} has no data.eval tasks.")
    for task in mixture.eval.values():
        if isinstance(task, Labelled):
            task.model_labels = blueprint.uses.get(task.use or "", {}).get("labels", ())
    mixture.prepare(blueprint.processor(), None)
    mixture.try_tasks()

    if out is None and "run_dir" in changed and not _is_run(Path(str(experiment.run_dir))):
        out = Path(str(experiment.run_dir))
    folder = _claim(out or _new_folder(checkpoint, Path(name).stem))
    has_gallery = any(isinstance(callback, Gallery) for callback in experiment.callbacks.values())
    loggers = [TensorBoardLogger(folder, "tensorboard", "", default_hp_metric=False)] if has_gallery else []
    trainer = experiment.make_trainer(folder, loggers, [UnreadInLoss()])
    share_cores(trainer.num_devices)
    trainer.validate(experiment.module(blueprint), mixture, verbose=False)
    if not trainer.is_global_zero:
        return {}

    results = {name: _result(trainer, name) for name in mixture.eval}
    settings = recipe.parse(recipe.dump(recipe.compose(name, overrides)))
    scores = {
        "format": FORMAT,
        "model": str(checkpoint.folder),
        "tokenizer": digest(checkpoint.folder / TOKENIZER),
        "recipe": settings,
        "tasks": results,
    }
    write_whole(folder / "scores.json", json.dumps(scores, indent=1))
    for shown in results.items():
        _show(*shown)
    say(f"Predictions and scores are in {folder}.")
    return scores


def _is_run(folder: Path) -> bool:
    return (folder / "recipe.yaml").exists()


def _new_folder(checkpoint: Checkpoint, name: str) -> Path:
    parent = (checkpoint.run or Path("runs")) / "evaluations"
    return next(folder for folder in numbered(parent, name) if not (folder / "scores.json").exists())


def _claim(folder: Path) -> Path:
    if _is_run(folder):
        raise PalixError(f"{folder} is a run, whose own predictions would be replaced. Choose another --out.")
    try:
        if (scores := folder / "scores.json").exists() and not OUR_SCORES.match(scores.read_bytes()):
            raise PalixError(f"{scores} exists, and is not an earlier evaluation's. Choose another --out.")
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PalixError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    return folder


def _result(trainer: L.Trainer, name: str) -> Result:
    mixture = Mixture.of(trainer)
    task, made = mixture.eval[name], latest_predictions(trainer).get(name, [])
    prefix = f"eval/{name}/"
    scores = {
        key.removeprefix(prefix): float(value)
        for key, value in trainer.callback_metrics.items()
        if key.startswith(prefix)
    }
    gaps = []
    for check in callbacks_of(trainer, FairnessCheck):  # type: ignore[type-abstract]
        for gap in check.gaps.get(name, ()):
            scores.pop(check.key(gap), None)
            gaps.append({"check": check.name, **gap.record()})
    notes = {metric: metrics.create(metric).describe(made) for metric in task.metrics if made}
    return {
        "examples": len(made) or task.size,
        "resolution": mixture.processor.suited_to(images=0, max_resolution=task.max_resolution).resolution,
        "unread": int(scores.pop("unread", 0)),
        "scores": scores,
        "intervals": scoring.intervals(task, made) if made else {},
        "notes": {metric: note for metric, note in notes.items() if note},
        "gaps": gaps,
    }


def _show(name: str, result: Result) -> None:
    unread = f", of which {result['unread']:,} could not be read" if result["unread"] else ""
    say(f"{name}: {result['examples']:,} examples at {result['resolution']} px{unread}", "bold")
    scores = [
        (metric, f"{value:.2f}", _span(result["intervals"].get(metric)))
        for metric, value in result["scores"].items()
    ]
    report.table(("metric", "score", "95% interval"), scores)
    for metric, note in result["notes"].items():
        say(f"{metric}: {note}", "dim")
    if gaps := [_gap_row(gap) for gap in result["gaps"] if gap["significant"]]:
        say(f"Significant gaps between the subgroups of {name}:", "yellow")
        report.table(("measure", "subgroup", "value", "the rest", "gap, 95% interval"), gaps)


def _gap_row(gap: dict[str, Any]) -> tuple[str, ...]:
    measure, subgroup = f"{gap['check']}/{gap['measure']}", f"{gap['column']}={gap['group']}"
    return measure, subgroup, f"{gap['value']:.2f}", f"{gap['rest']:.2f}", _span(gap["interval"])


def _span(interval: Sequence[float] | None) -> str:
    return "{:.2f} to {:.2f}".format(*interval) if interval else ""
