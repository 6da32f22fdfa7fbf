"""Tables that say which split each row is in."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from palix.data.sources.base import Source, fold
from palix.data.sources.manifests import Manifest
from palix.data.sources.tables import Parquet
from palix.data.sources.views import SPLIT_NAME, Selection, Shards, Splits

log = logging.getLogger(__name__)


def with_marked_splits(source: Source) -> Source:
    """The source's splits if it marks rows both for training and for something else, or else the source."""
    files = source.shards if isinstance(source, Shards) else [source]
    if not all(isinstance(file, Manifest | Parquet) for file in files):
        return source
    marks = _marks(source)
    named = {mark for mark in set(marks) if SPLIT_NAME.fullmatch(mark)}
    held_out = sorted(mark for mark in named if not mark.startswith("train"))
    if not 0 < len(held_out) < len(named):
        return source
    indices = {name: np.flatnonzero([mark == name for mark in marks]) for name in held_out}
    # Other marks, such as Karpathy's restval, are training rows too.
    return _MarkedSplits(source, {"train": np.flatnonzero([m not in indices for m in marks]), **indices})


def _marks(source: Source) -> Sequence[str]:
    """The column `split` or, as in an image folder's metadata, the folder that `file_name` starts with."""
    len(source)  # Shards show their progress.
    columns = {fold(name): name for name in source.columns}
    column = columns.get("split") or columns.get("file_name")
    values = source.column(column) if column else ()
    return [str(value).strip().lower().replace("\\", "/").partition("/")[0] for value in values]


class _MarkedSplits(Splits):
    def __init__(self, table: Source, indices: Mapping[str, np.ndarray]) -> None:
        self.table, self.indices = table, indices

    def __str__(self) -> str:
        return str(self.table)

    @cached_property
    def parts(self) -> Mapping[str, Callable[[], Source]]:
        return {name: partial(self._part, name) for name in (*self.indices, "all")}

    def _part(self, name: str) -> Source:
        if name == "all":
            return self.table
        part = _Part(self.table, self.indices[name], name)
        log.warning(
            f"{self} marks splits, and {len(part):,} of its {len(self.table):,} rows are read as {name}. "
            "A task's `split` chooses another, or `all`."
        )
        return part


class _Part(Selection):
    def __init__(self, table: Source, indices: np.ndarray, name: str) -> None:
        self.table, self.indices, self.name = table, indices, name

    @cached_property
    def source(self) -> Source:
        return self.table

    def __str__(self) -> str:
        return f"{self.table} ({self.name})"
