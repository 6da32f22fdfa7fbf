"""The export format, which `Checkpoint` reads. Every weight is stored once, whole, in float32.

README.md               the model card
palix.json              format version, architecture, preprocessing, prompts and labels
tokenizer.json
palix.safetensors       the ViT, the projector and the added tokens
backbone/               a T5 and its tokenizer, as transformers saves them
"""

import json
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch import Tensor

from palix.errors import PalixError
from palix.model.pretrained import transformers_config, transformers_names
from palix.model_card import model_card
from palix.trained import Trained
from palix.training.checkpoint import BACKBONE, EXPORT_FORMAT, MANIFEST, TOKENIZER, write_tensors

SHARD_BYTES = 2 * 10**9
"""No more than this, or one tensor, is in memory at a time."""


def export(model: Trained, folder: str | Path) -> Path:
    """The folder appears whole or not at all, and never takes another's place."""
    target = Path(folder).expanduser().resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.draft") if target.name else target
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir()) or target == Path.cwd()):
            raise PalixError(f"{folder} is in use, and an export replaces nothing. Name a new folder.")
        (draft / BACKBONE).mkdir(parents=True)
        try:
            _write(model, draft)
            draft.replace(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    except (OSError, SafetensorError) as error:
        raise PalixError(f"Cannot write {folder}: {getattr(error, 'strerror', None) or error}.") from None
    return target


def _write(model: Trained, folder: Path) -> None:
    blueprint = model.blueprint.portable()
    architecture, net = blueprint.architecture, blueprint.empty_model()
    sizes = {name: tensor.shape for name, tensor in net.state_dict().items()}
    theirs = {f"backbone.{ours}": parts for ours, parts in transformers_names(architecture.backbone).items()}

    def weight(name: str) -> Tensor:
        return blueprint.weights(name, sizes[name]).detach().cpu().float()

    own = ((name, weight(name)) for name in sizes if name not in theirs)
    files = [*_write_shards(folder, "palix", own).values()]
    unstacked = (
        pair
        for name, parts in theirs.items()
        for pair in zip(parts, weight(name).chunk(len(parts)), strict=True)
    )
    places = _write_shards(folder / BACKBONE, "model", unstacked)
    if len(set(places.values())) > 1:
        index = {"metadata": {"total_size": 4 * sum(sizes[n].numel() for n in theirs)}, "weight_map": places}
        _write_json(folder / BACKBONE / "model.safetensors.index.json", index)
    files += [f"{BACKBONE}/{file}" for file in places.values()]
    _write_json(
        folder / BACKBONE / "config.json", transformers_config(architecture.backbone, architecture.dropout)
    )
    blueprint.tokenizer.save_for_transformers(folder / BACKBONE)

    (folder / TOKENIZER).write_text(json.dumps(blueprint.tokenizer.state()))
    manifest = {
        "step": model.step,
        **blueprint.manifest(),
        "scores": model.scores,
        "files": sorted(set(files)),
    }
    _write_json(folder / MANIFEST, {"kind": "export", "format": EXPORT_FORMAT, **manifest})
    parameters = sum(parameter.numel() for parameter in net.parameters())
    card = model_card(Trained(blueprint, model.step, model.scores), parameters)
    (folder / "README.md").write_text(card, encoding="utf-8")


def _write_shards(folder: Path, stem: str, tensors: Iterable[tuple[str, Tensor]]) -> dict[str, str]:
    """Gives each tensor's file. Those are named as transformers names them, once their number is known."""
    contents: list[list[str]] = []
    for shard in _shards(tensors):
        write_tensors(folder / f"{stem}-{len(contents)}", shard)
        contents.append(list(shard))
        shard.clear()
    places: dict[str, str] = {}
    for number, names in enumerate(contents):
        file = stem + f"-{number + 1:05}-of-{len(contents):05}" * (len(contents) > 1) + ".safetensors"
        (folder / f"{stem}-{number}").rename(folder / file)
        places |= dict.fromkeys(names, file)
    return places


def _shards(tensors: Iterable[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    size = 0
    for name, tensor in tensors:
        if shard and size + tensor.nbytes > SHARD_BYTES:
            yield shard
            shard, size = {}, 0
        shard[name], size = tensor.contiguous(), size + tensor.nbytes
    yield shard


def _write_json(file: Path, values: dict[str, Any]) -> None:
    file.write_text(json.dumps(values, indent=1) + "\n")
