"""A source's rows as a task sees them: under the task's column names, with paths resolved."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from palix.data.sources import Source
from palix.errors import BadRow, PalixError
from palix.records import Box

MEDIA = ("image", "video")


def fold(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


class Row(Mapping[str, Any]):
    """One row. The typed readers raise `BadRow` for a value that is missing or of the wrong kind."""

    def __init__(self, rows: Rows, index: int, stored: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
        self._rows, self.index, self._stored, self._changes = rows, index, stored, changes

    def __getitem__(self, name: str) -> Any:
        if name in self._changes:
            return self._changes[name]
        value = self._stored.get(self._rows.names[fold(name)])
        return self._resolve(value) if name in MEDIA else value

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows.names)

    def __len__(self) -> int:
        return len(self._rows.names)

    def __contains__(self, name: object) -> bool:
        return name in self._changes or fold(str(name)) in self._rows.names

    def changed(self, **values: Any) -> Row:
        return Row(self._rows, self.index, self._stored, {**self._changes, **values})

    def text(self, name: str) -> str:
        return self.texts(name)[0]

    def texts(self, name: str, *, required: bool = True) -> list[str]:
        """One text or a list of them, as typed but for surrounding space. Blank ones are left out."""
        value = self.get(name)
        values = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, Mapping | list) for item in values):
            raise BadRow(f"its {name} is not text or a list of texts: {str(value)[:80]}")
        spelled = (
            json.dumps(item) if isinstance(item, bool) else str(item) for item in values if item is not None
        )
        texts = [text.strip() for text in spelled if text.strip()]
        if required and not texts and name in self:
            raise BadRow(f"its {name} is empty")
        return texts

    def structure(self, name: str) -> Any:
        """A nested value. In a spreadsheet's cell it is written as JSON."""
        value = self.get(name)
        try:
            return json.loads(value or "null") if isinstance(value, str) else value
        except (ValueError, RecursionError):
            raise BadRow(f"its {name} is not JSON: {value[:80]}") from None

    def boxes(self, name: str = "boxes") -> list[Box]:
        try:
            return [item if isinstance(item, Box) else _box(item) for item in self.structure(name) or ()]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise BadRow(f'its {name} are not a list of {{"label": ..., "box": [x0, y0, x1, y1]}}') from None

    def number(self, name: str) -> float | None:
        texts = self.texts(name, required=False)
        try:
            return float(texts[0]) if texts else None
        except ValueError:
            raise BadRow(f"its {name} is not a number: {texts[0]}") from None

    def _resolve(self, value: Any) -> Any:
        match value:
            case str() if value.strip():
                return self._rows.source.root / value.strip().replace("\\", "/")
            case str():
                return None
            case list() | tuple():
                return [self._resolve(item) for item in value]
            case {"bytes": stored, "path": path}:  # How `datasets` stores an image.
                return stored or self._resolve(path)
        return value


def _box(item: Mapping[str, Any]) -> Box:
    x0, y0, x1, y1 = corners = [float(corner) for corner in item["box"]]
    if not np.isfinite(corners).all():
        raise ValueError
    return Box(
        str(item["label"] if "label" in item else item["text"]),
        (x0, y0, x1, y1),
        crowd=bool(item.get("crowd")),
    )


class Rows(Sequence[Row]):
    """With `gather`, rows about the same image become one row, which lists their values of that column."""

    def __init__(self, source: Source, columns: Mapping[str, str], gather: str | None = None) -> None:
        self.source, self.gather = source, gather
        self.names = {fold(name): name for name in source.columns}
        stored = dict(self.names)
        for name, theirs in columns.items():
            if fold(theirs) not in stored:
                raise PalixError(
                    f"columns.{name}: {source} has no column {theirs!r}. It has: {self.listing}."
                )
            self.names[fold(name)] = stored[fold(theirs)]
        if not len(source):
            raise PalixError(f"{source} has no rows.")
        self._groups = self._group()

    @property
    def listing(self) -> str:
        return ", ".join(self.source.columns)

    def has(self, name: str) -> bool:
        return any(fold(other) in self.names for other in (MEDIA if name == "image" else [name]))

    def __len__(self) -> int:
        return len(self._groups[1]) - 1 if self._groups else len(self.source)

    def __getitem__(self, index: int) -> Row:  # type: ignore[override]
        first, *others = (Row(self, index, self.source[member], {}) for member in self._members(index))
        if not others or not self.gather:
            return first
        return first.changed(
            **{self.gather: [t for row in (first, *others) for t in row.texts(self.gather, required=False)]}
        )

    def where(self, index: int) -> str:
        return self.source.where(self._members(index)[0])

    def column(self, name: str) -> Sequence[Any]:
        values = self.source.column(self.names[fold(name)])
        if not self._groups:
            return values
        members, starts = self._groups
        return [values[member] for member in members[starts[:-1]].tolist()]

    def id(self, index: int) -> str:
        """The row's own id or its file's name, with its number added where those repeat."""
        column, unique = self._naming
        if column is None:
            return str(index)
        name = self.source[self._members(index)[0]][self.names[column]]
        return str(name) if unique else f"{name}#{index}"

    @cached_property
    def _naming(self) -> tuple[str | None, bool]:
        column = "id" if "id" in self.names and not self._groups else self._file_column
        return column, column is not None and len(set(map(str, self.column(column)))) == len(self)

    @cached_property
    def _file_column(self) -> str | None:
        column = next((name for name in MEDIA if name in self.names), None)
        return column if column and isinstance(self.source[0][self.names[column]], str | Path) else None

    def _members(self, index: int) -> list[int]:
        if not 0 <= index < len(self):
            raise IndexError(index)
        if not self._groups:
            return [index]
        members, starts = self._groups
        return members[starts[index] : starts[index + 1]].tolist()

    def _group(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Source rows in order of group, and where each group starts; None if no two rows belong together."""
        if self.gather not in self.names or not self._file_column:
            return None
        keys = [
            self._file_column,
            *(name for name in ("lang", "start", "end", "highlight") if name in self.names),
        ]
        numbers: dict[str, int] = {}
        values = zip(*(self.source.column(self.names[key]) for key in keys), strict=True)
        groups = np.array([numbers.setdefault(repr(value), len(numbers)) for value in values])
        if len(numbers) == len(groups):
            return None
        return groups.argsort(kind="stable"), np.append(0, np.bincount(groups).cumsum())
