"""When checkpoints are written, and how a run carries on from one."""

import signal
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import lightning as L
import torch
from torch import Tensor

from palix.data.mixture import Mixture
from palix.training import sharding
from palix.training.checkpoint import Checkpoint, checkpoints_in, remove_checkpoint, write_checkpoint
from palix.training.module import PaLIXModule
from palix.training.parts import stored_name
from palix.training.ranks import gather

OPTIMIZER = "optimizer/"
AUDIT = "palix.audit"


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
    callbacks: dict[str, Any] = {}
    if resumable:
        optimizer = trainer.optimizers[0]
        moments = {
            f"{OPTIMIZER}{name}/{key}": value
            for name, tensor in trained.items()
            for key, value in optimizer.state.get(tensor, {}).items()
        }
        callbacks = {callback.state_key: callback.state_dict() for callback in trainer.callbacks}  # type: ignore[attr-defined]
        callbacks[AUDIT] = mixture.audit.state_dict()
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
        callbacks=callbacks,
        same_frozen=earlier if earlier and gather(earlier.is_dir())[0] else None,
    )
    if resumable:
        module.last_checkpoint = folder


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

    def __init__(self, folder: str | Path, when: Saving = Saving()) -> None:
        self.folder, self.when = Path(folder), when
        self.signal = 0

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        self.saved_step, self.saved_time = trainer.global_step, time.monotonic()
        # Lightning's own handler talks to the other ranks, and hangs when only one was signalled.
        self.handlers = {
            number: signal.signal(number, self._note) for number in (signal.SIGTERM, signal.SIGINT)
        }

    def on_train_batch_start(self, trainer: L.Trainer, module: PaLIXModule, *_: Any) -> None:  # type: ignore[override]
        """Not at a step's end: by now the step's validation is logged too."""
        steps, minutes = self.when.every_n_steps, self.when.every_minutes
        late = minutes is not None and time.monotonic() - self.saved_time > 60 * minutes
        signals, lates = zip(*gather((self.signal, late)), strict=True)
        if any(signals) or lates[0] or (steps and trainer.global_step % steps == 0):
            self._save(trainer, module)
        if any(signals):
            raise Interrupted(128 + max(signals))

    def on_validation_start(self, trainer: L.Trainer, module: PaLIXModule) -> None:  # type: ignore[override]
        if trainer.state.fn == "fit" and trainer.should_stop:
            self._save(trainer, module)

    def on_validation_batch_start(self, trainer: L.Trainer, module: PaLIXModule, *_: Any) -> None:  # type: ignore[override]
        if trainer.state.fn == "fit" and not trainer.sanity_checking and any(signals := gather(self.signal)):
            self._save(trainer, module)
            raise Interrupted(128 + max(signals))

    def on_train_end(self, trainer: L.Trainer, module: PaLIXModule) -> None:  # type: ignore[override]
        self._save(trainer, module)
        for number, handler in self.handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number

    def _save(self, trainer: L.Trainer, module: PaLIXModule) -> None:
        if trainer.global_step == self.saved_step:
            return
        save(trainer, module, self.folder / f"step-{trainer.global_step:08}")
        self.saved_step, self.saved_time = trainer.global_step, time.monotonic()
        for old in checkpoints_in(self.folder)[: -self.when.keep] if trainer.is_global_zero else ():
            remove_checkpoint(old)


class Resume(L.Callback):
    """Restores all but the weights, which the module's blueprint loads."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint

    def setup(self, trainer: L.Trainer, module: PaLIXModule, stage: str) -> None:  # type: ignore[override]
        start_at(trainer, self.checkpoint.step)
        module.last_checkpoint = self.checkpoint.folder
        states = self.checkpoint.callback_states()
        Mixture.of(trainer).audit.load_state_dict(states[AUDIT])
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if states.get(callback.state_key):
                callback.load_state_dict(states[callback.state_key])

    def on_train_start(self, trainer: L.Trainer, module: PaLIXModule) -> None:  # type: ignore[override]
        optimizer = trainer.optimizers[0]
        parameters = {stored_name(name): parameter for name, parameter in module.net.named_parameters()}
        for stored in self.checkpoint.names:
            if stored.startswith(OPTIMIZER):
                name, _, key = stored.removeprefix(OPTIMIZER).rpartition("/")
                parameter, value = parameters[name], self.checkpoint.tensor(stored)
                if key.startswith("exp_avg"):  # AdamW's moments are sharded as their parameter is.
                    state = torch.empty_like(parameter, requires_grad=False)
                    sharding.assign(state, value)
                else:
                    state = value.to(module.device, copy=True)
                optimizer.state[parameter][key] = state


def start_at(trainer: L.Trainer, step: int) -> None:
    """Sets the counters behind `global_step` and the validation interval. Our data needs no other state."""
    loop = trainer.fit_loop.epoch_loop
    loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
    loop.batch_progress.total.ready = loop.batch_progress.total.completed = step
