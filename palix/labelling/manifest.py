"""A manifest that appears whole or not at all, and the journal from which a stopped run goes on.

The journal's first line holds the settings, and each later line a batch: its inputs' numbers and its rows.
A line counts once its newline is on disk, so a kill at any moment costs only the batch in hand.
"""

import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock, Timeout
from PIL import Image, UnidentifiedImageError

from palix.data.files import Remote, fetched
from palix.data.images import open_image
from palix.data.rows import MEDIA
from palix.errors import PalixError
from palix.labelling.base import Fields

FORMAT = 1


class Manifest:
    def __init__(self, path: Path, settings: Fields) -> None:
        if path.suffix != ".jsonl":
            raise PalixError(f"--out: {path} must end in .jsonl, so that tasks know how to read it.")
        self.folder = path.expanduser().parent.resolve()
        self.path = self.folder / path.name
        self.journal = self.path.with_suffix(".annotate.partial")
        self.record = self.path.with_suffix(".annotate.json")
        self.pictures = self.path.with_suffix(".images")
        self.settings: Fields = json.loads(json.dumps({"format": FORMAT, **settings}))
        self.done: set[int] = set()
        """The inputs whose rows are safe on disk."""
        self.rows = self.empty = 0

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Keeps other processes out, and picks up what an earlier run left."""
        lock = self.folder / f".{self.path.name}.lock"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(lock, timeout=0):
                self._recover()
                yield
            lock.unlink(missing_ok=True)  # Safe only now, when there is nothing left for anyone to write.
        except Timeout:
            raise PalixError(f"Another process is writing {self.path}. Wait, or change --out.") from None
        except OSError as error:
            raise PalixError(f"Cannot make {self.path}: {error}. Put that right, and run again.") from None

    def add(self, labelled: dict[int, list[Fields]]) -> None:
        """Saves the rows of these inputs."""
        if not self.journal.exists():
            self._write(self.journal, [_line(self.settings)])
        batch = {index: [self._with_paths(row) for row in rows] for index, rows in labelled.items()}
        with self.journal.open("ab") as file:
            file.write(_line(batch))
            file.flush()
            os.fsync(file.fileno())
        self._count(batch)

    def finish(self, skipped: Sequence[str]) -> None:
        if self.path.exists():
            raise PalixError(f"{self.path} appeared during the run. Move it away, and run again.")
        counts = {"inputs": len(self.done), "empty": self.empty, "rows": self.rows, "skipped": skipped}
        self._write(self.record, [_line({"settings": self.settings, **counts}, indent=2)])
        with self.journal.open("rb") as file:
            batches = map(json.loads, islice(file, 1, None))
            self._write(self.path, (_line(row) for each in batches for rows in each.values() for row in rows))
        self.journal.unlink()

    def _recover(self) -> None:
        recorded = _settings_in(self.record)
        if self.path.exists():
            if recorded is None:
                raise PalixError(f"{self.path} exists, and is never overwritten. Choose another --out.")
            self._check(recorded, self.path)
            self.journal.unlink(missing_ok=True)
        elif self.journal.exists():
            self._replay()
        elif recorded is None and (taken := [path for path in (self.record, self.pictures) if path.exists()]):
            raise PalixError(f"{taken[0]} is in the way. Move it, or choose another --out.")

    def _replay(self) -> None:
        with self.journal.open("rb+") as file:
            try:
                self._check(json.loads(file.readline()), self.journal)
                whole = file.tell()
                while (line := file.readline()).endswith(b"\n"):
                    self._count(json.loads(line))
                    whole = file.tell()
            except (ValueError, AttributeError, TypeError):
                raise PalixError(f"{self.journal} is damaged. Delete it to start again.") from None
            file.truncate(whole)

    def _check(self, theirs: Fields, file: Path) -> None:
        changes = [
            "other inputs" if name == "inputs" else f"{name} {theirs.get(name)!r:.80}, not {value!r:.80}"
            for name, value in self.settings.items()
            if theirs.get(name) != value
        ]
        if changes:
            raise PalixError(
                f"{file} was made with {'; '.join(changes[:3])}. "
                "Give the same command as before, choose another --out, or delete that file to start again."
            )

    def _count(self, batch: dict[Any, list[Fields]]) -> None:
        self.done.update(map(int, batch))
        self.rows += sum(map(len, batch.values()))
        self.empty += sum(not rows for rows in batch.values())

    def _with_paths(self, row: Fields) -> Fields:
        return row | {name: self._path_of(row[name]) for name in (*MEDIA, "page") if name in row}

    def _path_of(self, picture: Any) -> Any:
        """Relative to the manifest. A picture that has no file of its own is given one."""
        if isinstance(picture, list):
            return list(map(self._path_of, picture))
        if isinstance(picture, Remote):
            return str(picture)
        picture = fetched(picture)
        if isinstance(picture, Image.Image):
            open_image(picture).save(buffer := io.BytesIO(), "PNG")
            picture = buffer.getvalue()
        if isinstance(picture, bytes):
            # Named by content, so that no run can change the picture of another's row.
            content, picture = (
                picture,
                self.pictures / (xxhash.xxh3_128_hexdigest(picture) + _suffix(picture)),
            )
            if not picture.exists():
                self.pictures.mkdir(exist_ok=True)
                self._write(picture, [content])
        if isinstance(picture, Path):
            return Path(os.path.relpath(picture.parent.resolve() / picture.name, self.folder)).as_posix()
        return picture

    def _write(self, path: Path, parts: Iterable[bytes]) -> None:
        draft = self.folder / f".{self.path.name}.draft"
        with draft.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def _settings_in(record: Path) -> Fields | None:
    try:
        return dict(json.loads(record.read_bytes())["settings"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _suffix(content: bytes) -> str:
    try:
        return f".{Image.open(io.BytesIO(content)).format}".lower()
    except UnidentifiedImageError:  # Bytes in a `video` column.
        return ".mp4"


def _line(value: Any, indent: int | None = None) -> bytes:
    def plain(other: Any) -> Any:
        return asdict(other) if is_dataclass(other) and not isinstance(other, type) else str(other)

    text = json.dumps(value, ensure_ascii=False, default=plain, indent=indent)
    # A file's name need not be valid Unicode. Its stray halves come out as JSON's own escapes.
    return f"{text}\n".encode(errors="backslashreplace")
