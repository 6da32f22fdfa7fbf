"""One reader for the many benchmarks that are a list of records in JSON, JSON Lines or CSV."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from palix.data.images import IMAGE_SUFFIXES
from palix.data.sources.base import Row
from palix.data.sources.fields import Field, pick, read_records
from palix.data.sources.native import FILE_COLUMNS, NativeSource, expecting, files_in
from palix.data.sources.text import filled_lines
from palix.data.video import VIDEO_SUFFIXES
from palix.errors import PalixError

_EXPECTED = "the record that the reader's arguments describe"


class Records(NativeSource):
    """Maps an annotation file's fields to the standard columns. All paths are relative to `folder`.

    Rows with a `caption` and the same `id` are merged. Without a field for it, `id` is a question's
    position in the file, or else the name of the image or video.

    Args:
        file: The annotations.
        columns: Each column's field, written as `fields.pick` describes. In place of `answer`,
            `answer_index` gives the right answer's position among the `choices`, from 0.
        records: The field that holds the records, where the file is not just a list of them.
        unzip: Fields that are parallel lists. Each position, in `_position`, becomes a record.
        join: A second file. Each record gains the fields of its match there, and keeps its own.
        join_records: As `records`, for that file.
        join_on: The field that must match, or `{field here: field there}`.
        keep: Keeps records whose field has this value, or one of these.
        listed_in: Keeps records whose field is a line of this file.
        constants: Columns with one value throughout.
        find_in: A folder, searched at any depth, for files that are named without folder or suffix.
    """

    def __init__(
        self,
        folder: str | Path,
        *,
        file: str | Path,
        columns: Mapping[str, Field],
        records: str | None = None,
        unzip: Sequence[str] = (),
        join: str | Path | None = None,
        join_records: str | None = None,
        join_on: str | Mapping[str, str] = "id",
        keep: Mapping[str, Any] | None = None,
        listed_in: Mapping[str, str | Path] | None = None,
        constants: Mapping[str, Any] | None = None,
        find_in: str | Path | None = None,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(folder)
        self.path = self.root / file
        self.fields = dict(columns)
        self.records = records
        self.unzip = unzip
        self.join = join
        self.join_records = join_records
        self.join_on = {join_on: join_on} if isinstance(join_on, str) else dict(join_on)
        self.keep = keep or {}
        self.listed_in = listed_in or {}
        self.constants = constants or {}
        self.find_in = find_in
        self.encoding = encoding

    def __str__(self) -> str:
        return str(self.path)

    @cached_property
    def labels(self) -> Sequence[str]:  # type: ignore[override]
        return sorted(set(self.column("label")) - {None}) if "label" in self.columns else ()

    def _rows(self) -> Iterator[Row]:
        rows = self._rows_before_merging()
        return _merge_captions(rows) if "caption" in self.fields else rows

    def _rows_before_merging(self) -> Iterator[dict[str, Any]]:
        allowed = self._allowed_values()
        files = self._files_by_stem()
        for position, (place, record) in enumerate(self._joined_records()):
            with expecting(_EXPECTED, place):
                if not all(_text(pick(record, field)) in values for field, values in allowed.items()):
                    continue
                row = self._row(record)
                for column in FILE_COLUMNS:
                    if self.find_in is not None and column in row:
                        # A file that is not there becomes a bad row when it is opened, and is counted then.
                        row[column] = files.get(row[column], f"{self.find_in}/{row[column]}")
            yield {"id": row.get("id") or _default_id(row, position), **row}

    def _row(self, record: Row) -> dict[str, Any]:
        row = {name: _typed(name, pick(record, field)) for name, field in self.fields.items()}
        if "answer_index" in row:
            index = int(row.pop("answer_index"))
            if not 0 <= index < len(row["choices"]):
                raise ValueError(f"there is no choice {index}, counting from 0")
            row["answer"] = row["choices"][index]
        return {**row, **self.constants}

    def _joined_records(self) -> Iterator[tuple[str, Row]]:
        matches = self._records_to_join()
        for place, record in read_records(self.path, self.records, self.encoding):
            with expecting(_EXPECTED, place):
                if self.join is not None:
                    record = {**self._match(record, matches, place), **record}
                parts = _unzip(record, self.unzip) if self.unzip else [record]
            yield from ((place, part) for part in parts)

    def _match(self, record: Row, matches: Mapping[tuple[str, ...], Row], place: str) -> Row:
        key = tuple(_text(pick(record, field)) for field in self.join_on)
        if key not in matches:
            raise PalixError(
                f"{place}: no record of {self.join} has the {', '.join(self.join_on.values())} "
                f"{', '.join(key)}. Check that both files are of the same split."
            )
        return matches[key]

    def _records_to_join(self) -> dict[tuple[str, ...], Row]:
        matches: dict[tuple[str, ...], Row] = {}
        if self.join is None:
            return matches
        for place, record in read_records(self.root / self.join, self.join_records, self.encoding):
            with expecting(_EXPECTED, place):
                key = tuple(_text(pick(record, field)) for field in self.join_on.values())
            if matches.setdefault(key, record) != record:
                raise PalixError(
                    f"{place}: an earlier record also has the key {', '.join(key)}. Make the file with "
                    "several records per key the reader's `file`, and the other its `join`."
                )
        return matches

    def _allowed_values(self) -> dict[str, set[str]]:
        allowed = {field: set(_texts(values)) for field, values in self.keep.items()}
        for field, listing in self.listed_in.items():
            allowed[field] = {line for _, line in filled_lines(self.root / listing, self.encoding)}
        return allowed

    def _files_by_stem(self) -> dict[str, Path]:
        if self.find_in is None or not (self.root / self.find_in).exists():
            return {}  # Annotations alone are enough to score.
        suffixes = VIDEO_SUFFIXES if "video" in self.fields else IMAGE_SUFFIXES
        found = files_in(self.root.absolute() / self.find_in, suffixes, recursive=True)
        return {path.stem: path for path in found}


def _unzip(record: Row, fields: Sequence[str]) -> list[Row]:
    positions = zip(*pick(record, fields), strict=True)
    return [
        {**record, **dict(zip(fields, values, strict=True)), "_position": position}
        for position, values in enumerate(positions)
    ]


def _merge_captions(rows: Iterator[dict[str, Any]]) -> Iterator[Row]:
    merged: dict[str, dict[str, Any]] = {}
    for row in rows:
        first = merged.setdefault(row["id"], {**row, "caption": []})
        if any(first.get(name) != row.get(name) for name in (*FILE_COLUMNS, "start", "end")):
            yield row  # Not the same picture after all, so the repeated id is reported.
        first["caption"] += row["caption"] or []
    yield from merged.values()


def _default_id(row: Row, position: int) -> str:
    file = row.get("image") or row.get("video")
    if file is None or "question" in row or "start" in row:
        return str(position)
    return PurePosixPath(str(file).replace("\\", "/")).name


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"found {value!r:.60} where text should be")
    return str(value).strip()


def _texts(value: Any) -> list[str]:
    return [
        _text(each) for each in (value if isinstance(value, list | tuple) else [value]) if each is not None
    ]


def _typed(column: str, value: Any) -> Any:
    if value is None:
        return None
    if column in ("start", "end"):
        return None if value == "" else float(value)
    if column in ("caption", "choices", "ocr") or (column == "answer" and isinstance(value, list)):
        return _texts(value)
    if column in ("id", "question", "answer", "label", "lang", *FILE_COLUMNS) or isinstance(value, str):
        return _text(value)
    return value
