"""A train and evaluation split for data that comes with none."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xxhash
from PIL import Image

from palix.data.images import IMAGE_SUFFIXES
from palix.data.sources.base import Source, fold
from palix.data.sources.opening import open_source
from palix.data.sources.views import Selection
from palix.data.video import VIDEO_SUFFIXES
from palix.errors import PalixError

_FILE_SUFFIXES = tuple(IMAGE_SUFFIXES | VIDEO_SUFFIXES)


class Holdout(Selection):
    """One side of a split that sends about `share` of the values of the column `by` to evaluation.

    A value's side depends only on the value (of a file, only its name) and `seed`. So rows about one
    image stay together, and no row changes side when the data moves or grows.
    """

    def __init__(
        self,
        source: Any,
        *,
        part: Literal["train", "eval"],
        share: float = 0.1,
        by: str = "image",
        seed: int = 0,
    ) -> None:
        if part not in ("train", "eval"):
            raise PalixError(f"Holdout's `part` is {part!r}. Choose train or eval.")
        if not 0 < share < 1:
            raise PalixError(f"Holdout's `share` is {share}. Give a number between 0 and 1, such as 0.1.")
        self._unopened = source
        self.part = part
        self.share = share
        self.by = by
        self.seed = seed

    @cached_property
    def source(self) -> Source:
        return open_source(self._unopened)

    @cached_property
    def indices(self) -> np.ndarray:  # type: ignore[override]
        name = next((name for name in self.columns if fold(name) == fold(self.by)), None)
        if name is None and self.by == "image" and "file_name" in self.columns:
            name = "file_name"
        if name is None:
            raise PalixError(
                f"{self.source} has no column {self.by!r} to split by. Set Holdout's `by` to one of: "
                f"{', '.join(self.columns)}."
            )
        draws = [xxhash.xxh64_intdigest(_identity(value), self.seed) for value in self.source.column(name)]
        held_out = np.array(draws, dtype=np.float64) < self.share * 2**64
        indices = np.flatnonzero(held_out == (self.part == "eval"))
        if len(indices) == 0:
            raise PalixError(
                f"{self} is empty: there are too few rows. Change `holdout`, or Holdout's `share` or `seed`."
            )
        return indices

    def __str__(self) -> str:
        return f"{self.source} ({self.part} part)"


def _identity(value: Any) -> bytes:
    if isinstance(value, Image.Image):
        return value.tobytes()
    if isinstance(value, bytes):
        return value
    if isinstance(value, list | tuple):
        return b"\0".join(map(_identity, value))
    text = str(value).strip()
    if isinstance(value, Path) or text.lower().endswith(_FILE_SUFFIXES):
        text = text.replace("\\", "/").rpartition("/")[2]
    return text.encode()
