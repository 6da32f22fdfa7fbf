"""Users' own tables in text files. Columns keep their names, and values stay as typed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from palix.data.files import folder_of, locate
from palix.data.sources.base import Row
from palix.data.sources.delimited import read_delimited
from palix.data.sources.packed import PackedSource
from palix.data.sources.text import filled_lines, holds_json_lines, read_json, read_json_lines
from palix.errors import PalixError


class Manifest(PackedSource):
    """One text file. Paths in it are relative to `root`, by default the file's own folder."""

    _unit = "line"

    def __init__(self, path: str | Path, *, root: str | Path | None = None, encoding: str = "utf-8") -> None:
        self.path = locate(path)
        self.root = folder_of(self.path) if root is None else locate(root)
        self.encoding = encoding

    def __str__(self) -> str:
        return str(self.path)

    def where(self, index: int) -> str:
        return f"{self}, {self._unit} {self._place(index)}"

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """For a format that comes both as a JSON list and as JSON Lines."""
        reader = JsonLines if holds_json_lines(self.path, self.encoding) else JsonList
        self._unit = reader._unit
        return ((place, dict(row)) for place, row in reader(self.path, encoding=self.encoding)._read())

    def _objects(self, values: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Row]]:
        for place, value in values:
            if not isinstance(value, dict):
                raise PalixError(
                    f"{self}, {self._unit} {place}: found {value!r:.40} where a row should be. "
                    'Write each row as an object, such as {"image": "a.jpg", "caption": "A dog"}.'
                )
            yield place, value


class Csv(Manifest):
    """Values separated by commas, semicolons, tabs or bars, under a header.

    The delimiter and the header's line are found unless given. With `quoted=False`, quotation marks
    are plain text, as in many TSV files written by scripts.
    """

    only_text = True

    def __init__(
        self,
        path: str | Path,
        *,
        root: str | Path | None = None,
        encoding: str = "utf-8",
        delimiter: str | None = None,
        header_line: int | None = None,
        quoted: bool = True,
    ) -> None:
        super().__init__(path, root=root, encoding=encoding)
        self.delimiter = delimiter
        self.header_line = header_line
        self.quoted = quoted

    def _read(self) -> Iterator[tuple[int, Row]]:
        return read_delimited(
            self.path,
            self.encoding,
            delimiter=self.delimiter,
            header_line=self.header_line,
            quoted=self.quoted,
        )


class JsonLines(Manifest):
    """One JSON object per line."""

    def _read(self) -> Iterator[tuple[int, Row]]:
        return self._objects(read_json_lines(self.path, self.encoding))


class JsonList(Manifest):
    """A JSON list of objects: the whole file, or the only such list in a wrapper like `{"data": [...]}`."""

    _unit = "row"

    def _read(self) -> Iterator[tuple[int, Row]]:
        document = read_json(self.path, self.encoding)
        candidates = document.values() if isinstance(document, dict) else []
        lists = [rows for rows in candidates if isinstance(rows, list) and rows and isinstance(rows[0], dict)]
        if len(lists) == 1:
            document = lists[0]
        if not isinstance(document, list):
            raise PalixError(
                f"{self} is not a list of rows, and holds {len(lists)} such lists. Save it as one list, "
                "or say where its rows are with the reader palix.data.sources.Records."
            )
        return self._objects(enumerate(document, start=1))


class PlainText(Manifest):
    """A row per line that is not blank, in the column `text`."""

    def _read(self) -> Iterator[tuple[int, Row]]:
        return ((number, {"text": line}) for number, line in filled_lines(self.path, self.encoding))
