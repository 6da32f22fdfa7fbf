"""Messages for people go to standard error, so that standard output can be piped."""

import logging
import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

console = Console(stderr=True, markup=False, highlight=False, emoji=False)

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
FORMULA = re.compile(r"(^|[;\t\n])(?=\s*[=+\-@])")
"""Where a spreadsheet would start a formula. Some split a line at semicolons or tabs too."""


def printable(text: object) -> str:
    """With control characters spelled out, so that a caption or a file's name cannot drive the terminal."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def cell(text: str) -> str:
    """For a CSV file: with an apostrophe before whatever a spreadsheet would run."""
    return FORMULA.sub(r"\1'", printable(text))


def say(text: object, style: str | None = None) -> None:
    console.print(printable(text), style=style, soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column holds names, so the others give way to it."""
    lines = [[Text(printable(value)) for value in line] for line in (headings, *rows)]
    shown = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for place, heading in enumerate(lines[0]):
        is_short = max(line[0].cell_len for line in lines) <= console.width // 3
        shown.add_column(heading, overflow="fold", no_wrap=is_short and not place)
    for line in lines[1:]:
        shown.add_row(*line)
    if shown.row_count:
        console.print(shown)


class Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), "yellow")
