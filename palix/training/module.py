"""The LightningModule: one exact optimizer step, however it is cut into ranks and micro-batches."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning as L
import torch
import xxhash
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import Tensor

from palix.data.collation import collate
from palix.data.mixture import Mixture
from palix.data.order import keyed
from palix.data.processor import Encoded, Target
from palix.data.steps import Step
from palix.errors import PalixError
from palix.model.palix import PaLIX
from palix.model.tagger import Tagger
from palix.records import END, Batch
from palix.training import sharding
from palix.training.blueprint import Blueprint
from palix.training.compiling import compile_blocks, repays_compiling
from palix.training.monitor import Monitor
from palix.training.optimizers import Optimizer, clip, total_norm
from palix.training.parts import Lora, Part, PartName, add_adapters, freeze
from palix.training.ranks import gather
from palix.training.tally import Losses
from palix.training.trainer import callbacks_of, check_precision

log = logging.getLogger(__name__)

MAX_BAD_STEPS = 10


class PaLIXModule(L.LightningModule):
    net: PaLIX | Tagger

    def __init__(
        self,
        blueprint: Blueprint,
        *,
        optimizer: Optimizer = Optimizer(),  # noqa: B008
        parts: Mapping[PartName, Part] | None = None,
        lora: Lora | None = None,
        activation_checkpointing: bool = False,
        compile: bool | None = None,
        shard_size: int | None = None,
        seed: int = 0,
    ) -> None:
        """The ViT is frozen unless `parts` unfreezes it or gives it a rate. A trainer loads the weights."""
        super().__init__()
        self.blueprint, self.optimizer, self.lora, self.seed = blueprint, optimizer, lora, seed
        self.parts = dict(parts or {})
        vision = self.parts.get("vision", Part())
        if vision.frozen is None:
            self.parts["vision"] = replace(vision, frozen=vision.lr is None and blueprint.classes is None)
        self.activation_checkpointing, self.shard_size = activation_checkpointing, shard_size
        self.compile_blocks, self.sharded = compile, False
        self.last_checkpoint: Path | None = None
        self.step_losses, self.held_out_losses = Losses(), Losses()
        self.gradient_norm, self.bad_steps = torch.zeros(()), 0

    @property
    def compute_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.trainer.precision == "bf16-mixed" else torch.float32

    def empty_net(self) -> PaLIX | Tagger:
        net = self.blueprint.empty()
        if self.lora and isinstance(net, PaLIX):
            add_adapters(net.backbone, self.lora)
        freeze(net, self.parts, self.lora)
        return net

    def setup(self, stage: str) -> None:
        check_precision(self.trainer.precision)
        if self.trainer.accumulate_grad_batches != 1:
            raise PalixError(
                "trainer.accumulate_grad_batches is not needed: data.global_batch_size sets the "
                "examples in a step, and data.micro_batch_tokens how finely it is cut."
            )

    def configure_model(self) -> None:
        if hasattr(self, "net"):
            return
        net, device = self.empty_net(), self.trainer.strategy.root_device
        if repays_compiling(self.trainer) if self.compile_blocks is None else self.compile_blocks:
            compile_blocks(net, device)
        if self.activation_checkpointing:
            sharding.recompute_activations(net)
        self.sharded = isinstance(self.trainer.strategy, ModelParallelStrategy)
        if self.sharded:
            sharding.shard(net, device, self.shard_size or self.trainer.num_devices, self.compute_dtype)
        self.blueprint.fill(net, device)
        self.net = net

    def configure_callbacks(self) -> L.Callback:
        return Monitor()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer.create(self.net, self.parts)

    def frozen_vision(self) -> str | None:
        """A hash of all that decides the ViT's output, or None if the ViT trains."""
        if not self.net.vision.frozen:
            return None
        shape = replace(self.blueprint.architecture.vision, resolution=0)
        state = xxhash.xxh3_128(
            repr((shape, self.trainer.precision, self.device.type, torch.__version__)).encode()
        )
        for tensor in self.net.vision.state_dict().values():
            state.update(sharding.local(tensor).cpu().contiguous().numpy().tobytes())
        return xxhash.xxh3_128_hexdigest("".join(gather(state.hexdigest())).encode())

    def on_train_start(self) -> None:
        self.train()
        # This stage's uses come first, and predict takes the first when nothing is asked.
        uses = Mixture.of(self.trainer).uses()
        self.blueprint = replace(self.blueprint, uses=uses | self.blueprint.uses | uses)

    def training_step(self, step: Step, *_: Any) -> Tensor:
        """Runs all micro-batches, but leaves Lightning the last backward pass, which syncs the ranks."""
        weight, progress = self._agree_on(step)
        optimizer = self.trainer.optimizers[0]
        optimizer.zero_grad()
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * self.optimizer.factor(self.global_step, progress)
        torch.manual_seed(keyed(self.seed, self.global_step, self.global_rank))

        self.token_losses: list[tuple[Batch, Tensor]] = []
        pending: Tensor | None = None
        for batch, is_real in self.in_step(step.batches):
            if pending is not None:
                with torch.autocast(self.device.type, enabled=False):
                    pending.backward()
            total, losses = self.net(batch)
            pending = total * (weight * is_real)
            if is_real:
                self.token_losses.append((batch, losses))
        assert pending is not None
        return pending

    def on_after_backward(self) -> None:
        """Only now, since reading a loss makes the host wait for a GPU."""
        self.step_losses, self.step_ids = Losses(), [id for batch, _ in self.token_losses for id in batch.ids]
        while self.token_losses:
            self.step_losses.add(*self.token_losses.pop(0))

    def optimizer_zero_grad(self, *_: Any) -> None:
        """Lightning would do it after `training_step`, and lose the earlier micro-batches."""

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        gradients = [weight.grad for weight in self.net.parameters() if weight.grad is not None]
        self.gradient_norm = total_norm(gradients)
        if not self.gradient_norm.isfinite():
            self._skip_step(optimizer)
            return
        self.bad_steps = 0
        if gradient_clip_val:
            by_value = gradient_clip_algorithm == "value"
            clip(gradients, self.gradient_norm, gradient_clip_val, by_value=by_value)

    def on_train_batch_end(self, *_: Any) -> None:
        if self.global_step == self.trainer.max_steps:
            self.trainer.should_stop = True  # Lightning then validates once more.

    def validation_step(self, step: Step, *_: Any) -> None:
        for batch, is_real in self.in_step(step.batches):
            _, losses = self.net(batch)
            if is_real:
                self.held_out_losses.add(batch, losses)

    def on_validation_epoch_start(self) -> None:
        self.held_out_losses = Losses()

    def on_validation_epoch_end(self) -> None:
        losses = Losses.merge(gather(self.held_out_losses)).by_task
        self.record({f"eval/{task}/loss": loss for task, loss in losses.items()})

    def on_validation_end(self) -> None:
        self.net.eval()  # Frees the rounded copies of frozen weights. Lightning then restores each mode.

    def record(self, values: Mapping[str, float]) -> None:
        """Hands values that all ranks agree on to callbacks and loggers, under the number of steps done."""
        if self.trainer.sanity_checking:
            return
        self.trainer.callback_metrics.update(
            {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}
        )
        for logger in self.trainer.loggers:
            logger.log_metrics(dict(values), self.global_step)

    def in_step(self, batches: Sequence[Batch]) -> list[tuple[Batch, bool]]:
        """The batches, each with True, then fillers: ranks that share shards must run equally many."""
        marked = [(batch, True) for batch in batches]
        if self.sharded and (missing := max(gather(len(batches))) - len(batches)):
            blank = Encoded("", self.blueprint.processor().stride, [END], targets=[Target([END], [True])])
            marked += [(collate([blank]).map(lambda tensor: tensor.to(self.device)), False)] * missing
        return marked

    def progress(self) -> float:
        """The share of the run that is done, by steps or by time, whichever is further on."""
        steps = Mixture.of(self.trainer).steps
        shares = [self.global_step / steps if steps else 0.0]
        for timer in callbacks_of(self.trainer, Timer):
            if (remaining := timer.time_remaining()) is not None:
                shares.append(timer.time_elapsed() / max(timer.time_elapsed() + remaining, 1e-9))
        return min(1.0, max(shares))

    def _agree_on(self, step: Step) -> tuple[float, float]:
        """Pools what the ranks drew. Gives the weight of a token's loss, and the first rank's progress."""
        tasks = [task for batch in step.batches for task in batch.tasks]
        taught = sum(len(batch.taught_places) for batch in step.batches)
        report = (step.error, taught, self.progress(), (tasks, step.notes, step.bad_rows))
        errors, tokens, progresses, draws = zip(*gather(report), strict=True)
        if error := next(filter(None, errors), None):
            raise PalixError(error)
        for drawn in draws:
            Mixture.of(self.trainer).audit.add(*drawn)
        # Ranks average their gradients, which this weight turns into the mean over the step's tokens.
        return len(tokens) / max(1, sum(tokens)), progresses[0]

    def _skip_step(self, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        ids = ", ".join(id for ids in gather(self.step_ids) for id in ids)
        message = (
            f"Step {self.global_step + 1} had a gradient that is not finite, and changed no weight. "
            f"Its examples: {ids}"
        )
        self.bad_steps += 1
        if self.bad_steps == MAX_BAD_STEPS:
            raise PalixError(f"{message}. That makes {MAX_BAD_STEPS} in a row: try a lower optimizer.lr.")
        if self.trainer.is_global_zero:
            log.warning(message)
