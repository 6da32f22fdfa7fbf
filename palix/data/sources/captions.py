"""Captioning sets whose layout takes more than a mapping of fields, or that are known by name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Literal

from palix.data.images import image_size
from palix.data.sources.base import Row
from palix.data.sources.configurable import Records
from palix.data.sources.delimited import read_delimited
from palix.data.sources.native import NativeSource, expecting, first_existing
from palix.data.sources.text import filled_lines, read_json, read_json_lines
from palix.errors import PalixError
from palix.records import Box

_RICO_LAYOUT_HEIGHT = 2560


class Msvd(Records):
    """MSVD clips in video/, captioned in training_label.json or testing_label.json."""

    def __init__(self, folder: str | Path, *, split: Literal["train", "test"] = "test") -> None:
        columns = {"video": "video/{id}", "caption": "caption"}
        super().__init__(folder, file=f"{split}ing_label.json", columns=columns)


class Xm3600(NativeSource):
    """Crossmodal-3600: a row per image and language. With no `lang`, all of them."""

    def __init__(
        self, folder: str | Path, *, lang: str | Sequence[str] | None = None, images: str | Path = "images"
    ) -> None:
        super().__init__(folder)
        if isinstance(lang, bool) or (
            isinstance(lang, Sequence) and not all(isinstance(x, str) for x in lang)
        ):
            raise PalixError(f'XM3600\'s `lang` is {lang}. YAML reads a bare no as false: write "no".')
        self.langs = [lang] if isinstance(lang, str) else lang
        self.images = images

    def _rows(self) -> Iterator[Row]:
        path = self.root / "captions.jsonl"
        for line, record in read_json_lines(path):
            with expecting("an XM3600 record", f"{path}, line {line}"):
                key = record["image/key"]
                present = [name for name, value in record.items() if isinstance(value, dict)]
                for lang in self.langs or present:
                    if lang not in present:
                        raise PalixError(
                            f"{path}, line {line}: no `lang` {lang!r}. Choose from {', '.join(present)}."
                        )
                    yield {
                        "id": f"{key}.jpg#{lang}",
                        "image": f"{self.images}/{key}.jpg",
                        "caption": record[lang]["caption"],
                        "lang": lang,
                    }


class WidgetCaptions(NativeSource):
    """Widget-Cap: a row per widget, boxed in `highlight`. `screens` holds Rico's .jpg and .json files."""

    def __init__(
        self, folder: str | Path, *, split: Literal["train", "dev", "test"], screens: str | Path = "combined"
    ) -> None:
        super().__init__(folder)
        self.split = split
        self.screens = screens

    def _rows(self) -> Iterator[Row]:
        names = (f"{self.split}.txt", f"split/{self.split}.txt")
        listing = first_existing(self.root, names, remedy="Add the list of that split's screens.")
        in_split = {line for _, line in filled_lines(self.root / listing)}
        path = self.root / "widget_captions.csv"
        with expecting("a table of widget captions", path):
            widgets = (widget for _, widget in read_delimited(path) if widget["screenId"] in in_split)
            for screen, on_screen in groupby(widgets, key=lambda widget: widget["screenId"]):
                yield from self._screen_rows(
                    screen, [(each["nodeId"], each["captions"]) for each in on_screen]
                )

    def _screen_rows(self, screen: str, widgets: list[tuple[str, str]]) -> Iterator[Row]:
        image = self.root.absolute() / self.screens / f"{screen}.jpg"
        scale = image_size(image)[1] / _RICO_LAYOUT_HEIGHT
        layout = read_json(image.with_suffix(".json"))
        for node_id, captions in widgets:
            with expecting(f"a Rico layout with the node {node_id}", image.with_suffix(".json")):
                node = layout["activity"]["root"]
                for child in node_id.split(".")[1:]:
                    node = node["children"][int(child)]
                x0, y0, x1, y1 = (scale * float(edge) for edge in node["bounds"])
            yield {
                "id": f"{screen}-{node_id}",
                "image": image,
                "caption": captions.split("|"),
                "highlight": [Box("widget", (x0, y0, x1, y1))],
            }
