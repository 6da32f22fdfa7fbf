"""Tasks and callbacks that recipes under test name, to look inside a run or to do it harm."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import lightning as L
import torch

from palix.data.task import Task
from palix.records import Decoding, Example
from palix.training.sharding import local, whole


class Recite(Task):
    """Text alone: the answer is the question, `words` times over."""

    needs = ("question",)
    truth = ("words",)
    decoding = Decoding(max_tokens=40)

    def example(self, row, rng):
        return Example(prompt=row.text("question"), targets=[[row.text("question")] * int(row["words"])])


def flat(tensors):
    return torch.cat([torch.zeros(0), *(whole(tensor).detach().cpu().flatten() for tensor in tensors)])


class Spy(L.Callback):
    """Writes down what each rank saw and held at each step. `seen` reads it back."""

    def on_fit_start(self, trainer, module):
        self.vit_images = 0
        module.net.vision.vit.patch_embed.register_forward_hook(self._count)

    def _count(self, _, inputs, __):
        self.vit_images += len(inputs[0])

    def on_train_batch_end(self, trainer, module, _, step, __):
        trained = {name: weight for name, weight in module.net.named_parameters() if weight.grad is not None}
        states = [value for state in trainer.optimizers[0].state.values() for value in state.values()]
        held = [*module.net.parameters(), *(weight.grad for weight in trained.values()), *states]
        storages = [local(tensor).untyped_storage() for tensor in held]
        notes = {
            "ids": [f"{task}/{id}" for b in step.batches for task, id in zip(b.tasks, b.ids, strict=True)],
            "tokens": [(batch.tokens.tolist(), batch.targets.tolist()) for batch in step.batches],
            "target_lengths": [batch.target_lengths for batch in step.batches],
            "gradient": flat(weight.grad for weight in trained.values()),
            "weights": flat(module.net.parameters()),
            "bytes": sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values()),
            "tensor_bytes": sum(local(tensor).nbytes for tensor in held),
            "vit_images": self.vit_images,
        }
        self.vit_images = 0
        _write(trainer, f"{trainer.global_step}-{trainer.global_rank}", notes)


class Scores(L.Callback):
    """Writes down the live model's log-probabilities of the first training step's targets."""

    def on_train_end(self, trainer, module):
        batch = trainer.datamodule.training_steps()[0].to(module.device).batches[0]
        _write(trainer, f"scores-{trainer.global_rank}", (batch, module.eval().net.score(batch)))


def _write(trainer, name, notes):
    folder = Path(trainer.default_root_dir, "seen")
    folder.mkdir(exist_ok=True)
    torch.save(notes, folder / name)


def seen(run, step, rank=0):
    return torch.load(Path(run, "seen", f"{step}-{rank}"), "cpu", weights_only=False)


class Signal(L.Callback):
    """Signals one rank and its data workers, in the midst of a step or of what follows it."""

    def __init__(self, step: int, name: str = "SIGTERM", rank: int = 0, during: str = "step"):
        self.step, self.number, self.rank, self.during = step, signal.Signals[name], rank, during

    def on_sanity_check_start(self, trainer, _):
        self._send(trainer, "start", 0)

    def on_before_backward(self, trainer, *_):
        self._send(trainer, "step", trainer.global_step + 1)

    def on_validation_start(self, trainer, _):
        self._send(trainer, "loss", trainer.global_step)

    def on_validation_batch_end(self, trainer, *_, **__):
        self._send(trainer, "generation", trainer.global_step)

    def _send(self, trainer, during, step):
        if (during, step, trainer.global_rank) == (self.during, self.step, self.rank):
            # From outside, as a scheduler does it: workers obey a signal from their own rank.
            subprocess.run(f"kill -{self.number:d} -{os.getpgrp()}", shell=True, start_new_session=True)


class FullDisk(L.Callback):
    """From this step on, no file of the last rank's can grow past 20 KB."""

    def __init__(self, step: int):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        if (trainer.global_step, trainer.global_rank) == (self.step, trainer.world_size - 1):
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


class Poison(L.Callback):
    """Makes the last rank's loss infinite at these steps."""

    def __init__(self, steps: list[int]):
        self.steps = steps

    def on_train_start(self, trainer, module):
        def spoil(_, __, output):
            hit = trainer.global_step + 1 in self.steps and trainer.global_rank == trainer.world_size - 1
            return (output[0] * torch.inf, output[1]) if hit else output

        module.net.register_forward_hook(spoil)


class Clock(L.Callback):
    """Stops the clock, except that each step takes exactly a minute."""

    def setup(self, *_, **__):
        from lightning.pytorch.callbacks import timer

        self.now, timer.time = 0.0, self

    def monotonic(self):
        return self.now

    def on_before_backward(self, *_):
        self.now += 60


class Stall(L.Callback):
    def on_train_batch_end(self, *_):
        time.sleep(600)


class Noted(Recite):
    """Notes each row that it reads in a file."""

    file: str

    def example(self, row, rng):
        with Path(self.file).open("a") as file:
            print(row.index, file=file)
        return super().example(row, rng)
