"""The checkpoint format: a folder of JSON and safetensors, which any number of ranks can write or read.

palix.json              format version, step, architecture, prompts
tokenizer.json
trained-R.safetensors   rank R's rows of the weights that train, each stored as NAME@FIRST_ROW
frozen-R.safetensors    likewise; hard links to the previous checkpoint's, as they never change
optimizer-R.safetensors
callbacks.pt            plain values, read with `weights_only`

An export is read the same way. Its tensors are whole, but its backbone lies in transformers' layout, where
the projections that we stack in one tensor are pieces with names of their own.
"""

import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, Literal, NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from palix.errors import PalixError
from palix.model.config import BackboneShape
from palix.model.pretrained import transformers_names
from palix.training import hub
from palix.training.parts import Lora
from palix.training.ranks import gather, rank
from palix.training.sharding import ALL_ROWS, is_first_copy, local, my_rows

FORMAT, EXPORT_FORMAT = 1, 1
MANIFEST, TOKENIZER, CALLBACKS, BACKBONE = "palix.json", "tokenizer.json", "callbacks.pt", "backbone"
UNREADABLE = (OSError, RuntimeError, EOFError, UnpicklingError, SafetensorError)
MALFORMED = (KeyError, TypeError, ValueError)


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
        """A checkpoint, an export, its Hub id, or a run, which stands for its best checkpoint or its last."""
        path = Path(model).expanduser()
        if hub.is_hub_id(model):
            path = hub.download(str(model), marker=MANIFEST, patterns=["*.json", "*.safetensors"])
        candidates = [
            path,
            *checkpoints_in(path / "checkpoints", "best")[-1:],
            *checkpoints_in(path / "checkpoints")[-1:],
        ]
        folder = next((candidate for candidate in candidates if (candidate / MANIFEST).is_file()), None)
        if folder is None:
            problem = "holds no checkpoint" if path.exists() else "does not exist"
            if path.suffix == ".ckpt" and path.is_file():
                problem = (
                    "is Lightning's own file. After training, save with palix.load(module).export(FOLDER)"
                )
            raise DamagedCheckpoint(
                f"{path} {problem}. Give a run's folder, a folder in its checkpoints/, or an export."
            )
        self.folder = folder
        self.manifest = self.json(MANIFEST)
        with self.reading(MANIFEST):
            found, self.is_export = self.manifest["format"], self.manifest.get("kind") == "export"
        if found != (known := EXPORT_FORMAT if self.is_export else FORMAT):
            raise PalixError(f"{folder} has format {found}, and this palix reads {known}. Upgrade palix.")

    @property
    def run(self) -> Path | None:
        """The folder of the run that it lies in."""
        run = self.folder.resolve().parent.parent
        return run if (run / "recipe.yaml").exists() and not self.is_export else None

    @property
    def step(self) -> int:
        return int(self.manifest["step"])

    def json(self, file: str) -> Any:
        with self.reading(file) as path:
            return json.loads(path.read_bytes())

    def callback_states(self) -> dict[str, Any]:
        with self.reading(CALLBACKS) as path:
            return torch.load(path, "cpu", weights_only=True)

    def verify(self) -> None:
        """Raises `DamagedCheckpoint` if a file is missing or cut short."""
        self.json(TOKENIZER), self.callback_states(), self.names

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
        layer = name.removesuffix(".weight")
        if f"{layer}.lora_A" not in self:
            return self.tensor(name, rows)
        a, b = self.tensor(f"{layer}.lora_A"), self.tensor(f"{layer}.lora_B", rows)
        return Lora(**self.manifest["lora"]).merged(self.tensor(name, rows), a, b)

    @cached_property
    def _pieces(self) -> dict[str, list[Piece]]:
        pieces = defaultdict(list)
        with self.reading(MANIFEST):
            files = list(self.manifest["files"])
        for file in files:
            with self.reading(file) as path, safe_open(path, "pt") as opened:
                for key in opened.keys():  # noqa: SIM118
                    name, start = (key, "0") if self.is_export else key.rsplit("@", 1)
                    pieces[name].append(Piece(int(start), opened.get_slice(key).get_shape(), file, key))
        return (
            self._restacked(pieces) if self.is_export else {n: sorted(found) for n, found in pieces.items()}
        )

    def _restacked(self, pieces: dict[str, list[Piece]]) -> dict[str, list[Piece]]:
        """An export's pieces, with those of the backbone under our names."""
        shape = BackboneShape(**self.manifest["architecture"]["backbone"])
        for ours, theirs in transformers_names(shape).items():
            if parts := [piece for name in theirs for piece in pieces.pop(name, ())]:
                starts = accumulate((part.shape[0] for part in parts), initial=0)
                pieces[f"backbone.{ours}"] = [part._replace(start=next(starts)) for part in parts]
        return dict(pieces)

    def _read(self, piece: Piece) -> Tensor:
        # Opened anew each time: all that was read through an open file stays in the process's memory.
        with self.reading(piece.file) as path, safe_open(path, "pt") as opened:
            return opened.get_tensor(piece.key)

    @contextmanager
    def reading(self, file: str) -> Iterator[Path]:
        """The file's path, never outside the folder. What fails in making sense of it counts as damage."""
        try:
            yield self.folder / (BACKBONE if file.startswith(f"{BACKBONE}/") else "") / Path(file).name
        except (*UNREADABLE, *MALFORMED) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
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
                write_tensors(draft / f"{kind}-{rank():05}.safetensors", rows)

    def finish() -> None:
        files = sorted(file.name for file in draft.glob("*.safetensors"))
        (draft / TOKENIZER).write_text(json.dumps(tokenizer))
        (draft / MANIFEST).write_text(json.dumps({"format": FORMAT, **manifest, "files": files}, indent=1))
        write_callback_states(draft, callbacks)
        for name in (TOKENIZER, MANIFEST):
            _flush(draft / name)
        draft.rename(folder)

    for action, everyone in ((start, False), (write_rows, True), (finish, False)):
        if failure := _together(action if everyone or rank() == 0 else lambda: None):
            shutil.rmtree(draft, ignore_errors=True)
            raise PalixError(f"Cannot save {folder}: {failure}. Earlier checkpoints are untouched.")


def write_tensors(file: Path, tensors: dict[str, Tensor]) -> None:
    safetensors.torch.save_file(tensors, file, metadata={"format": "pt"})
    file.chmod(file.parent.stat().st_mode & 0o666)  # safetensors ignores the umask.
    _flush(file)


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
