"""Lines and JSON from text files, with errors that name the file and the line."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from palix.data.files import suffix_of
from palix.data.sources.cache import on_disk
from palix.errors import PalixError

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
MAX_VALUE_CHARACTERS = 10_000_000
MAX_NESTING = 200


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """Yields every line, ending in a plain newline, less any byte-order mark."""
    lines_read = 0
    try:
        with on_disk(path).open(encoding=encoding) as file:
            for line in file:
                lines_read += 1
                yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):  # It holds the block that follows the lines read so far.
            lines_read += error.object.count(b"\n", 0, error.start)
        raise PalixError(
            f"{path}, line {lines_read + 1}: this is not {encoding.upper()} text. Save the file as UTF-8, "
            "or give its reader the right `encoding`, such as cp1252 or utf-16."
        ) from error
    except LookupError as error:
        raise PalixError(f"{path}: there is no encoding {encoding!r}. Try utf-8 or cp1252.") from error
    except OSError as error:
        raise PalixError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def filled_lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """Yields the number and the stripped text of each line that is not blank."""
    for number, line in enumerate(read_lines(path, encoding), start=1):
        if text := line.strip():
            yield number, text


def read_json(path: Path, encoding: str = "utf-8", *, without: str | None = None) -> Any:
    """Parses a whole file. The key `without` is dropped wherever it occurs, to save memory."""

    def drop_key(record: dict[Any, Any]) -> dict[str, Any]:
        record.pop(without, None)
        return record

    # The files that need trimming are mostly coordinates, whose spelling is not worth the time.
    decoder = _SPELLING_DECODER if without is None else json.JSONDecoder(object_hook=drop_key)
    return _parse(decoder.decode, "".join(read_lines(path, encoding)), path, first_line=1)


def read_json_lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, Any]]:
    """Yields the number and the value of each line that is not blank."""
    for number, line in filled_lines(path, encoding):
        yield number, _parse(_SPELLING_DECODER.decode, line, path, first_line=number)


def holds_json_lines(path: Path, encoding: str = "utf-8") -> bool:
    """Some are saved as .json."""
    if suffix_of(path) in JSON_LINES_SUFFIXES:
        return True
    first, second, *_ = *(line for _, line in islice(filled_lines(path, encoding), 2)), "", ""
    return first.startswith("{") and first.endswith("}") and second.startswith("{")


def parse_json(text: str, name: str) -> Any:
    return _parse(_SPELLING_DECODER.decode, text, name, first_line=1)


def _parse(decode: Callable[[str], Any], text: str, path: object, *, first_line: int) -> Any:
    try:
        value = decode(text)
        if len(text) > 2 * MAX_NESTING and text.count("[") + text.count("{") > MAX_NESTING:
            _check_nesting(value)
        return value
    except json.JSONDecodeError as error:
        raise PalixError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: this is not valid JSON "
            f"({error.msg}). Correct it there. A .json file holds one value, a .jsonl file one per line."
        ) from error
    except (RecursionError, ValueError) as error:
        raise PalixError(
            f"{path}, line {first_line}: the JSON is nested too deeply (over {MAX_NESTING} levels), or holds "
            "a number with thousands of digits. Flatten it, or put the number in quotes."
        ) from error


def _check_nesting(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        contents = (each.values() if type(each) is dict else each for each in level)
        if not (level := [item for items in contents for item in items if type(item) in (dict, list)]):
            return
    raise RecursionError


def _float_or_text(spelling: str) -> float | str:
    """Keeps `1.10` as text: as an answer it differs from `1.1`."""
    number = float(spelling)
    return number if repr(number) == spelling else spelling


_SPELLING_DECODER = json.JSONDecoder(parse_float=_float_or_text, strict=False)
