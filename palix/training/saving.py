"""When checkpoints are written, and how a run carries on from one."""

import logging
import signal
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

import lightning as L
import torch
from torch import Tensor

from palix.data.mixture import Mixture
from palix.errors import PalixError
from palix.training.checkpoint import (
    Checkpoint,
    checkpoints_in,
    remove_checkpoint,
    remove_drafts,
    write_callback_states,
    write_checkpoint,
)
from palix.training.module import PaLIXModule
from palix.training.parts import stored_name
from palix.training.ranks import any_rank, gather
from palix.training.sharding import local, my_rows
from palix.training.trainer import callbacks_of, start_at, validate_now

OPTIMIZER = "optimizer/"
AUDIT = "palix.audit"
ROWS = "palix.rows.1"
"""Each training task's number of rows and their fingerprint. The 1 counts ways of making fingerprints."""

log = logging.getLogger(__name__)


class Interrupted(SystemExit):
    """Ends the process with 128 plus the signal's number, as a shell reports a killed one."""


def save(
    trainer: L.Trainer, module: PaLIXModule, folder: Path, *, resumable: bool = True, **notes: Any
) -> None:
    """Writes a checkpoint beside the run's others. Every rank must call it."""
    mixture, net = Mixture.of(trainer), module.net
    state = {stored_name(name): tensor for name, tensor in net.state_dict(keep_vars=True).items()}
    trained = {
        name: tensor
        for name, tensor in state.items()
        if tensor.requires_grad or not isinstance(tensor, torch.nn.Parameter)
    }
    moments: dict[str, Tensor] = {}
    if resumable:
        optimizer = trainer.optimizers[0]
        moments = {
            f"{OPTIMIZER}{name}/{key}": value
            for name, tensor in trained.items()
            for key, value in optimizer.state.get(tensor, {}).items()
        }
    blueprint = module.blueprint.at_resolution(mixture.resolution_after(trainer.global_step))
    lora = asdict(module.lora) if module.lora else None
    earlier = module.last_checkpoint
    write_checkpoint(
        folder,
        manifest={"step": trainer.global_step, **blueprint.manifest(), "lora": lora, **notes},
        tokenizer=blueprint.tokenizer.state(),
        tensors={
            "trained": trained,
            "frozen": {n: t for n, t in state.items() if n not in trained},
            "optimizer": moments,
        },
        callbacks=_callback_states(trainer) if resumable else {},
        same_frozen=earlier if earlier and gather(earlier.is_dir())[0] else None,
    )
    if resumable:
        module.last_checkpoint = folder


def _callback_states(trainer: L.Trainer) -> dict[str, Any]:
    states = {callback.state_key: callback.state_dict() for callback in callbacks_of(trainer, L.Callback)}
    mixture = Mixture.of(trainer)
    return states | {AUDIT: mixture.audit.state_dict(), ROWS: _rows_of(mixture)}


def _rows_of(mixture: Mixture) -> dict[str, tuple[int, str]]:
    tasks = {name: task for name, task in mixture.train.items() if task.weight}
    return {name: (task.size, f"{task.rows.fingerprint:x}") for name, task in tasks.items()}


def _report_changed_rows(mixture: Mixture, saved: dict[str, tuple[int, str]], step: int) -> None:
    """The run goes on, since correcting or adding rows is often the reason that it was stopped."""
    for name, (size, fingerprint) in _rows_of(mixture).items():
        size_then, fingerprint_then = saved.get(name, (size, fingerprint))
        if size != size_then:
            change = f"had {size_then:,} rows and now has {size:,}, which changes their order"
        elif fingerprint != fingerprint_then:
            change = "has as many rows, but they were edited or reordered"
        else:
            continue
        if left_out := mixture.left_out.get(name):
            change += f" (data.exclude now leaves out {len(left_out):,})"
        log.warning(
            f"data.train.{name}: its rows have changed since step {step:,} was saved. "
            f"{mixture.train[name].rows.source} {change}. The run goes on with the new rows, so it will "
            "differ from one that was never stopped. If that is not meant, stop it and restore the data."
        )


@dataclass(frozen=True, kw_only=True)
class Saving:
    every_n_steps: int | None = None
    every_minutes: float | None = 15.0
    keep: int = 2

    def __post_init__(self) -> None:
        if self.keep < 1 or (self.every_n_steps is not None and self.every_n_steps < 1):
            raise ValueError("keep and every_n_steps are 1 or more")


