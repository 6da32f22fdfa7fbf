"""Finding records in an annotation file, and values in a record."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from palix.data.sources.base import Row
from palix.data.sources.delimited import DELIMITED_SUFFIXES, read_delimited
from palix.data.sources.native import expecting
from palix.data.sources.text import JSON_LINES_SUFFIXES, read_json, read_json_lines

Field = str | Sequence[str]
_PLACEHOLDER = re.compile(r"\{([^{}:]+)(?::([^{}]*))?\}")


def read_records(path: Path, within: str | None, encoding: str) -> Iterator[tuple[str, Row]]:
    """Yields where each record is, and the record. Those in a JSON mapping get their key as `_key`."""
    suffix = path.suffix.lower()
    if suffix in DELIMITED_SUFFIXES + JSON_LINES_SUFFIXES:
        read = read_delimited if suffix in DELIMITED_SUFFIXES else read_json_lines
        yield from ((f"{path}, line {line}", record) for line, record in read(path, encoding))
        return
    records = read_json(path, encoding)
    with expecting(f"a file with records in `{within}`" if within else "a list or mapping of records", path):
        if within:
            records = pick(records, within)
        if isinstance(records, dict):
            records = [{"_key": key, **record} for key, record in records.items()]
        yield from ((f"{path}, record {number}", record) for number, record in enumerate(records, start=1))


def pick(record: Row, field: Field) -> Any:
    """Reads a field, written in any of these ways:

    question               a key
    timestamps.0           a position in a list
    answers.answer         a key of each item of a list, giving a list
    val/{id:0>12}.jpg      a template, with Python's format specifications
    [a0, a1, a2]           several fields, giving a list
    """
    if not isinstance(field, str):
        return [pick(record, each) for each in field]
    if field in record:
        return record[field]
    if "{" in field:
        return _PLACEHOLDER.sub(lambda match: format(pick(record, match[1]), match[2] or ""), field)
    return _descend(record, field.split("."))


def _descend(value: Any, steps: list[str]) -> Any:
    if not steps or value is None:
        return value
    step, *rest = steps
    if isinstance(value, list):
        return (
            _descend(value[int(step)], rest) if step.isdigit() else [_descend(item, steps) for item in value]
        )
    if not isinstance(value, dict):
        raise ValueError(f"{value!r:.40} has no field {step!r}")
    for key in (step, *value):
        if key.strip().lower() == step.lower() and key in value:
            return _descend(value[key], rest)
    raise ValueError(f"there is no field {step!r} among {', '.join(value):.300}")
