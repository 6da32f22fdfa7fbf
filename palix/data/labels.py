"""Tasks that work with a fixed set of class names."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from palix.data.rows import Row, Rows
from palix.data.task import Task
from palix.errors import BadRow, PalixError
from palix.tokenizer import Tokenizer


class Labelled(Task):
    labels: Sequence[str] = ()
    """Every class name. Unset, they are the source's own list, or all that occur in it and in training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model_labels: Sequence[str] = ()
        """The classes that the evaluated checkpoint was trained on."""

    def prepare(self, tokenizer: Tokenizer, *, training: bool) -> None:
        super().prepare(tokenizer, training=training)
        if not self.needs_names():
            return
        if not self.names:
            self.present(self.rows[0])  # If the rows are bad, this says why.
            raise PalixError(f"{self.rows.source} names no classes. List them in `labels`.")
        if training and self.labels and set(self.labels).isdisjoint(self._occurring(self.rows)):
            found = ", ".join(sorted(set(self._occurring(self.rows)))[:20]) or "none"
            raise PalixError(f"None of `labels` occurs in {self.rows.source}. Its labels include: {found}.")

    def needs_names(self) -> bool:
        return True

    @cached_property
    def names(self) -> list[str]:
        if self.labels:
            return list(dict.fromkeys(self.labels))
        # An evaluation split may lack some classes, and offering only the rest would give answers away.
        own, taught = self._names_in(self.rows), self._taught()
        # A set that shares no class with the training is another problem, with classes of its own.
        return own if own and set(own).isdisjoint(taught) else list(dict.fromkeys([*taught, *own]))

    def _taught(self) -> list[str]:
        with suppress(PalixError):  # Whoever only evaluates may not have the training data.
            if isinstance(self.taught_by, Labelled):
                return self.taught_by.names
            if self.rows.source.labels:
                return []
            if self.training_rows and self.training_rows is not self.rows:
                return self._names_in(self.training_rows)
        return list(self.model_labels)

    def _names_in(self, rows: Rows) -> list[str]:
        return list(dict.fromkeys(rows.source.labels)) or sorted(set(self._occurring(rows)))

    def _occurring(self, rows: Rows) -> Iterator[str]:
        for row in rows.readable():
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
