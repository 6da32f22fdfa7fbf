"""What every source offers: a length and indexable rows."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from palix.errors import PalixError

Row = Mapping[str, Any]


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Equal for column names that differ only in case or spacing."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


class Source(ABC):
    """Rows from one file format. A source knows no objective, and reads nothing until it is first used."""

    root: Path = Path()
    """The folder that relative paths in the rows are relative to."""
    columns: Sequence[str]
    """The keys of every row. A row with no value for one holds None."""
    labels: Sequence[str] = ()
    """Every class name, where the format has a fixed set."""
    only_text: bool = False
    """Whether the format has no lists, so that a value which spells one is meant as one."""
    distinct: bool = False
    """Whether each row surely has its own `id` and its own files, which spares listing them to find out."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Row: ...

    def __iter__(self) -> Iterator[Row]:
        return (self[index] for index in range(len(self)))

    def __str__(self) -> str:
        return type(self).__name__

    def of_split(self, split: str) -> Source:
        """The part of the source that has this name. A plain table can only be a whole test set."""
        if split == "test" and "split" not in map(str.casefold, self.columns):
            return self
        raise PalixError(
            f"{self} has no splits, so `split: {split}` means nothing. Give `source` a file for each, "
            "as in {train: a.csv, eval: b.csv}, or use palix.data.sources.Holdout."
        )

    def for_role(self, role: str) -> Source:
        """What a task reads that names no split. Its role is train or eval."""
        return self

    def id_of(self, index: int) -> str:
        """Asked only of a source that is `distinct`."""
        return str(self[index]["id"])

    def fingerprint(self) -> int | None:
        """A number that changes with the rows, though not with the files that they name. None if unknown."""
        return None

    def where(self, index: int) -> str:
        """Tells a person where to find a row."""
        return f"{self}, row {index + 1}"

    def column(self, name: str) -> Sequence[Any]:
        """One column's value in every row."""
        if name not in self.columns:
            raise PalixError(f"{self} has no column {name!r}. Its columns are: {', '.join(self.columns)}.")
        return self._column(name)

    def _column(self, name: str) -> Sequence[Any]:
        return [row[name] for row in self]
