"""What each kind of labelling supplies. Resuming, bad files and the manifest are not its concern."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from types import ModuleType
from typing import Any, ClassVar

from palix.data.rows import Row
from palix.errors import PalixError
from palix.labelling.inputs import Inputs, open_rows
from palix.records import Box

Fields = dict[str, Any]


@dataclass(kw_only=True)
class Labeller(ABC):
    """Its fields are its settings, which a resumed run must share."""

    kind: ClassVar[str]

    model: str

    @abstractmethod
    def inputs(self, source: str, columns: Mapping[str, str], split: str | None, limit: int | None) -> Inputs:
        """What there is to label. Mistakes in the source are found here, before a model loads."""

    @abstractmethod
    def load(self, stack: ExitStack) -> str:
        """Starts the model, and gives its name. What must be stopped afterwards goes on the stack."""

    @abstractmethod
    def read(self, rows: Sequence[Row]) -> Any:
        """One input, ready for `label`. Raises `BadRow` if it cannot be used."""

    @abstractmethod
    def label(self, batch: Sequence[Any]) -> Sequence[list[Fields]]:
        """Each input's rows, less the file that they are about."""

    def completed(self, rows: Sequence[Row], labelled: list[Fields]) -> list[Fields]:
        """An input's new rows, with what they take over from its old ones."""
        about = ("video", "start", "end") if rows[0].get("video") else ("image",)
        return [{name: rows[0][name] for name in about if name in rows[0]} | fields for fields in labelled]

    def settings(self) -> Fields:
        return {"kind": self.kind} | {name: value for name, value in asdict(self).items() if name != "device"}


@dataclass(kw_only=True)
class RegionLabeller(Labeller):
    """Finds labelled boxes in an image, once however many rows are about it."""

    column: ClassVar[str]

    threshold: float
    keep: list[str]

    def inputs(self, source: str, columns: Mapping[str, str], split: str | None, limit: int | None) -> Inputs:
        if taken := {"image", self.column, "labelled_by"}.intersection(map(str.casefold, self.keep)):
            raise PalixError(f"--keep: the column {taken.pop()!r} is written anew. Leave it out.")
        return Inputs(open_rows(source, columns, split), "image", self.keep, limit=limit)

    def fields(self, boxes: Sequence[Box]) -> list[Fields]:
        written = [
            {"label": box.label, "box": [round(at, 1) for at in box.box], "score": round(box.score, 3)}
            for box in boxes
            if box.score >= self.threshold
        ]
        # Finding nothing is often the model's miss, so it makes a row only where other columns need one.
        return [{self.column: written}] if written or self.keep else []

    def completed(self, rows: Sequence[Row], labelled: list[Fields]) -> list[Fields]:
        kept = [{name: row.value(name) for name in self.keep} for row in (rows if self.keep else rows[:1])]
        return super().completed(rows, [old | new for old in kept for new in labelled])


def from_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PalixError(
            f'annotate {extra} needs {module} ({error}). In the palix folder, run: pip install ".[{extra}]"'
        ) from None