class Checkpoints(L.Callback):
    """Saves on schedule, at the end, and on SIGTERM or Ctrl-C, always between two steps."""

    def __init__(self, folder: str | Path, when: Saving | None = None) -> None:
        self.folder, self.when = Path(folder), when or Saving()
        self.signal = 0
        self.handlers: dict[int, Any] = {}
        self.validating = False
        """In a checkpoint, it says that its step's validation is still to be done."""

    def state_dict(self) -> dict[str, Any]:
        return {"validating": self.validating}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.validating = state["validating"]

    def on_fit_start(self, trainer: L.Trainer, _: L.LightningModule) -> None:
        if len(set(steps := gather(trainer.global_step))) > 1:
            raise PalixError(
                f"Some processes found step {min(steps)} in {self.folder}, and others step {max(steps)}. "
                "Put run_dir on a file system that all nodes share."
            )
        if trainer.is_global_zero:
            remove_drafts(self.folder)
        self.saved_step, self.saved_time = trainer.global_step, time.monotonic()
        if self.validating and trainer.enable_validation:
            validate_now(trainer)

    def on_train_start(self, *_: Any) -> None:
        self.handlers = {kind: signal.signal(kind, self._note) for kind in (signal.SIGTERM, signal.SIGINT)}

    def on_train_batch_start(self, trainer: L.Trainer, *_: Any) -> None:
        """Not at a step's end: by now the step's validation is logged too."""
        self.validating = False
        self.stop_if_signalled(trainer)
        steps, minutes = self.when.every_n_steps, self.when.every_minutes
        late = minutes is not None and any_rank(time.monotonic() - self.saved_time > 60 * minutes)
        if late or (steps and trainer.global_step % steps == 0):
            self._save(trainer)

    def on_validation_start(self, trainer: L.Trainer, _: L.LightningModule) -> None:
        self.validating = trainer.state.fn == "fit" and not trainer.sanity_checking
        if self.validating and trainer.should_stop:
            self._save(trainer)  # So that a last evaluation which fails costs no training.

    def on_validation_batch_start(self, trainer: L.Trainer, *_: Any, **__: Any) -> None:
        self.stop_if_signalled(trainer)

    def on_train_end(self, trainer: L.Trainer, _: L.LightningModule) -> None:
        self.validating = False
        self._save(trainer)
        self._restore_handlers()

    def on_exception(self, *_: Any) -> None:
        self._restore_handlers()

    def stop_if_signalled(self, trainer: L.Trainer) -> None:
        """A signal to any rank stops them all. Every rank must call it."""
        if number := max(gather(self.signal)):
            self._save(trainer)
            raise Interrupted(128 + number)

    def _note(self, number: int, _: object) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number

    def _restore_handlers(self) -> None:
        while self.handlers:
            signal.signal(*self.handlers.popitem())

    def _save(self, trainer: L.Trainer) -> None:
        folder = self.folder / f"step-{trainer.global_step:08}"
        if trainer.global_step != self.saved_step:
            save(trainer, cast(PaLIXModule, trainer.lightning_module), folder)
            self.saved_step, self.saved_time = trainer.global_step, time.monotonic()
            for old in checkpoints_in(self.folder)[: -self.when.keep] if trainer.is_global_zero else ():
                remove_checkpoint(old)
        elif trainer.is_global_zero and folder.is_dir():  # The step may have been validated since.
            write_callback_states(folder, _callback_states(trainer))


def stop_if_signalled(trainer: L.Trainer) -> None:
    """For long work between two steps, such as an evaluation. Every rank must call it equally often."""
    for callback in callbacks_of(trainer, L.Callback):
        if isinstance(callback, Checkpoints):
            callback.stop_if_signalled(trainer)


class Resume(L.Callback):
    """Restores all but the weights, which the module's blueprint loads."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint

    def setup(self, trainer: L.Trainer, module: L.LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        start_at(trainer, self.checkpoint.step)
        cast(PaLIXModule, module).last_checkpoint = self.checkpoint.folder
        states = self.checkpoint.callback_states()
        Mixture.of(trainer).audit.load_state_dict(states[AUDIT])
        if trainer.is_global_zero:
            _report_changed_rows(Mixture.of(trainer), states.get(ROWS, {}), self.checkpoint.step)
        for callback in callbacks_of(trainer, L.Callback):
            if states.get(callback.state_key):
                callback.load_state_dict(states[callback.state_key])

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        net = cast(PaLIXModule, module).net
        parameters = {stored_name(name): parameter for name, parameter in net.named_parameters()}
        for stored in self.checkpoint.names:
            if stored.startswith(OPTIMIZER):
                name, _, key = stored.removeprefix(OPTIMIZER).rpartition("/")
                parameter = parameters[name]
                if key.startswith("exp_avg"):  # AdamW's moments are sharded as their parameter is.
                    state = torch.empty_like(parameter, requires_grad=False)
                    local(state).copy_(self.checkpoint.tensor(stored, my_rows(parameter)))
                else:
                    state = self.checkpoint.tensor(stored).to(module.device)
                trainer.optimizers[0].state[parameter][key] = state
