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
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, Literal, NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from palix.errors import PalixError
from palix.training.ranks import gather, rank
from palix.training.sharding import ALL_ROWS, is_first_copy, local, my_rows

FORMAT = 1
MANIFEST, CALLBACKS = "palix.json", "callbacks.pt"


class DamagedCheckpoint(PalixError):
    """One of its files is missing or cannot be read."""


class Piece(NamedTuple):
    """The rows of a tensor that one rank wrote."""

    start: int
    shape: list[int]
    file: str
    key: str

    @property
    def rows(self) -> range:
        return range(self.start, self.start + self.shape[0])


def checkpoints_in(folder: Path, kind: Literal["step", "best"] = "step") -> list[Path]:
    """The complete checkpoints, oldest first."""
    found = [path for path in folder.glob(f"{kind}-*") if re.fullmatch(rf"{kind}-\d+", path.name)]
    return sorted(found, key=step_of)


def step_of(folder: Path) -> int:
    return int(folder.name.partition("-")[2])


class Checkpoint:
    def __init__(self, model: str | Path) -> None:
        """`model` is a checkpoint, or a run folder, which stands for its best one or else its last."""
        path = Path(model)
        candidates = [
            path,
            *checkpoints_in(path / "checkpoints", "best")[-1:],
            *checkpoints_in(path / "checkpoints")[-1:],
        ]
        folder = next((candidate for candidate in candidates if (candidate / MANIFEST).is_file()), None)
        if folder is None:
            problem = "holds no checkpoint" if path.exists() else "does not exist"
            raise DamagedCheckpoint(
                f"{path} {problem}. Give a run's folder, or one of the folders in its checkpoints/."
            )
        self.folder = folder
        self.manifest = self.json(MANIFEST)
        if self.manifest.get("format") != FORMAT:
            raise PalixError(
                f"{folder} has format {self.manifest.get('format')}, and this palix reads {FORMAT}. "
                "Upgrade palix."
            )

    @property
    def step(self) -> int:
        return int(self.manifest["step"])

    def json(self, file: str) -> Any:
        with self._reading(file) as path:
            return json.loads(path.read_bytes())

    def callback_states(self) -> dict[str, Any]:
        with self._reading(CALLBACKS) as path:
            return torch.load(path, "cpu", weights_only=True)

    def verify(self) -> None:
        """Raises `DamagedCheckpoint` if a file is missing or cut short."""
        self.json("tokenizer.json"), self.callback_states(), self.names

    @property
    def names(self) -> list[str]:
        return list(self._pieces)

    def __contains__(self, name: str) -> bool:
        return name in self._pieces

    def shape(self, name: str) -> torch.Size:
        last = self._pieces[name][-1]
        return torch.Size([last.rows.stop, *last.shape[1:]] if last.shape else [])

    def tensor(self, name: str, rows: slice = ALL_ROWS) -> Tensor:
        """Only the files that hold these rows are read."""
        shape, pieces = self.shape(name), self._pieces[name]
        if not shape:
            return self._read(pieces[0]).clone()
        start, stop, _ = rows.indices(shape[0])
        parts = [
            self._read(piece)[max(0, start - piece.rows.start) : stop - piece.rows.start]
            for piece in pieces
            if piece.rows.start < stop and start < piece.rows.stop
        ]
        return torch.cat(parts) if parts else torch.empty(0, *shape[1:])

    def merged(self, name: str, rows: slice = ALL_ROWS) -> Tensor:
        """A weight with its low-rank adapter, if it has one, added in."""
        layer, lora = name.removesuffix(".weight"), self.manifest["lora"]
        if f"{layer}.lora_A" not in self:
            return self.tensor(name, rows)
        update = self.tensor(f"{layer}.lora_B", rows) @ self.tensor(f"{layer}.lora_A")
        return self.tensor(name, rows) + update * lora["alpha"] / lora["rank"]

    @cached_property
    def _pieces(self) -> dict[str, list[Piece]]:
        pieces = defaultdict(list)
        for file in self.manifest["files"]:
            with self._reading(file) as path, safe_open(path, "pt") as opened:
                for key in opened.keys():  # noqa: SIM118
                    name, _, start = key.rpartition("@")
                    pieces[name].append(Piece(int(start), opened.get_slice(key).get_shape(), file, key))
        return {name: sorted(found) for name, found in pieces.items()}

    def _read(self, piece: Piece) -> Tensor:
        # Opened anew each time: all that was read through an open file stays in the process's memory.
        with self._reading(piece.file) as path, safe_open(path, "pt") as opened:
            return opened.get_tensor(piece.key)

    @contextmanager
    def _reading(self, file: str) -> Iterator[Path]:
        try:
            yield self.folder / Path(file).name
        except (OSError, ValueError, RuntimeError, EOFError, UnpicklingError, SafetensorError) as error:
            reason = str(error).partition("\n")[0]
            raise DamagedCheckpoint(f"The checkpoint {self.folder} is damaged: {file}: {reason}") from None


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
    draft = _draft_of(folder)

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
                f"{name}@{my_rows(t).start}": local(t.detach()).contiguous()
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
        write_callback_states(draft, callbacks)
        for name in ("tokenizer.json", MANIFEST):
            _flush(draft / name)
        draft.rename(folder)

    for action, everyone in ((start, False), (write_rows, True), (finish, False)):
        if failure := _together(action if everyone or rank() == 0 else lambda: None):
            shutil.rmtree(draft, ignore_errors=True)
            raise PalixError(f"Cannot save {folder}: {failure}. Earlier checkpoints are untouched.")


def write_callback_states(folder: Path, states: Mapping[str, Any]) -> None:
    draft = _draft_of(folder / CALLBACKS)
    with draft.open("wb") as file:
        torch.save(dict(states), file)
    _flush(draft)
    draft.replace(folder / CALLBACKS)


def remove_drafts(folder: Path) -> None:
    """What a run left behind that was killed as it wrote or removed a checkpoint."""
    for draft in folder.glob(".*.draft"):
        shutil.rmtree(draft, ignore_errors=True)


def remove_checkpoint(folder: Path) -> None:
    """Renamed first, so that a half-deleted checkpoint is never taken for a whole one."""
    doomed = _draft_of(folder)
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(folder.rename(doomed))


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")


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
