"""Progress on standard error: live bars in a terminal, and a line now and then in a log file."""

import time
from collections.abc import Iterator
from typing import Any

import lightning as L
from lightning.pytorch.callbacks import ProgressBar
from rich import progress
from rich.markup import escape

from palix.console import console, say
from palix.data.steps import SizedLoader, Step

SECONDS_BETWEEN_LINES = 20


class Progress(ProgressBar):
    def __init__(self) -> None:
        super().__init__()
        self.bars = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self.shown, self.last_line = True, 0.0

    def disable(self) -> None:
        self.shown, self.bars.disable = False, True

    def enable(self) -> None:
        self.shown, self.bars.disable = True, not console.is_terminal

    def on_train_start(self, *_: Any) -> None:
        self.bars.start()
        self.training = self.bars.add_task("training", total=1)

    def on_train_batch_end(self, trainer: L.Trainer, module: Any, *_: Any) -> None:
        logged = trainer.callback_metrics
        status = f"step {trainer.global_step}"
        if "train/loss" in logged:
            status += f"  loss {logged['train/loss']:.3f}  {logged['train/targets_per_s']:.0f} targets/s"
        self.bars.update(self.training, description=status, completed=module.progress())
        if (
            self.shown
            and not console.is_terminal
            and time.monotonic() - self.last_line > SECONDS_BETWEEN_LINES
        ):
            self.last_line = time.monotonic()
            say(f"{module.progress():4.0%}  {status}")

    def on_validation_start(self, trainer: L.Trainer, _: Any) -> None:
        self.bars.start()
        self.validation = self.bars.add_task("held-out loss", total=sum(trainer.num_val_batches))

    def on_validation_batch_end(self, *_: Any) -> None:
        self.bars.advance(self.validation)

    def on_validation_end(self, *_: Any) -> None:
        self.bars.remove_task(self.validation)

    def teardown(self, *_: Any, **__: Any) -> None:
        if console.is_terminal:
            self.bars.stop()

    def on_exception(self, *_: Any) -> None:
        self.teardown()


def watch(trainer: L.Trainer, name: str, steps: SizedLoader) -> Iterator[Step]:
    """The steps, under a bar of their own if the trainer shows ours."""
    shown = trainer.progress_bar_callback
    if not isinstance(shown, Progress):
        yield from steps
        return
    bar = shown.bars.add_task(escape(name), total=len(steps))
    for step in steps:
        yield step
        shown.bars.advance(bar)
    shown.bars.remove_task(bar)
