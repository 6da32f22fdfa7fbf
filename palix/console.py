"""Messages for people go to standard error, so that standard output can be piped."""

import logging
import re

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False)

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: object) -> str:
    """With control characters spelled out, so that a caption or a file's name cannot drive the terminal."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def say(text: object, style: str | None = None) -> None:
    console.print(printable(text), style=style, soft_wrap=True)


class Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), "yellow")
