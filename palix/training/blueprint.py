"""Everything that says which model this is, short of holding its weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor, nn
from typing_extensions import TypedDict

from palix.data.processor import SEPARATOR, Processor
from palix.errors import PalixError
from palix.hardware import keep_freed_memory
from palix.model.config import Architecture, BackboneShape, ModelConfig, VisionShape
from palix.model.empty import empty_parameters
from palix.model.initial import InitialWeights, seeded_noise
from palix.model.palix import PaLIX
from palix.model.pretrained import PretrainedT5
from palix.model.tagger import Tagger
from palix.model.vision import describe_vit
from palix.tokenizer import Tokenizer
from palix.training.checkpoint import MANIFEST, TOKENIZER, Checkpoint, DamagedCheckpoint
from palix.training.hub import is_hub_id
from palix.training.parts import stored_name
from palix.training.portable import portable
from palix.training.sharding import ALL_ROWS, local, my_rows


class Usage(TypedDict, total=False):
    """All that is read of a saved use. It becomes a task's options, where a `_target_` would run code."""

    prompt: str
    lang: str
    frames: int
    max_resolution: int | None
    with_ocr: bool
    decoding: dict[str, bool | int | float]
    evaluation: str
    labels: list[str]
    max_labels: int


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    architecture: Architecture
    tokenizer: Tokenizer
    weights: Callable[[str, torch.Size], Tensor]
    """Gives a whole tensor by its name and size."""
    uses: dict[str, dict[str, Any]] = field(default_factory=dict)
    """How the model was taught to caption, answer, detect and so on."""
    classes: Sequence[str] | None = None
    """Set for the vision encoder's own pretraining, which has no backbone."""
    bases: dict[str, str] = field(default_factory=dict)
    """The Hub models that `vision` and `backbone` started from, where they did."""
    seed: int = 0

    @classmethod
    def from_config(
        cls, config: ModelConfig, *, seed: int = 0, init_from: str | Path | None = None
    ) -> Blueprint:
        checkpoint = None if init_from is None else Checkpoint(init_from)
        earlier = cls.from_checkpoint(checkpoint) if checkpoint else None
        shape, tokenizer = _backbone(config, earlier)
        architecture = Architecture(
            vision=_vision(config, earlier if checkpoint and checkpoint.is_export else None),
            backbone=shape,
            added_tokens=tokenizer.size - shape.vocabulary,
            dropout=config.backbone.dropout,
        )
        weights = InitialWeights(config, architecture, seed)
        names = {"vision": config.vision.pretrained and config.vision.name, "backbone": config.backbone.name}
        bases = {part: name for part, name in names.items() if name and is_hub_id(name)}
        fresh = cls(architecture=architecture, tokenizer=tokenizer, weights=weights, bases=bases, seed=seed)
        return fresh._continuing(earlier, checkpoint, config) if earlier and checkpoint else fresh

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, *, merge_adapters: bool = True) -> Blueprint:
        with checkpoint.reading(TOKENIZER):
            tokenizer = Tokenizer(**checkpoint.json(TOKENIZER))
        with checkpoint.reading(MANIFEST):
            manifest = checkpoint.manifest
            blueprint = cls(
                architecture=TypeAdapter(Architecture).validate_python(manifest["architecture"]),
                tokenizer=tokenizer,
                weights=StoredWeights(checkpoint, merge_adapters),
                uses=TypeAdapter(dict[str, Usage]).validate_python(manifest["uses"]),  # type: ignore[arg-type]
                classes=TypeAdapter(list[str] | None).validate_python(manifest["classes"]),
                bases=TypeAdapter(dict[str, str]).validate_python(manifest.get("bases", {})),
            )
        return blueprint.portable() if checkpoint.is_export else blueprint

    def portable(self) -> Blueprint:
        vision = portable(self.architecture.vision)
        return replace(self, architecture=replace(self.architecture, vision=vision))

    def at_resolution(self, resolution: int) -> Blueprint:
        vision = replace(self.architecture.vision, resolution=resolution)
        return replace(self, architecture=replace(self.architecture, vision=vision))

    def adjusted(self, config: ModelConfig | None, seed: int) -> Blueprint:
        """For a new stage of the same model. Of `config`, only what has no weights counts."""
        vision = _resized(self.architecture.vision, config, self.architecture.vision)
        dropout = config.backbone.dropout if config else 0.0
        return replace(
            self, architecture=replace(self.architecture, vision=vision, dropout=dropout), seed=seed
        )

    def manifest(self) -> dict[str, Any]:
        architecture = asdict(self.architecture)
        return {"architecture": architecture, "uses": self.uses, "classes": self.classes, "bases": self.bases}

    def processor(self) -> Processor:
        vision = self.architecture.vision
        return Processor(
            tokenizer=self.tokenizer,
            resolution=vision.resolution,
            stride=vision.patch * vision.pool,
            feature_bytes=2 * vision.width,
        )

    def empty(self) -> PaLIX | Tagger:
        """The network with its parameters on the meta device."""
        with empty_parameters():
            if self.classes is None:
                return PaLIX(self.architecture)
            classes = [self.tokenizer.encode(name) for name in self.classes]
            return Tagger(self.architecture, classes, *self.tokenizer.encode(SEPARATOR))

    def fill(self, net: nn.Module, device: torch.device) -> None:
        """Gives an empty network, sharded or not, its weights, one tensor at a time."""
        buffers = dict(net.named_buffers())
        net.to_empty(device=device)
        for name, buffer in net.named_buffers():
            buffer.copy_(buffers[name])
        for name, tensor in net.state_dict(keep_vars=True).items():
            local(tensor.detach()).copy_(self._weight(stored_name(name), tensor.shape, my_rows(tensor)))
        if device.type == "cpu":
            keep_freed_memory()

    def empty_model(self) -> PaLIX:
        net = self.empty()
        if not isinstance(net, PaLIX):
            raise PalixError("This run trained only a vision encoder. Give it to a later stage as init_from.")
        return net

    def build(self, device: torch.device | str = "cpu") -> PaLIX:
        """The whole model on one device, ready to answer."""
        net = self.empty_model()
        self.fill(net, torch.device(device))
        return net.eval()

    def _weight(self, name: str, size: torch.Size, rows: slice) -> Tensor:
        resumed = isinstance(self.weights, StoredWeights) and not self.weights.merge_adapters
        if ".lora_" in name and not resumed:
            return (seeded_noise(self.seed, name, size) * size[1] ** -0.5 * name.endswith("A"))[rows]
        if isinstance(self.weights, StoredWeights):
            return self.weights(name, size, rows)
        return _rows_of(self.weights(name, size), name, size, rows)

    def _continuing(self, earlier: Blueprint, checkpoint: Checkpoint, config: ModelConfig) -> Blueprint:
        """An earlier stage's weights where it has them. Resolution and pooling carry over unless set."""
        before, now = earlier.architecture, self.architecture
        compared = {"vision": lambda a: portable(a.vision).identity}
        if earlier.classes is None:
            compared |= {"backbone": lambda a: a.backbone, "image_codes": lambda a: a.added_tokens}
        if differing := [key for key, view in compared.items() if view(before) != view(now)]:
            remedy = "Add model=null to train on with its own."
            if earlier.classes is not None:
                remedy = "Name the model in that run's recipe.yaml, as in model=small."
            raise PalixError(
                f"init_from: {checkpoint.folder} differs from this recipe in model.{differing[0]}. {remedy}"
            )
        vision = _resized(now.vision, config, before.vision)
        kept = ["vision", "backbone"] if earlier.classes is None else ["vision"]
        bases = {part: (earlier if part in kept else self).bases.get(part) for part in ("vision", "backbone")}
        return replace(
            self,
            bases={part: name for part, name in bases.items() if name},
            architecture=replace(now, vision=vision),
            tokenizer=earlier.tokenizer if earlier.classes is None else self.tokenizer,
            weights=StoredWeights(checkpoint, merge_adapters=True, otherwise=self.weights),
            uses=earlier.uses,
        )


