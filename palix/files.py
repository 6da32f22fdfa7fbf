"""Writing a file so that it is whole or absent."""

from pathlib import Path


def write_whole(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
