"""What the commands tell a person before and after a run."""

from collections.abc import Iterator
from pathlib import Path

import lightning as L

from palix.callbacks.evaluation import latest_predictions
from palix.console import say, table
from palix.data.audit import Audit
from palix.data.copies.search import Findings
from palix.data.demo.sources import Generated
from palix.data.mixture import Mixture
from palix.data.task import Task
from palix.experiment import Experiment
from palix.records import Prediction

SAMPLES = 4
UNREAD_SHOWN = 20


def mixture(data: Mixture) -> None:
    """Each training task's size, share, and how often a run of this length goes through it."""
    rows = [(name, f"{data.train[name].size:,}", *share_and_epochs(data, name)) for name in data.shares]
    table(("task", "rows", "share", "epochs"), rows)
    for warning in held_out(data):
        say(warning, "yellow")


def share_and_epochs(data: Mixture, name: str) -> tuple[str, str]:
    share = data.shares[name]
    steps_per_epoch = data.train[name].size / (share * data.global_batch_size)
    epochs = f"{data.steps / steps_per_epoch:,.2f}" if data.steps else f"1 in {steps_per_epoch:,.0f} steps"
    return f"{share:.1%}", epochs


def held_out(data: Mixture) -> Iterator[str]:
    """What is kept out of training, and what should be."""
    if data.findings and data.findings.trained:
        yield from _found(data.findings)
    for name, rows in data.left_out.items():
        if rows:
            total = data.train[name].size + len(rows)
            yield f"data.exclude leaves out {len(rows):,} of the {total:,} rows of data.train.{name}."
    if data.exclusion and not data.findings and (unmet := data.exclusion.unmet):
        yield (
            f"data.exclude: no training row has {len(unmet):,} of its {len(data.exclusion.copies):,} images, "
            f"such as {min(copy.image for copy in unmet)}. If the data has changed, run `palix dedup` again."
        )
    for exam, trained, files in data.overlaps():
        yield (
            f"data.eval.{exam} is not held out: data.train.{trained} has {files:,} of its files. "
            "data.exclude=dedup leaves them out."
        )
    if data.train and not any(map(_is_demo, data.train.values())):
        for name in (name for name, task in data.eval.items() if _is_demo(task)):
            yield f"data.eval.{name} is still the demo corpus. Give it a source, or set it to null."


def copies(findings: Findings) -> None:
    table(
        ("image", "matches"),
        [(copy.image, "\n".join(copy.matches[:3])) for copy in findings.copies[:SAMPLES]],
    )
    for reason in findings.unread[:UNREAD_SHOWN]:
        say(f"Skipped: {reason}", "yellow")
    for line in _found(findings):
        say(line)


def _found(findings: Findings) -> Iterator[str]:
    if not findings.trained:
        yield "There is nothing to compare: both data.train and data.eval need images, and not the demo's."
        return
    yield (
        f"{len(findings.copies):,} of {findings.trained:,} training images are near-copies of the "
        f"{findings.held_out:,} evaluation images."
    )
    if findings.unread:
        yield f"{len(findings.unread):,} images could not be read, and so were not compared."


def _is_demo(task: Task) -> bool:
    return isinstance(task.rows.source, Generated)


def unreached_resolutions(data: Mixture, step: int) -> None:
    if data.resolutions and (last := data.resolution_after(step)) != data.resolutions[-1]:
        say(f"The run ended at {last} px, before the last of data.resolutions.", "yellow")


def introduce(experiment: Experiment, trainer: L.Trainer, folder: Path, step: int) -> None:
    mixture(experiment.mixture)
    ends = [f"step {experiment.steps:,}"] if experiment.steps else []
    ends += [f"{limit} has passed"] if (limit := experiment.trainer.get("max_time")) else []
    verb = f"Resuming from step {step:,}" if step else "Training"
    devices = f"{trainer.world_size} x {trainer.strategy.root_device.type}"
    say(f"{verb} in {folder}, on {devices} in {trainer.precision}, until {' or '.join(ends)}.")


def audit(counts: Audit, folder: Path) -> None:
    for (task, note), times in counts.notes.items():
        say(f"{task}: {note}, {times:,} times.", "yellow")
    if counts.reasons:
        (folder / "skipped.txt").write_text(
            "".join(f"{reason}\n" for reason in counts.reasons), encoding="utf-8"
        )
        say(
            f"Rows that could not be read: {len(counts.reasons):,}. See {folder / 'skipped.txt'}.",
            "yellow",
        )


def scores(trainer: L.Trainer) -> None:
    """A row for each task: its held-out loss, and its metrics beside their control and few-shot curve."""
    by_task: dict[str, dict[str, float]] = {}
    for key, value in trainer.callback_metrics.items():
        if key.startswith("eval/"):
            _, task, name = key.split("/", 2)
            by_task.setdefault(task, {})[name] = float(value)
    tasks = Mixture.of(trainer).eval
    rows = []
    for task, values in by_task.items():
        loss = f"{values['loss']:.3f}" if "loss" in values else ""
        headlines = tasks[task].metrics if task in tasks else ()
        curve = [key for key in values if "_shots/" in key and key.rpartition("/")[2] in headlines]
        for metric in [*headlines, *curve] or [""]:
            shown = (f"{values[key]:.1f}" if key in values else "" for key in (metric, f"shuffled/{metric}"))
            rows.append((task, loss, metric if metric in values else "", *shown))
            task = loss = ""
    columns = 5 if any(row[4] for row in rows) else 4
    table(
        ("task", "loss", "metric", "score", "with shuffled images")[:columns], [row[:columns] for row in rows]
    )


def samples(trainer: L.Trainer) -> None:
    found = latest_predictions(trainer)
    rows = [
        (task, sample.id, *(text[:100] for text in _beside_its_truth(sample)))
        for task, made in list(found.items())[:SAMPLES]
        for sample in made[: max(1, SAMPLES // len(found))]
    ]
    table(("task", "example", "prediction", "reference"), rows)


def _beside_its_truth(sample: Prediction) -> tuple[str, str]:
    if sample.boxes is None:
        return sample.prediction, next(iter(sample.references), "")
    return "; ".join(map(str, sample.boxes)), "; ".join(map(str, sample.reference_boxes or ()))
