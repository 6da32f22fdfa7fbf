"""Tasks that work with a fixed set of class names."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from palix.data.rows import Row
from palix.data.task import Task
from palix.errors import BadRow, PalixError
from palix.tokenizer import Tokenizer


class Labelled(Task):
    labels: Sequence[str] = ()
    """Every class name. Unset, they are the source's own list, or else all that occur in it."""

    def prepare(self, tokenizer: Tokenizer, *, training: bool) -> None:
        super().prepare(tokenizer, training=training)
        if not self.needs_names():
            return
        if not self.names:
            raise PalixError(f"{self.rows.source} names no classes. List them in `labels`.")
        if training and self.labels and set(self.labels).isdisjoint(self._occurring()):
            found = ", ".join(sorted(set(self._occurring()))[:20]) or "none"
            raise PalixError(f"None of `labels` occurs in {self.rows.source}. Its labels include: {found}.")

    def needs_names(self) -> bool:
        return True

    @cached_property
    def names(self) -> list[str]:
        if known := self.labels or self.rows.source.labels:
            return list(dict.fromkeys(known))
        return sorted(set(self._occurring()))

    def _occurring(self) -> Iterator[str]:
        for row in self.rows.readable():
            with suppress(BadRow):
                yield from self.present(row)

    def present(self, row: Row) -> list[str]:
        """The classes that a row has, from its `boxes`, or else from its `labels` or `label`."""
        if "boxes" in row:
            return sorted({box.label for box in row.boxes()})
        return sorted(set(row.listed("labels" if "labels" in row else "label")))

    def absent(self, row: Row) -> list[str]:
        """The classes known not to be there. A set not labelled exhaustively lists them in each row."""
        if "negative_labels" in row:
            return row.listed("negative_labels")
        present = set(self.present(row))
        return [name for name in self.names if name not in present]
