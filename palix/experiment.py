"""A recipe's values as objects: the data, the module and the trainer. No weights load here."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import lightning as L
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger
from pydantic import PositiveInt

from palix.building import check_keys, construct, convert
from palix.data.mixture import Mixture
from palix.data.task import Task
from palix.errors import PalixError
from palix.hardware import has_bfloat16
from palix.model.config import ModelConfig
from palix.training import Blueprint, Lora, Optimizer, PaLIXModule, Part
from palix.training.checkpoint import Checkpoint
from palix.training.parts import PartName
from palix.training.progress import Progress
from palix.training.saving import Saving
from palix.training.trainer import create_trainer

OURS_TO_SET = {
    "callbacks": "callbacks",
    "default_root_dir": "run_dir",
    "enable_checkpointing": "checkpoint",
    "check_val_every_n_epoch": "trainer.val_check_interval",
    "fast_dev_run": "trainer.max_steps=1",
    "max_epochs": "trainer.max_steps or trainer.max_time",
}
"""Trainer arguments that a recipe gives in another way."""


@dataclass(kw_only=True)
class Experiment:
    """The top-level keys of a recipe."""

    model: ModelConfig | None = None
    data: dict[str, Any]
    run_dir: str | None = None
    data_dir: str | None = None
    seed: int = 0
    init_from: str | None = None
    trains: Literal["model", "vision"] = "model"
    optimizer: Optimizer = field(default_factory=Optimizer)
    parts: dict[PartName, Part] = field(default_factory=dict)
    lora: Lora | None = None
    activation_checkpointing: bool = False
    compile: bool | None = None
    shard_size: int | None = None
    checkpoint: Saving = field(default_factory=Saving)
    callbacks: dict[str, Any] = field(default_factory=dict)
    trainer: dict[str, Any] = field(default_factory=dict)
    is_fallback: bool = False
    """Whether `model` is only a shipped default."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Experiment":
        model = values.get("model")
        if is_fallback := isinstance(model, dict) and "fallback" in model:
            values = {**values, "model": {k: v for k, v in values["model"].items() if k != "fallback"}}
        return construct(cls, values, "", is_fallback=is_fallback)

    def __post_init__(self) -> None:
        for name, instead in OURS_TO_SET.items():
            if self.trainer.get(name) is not None:
                raise PalixError(f"trainer.{name} is not used in a recipe. Use {instead}.")
        check_keys(self.trainer, inspect.signature(L.Trainer).parameters, "trainer.")
        for name, callback in self.callbacks.items():
            if not isinstance(callback, L.Callback | None):
                raise PalixError(f"callbacks.{name} needs a _target_ that is a Lightning callback.")
        self.trainer = {name: value for name, value in self.trainer.items() if value is not None}
        self.trainer["max_steps"] = convert(self.trainer.get("max_steps", -1), int, "trainer.max_steps")
        for name in self.trainer.keys() & {"log_every_n_steps", "val_check_interval"}:
            kind = PositiveInt if name == "log_every_n_steps" else PositiveInt | str | dict[str, int]
            self.trainer[name] = convert(self.trainer[name], kind, f"trainer.{name}")
        limit = self.trainer.get("max_time", {})
        if not isinstance(limit, dict) and not re.fullmatch(r"\d+:\d+:\d+:\d+", str(limit)):
            raise PalixError(
                f"trainer.max_time is {limit!r}. Write days:hours:minutes:seconds, as in 00:00:10:00."
            )

    @property
    def steps(self) -> int | None:
        return self.trainer["max_steps"] if self.trainer["max_steps"] > 0 else None

    @cached_property
    def mixture(self) -> Mixture:
        options = {name: value for name, value in self.data.items() if name not in ("train", "eval")}
        return construct(
            Mixture, options, "data", train=self._tasks("train"), eval=self._tasks("eval"), seed=self.seed
        )

    def _tasks(self, role: str) -> dict[str, Task]:
        named = self.data.get(role) or {}
        if not isinstance(named, dict):
            raise PalixError(
                f"data.{role} holds tasks by name, as in `{role}: {{products: {{_target_: ...}}}}`."
            )
        for name, task in named.items():
            if not isinstance(task, Task | None):
                raise PalixError(
                    f"data.{role}.{name} needs a _target_, such as palix.datamodules.Captioning."
                )
            if task is not None and task.batch_size != Task.batch_size:
                raise PalixError(
                    f"data.{role}.{name}.batch_size is not used here. Use data.global_batch_size."
                )
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise PalixError(
                    f"data.{role}.{name}: a task's name becomes a file's, so use letters, digits, _ and -."
                )
        return {name: task for name, task in named.items() if task is not None}

    def blueprint(self) -> Blueprint:
        if self.init_from and self.trains == "model" and (self.model is None or self.is_fallback):
            earlier = Blueprint.from_checkpoint(Checkpoint(self.init_from))
            if earlier.classes is None:  # Else it is a ViT alone, which needs a model around it.
                return earlier.adjusted(self.model, self.seed)
        if self.model is None:
            raise PalixError("This recipe names no model. Add one, as in model=small.")
        blueprint = Blueprint.from_config(self.model, seed=self.seed, init_from=self.init_from)
        if self.trains == "model":
            return blueprint
        self.mixture.prepare(blueprint.processor(), self.steps)
        tasks = {**self.mixture.train, **{f"eval.{name}": task for name, task in self.mixture.eval.items()}}
        if wrong := [name for name, task in tasks.items() if not hasattr(task, "classes")]:
            raise PalixError(
                f"With trains=vision every task must be a palix.datamodules.ImageTags, and {wrong[0]} is not."
            )
        return replace(blueprint, classes=sorted({name for task in tasks.values() for name in task.classes}))  # type: ignore[attr-defined]

    def module(self, blueprint: Blueprint) -> PaLIXModule:
        return PaLIXModule(
            blueprint,
            optimizer=self.optimizer,
            parts=self.parts,
            lora=self.lora,
            activation_checkpointing=self.activation_checkpointing,
            compile=self.compile,
            shard_size=self.shard_size,
            seed=self.seed,
        )

    def make_trainer(
        self, folder: Path, loggers: Sequence[Logger], callbacks: Sequence[L.Callback]
    ) -> L.Trainer:
        options = dict(self.trainer)
        on_gpu = torch.cuda.is_available() and options.get("accelerator", "auto") != "cpu"
        options.setdefault("accelerator", "cuda" if on_gpu else "cpu")
        if options.get("precision", "auto") == "auto":
            options["precision"] = "bf16-mixed" if has_bfloat16("cuda" if on_gpu else "cpu") else "32-true"
        if "val_check_interval" in options:
            options["check_val_every_n_epoch"] = None
        if not self.mixture.eval:
            options["limit_val_batches"] = 0
        named = options.pop("logger", [])
        theirs = named if isinstance(named, list) else [] if isinstance(named, bool) else [named]
        if not all(isinstance(logger, Logger) for logger in theirs):
            raise PalixError("trainer.logger needs a _target_, such as lightning.pytorch.loggers.CSVLogger.")
        shown = convert(options.pop("enable_progress_bar", True), bool, "trainer.enable_progress_bar")
        try:
            return create_trainer(
                **options,
                max_epochs=-1,
                logger=[*loggers, *theirs] or False,
                callbacks=[*callbacks, *filter(None, self.callbacks.values()), *[Progress()] * shown],
                default_root_dir=folder,
                enable_checkpointing=False,
                enable_progress_bar=shown,
            )
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise PalixError(f"trainer: {error}") from None
