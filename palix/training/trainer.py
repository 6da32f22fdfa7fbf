"""Lightning's Trainer, fitted to the launcher. All that reaches into Lightning's internals is here."""

import os
from typing import Any, TypeVar

import lightning as L
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.strategies import ModelParallelStrategy

from palix.building import convert
from palix.errors import PalixError

C = TypeVar("C")


def create_trainer(**options: Any) -> L.Trainer:
    """Takes Lightning's arguments, among which `strategy="fsdp"` means FSDP2."""
    # Lightning would quietly swap float16 for bfloat16 on a CPU.
    check_precision(options.get("precision", "32-true"))
    if layout := launched_layout():
        options["num_nodes"], options["devices"] = layout
    elif SLURMEnvironment.detect():  # A job of one task, so the other processes are Lightning's to start.
        options.setdefault("plugins", [LightningEnvironment()])
    if options.get("strategy") == "fsdp":
        # All are data-parallel. Lightning's default would make the processes of a node tensor-parallel.
        processes = devices_per_node(options) * options.get("num_nodes", 1)
        options["strategy"] = ModelParallelStrategy(data_parallel_size=processes, tensor_parallel_size=1)
        options["inference_mode"] = False  # Weights gathered in that mode cannot be trained afterwards.
    trainer = L.Trainer(**options)
    if trainer.world_size > 1 and not isinstance(options.get("val_check_interval", 1), int | float):
        raise PalixError(
            "trainer.val_check_interval must be a number of steps when there are several processes: "
            "by their own clocks, they would not start to validate together."
        )
    # Lightning's handlers would swallow SIGTERM, and hang the other ranks when only one receives it.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def check_precision(precision: str | int) -> None:
    if str(precision) not in ("32", "32-true", "bf16", "bf16-mixed"):
        raise PalixError(
            f"trainer.precision={precision} is not supported: T5's activations overflow float16, and "
            "updates vanish in 16-bit weights. Use bf16-mixed or 32-true."
        )


def launched_layout() -> tuple[int, int] | None:
    """Nodes and processes on each, if torchrun or srun started this process."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        per_node = int(os.environ["LOCAL_WORLD_SIZE"])
        return int(os.environ["WORLD_SIZE"]) // per_node, per_node
    if SLURMEnvironment.detect() and (tasks := int(os.environ["SLURM_NTASKS"])) > 1:
        nodes = int(os.environ["SLURM_NNODES"])
        return nodes, tasks // nodes
    return None


def devices_per_node(options: dict[str, Any]) -> int:
    devices = options.get("devices", "auto")
    if devices in ("auto", -1):
        return 1 if options.get("accelerator") == "cpu" else max(1, torch.cuda.device_count())
    return len(devices) if isinstance(devices, list) else convert(devices, int, "trainer.devices")


def callbacks_of(trainer: L.Trainer, kind: type[C]) -> list[C]:
    return [callback for callback in trainer.callbacks if isinstance(callback, kind)]  # type: ignore[attr-defined]


def start_at(trainer: L.Trainer, step: int) -> None:
    """Sets the counters behind `global_step`, logging and the validation interval. Data has no state."""
    loop = trainer.fit_loop.epoch_loop
    loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
    loop.batch_progress.total.ready = loop.batch_progress.total.completed = step
    loop._batches_that_stepped = step


def validate_now(trainer: L.Trainer) -> None:
    """Validates as part of `fit`, so that callbacks which act on the scores see it as any other."""
    stage, trainer.validating = trainer.state.stage, True
    trainer.fit_loop.epoch_loop.val_loop.run()
    trainer.state.stage = stage
