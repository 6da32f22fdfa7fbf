"""Sources made of other sources: files end to end, and a data set's splits."""

from __future__ import annotations

import re
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np

from palix.data.order import keyed
from palix.data.sources.base import Row, Source, fold
from palix.errors import PalixError

SPLIT_NAME = re.compile(r"(train(?:ing)?|val(?:id|idation)?|dev|eval|test(?:ing)?)", re.IGNORECASE)
_ALSO_CALLED = {
    "train": ("training", "trainval"),
    "eval": ("validation", "valid", "val", "dev", "test", "testing"),
    "val": ("validation", "valid"),
    "valid": ("validation", "val"),
    "validation": ("valid", "val"),
    "test": ("testing",),
}


class View(Source):
    """Stands for another source, which is found at first use. Subclasses write `source`."""

    @cached_property
    @abstractmethod
    def source(self) -> Source: ...

    @cached_property
    def root(self) -> Path:  # type: ignore[override]
        return self.source.root

    @cached_property
    def columns(self) -> Sequence[str]:  # type: ignore[override]
        return self.source.columns

    @cached_property
    def labels(self) -> Sequence[str]:  # type: ignore[override]
        return self.source.labels

    @cached_property
    def only_text(self) -> bool:  # type: ignore[override]
        return self.source.only_text

    @cached_property
    def distinct(self) -> bool:  # type: ignore[override]
        return self.source.distinct

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> Row:
        return self.source[self._inner(index)]

    def where(self, index: int) -> str:
        return self.source.where(self._inner(index))

    def id_of(self, index: int) -> str:
        return self.source.id_of(self._inner(index))

    def fingerprint(self) -> int | None:
        return self.source.fingerprint()

    def _column(self, name: str) -> Sequence[Any]:
        return self.source.column(name)

    def _inner(self, index: int) -> int:
        return index


class Selection(View):
    """Some of another source's rows."""

    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def _inner(self, index: int) -> int:
        return int(self.indices[index])

    def _column(self, name: str) -> Sequence[Any]:
        values = self.source.column(name)
        return [values[index] for index in self.indices.tolist()]


class Splits(View):
    """A data set that comes in named parts. Read as it is, it is its training part."""

    @cached_property
    @abstractmethod
    def parts(self) -> Mapping[str, Callable[[], Source]]:
        """What opens each split, by its name."""

    @cached_property
    def source(self) -> Source:
        return self.of_split("train" if len(self.parts) != 1 else next(iter(self.parts)))

    def has(self, split: str) -> bool:
        return self._opener(split) is not None

    def of_split(self, split: str) -> Source:
        if opener := self._opener(split):
            return opener()
        raise PalixError(
            f"{self} has no split for {split}, only: {', '.join(self.parts)}. Set `split` to one of these, "
            "or divide one with palix.data.sources.Holdout."
        )

    def for_role(self, role: str) -> Source:
        return self.of_split(role)

    def _opener(self, split: str) -> Callable[[], Source] | None:
        parts = {name.lower(): part for name, part in self.parts.items()}
        names = (split.lower(), *_ALSO_CALLED.get(split.lower(), ()))
        return next((parts[name] for name in names if name in parts), None)


class FromFolder(str):
    """A value from one of several files. If it turns out to be a path, it starts from that file's folder."""

    folder: Path

    def __new__(cls, text: str, folder: Path = Path()) -> Self:
        value = super().__new__(cls, text)
        value.folder = folder
        return value


class Shards(Source):
    """Several sources end to end. Columns whose names differ only in case or spacing are one column."""

    def __init__(self, shards: Iterable[Source], name: str) -> None:
        self.shards, self.name = list(shards), name
        self.root = self.shards[0].root
        self.only_text = any(shard.only_text for shard in self.shards)
        self._one_root = all(shard.root == self.root for shard in self.shards)

    @cached_property
    def _starts(self) -> list[int]:
        from rich.progress import track

        from palix.console import console

        hidden = not console.is_terminal
        shards = track(self.shards, "Reading shards", console=console, transient=True, disable=hidden)
        return list(accumulate(map(len, shards), initial=0))

    @cached_property
    def _names(self) -> list[dict[str, str]]:
        """For each shard, what it calls each column that it has."""
        len(self)
        first: dict[str, str] = {}
        return [{first.setdefault(fold(own), own): own for own in shard.columns} for shard in self.shards]

    @cached_property
    def columns(self) -> Sequence[str]:  # type: ignore[override]
        return tuple(dict.fromkeys(name for names in self._names for name in names))

    @cached_property
    def labels(self) -> Sequence[str]:  # type: ignore[override]
        return tuple(dict.fromkeys(label for shard in self.shards for label in shard.labels))

    @cached_property
    def distinct(self) -> bool:  # type: ignore[override]
        named_apart = len({Path(str(shard).partition("?")[0]).name for shard in self.shards}) == len(
            self.shards
        )
        return named_apart and all(shard.distinct for shard in self.shards)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Row:
        number, within = self._find(index)
        shard = self.shards[number]
        stored = shard[within]
        if self._one_root and shard.columns == self.columns:
            return stored
        row = {name: self._rooted(stored[own], shard) for name, own in self._names[number].items()}
        return dict.fromkeys(self.columns) | row

    def __str__(self) -> str:
        return self.name

    def of_split(self, split: str) -> Source:
        return Shards((shard.of_split(split) for shard in self.shards), self.name)

    def for_role(self, role: str) -> Source:
        parts = [shard.for_role(role) for shard in self.shards]
        return self if parts == self.shards else Shards(parts, self.name)

    def where(self, index: int) -> str:
        number, within = self._find(index)
        return self.shards[number].where(within)

    def id_of(self, index: int) -> str:
        number, within = self._find(index)
        return self.shards[number].id_of(within)

    def fingerprint(self) -> int:
        return keyed(*((len(shard), shard.fingerprint()) for shard in self.shards))

    def _column(self, name: str) -> Sequence[Any]:
        values: list[Any] = []
        for shard, names in zip(self.shards, self._names, strict=True):
            own = shard.column(names[name]) if name in names else [None] * len(shard)
            values += own if self._one_root else [self._rooted(value, shard) for value in own]
        return values

    def _find(self, index: int) -> tuple[int, int]:
        index = range(self._starts[-1])[index]
        number = bisect_right(self._starts, index) - 1
        return number, index - self._starts[number]

    def _rooted(self, value: Any, shard: Source) -> Any:
        if self._one_root or isinstance(value, FromFolder):
            return value
        if isinstance(value, list):
            return [self._rooted(item, shard) for item in value]
        return FromFolder(value, shard.root) if isinstance(value, str) else value
