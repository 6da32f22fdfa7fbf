"""A source's rows as a task sees them: under the task's column names, with paths resolved."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from palix.data.files import URL, Stored, file_named, is_remote
from palix.data.order import keyed
from palix.data.sources.base import Source, fold
from palix.data.sources.views import FromFolder
from palix.errors import BadRow, PalixError
from palix.records import Box

MEDIA = ("image", "video")
VIEW = ("lang", "start", "end", "highlight")
"""Rows about one file are still about different things if they differ in one of these."""
LIST_OF_TEXTS = re.compile(r'\[\s*".*"\s*\]', re.DOTALL)
MAX_TEXT_CHARACTERS = 1_000_000
MAX_FILES_LISTED = 1_000_000
"""Of a corpus that is otherwise never listed."""


class Row(Mapping[str, Any]):
    """One row. The typed readers raise `BadRow` for a value that is missing or of the wrong kind."""

    def __init__(self, rows: Rows, index: int, stored: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
        self._rows, self.index, self._stored, self._changes = rows, index, stored, changes
        self._media: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name in self._changes:
            return self._changes[name]
        value = self._stored.get(self._rows.names[fold(name)])
        if name in MEDIA and name not in self._media:  # Kept, so that a remote file is fetched once.
            self._media[name] = self._resolve(value)
        return self._media.get(name, value)

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows.names)

    def __len__(self) -> int:
        return len(self._rows.names)

    def __contains__(self, name: object) -> bool:
        return name in self._changes or fold(str(name)) in self._rows.names

    @property
    def id(self) -> str:
        return self._rows.id(self.index)

    def changed(self, **values: Any) -> Row:
        return Row(self._rows, self.index, self._stored, {**self._changes, **values})

    def text(self, name: str) -> str:
        if name not in self:
            raise PalixError(self._rows.lacks(name))
        return self.texts(name)[0]

    def value(self, name: str) -> Any:
        """As stored, except that a spreadsheet's cell may hold a list of texts, written as JSON."""
        value = self.get(name)
        if isinstance(value, str) and self._rows.source.only_text and LIST_OF_TEXTS.fullmatch(value):
            with suppress(ValueError, RecursionError):
                return json.loads(value)
        return value

    def texts(self, name: str, *, required: bool = True) -> list[str]:
        """One text or a list of them, as typed but for surrounding space. Blank ones are left out.

        `required` refuses a blank value. A source with no such column, as a test split, gives none.
        """
        value = self.value(name)
        values = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, Mapping | list) for item in values):
            raise BadRow(f"its {name} is not text or a list of texts: {str(value)[:80]}")
        # NaN, which is how pandas writes a missing value, is the one thing that does not equal itself.
        present = (item for item in values if item is not None and item == item)
        spelled = (json.dumps(item) if isinstance(item, bool) else str(item) for item in present)
        texts = [text.strip() for text in spelled if text.strip()]
        if required and not texts and name in self:
            raise BadRow(f"its {name} is empty")
        if any(len(text) > MAX_TEXT_CHARACTERS for text in texts):
            raise BadRow(f"its {name} has over {MAX_TEXT_CHARACTERS:,} characters. Divide it among rows")
        return texts

    def structure(self, name: str) -> Any:
        """A nested value. In a spreadsheet's cell it is written as JSON."""
        value = self.get(name)
        try:
            return json.loads(value or "null") if isinstance(value, str) else value
        except (ValueError, RecursionError):
            raise BadRow(f"its {name} is not JSON: {str(value)[:80]}") from None

    def listed(self, name: str) -> list[str]:
        """A list of texts. A spreadsheet's cell holds one text, or a list written as JSON."""
        value = self.get(name)
        is_json = isinstance(value, str) and value.lstrip().startswith("[")
        return self.changed(**{name: self.structure(name) if is_json else value}).texts(name, required=False)

    def boxes(self, name: str = "boxes") -> list[Box]:
        try:
            items = self.structure(name) or ()
            boxes = [item if isinstance(item, Box) else _box(item) for item in items]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise BadRow(f'its {name} are not a list of {{"label": ..., "box": [x0, y0, x1, y1]}}') from None
        typed = [box.box for item, box in zip(items, boxes, strict=True) if item is not box]
        if wrong := [list(box) for box in typed if box[2] < box[0] or box[3] < box[1]]:
            raise BadRow(f"its box {wrong[0]} is inside out. Give corners, not a width and a height")
        if typed and 0 < np.max(typed) <= 1:
            raise BadRow(f"its {name} lie between 0 and 1. Give them in pixels")
        return boxes

    def number(self, name: str) -> float | None:
        texts = self.texts(name, required=False)
        try:
            return float(texts[0]) if texts else None
        except ValueError:
            raise BadRow(f"its {name} is not a number: {texts[0]}") from None

    def _resolve(self, value: Any) -> Any:
        match value:
            case str() if value.strip():
                root = value.folder if isinstance(value, FromFolder) else self._rows.source.root
                return file_named(value.strip(), root)
            case str():
                return None
            case list() | tuple():
                return [self._resolve(item) for item in value]
            case {"bytes": stored, "path": path}:  # How `datasets` stores an image.
                return stored or self._resolve(path)
        return value


