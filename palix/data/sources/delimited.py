"""CSV and TSV as people and spreadsheets save them. Every value stays text."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from palix.data.sources.text import MAX_VALUE_CHARACTERS, read_lines
from palix.errors import PalixError

DELIMITED_SUFFIXES = (".csv", ".tsv")
_SAMPLE_LINES = 100


class _Header(NamedTuple):
    """A guess at how a file is laid out. The better guess compares greater."""

    rows_that_fit: int
    width: int
    line: int
    delimiter: str


def read_delimited(
    path: Path,
    encoding: str = "utf-8",
    *,
    delimiter: str | None = None,
    header_line: int | None = None,
    quoted: bool = True,
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields the first line number and the cells of each row below the header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_VALUE_CHARACTERS))
    header = _find_header(path, encoding, delimiter, header_line)
    lines = islice(read_lines(path, encoding), header.line - 1, None)
    rows = _split(path, lines, header.delimiter, first_line=header.line, quoted=quoted, strict=True)
    line, header_cells = next(rows, (header.line, []))
    names = _column_names(header_cells, f"{path}, line {line}")
    for line, cells in rows:
        if len(cells) > len(names):
            raise PalixError(
                f"{path}, line {line}: {len(cells)} fields, but the header on line {header.line} has "
                f"{len(names)} ({', '.join(names)}). Put double quotes around values that hold "
                f"{header.delimiter!r}. If that is not the header, give the reader a `header_line`."
            )
        if _swallowed_rows(cells, header.delimiter, len(names)):
            raise PalixError(
                f"{path}, line {line}: a quoted value runs over lines that look like rows. If quotes in this "
                "file are plain text, give its reader `quoted: false`; if not, use another delimiter."
            )
        if cells != header_cells:  # Files joined end to end repeat it.
            yield line, dict(zip_longest(names, cells, fillvalue=""))


def _swallowed_rows(cells: list[str], delimiter: str, width: int) -> bool:
    """Tab-separated files seldom quote, so a stray " can join rows. Prose has commas, but not tabs."""
    later_lines = [cell.split("\n")[1:] for cell in cells if "\n" in cell and delimiter == "\t" and width > 1]
    return any(all(line.count("\t") == width - 1 for line in lines) for lines in later_lines)


def _split(
    path: Path, lines: Iterable[str], delimiter: str, *, first_line: int, quoted: bool, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yields rows that hold something, less the spaces and empty cells that they are padded with."""
    quotechar = '"' if quoted else None
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quotechar, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for padded in reader:
            cells = [cell.strip() for cell in padded]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise PalixError(
                f"{path}, line {line}: a value has over {MAX_VALUE_CHARACTERS:,} characters. Shorten it, or "
                "close its quotes."
            ) from error
        raise PalixError(
            f'{path}, line {line}: a quoted value does not end properly ({error}). Write a " inside '
            'quotes as "". If quotes in this file are plain text, give its reader `quoted: false`.'
        ) from error


def _find_header(path: Path, encoding: str, delimiter: str | None, header_line: int | None) -> _Header:
    first_line = header_line or 1
    sample = list(islice(read_lines(path, encoding), first_line - 1, first_line - 1 + _SAMPLE_LINES))
    if sample and (hint := re.match(r'"?sep=(.)', sample[0], re.IGNORECASE)):
        delimiter, first_line, sample = delimiter or hint[1], first_line + 1, sample[1:]
    if delimiter is not None and len(delimiter) != 1:
        raise PalixError(f'{path}: `delimiter` is {delimiter!r}. Give one character, such as ";" or "\\t".')

    guesses = []
    for candidate in delimiter or ",;\t|":
        rows = list(_split(path, sample, candidate, first_line=first_line, quoted=True, strict=False))
        if guess := _header_among(rows, candidate, allow_titles=header_line is None):
            guesses.append(guess)
    one_column = _Header(0, 1, first_line, delimiter or ("\t" if path.suffix.lower() == ".tsv" else ","))
    return max(guesses, default=one_column)


def _header_among(rows: list[tuple[int, list[str]]], delimiter: str, *, allow_titles: bool) -> _Header | None:
    """The first row of several cells. Rows of one cell above it are titles, if a table clearly follows."""
    for position, (line, cells) in enumerate(rows):
        if sum(map(bool, cells)) > 1:
            fitting = sum(1 < len(below) <= len(cells) for _, below in rows[position:])
            table_follows = fitting > max(1, (len(rows) - position) / 2)
            if position == 0 or (allow_titles and table_follows):
                return _Header(fitting, len(cells), line, delimiter)
            break
    return None


def _column_names(cells: list[str], place: str) -> list[str]:
    names = [cell or f"column {number}" for number, cell in enumerate(cells, start=1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise PalixError(f"{place}: {count} columns are called {name!r}. Give each its own name.")
    return names
