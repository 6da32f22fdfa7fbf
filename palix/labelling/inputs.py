"""A source's rows, grouped into the inputs that are labelled: an image, its captions, or a page."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from palix.data.files import Stored, suffix_of
from palix.data.images import IMAGE_SUFFIXES
from palix.data.rows import Row, Rows
from palix.data.sources import open_source
from palix.errors import BadRow, PalixError


def open_rows(source: str, columns: Mapping[str, str], split: str | None) -> Rows:
    is_one_image = suffix_of(source) in IMAGE_SUFFIXES and Path(source).is_file()
    opened = open_source([source] if is_one_image else source)
    return Rows(opened.of_split(split) if split else opened.for_role("train"), columns)


class Inputs:
    """Rows that name one file in `subject`, and agree in `apart`, are one input. `needs` are also read."""

    def __init__(
        self, rows: Rows, subject: str, needs: Sequence[str], apart: Sequence[str] = (), *, limit: int | None
    ) -> None:
        for name in (subject, *needs):
            if not rows.has(name):
                raise PalixError(
                    f"{rows.source} has no column {name!r}. It has: {rows.listing}. "
                    f"Say which to use, as in --columns {name}=YOURS."
                )
        self.rows, self.subject, self.apart, self.limit = rows, subject, apart, limit

    def __len__(self) -> int:
        whole = len(self._groups or self.rows)
        return min(whole, self.limit or whole)

    def __getitem__(self, index: int) -> list[Row]:
        return [self.rows[member] for member in self._members(index)]

    def where(self, index: int) -> str:
        return self.rows.where(self._members(index)[0])

    def fingerprint(self) -> dict[str, object]:
        """Changes with the rows, though not with the content of the files that they name."""
        renamed = {name: theirs for name, theirs in self.rows.names.items() if name != theirs}
        return {"count": len(self), "rows": f"{self.rows.fingerprint:x}", "columns": renamed}

    def _members(self, index: int) -> list[int]:
        return self._groups[index] if self._groups else [index]

    @cached_property
    def _groups(self) -> list[list[int]] | None:
        """None if each row stands alone, as when the source holds the pictures themselves."""
        if self.rows.source.distinct:
            return None
        groups: dict[int | str, list[int]] = {}
        for index in range(len(self.rows)):
            key: int | str = index
            with suppress(BadRow):
                row = self.rows[index]
                file = row.get("video") or row.get(self.subject)
                if isinstance(file, Path | Stored | str):
                    key = repr([str(file), *map(row.get, self.apart)])
                elif file and not groups:
                    return None
            groups.setdefault(key, []).append(index)
        return list(groups.values())
