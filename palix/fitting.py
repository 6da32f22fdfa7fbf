"""A run from start to end: check the recipe and its data, claim the folder, train, and report."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import lightning as L
from lightning.pytorch.loggers import TensorBoardLogger

from palix import recipe, report
from palix.console import say
from palix.data.mixture import Mixture
from palix.errors import PalixError
from palix.experiment import Experiment
from palix.hardware import is_first_process, share_cores
from palix.run_folder import RunFolder
from palix.training import Blueprint
from palix.training.metrics_file import MetricsFile
from palix.training.saving import Checkpoints, Interrupted, Resume
from palix.training.trainer import launched_layout


def fit(name: str, overrides: Sequence[str] = ()) -> Path:
    """Returns the run's folder."""
    return train(recipe.compose(name, overrides), Path(name).stem)


def trainable(composed: recipe.Values) -> Experiment:
    experiment = Experiment.of(recipe.resolve(composed))
    if not experiment.steps and "max_time" not in experiment.trainer:
        raise PalixError("Nothing would end this run. Set trainer.max_steps or trainer.max_time.")
    return experiment


def train(composed: recipe.Values, name: str, *, alone: bool = True) -> Path:
    """A run that is not `alone`, but one of a series, ends with its scores and no advice."""
    experiment = trainable(composed)
    folder = RunFolder.choose(experiment.run_dir, name, recipe.dump(composed))
    first = is_first_process()
    if folder.finished:
        if first:
            say(f"{folder.path} has already finished. To go on, raise trainer.max_steps or trainer.max_time.")
        return folder.path

    latest = folder.latest()
    blueprint = Blueprint.from_checkpoint(latest, merge_adapters=False) if latest else experiment.blueprint()
    module, mixture = experiment.module(blueprint), experiment.mixture
    mixture.prepare(blueprint.processor(), experiment.steps)
    mixture.try_tasks()
    if not latest:
        _check_resolutions(mixture, blueprint.architecture.vision.resolution)

    start = latest.step if latest else 0
    loggers = [
        MetricsFile(folder.path / "metrics.csv", resumed_at=start),
        TensorBoardLogger(folder.path, "tensorboard", "", default_hp_metric=False, purge_step=start + 1),
    ]
    callbacks: list[L.Callback] = [Checkpoints(folder.path / "checkpoints", experiment.checkpoint)]
    trainer = experiment.make_trainer(folder.path, loggers, callbacks + ([Resume(latest)] if latest else []))
    share_cores(trainer.num_devices)

    with folder.claim(start) if first else nullcontext():
        if first:
            report.introduce(experiment, trainer, folder.path, start)
        with _stopping(trainer):
            trainer.fit(module, mixture)
        if first:
            report.unreached_resolutions(mixture, trainer.global_step)
            report.audit(mixture.audit, folder.path)
            report.scores(trainer)
            folder.mark(finished=True)
        if first and alone:
            report.samples(trainer)
            say(f"Saved in {folder.path}. Next, try:\n  {_next_command(experiment, folder.path)}")
    return folder.path


def _check_resolutions(mixture: Mixture, own: int) -> None:
    if max(mixture.resolutions, default=own) < own:
        raise PalixError(
            f"data.resolutions={list(mixture.resolutions)} are all below this model's {own}. Give others, "
            f"as in 'data.resolutions=[{2 * own}]', or lower model.vision.resolution."
        )


@contextmanager
def _stopping(trainer: L.Trainer) -> Iterator[None]:
    """Gives a run that a signal stops the exit status of that signal."""
    try:
        yield
    except Interrupted:
        if trainer.is_global_zero:
            say(f"Stopped at step {trainer.global_step}. The same command carries on from there.")
        elif trainer.local_rank and not launched_layout():
            # Lightning would answer a failure by killing the process that started this one, which reports.
            raise SystemExit from None
        raise
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning makes it an ordinary failure.
            raise stop.__context__ from None
        raise


def _next_command(experiment: Experiment, folder: Path) -> str:
    if experiment.trains == "vision":
        return f"palix fit stage1.yaml init_from={shlex.quote(str(folder))}"
    asks = next(iter(experiment.mixture.uses()), None) == "answer"
    return f"palix predict {shlex.quote(str(folder))} YOUR_IMAGE" + ' --question "What is this?"' * asks
