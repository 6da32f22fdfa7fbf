"""Tasks that work with a fixed set of class names."""

from collections.abc import Sequence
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
        if self.needs_names() and not self.names:
            raise PalixError(f"{self.rows.source} names no classes. List them in `labels`.")

    def needs_names(self) -> bool:
        return True

    @cached_property
    def names(self) -> list[str]:
        if known := self.labels or self.rows.source.labels:
            return list(dict.fromkeys(known))
        found: set[str] = set()
        for row in self.rows.readable():
            with suppress(BadRow):
                found.update(self.present(row))
        return sorted(found)

    def present(self, row: Row) -> list[str]:
        """The classes that a row has, from its `boxes`, or else from its `labels` or `label`."""
        if "boxes" in row:
            return sorted({box.label for box in row.boxes()})
        return sorted(set(row.texts("labels" if "labels" in row else "label", required=False)))

    def absent(self, row: Row) -> list[str]:
        """The classes known not to be there. A set that is not labelled exhaustively lists them in each row."""
        if "negative_labels" in row:
            return row.texts("negative_labels", required=False)
        present = set(self.present(row))
        return [name for name in self.names if name not in present]
