"""Files that share a name make a row: 1.jpg with 1.txt or 1.json. They lie in a folder, or in a tar."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from palix.data.files import locate
from palix.data.images import IMAGE_SUFFIXES
from palix.data.sources.base import Row
from palix.data.sources.native import NativeSource, files_in
from palix.data.sources.text import parse_json, read_lines
from palix.data.video import VIDEO_SUFFIXES
from palix.errors import PalixError

MEDIA_COLUMNS = dict.fromkeys(IMAGE_SUFFIXES, "image") | dict.fromkeys(VIDEO_SUFFIXES, "video")
SIDECAR_SUFFIXES = (".txt", ".text", ".caption", ".cls", ".json")
_COLUMNS_BY_KIND = {
    "txt": ("caption", "text"),
    "text": ("caption",),
    "caption": ("text",),
    "cls": ("label",),
}


def sidecar_columns(texts: Mapping[str, str], name: str) -> dict[str, Any]:
    """From the text of each file `name`.KIND: a column KIND, and the columns that tasks read by default."""
    row: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    for kind, text in texts.items():
        if kind.rpartition(".")[2] != "json":
            row[kind] = text.strip()
            defaults |= dict.fromkeys(_COLUMNS_BY_KIND.get(kind, ()), row[kind])
        elif isinstance(value := parse_json(text, f"{name}.{kind}"), dict) and kind == "json":
            row |= value
        else:
            row[kind] = value
    # Downloaders keep the web's caption in the JSON. Whoever then improves it edits the text file.
    return row | {column: value for column, value in defaults.items() if column not in texts}


class ImageFolder(NativeSource):
    """A row per image or video at any depth, with what the files of the same name beside it say.

    1.txt gives `caption` and `text`, and each key of 1.json a column. A subfolder's name is the `label`.
    """

    def __init__(self, folder: str | Path, *, files: Sequence[Path] = (), encoding: str = "utf-8") -> None:
        """`files` keeps it to these images or videos in the folder."""
        super().__init__(locate(folder))
        self.files = files
        self.encoding = encoding

    def _rows(self) -> Iterator[Row]:
        found = files_in(self.root, {*MEDIA_COLUMNS, *SIDECAR_SUFFIXES}, recursive=True)
        sidecars = defaultdict(list)
        for path in found:
            if path.suffix.lower() in SIDECAR_SUFFIXES:
                sidecars[str(path).removesuffix(path.suffix)].append(path)
        depth = len(self.root.parts)
        for path in self.files or found:
            if column := MEDIA_COLUMNS.get(path.suffix.lower()):
                parts = path.parts[depth:]
                label = {"label": parts[0]} if len(parts) > 1 else {}
                said = self._said_about(path, sidecars)
                said = {name: value for name, value in said.items() if name not in ("id", "image", "video")}
                yield {"id": "/".join(parts), column: "/".join(parts), **label, **said}

    def _said_about(self, path: Path, sidecars: Mapping[str, list[Path]]) -> Row:
        stem = str(path).removesuffix(path.suffix)
        texts = {}
        for file in (*sidecars.get(stem, ()), *sidecars.get(str(path), ())):  # 1.txt, or 1.jpg.txt
            if (kind := file.suffix[1:].lower()) in texts:
                raise PalixError(f"{path} has two .{kind} files, one of them {file.name}. Remove one.")
            texts[kind] = "".join(read_lines(file, self.encoding))
        return sidecar_columns(texts, stem)
