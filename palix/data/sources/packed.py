"""Parsed files, held in a few flat buffers.

Reading a Python object writes its reference count, so a forked worker ends up with its own copy of
every row that is kept as a dict. Buffers stay shared, and are several times smaller.
"""

from __future__ import annotations

import json
from abc import abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice
from typing import Any

import xxhash

from palix.data.order import keyed
from palix.data.sources.base import Row, Source
from palix.errors import PalixError

MAX_COLUMNS = 1000
_ROWS_AT_ONCE = 4096
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class PackedColumn:
    """Values as JSON, end to end, each followed by a comma so that one call can decode them all."""

    def __init__(self) -> None:
        self._text = bytearray()
        self._starts = array("Q", [0])

    def extend(self, values: Iterable[Any]) -> None:
        cells = [f"{_to_json(value)},".encode(errors="replace") for value in values]
        self._starts.extend(accumulate(map(len, cells), initial=self._starts.pop()))
        self._text += b"".join(cells)

    def __getitem__(self, index: int) -> Any:
        return json.loads(self._text[self._starts[index] : self._starts[index + 1] - 1].decode())

    def values(self) -> list[Any]:
        return json.loads(f"[{self._text[:-1].decode()}]")

    def fingerprint(self) -> int:
        return xxhash.xxh3_64_intdigest(self._text)


class PackedSource(Source):
    """A source that parses its files once, at first use. Subclasses write `_read`."""

    _movable: Sequence[str] = ()
    """Columns whose values may depend on where the data lies."""

    @abstractmethod
    def _read(self) -> Iterator[tuple[int, Row]]:
        """Yields each row, in JSON values, after its line or position in the file."""

    @cached_property
    def _table(self) -> tuple[array[int], dict[str, PackedColumn]]:
        places = array("Q")
        columns: dict[str, PackedColumn] = {}
        unread = self._read()
        while chunk := list(islice(unread, _ROWS_AT_ONCE)):
            names = dict.fromkeys(name for _, row in chunk for name in row if name not in columns)
            if len(columns) + len(names) > MAX_COLUMNS:
                raise PalixError(f"{self} has over {MAX_COLUMNS} columns. Give every row the same keys.")
            for name in names:
                columns[name] = PackedColumn()
                columns[name].extend([None] * len(places))
            for name, column in columns.items():
                column.extend(row.get(name) for _, row in chunk)
            places.extend(place for place, _ in chunk)
        if not places:
            raise PalixError(f"{self} has no rows. Check that it is the file and the split you meant.")
        return places, columns

    @cached_property
    def columns(self) -> Sequence[str]:  # type: ignore[override]
        return tuple(self._table[1])

    def __len__(self) -> int:
        return len(self._table[0])

    def __getitem__(self, index: int) -> Row:
        index = range(len(self))[index]
        return {name: self._unpack(name, column[index]) for name, column in self._table[1].items()}

    def fingerprint(self) -> int:
        columns = self._table[1]
        return keyed(*sorted(columns[name].fingerprint() for name in columns if name not in self._movable))

    def _column(self, name: str) -> Sequence[Any]:
        return [self._unpack(name, value) for value in self._table[1][name].values()]

    def _place(self, index: int) -> int:
        return self._table[0][index]

    def _unpack(self, name: str, value: Any) -> Any:
        """Rebuilds values that JSON cannot hold."""
        return value