def _file_name(value: object) -> str:
    name = str(value).strip().replace("\\", "/") if value else ""
    if name and type(value) is FromFolder and not (URL.match(name) or name.startswith("/")):
        return f"{value.folder.absolute()}/{name}"
    return name


def _texts(texts: Iterable[str]) -> np.ndarray:
    listed = list(texts)
    try:
        return np.array(listed, np.dtypes.StringDType())
    except (UnicodeError, TypeError):  # A file's name need not be Unicode.
        return np.array(listed, object)


def _may_repeat(texts: np.ndarray) -> bool:
    """Sorting hashes takes far less time and memory than a set of a million strings."""
    hashes = np.sort(np.fromiter(map(hash, texts), np.int64, len(texts)))
    return bool((hashes[1:] == hashes[:-1]).any())


def _box(item: Mapping[str, Any]) -> Box:
    x0, y0, x1, y1 = corners = [float(corner) for corner in item["box"]]
    if not np.isfinite(corners).all():
        raise ValueError
    label = item["label"] if "label" in item else item["text"]
    return Box(str(label).strip(), (x0, y0, x1, y1), crowd=bool(item.get("crowd")))


class Rows(Sequence[Row]):
    """With `gather`, rows about the same image become one, with a list in each column that it matches.

    Rows that differ in a column of `apart` stay apart.
    """

    def __init__(
        self, source: Source, columns: Mapping[str, str], gather: str | None = None, apart: Sequence[str] = ()
    ) -> None:
        self.source = source
        self.names = {fold(name): name for name in source.columns}
        stored = dict(self.names)
        for name, theirs in columns.items():
            if fold(theirs) not in stored:
                raise PalixError(
                    f"columns.{name}: {source} has no column {theirs!r}. It has: {self.listing}."
                )
            self.names[fold(name)] = stored[fold(theirs)]
        if "file_name" in stored and not self.has("image"):  # As in the metadata of an image folder.
            self.names["image"] = stored["file_name"]
        if not len(source):
            raise PalixError(f"{source} has no rows.")
        self._gathered = [name for name in self.names if gather and re.fullmatch(gather, name)]
        self._distinct = source.distinct and "id" not in columns
        self._groups = self._group([*VIEW, *apart]) if self._gathered and not self._distinct else None

    @property
    def listing(self) -> str:
        return ", ".join(self.source.columns)

    def has(self, name: str) -> bool:
        return any(fold(other) in self.names for other in (MEDIA if name == "image" else [name]))

    def lacks(self, name: str) -> str:
        return (
            f"{self.source} has no column {name!r}. It has: {self.listing}. "
            f"Say which to use, as in `columns: {{{name}: YOURS}}`."
        )

    def __len__(self) -> int:
        return len(self._groups[1]) - 1 if self._groups else len(self.source)

    def __getitem__(self, index: int) -> Row:  # type: ignore[override]
        members = [Row(self, index, self.source[member], {}) for member in self._members(index)]
        if len(members) == 1:
            return members[0]
        gathered = {
            name: [text for row in members for text in row.texts(name, required=False)]
            for name in self._gathered
        }
        return members[0].changed(**gathered)

    def readable(self) -> Iterator[Row]:
        for index in range(len(self)):
            with suppress(BadRow):
                yield self[index]

    def where(self, index: int) -> str:
        return self.source.where(self._members(index)[0])

    def column(self, name: str) -> Sequence[Any]:
        return self._firsts(self._stored_column(name))

    def id(self, index: int) -> str:
        """The row's own id or its file's name, with its number added where those repeat."""
        if self._distinct:
            return self.source.id_of(index)
        return str(index if self._ids is None else self._ids[index])

    def files(self, limit: int) -> set[str]:
        """The files that the first rows name, as absolute paths or URLs."""
        if self._distinct:
            rows = islice(self.readable(), min(limit, MAX_FILES_LISTED))
            files = (str(file) for row in rows for file in map(row.get, MEDIA) if file)
            return {file if URL.match(file) else os.path.abspath(file) for file in files}  # noqa: PTH100
        root = str(self.source.root if is_remote(self.source.root) else self.source.root.resolve())
        names = () if self._files is None else self._firsts(self._files)[:limit]
        paths = (name if URL.match(name) else os.path.join(root, name) for name in names if name)  # noqa: PTH118
        return {path if URL.match(path) else os.path.normpath(path) for path in paths}

    @cached_property
    def fingerprint(self) -> int:
        """Changes when rows are added, removed, reordered or edited, as far as the source can tell."""
        return keyed(len(self), self.source.fingerprint())

    @cached_property
    def _ids(self) -> np.ndarray | None:
        """In one buffer, which forked workers share."""
        if "id" in self.names and not self._groups:
            names = _texts(map(str, self.column("id")))
        elif self._files is not None:
            names = _texts(self._firsts(self._files)) if self._groups else self._files
        else:
            return None
        if _may_repeat(names) and len(set(names)) < len(names):
            return _texts(f"{name}#{index}" for index, name in enumerate(names))
        return names

    @cached_property
    def _files(self) -> np.ndarray | None:
        """The file that each source row names, or "". None for pictures in memory, too costly to list."""
        media = [self.names[name] for name in MEDIA if name in self.names]
        for index in range(len(self.source)) if media else ():
            with suppress(BadRow):
                if found := next(filter(None, map(self.source[index].get, media)), None):
                    if not isinstance(found, str | Path | Stored):
                        return None
                    first, *others = map(self.source.column, media)
                    for other in others:
                        first = [image or video for image, video in zip(first, other, strict=True)]
                    return _texts(map(_file_name, first))
        return None

    def _stored_column(self, name: str) -> Sequence[Any]:
        return self.source.column(self.names[fold(name)])

    def _firsts(self, values: Any) -> Sequence[Any]:
        """Of a value per source row, that of each group's first."""
        if not self._groups:
            return values
        members, starts = self._groups
        return [values[member] for member in members[starts[:-1]].tolist()]

    def _members(self, index: int) -> list[int]:
        if not 0 <= index < len(self):
            raise IndexError(index)
        if not self._groups:
            return [index]
        members, starts = self._groups
        return members[starts[index] : starts[index + 1]].tolist()

    def _group(self, apart: Sequence[str]) -> tuple[np.ndarray, np.ndarray] | None:
        """Source rows in order of group, and where each group starts; None if no two rows belong together."""
        if (files := self._files) is None or not _may_repeat(files):
            return None
        columns = [self._stored_column(name) for name in apart if fold(name) in self.names]
        keys = zip((file or index for index, file in enumerate(files)), *columns, strict=True)
        numbers: dict[str, int] = {}
        groups = np.array([numbers.setdefault(repr(key), len(numbers)) for key in keys])
        if len(numbers) == len(groups):
            return None
        return groups.argsort(kind="stable"), np.append(0, np.bincount(groups).cumsum())
