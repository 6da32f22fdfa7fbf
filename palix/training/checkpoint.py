"""The checkpoint format: a folder of JSON and safetensors, which any number of ranks can write or read.

palix.json              format version, step, architecture, prompts
tokenizer.json
trained-R.safetensors   rank R's rows of the weights that train, each stored as NAME@FIRST_ROW
frozen-R.safetensors    likewise; hard links to the previous checkpoint's, as they never change
optimizer-R.safetensors
callbacks.pt            plain values, read with `weights_only`
"""

import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from palix.errors import PalixError
from palix.training.ranks import gather, rank
from palix.training.sharding import first_row, is_first_copy, local

FORMAT = 1
MANIFEST = "palix.json"


def checkpoints_in(folder: Path, kind: Literal["step", "best"] = "step") -> list[Path]:
    """The complete checkpoints, oldest first."""
    found = [path for path in folder.glob(f"{kind}-*") if re.fullmatch(rf"{kind}-\d+", path.name)]
    return sorted(found, key=lambda path: int(path.name.partition("-")[2]))


class Checkpoint:
    def __init__(self, model: str | Path) -> None:
        """`model` is a checkpoint, or a run folder, which stands for its best checkpoint or else its last."""
        path = Path(model)
        candidates = [
            path,
            *checkpoints_in(path / "checkpoints", "best")[-1:],
            *checkpoints_in(path / "checkpoints")[-1:],
        ]
        folder = next((candidate for candidate in candidates if (candidate / MANIFEST).is_file()), None)
        if folder is None:
            problem = "holds no checkpoint" if path.exists() else "does not exist"
            raise PalixError(
                f"{path} {problem}. Give a run's folder, or one of the folders in its checkpoints/."
            )
        self.folder = folder
        self.manifest = self.json(MANIFEST)
        if self.manifest.get("format") != FORMAT:
            raise PalixError(
                f"{folder} has format {self.manifest.get('format')}, and this palix reads {FORMAT}. Upgrade palix."
            )

    @property
    def step(self) -> int:
        return int(self.manifest["step"])

    def json(self, file: str) -> Any:
        try:
            return json.loads((self.folder / file).read_bytes())
        except (OSError, ValueError) as error:
            raise PalixError(f"The checkpoint {self.folder} is damaged: {file}: {error}") from None

    def callback_states(self) -> dict[str, Any]:
        return torch.load(self.folder / "callbacks.pt", "cpu", weights_only=True)

    @property
    def names(self) -> list[str]:
        return list(self._pieces)

    def __contains__(self, name: str) -> bool:
        return name in self._pieces

    def tensor(self, name: str) -> Tensor:
        pieces = [
            file.get_tensor(key) for _, key, file in sorted(self._pieces[name], key=lambda piece: piece[0])
        ]
        return torch.cat(pieces) if pieces[1:] else pieces[0]

    def merged(self, name: str) -> Tensor:
        """A weight with its low-rank adapter, if it has one, added in."""
        layer, lora = name.removesuffix(".weight"), self.manifest["lora"]
        if f"{layer}.lora_A" not in self:
            return self.tensor(name)
        update = self.tensor(f"{layer}.lora_B") @ self.tensor(f"{layer}.lora_A")
        return self.tensor(name) + update * lora["alpha"] / lora["rank"]

    @cached_property
    def _pieces(self) -> dict[str, list[tuple[int, str, Any]]]:
        pieces = defaultdict(list)
        for name in self.manifest["files"]:
            try:
                file = safe_open(self.folder / Path(name).name, "pt")
            except (OSError, SafetensorError) as error:
                raise PalixError(f"The checkpoint {self.folder} is damaged: {name}: {error}") from None
            for key in file.keys():  # noqa: SIM118
                tensor, _, row = key.rpartition("@")
                pieces[tensor].append((int(row), key, file))
        return dict(pieces)


def write_checkpoint(
    folder: Path,
    *,
    manifest: Mapping[str, Any],
    tokenizer: Mapping[str, Any],
    tensors: Mapping[str, Mapping[str, Tensor]],
    callbacks: Mapping[str, Any],
    same_frozen: Path | None,
) -> None:
    """Called by every rank. The folder appears whole or not at all."""
    draft = folder.with_name(f".{folder.name}.draft")

    def start() -> None:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        for file in same_frozen.glob("frozen-*") if same_frozen else ():
            try:
                os.link(file, draft / file.name)
            except OSError:
                shutil.copy(file, draft)

    def write_rows() -> None:
        for kind, named in tensors.items():
            rows = {
                f"{name}@{first_row(t)}": local(t.detach()).contiguous()
                for name, t in named.items()
                if is_first_copy(t)
            }
            rows = {key: value for key, value in rows.items() if value.numel()}
            if rows and not (kind == "frozen" and same_frozen):
                safetensors.torch.save_file(rows, file := draft / f"{kind}-{rank():05}.safetensors")
                file.chmod(draft.stat().st_mode & 0o666)  # safetensors ignores the umask.
                _flush(file)

    def finish() -> None:
        files = sorted(file.name for file in draft.glob("*.safetensors"))
        (draft / "tokenizer.json").write_text(json.dumps(tokenizer))
        (draft / MANIFEST).write_text(json.dumps({"format": FORMAT, **manifest, "files": files}, indent=1))
        torch.save(dict(callbacks), draft / "callbacks.pt")
        for name in ("tokenizer.json", MANIFEST, "callbacks.pt"):
            _flush(draft / name)
        draft.rename(folder)

    for action, everyone in ((start, False), (write_rows, True), (finish, False)):
        if failure := _together(action if everyone or rank() == 0 else lambda: None):
            shutil.rmtree(draft, ignore_errors=True)
            raise PalixError(f"Cannot save {folder}: {failure}. Earlier checkpoints are untouched.")


def remove_checkpoint(folder: Path) -> None:
    """Renamed first, so that a half-deleted checkpoint is never taken for a whole one."""
    doomed = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(folder.rename(doomed))


def _together(action: Callable[[], None]) -> str | None:
    """Waits for all ranks, and tells all of them if one failed."""
    failure = None
    try:
        action()
    except (OSError, SafetensorError, RuntimeError) as error:
        failure = str(error)
    return next(filter(None, gather(failure)), None)


def _flush(file: Path) -> None:
    with file.open("r+b") as opened:
        os.fsync(opened.fileno())
