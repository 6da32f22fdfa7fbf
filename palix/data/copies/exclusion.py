"""Which rows a list of images takes out of a task."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from palix.data.copies.listing import WHOLE_FILE, Copy, content_of, pictures_in, span_of
from palix.data.files import Stored
from palix.data.order import keyed
from palix.data.pictures import digest
from palix.data.rows import MEDIA, Row, Rows
from palix.errors import BadRow
from palix.records import Picture

if TYPE_CHECKING:
    from palix.data.task import Task


def _file_name(path: object) -> str:
    return str(path).strip().replace("\\", "/").rpartition("/")[2]


class Exclusion:
    """A file is listed by its path or, wherever it has moved, by its name and content.

    Any other picture is listed by its content. A line with no digest can also give a row's id.
    """

    def __init__(self, copies: Sequence[Copy], folder: Path = Path()) -> None:
        """Relative paths start from `folder`."""
        self.copies, self.folder = copies, folder.absolute()
        self.unmet: set[Copy] = set()
        """Those that `rows_of` found in no task."""
        self._by_name: dict[str, list[Copy]] = defaultdict(list)
        self._by_digest: dict[str, list[Copy]] = defaultdict(list)
        for copy in copies:
            self._by_name[_file_name(copy.image)].append(copy)
            if copy.digest:
                self._by_digest[copy.digest].append(copy)

    def rows_of(self, tasks: Mapping[str, Task]) -> dict[str, Sequence[int]]:
        """Looks first only at rows whose names are listed. If that leaves a line unmet, it reads them all."""
        found: dict[str, Sequence[int]] = dict.fromkeys(tasks, ())
        pictured = {name: task for name, task in tasks.items() if task.rows.has("image")}
        self.unmet = set(self.copies)
        for thorough in (False, True):
            for name, task in pictured.items() if self.unmet else ():
                found[name] = list(self._listed(task, range(task.size) if thorough else self._suspects(task)))
        return found

    def entries_for(self, row: Row, task: Task) -> list[Copy]:
        named = self._by_name.get(_file_name(row.id), ())
        entries = [copy for copy in named if not copy.digest and copy.image == row.id]
        for picture in pictures_in(row, task) if self.copies and any(name in row for name in MEDIA) else ():
            entries += [
                copy for copy in self.entries_at(picture) if copy.seconds in (WHOLE_FILE, span_of(picture))
            ]
        return entries

    def entries_at(self, picture: Picture) -> list[Copy]:
        if not isinstance(content := content_of(picture), Path):
            return self._by_digest.get(digest(content), []) if self._by_digest else []
        if not (named := self._by_name.get(content.name)):
            return []
        place, bytes_digest = content.resolve(), None
        if here := [
            copy for copy in named if (self.folder / copy.image.replace("\\", "/")).resolve() == place
        ]:
            return here
        with suppress(BadRow):
            bytes_digest = digest(content)
        return [copy for copy in named if copy.digest and copy.digest == bytes_digest]

    def _listed(self, task: Task, indices: Iterable[int]) -> Iterator[int]:
        for index in indices:
            with suppress(BadRow):
                if entries := self.entries_for(task.rows[index], task):
                    self.unmet.difference_update(entries)
                    yield index

    def _suspects(self, task: Task) -> list[int]:
        """Found without reading a picture."""
        rows, names = task.rows, self._by_name
        if not rows.files(1):
            return [index for index in range(task.size) if _file_name(rows.id(index)) in names]
        columns = [islice(rows.column(name), task.size) for name in MEDIA if name in rows.names]
        return sorted(
            {
                index
                for column in columns
                for index, value in enumerate(column)
                if not isinstance(value, str | Path | Stored | None) or _file_name(value) in names
            }
        )


class KeptRows(Rows):
    """The first `size` rows without some of them. Each keeps its id, and its place in messages."""

    def __init__(self, whole: Rows, size: int, left_out: Sequence[int]) -> None:
        self.whole, self.source, self.names = whole, whole.source, whole.names
        self._size = size - len(left_out)
        self._kept_before = [index - earlier for earlier, index in enumerate(left_out)]

    def __getattr__(self, name: str) -> Any:
        if "whole" not in vars(self):  # While it is being unpickled.
            raise AttributeError(name)
        return getattr(self.whole, name)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> Row:  # type: ignore[override]
        return self.whole[self._original(index)]

    def where(self, index: int) -> str:
        return self.whole.where(self._original(index))

    def id(self, index: int) -> str:
        return self.whole.id(self._original(index))

    def column(self, name: str) -> Sequence[Any]:
        values = self.whole.column(name)
        return [values[self._original(index)] for index in range(len(self))]

    def files(self, limit: int) -> set[str]:
        """With those of the rows in between that were left out."""
        return self.whole.files(self._original(min(limit, len(self)) - 1) + 1)

    @cached_property
    def fingerprint(self) -> int:
        return keyed(self.whole.fingerprint, self._size, self._kept_before)

    def _original(self, index: int) -> int:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return index + bisect_right(self._kept_before, index)
