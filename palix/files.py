"""Naming, writing and telling apart files."""

import hashlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path


def write_whole(path: Path, text: str) -> None:
    """The file is whole or absent."""
    draft = path.with_name(f".{path.name}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def numbered(folder: Path, name: str, suffix: str = "") -> Iterator[Path]:
    """NAME, NAME-2, NAME-3..."""
    return (folder / (name + f"-{number}" * (number > 1) + suffix) for number in count(1))
