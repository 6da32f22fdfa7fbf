"""Tables whose values already have types: Parquet files, and rows in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from palix.data.sources.base import Row, Source
from palix.errors import PalixError


class Parquet(Source):
    """One Parquet file, held as an Arrow table. Embedded images come out as bytes."""

    def __init__(self, path: str | Path, *, root: str | Path | None = None) -> None:
        self.path = Path(path).expanduser()
        self.root = self.path.parent if root is None else Path(root).expanduser()

    @cached_property
    def _table(self) -> Any:
        import pyarrow.parquet

        try:
            # A thread pool started here would be dead in forked workers.
            return pyarrow.parquet.ParquetFile(self.path).read(use_threads=False)
        except (OSError, pyarrow.ArrowException) as error:
            raise PalixError(f"{self} cannot be read as Parquet ({error}). Check the file.") from error

    @cached_property
    def columns(self) -> Sequence[str]:  # type: ignore[override]
        return tuple(self._table.column_names)

    def __len__(self) -> int:
        return self._table.num_rows

    def __getitem__(self, index: int) -> Row:
        return {name: _unwrap_file(self._table[name][index].as_py()) for name in self.columns}

    def __str__(self) -> str:
        return str(self.path)

    def _column(self, name: str) -> Sequence[Any]:
        return [_unwrap_file(value) for value in self._table[name].to_pylist()]


class InMemory(Source):
    """A list of mappings, or a `datasets.Dataset`, whose class numbers come out as their names."""

    def __init__(self, rows: Any, *, root: str | Path = ".") -> None:
        self.rows = rows
        self.root = Path(root).expanduser()
        self._features = getattr(rows, "features", None) or {}

    @cached_property
    def columns(self) -> Sequence[str]:  # type: ignore[override]
        if self._features:
            return tuple(self._features)
        return tuple(dict.fromkeys(name for index in range(len(self)) for name in self._mapping(index)))

    @cached_property
    def labels(self) -> Sequence[str]:  # type: ignore[override]
        return self._class_names("label")

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Row:
        row = self._mapping(index)
        return {name: self._plain(name, row.get(name)) for name in self.columns}

    def __str__(self) -> str:
        return f"the {type(self.rows).__name__} in memory"

    def _column(self, name: str) -> Sequence[Any]:
        if self._features:  # Going row by row would decode every image.
            return [self._plain(name, value) for value in self.rows[name]]
        return super()._column(name)

    def _mapping(self, index: int) -> Row:
        row = self.rows[index]
        if not isinstance(row, Mapping):
            raise PalixError(f"{self.where(index)} is a {type(row).__name__}. Make each row a dict.")
        return row

    def _class_names(self, column: str) -> Sequence[str]:
        return getattr(self._features.get(column), "names", ())

    def _plain(self, column: str, value: Any) -> Any:
        if names := self._class_names(column):
            return None if value in (None, -1) else names[value]  # -1 marks a withheld label.
        return _unwrap_file(value)


def _unwrap_file(value: Any) -> Any:
    """`datasets` stores an image or video as {"bytes": ..., "path": ...}, with either one filled."""
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
        return value["bytes"] or value["path"]
    return value
