"""Scanned documents with the position of their text."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from palix.data.sources.base import Row
from palix.data.sources.native import NativeSource, expecting, files_in
from palix.data.sources.text import filled_lines, read_json
from palix.records import Box


class Funsd(NativeSource):
    """Forms: id, image, and a box per word in `words`."""

    def __init__(self, folder: str | Path, *, split: Literal["train", "test"] = "train") -> None:
        super().__init__(folder)
        self.split = split

    def _rows(self) -> Iterator[Row]:
        part = f"{self.split}ing_data"
        for path in files_in(self.root / part / "annotations", [".json"]):
            with expecting("a FUNSD form", path):
                words = [word for entity in read_json(path)["form"] for word in entity["words"]]
                boxes = [_word(word["text"], *word["box"]) for word in words if word["text"].strip()]
            yield {"id": f"{path.stem}.png", "image": f"{part}/images/{path.stem}.png", "words": boxes}


class Sroie(NativeSource):
    """Receipts in img/, box/ and key/: id, image, a box per line in `words`, and the key `fields`."""

    def __init__(self, folder: str | Path, *, encoding: str = "utf-8") -> None:
        super().__init__(folder)
        self.encoding = encoding

    def _rows(self) -> Iterator[Row]:
        for path in files_in(self.root / "box", [".csv", ".txt"]):
            row = {
                "id": f"{path.stem}.jpg",
                "image": f"img/{path.stem}.jpg",
                "words": list(self._lines(path)),
            }
            key = self.root / "key" / f"{path.stem}.json"
            yield row | {"fields": read_json(key, self.encoding)} if key.exists() else row

    def _lines(self, path: Path) -> Iterator[Box]:
        for number, line in filled_lines(path, self.encoding):
            with expecting("eight coordinates and a text, separated by commas", f"{path}, line {number}"):
                x0, y0, x1, y1, x2, y2, x3, y3, text = line.split(",", 8)  # The text is not quoted.
                xs, ys = [*map(float, (x0, x1, x2, x3))], [*map(float, (y0, y1, y2, y3))]
            if text.strip():
                yield _word(text, min(xs), min(ys), max(xs), max(ys))


def _word(text: str, x0: float, y0: float, x1: float, y1: float) -> Box:
    return Box(text.strip(), (float(x0), float(y0), float(x1), float(y1)))
