"""An evaluation from start to end: predictions, scores with their intervals, and the files that keep them."""

import json
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import lightning as L
from lightning.pytorch.loggers import TensorBoardLogger

from palix import metrics, recipe, report
from palix.building import convert
from palix.callbacks import Gallery
from palix.console import say
from palix.data.mixture import Mixture
from palix.errors import PalixError
from palix.experiment import Experiment
from palix.hardware import share_cores
from palix.records import Prediction
from palix.training import Blueprint
from palix.training.checkpoint import Checkpoint

FORMAT = 1
RESOLUTION = "model.vision.resolution"


def evaluate(
    model: str | Path, name: str, overrides: Sequence[str] = (), *, out: Path | None = None
) -> dict[str, Any]:
    """The contents of scores.json, on the first process. The recipe's own model and training data go unused."""
    checkpoint = Checkpoint(model)
    changed = [override.partition("=")[0] for override in overrides]
    if fixed := [key for key in changed if key.split(".")[0] == "model" and key != RESOLUTION]:
        raise PalixError(f"{fixed[0]} comes from {model}. Only {RESOLUTION} can change in an evaluation.")
    values = recipe.load(name, overrides)
    blueprint = Blueprint.from_checkpoint(checkpoint)
    if RESOLUTION in changed:
        blueprint = blueprint.at_resolution(convert(values["model"]["vision"]["resolution"], int, RESOLUTION))
    data = {**values.get("data", {}), "train": None, "resolutions": None}
    experiment = Experiment.of(values | {"data": data, "model": None, "lora": None, "parts": None})
    mixture = experiment.mixture
    if not mixture.eval:
        raise PalixError(f"{name} has no data.eval tasks.")
    mixture.prepare(blueprint.processor(), None)
    mixture.try_tasks()

    if out is None and "run_dir" in changed and not Path(str(experiment.run_dir), "recipe.yaml").exists():
        out = Path(str(experiment.run_dir))
    if out is not None and (out / "recipe.yaml").exists():
        raise PalixError(
            f"{out} is a run's folder, whose own predictions would be replaced. Choose another --out."
        )
    folder = out or _new_folder(checkpoint, Path(name).stem)
    has_gallery = any(isinstance(callback, Gallery) for callback in experiment.callbacks.values())
    loggers = [TensorBoardLogger(folder, "tensorboard", "", default_hp_metric=False)] if has_gallery else []
    trainer = experiment.make_trainer(folder, loggers, [])
    share_cores(trainer.num_devices)
    trainer.validate(experiment.module(blueprint), mixture, verbose=False)
    if not trainer.is_global_zero:
        return {}

    scores = {"format": FORMAT, "model": str(checkpoint.folder), "tasks": _results(trainer)}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "scores.json").write_text(json.dumps(scores, indent=1))
    _show(scores["tasks"])
    say(f"Predictions and scores are in {folder}.")
    return scores


def _new_folder(checkpoint: Checkpoint, name: str) -> Path:
    run = checkpoint.folder.parent.parent
    parent = run / "evaluations" if (run / "recipe.yaml").exists() else Path("runs/evaluations")
    folders = (parent / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not (folder / "scores.json").exists())


def _results(trainer: L.Trainer) -> dict[str, dict[str, Any]]:
    made = {
        name: found
        for callback in report.evaluations(trainer)
        for name, found in callback.predictions.items()
    }
    results = {}
    for name, task in Mixture.of(trainer).eval.items():
        predictions: list[Prediction] = made.get(name, [])
        prefix = f"eval/{name}/"
        scores = {
            key.removeprefix(prefix): float(value)
            for key, value in trainer.callback_metrics.items()
            if key.startswith(prefix)
        }
        intervals: dict[str, tuple[float, float]] = {}
        notes = {}
        for metric in map(metrics.create, task.metrics if predictions else ()):
            intervals |= {} if metric.name in intervals else metrics.intervals(metric, predictions)
            notes[metric.name] = metric.describe(predictions)
        results[name] = {
            "examples": len(predictions) or task.size,
            "unread": int(scores.pop("unread", 0)),
            "scores": scores,
            "intervals": intervals,
            "notes": {metric: note for metric, note in notes.items() if note},
        }
    return results


def _show(results: dict[str, dict[str, Any]]) -> None:
    rows = []
    for name, result in results.items():
        examples = f"{result['examples']:,}" + (f" ({result['unread']:,} unread)" if result["unread"] else "")
        for metric, value in sorted(result["scores"].items(), key=lambda pair: pair[0] == "loss") or [
            ("", None)
        ]:
            interval = (
                "{:.2f} to {:.2f}".format(*result["intervals"][metric])
                if metric in result["intervals"]
                else ""
            )
            rows.append((name, examples, metric, "" if value is None else f"{value:.2f}", interval))
            name = examples = ""
    report.table(("task", "examples", "metric", "score", "95% interval"), rows)
    for name, result in results.items():
        for metric, note in result["notes"].items():
            say(f"{name}, {metric}: {note}", "dim")