@dataclass
class StoredWeights:
    checkpoint: Checkpoint
    merge_adapters: bool
    otherwise: Callable[[str, torch.Size], Tensor] | None = None

    def __call__(self, name: str, size: torch.Size, rows: slice = ALL_ROWS) -> Tensor:
        # A new stage may have other classes, so it starts a new head for them.
        if self.otherwise and (name not in self.checkpoint or name.startswith("tags.")):
            return _rows_of(self.otherwise(name, size), name, size, rows)
        if name not in self.checkpoint:
            raise DamagedCheckpoint(f"The checkpoint {self.checkpoint.folder} is damaged: it lacks {name}.")
        _check_shape(name, self.checkpoint.shape(name), size)
        return (self.checkpoint.merged if self.merge_adapters else self.checkpoint.tensor)(name, rows)


def _rows_of(weight: Tensor, name: str, size: torch.Size, rows: slice) -> Tensor:
    _check_shape(name, weight.shape, size)
    return weight[rows] if size else weight


def _check_shape(name: str, stored: torch.Size, wanted: torch.Size) -> None:
    if stored != wanted:
        raise PalixError(f"The stored {name} has the shape {list(stored)}, not {list(wanted)}.")


def _resized(vision: VisionShape, config: ModelConfig | None, before: VisionShape) -> VisionShape:
    resolution, pool = (config.vision.resolution, config.vision.pool) if config else (None, None)
    return replace(vision, resolution=resolution or before.resolution, pool=pool or before.pool)


def _vision(config: ModelConfig, earlier: Blueprint | None) -> VisionShape:
    """Here and for the backbone, an earlier stage knows all that the Hub would say, and spares asking."""
    if earlier and config.vision.name == earlier.bases.get("vision") and not config.vision.options:
        return earlier.architecture.vision
    return describe_vit(config.vision)


def _backbone(config: ModelConfig, earlier: Blueprint | None) -> tuple[BackboneShape, Tokenizer]:
    backbone = config.backbone
    if (
        earlier
        and earlier.classes is None
        and backbone.name
        and backbone.name == earlier.bases.get("backbone")
    ):
        pieces, shape = earlier.tokenizer.pieces, earlier.architecture.backbone
        return shape, Tokenizer(pieces, rows=shape.vocabulary, image_codes=config.image_codes)
    shape = backbone.shape or PretrainedT5(str(backbone.name)).shape
    if name := backbone.tokenizer or backbone.name:
        try:
            tokenizer = Tokenizer.pretrained(name, rows=shape.vocabulary, image_codes=config.image_codes)
        except OSError as error:
            reason = str(error).partition("\n")[0]
            raise PalixError(f"model.backbone.tokenizer: cannot get that of {name!r}. {reason}") from None
    else:
        tokenizer = Tokenizer.builtin(rows=shape.vocabulary, image_codes=config.image_codes)
    return replace(shape, vocabulary=tokenizer.rows), tokenizer
