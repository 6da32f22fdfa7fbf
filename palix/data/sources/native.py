"""What the readers of published layouts share. They all give the same column names and types."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from palix.data.files import file_named, locate
from palix.data.sources.base import Row, Source
from palix.data.sources.packed import PackedSource
from palix.errors import PalixError
from palix.records import Box

FILE_COLUMNS = ("image", "video")
_BOX_COLUMNS = ("boxes", "words", "highlight", "overlays")
_BOXES = "Box"
"""Marks packed Box records. The same columns may hold a user's own JSON."""


class NativeSource(PackedSource):
    """A data set in the layout its makers chose. Subclasses write `_rows`."""

    _movable = FILE_COLUMNS

    def __init__(self, root: str | Path) -> None:
        self.root = locate(root)

    @abstractmethod
    def _rows(self) -> Iterable[Row]:
        """Rows with a unique `id`, files as paths from `root`, and boxes as Box records."""

    def __str__(self) -> str:
        split = getattr(self, "split", None)
        return f"{type(self).__name__} in {self.root}" + (f" ({split})" if split else "")

    def of_split(self, split: str) -> Source:
        """A reader that takes a `split` and was given none is made again with this one."""
        own = getattr(self, "split", "")
        if own == split:
            return self
        if own is not None:
            raise PalixError(
                f"`split: {split}` cannot be taken from {self}. Give the reader its own `split`."
            )
        twin = copy.copy(self)
        for name in [
            name for name in vars(twin) if isinstance(getattr(type(self), name, None), cached_property)
        ]:
            delattr(twin, name)
        vars(twin)["split"] = split
        return twin

    def where(self, index: int) -> str:
        return f"{self}, id {self._table[1]['id'][index]}"

    def _read(self) -> Iterator[tuple[int, Row]]:
        ids = set()
        for position, row in enumerate(self._rows(), start=1):
            if row["id"] in ids:
                raise PalixError(f"{self}: two rows have the id {row['id']!r}. Give each its own.")
            ids.add(row["id"])
            yield position, {name: _pack(name, value) for name, value in row.items()}

    def _unpack(self, name: str, value: Any) -> Any:
        if value is not None and name in FILE_COLUMNS:
            return file_named(value, self.root.absolute())
        if name in _BOX_COLUMNS and isinstance(value, dict) and _BOXES in value:
            return [Box(label, tuple(corners), *rest) for label, corners, *rest in value[_BOXES]]
        return value


def _pack(name: str, value: Any) -> Any:
    if value is not None and name in FILE_COLUMNS:
        return str(value).replace("\\", "/")
    if name in _BOX_COLUMNS and isinstance(value, list | tuple) and value and isinstance(value[0], Box):
        return {
            _BOXES: [(box.label, [*map(float, box.box)], box.score, box.crowd, box.area) for box in value]
        }
    return value


@contextmanager
def expecting(layout: str, place: object) -> Iterator[None]:
    """Turns the errors that a file of another shape causes in a parser into one that names the file."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else error
        raise PalixError(f"{place} is not {layout}: {fault}. Correct it, or use another reader.") from error


def first_existing(folder: Path, names: Collection[str], *, remedy: str) -> str:
    """The first of `names` that is in `folder`. Copies of a data set name their parts differently."""
    for name in names:
        if (folder / name).exists():
            return name
    raise PalixError(f"{folder} holds no {' or '.join(names)}. {remedy}")


def files_in(folder: Path, suffixes: Collection[str], *, recursive: bool = False) -> list[Path]:
    """Files in name order, less hidden ones such as the `._name.jpg` that macOS leaves in archives."""
    if not folder.is_dir():
        raise PalixError(f"{folder} is not a folder. Check the path.")
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__MACOSX")):
            continue
        if path.suffix.lower() in suffixes:
            found.append(path)
        elif recursive and path.is_dir():
            found += files_in(path, suffixes, recursive=True)
    return found
