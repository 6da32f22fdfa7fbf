"""Pascal VOC's layout: an XML file of boxes per image."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

from palix.data.images import IMAGE_SUFFIXES
from palix.data.sources.base import Row
from palix.data.sources.cache import on_disk
from palix.data.sources.detection import BoxesOn, DetectionSource
from palix.data.sources.native import expecting, files_in, first_existing
from palix.data.sources.text import filled_lines
from palix.errors import PalixError
from palix.records import Box


class PascalVoc(DetectionSource):
    """A row per image: id, image, width, height, boxes.

    `split` names a list in ImageSets/Main. With none, every annotated image. Coordinates are taken as
    written. An object marked difficult comes as a crowd box, since scorers ignore both.
    """

    def __init__(
        self, folder: str | Path, *, split: str | None = None, boxes_on: BoxesOn = "upright"
    ) -> None:
        super().__init__(folder, boxes_on)
        self.split = split

    @cached_property
    def labels(self) -> Sequence[str]:  # type: ignore[override]
        return sorted({box.label for boxes in self.column("boxes") for box in boxes})

    def _rows(self) -> Iterator[Row]:
        remedy = "Check the path."
        annotations = self.root / first_existing(
            self.root, ("Annotations", "annotations", "."), remedy=remedy
        )
        images = first_existing(self.root, ("JPEGImages", "images", "."), remedy=remedy)
        # The XML's own <filename> is often stale, so images are matched by name.
        names = {path.stem: path.name for path in files_in(self.root / images, IMAGE_SUFFIXES)}
        if self.split is None:
            paths = files_in(annotations, [".xml"])
        else:
            listing = self.root / "ImageSets" / "Main" / f"{self.split}.txt"
            paths = [annotations / f"{stem}.xml" for _, stem in filled_lines(listing)]
        for path in paths:
            name = names.get(path.stem, f"{path.stem}.jpg")
            yield {"id": name, "image": f"{images}/{name}", **_read_annotation(path)}


def _read_annotation(path: Path) -> Row:
    try:
        annotation = ElementTree.parse(on_disk(path)).getroot()
    except (OSError, LookupError, ValueError, ElementTree.ParseError) as error:
        raise PalixError(f"{path} cannot be read as XML ({error}). Correct or restore it.") from error
    with expecting("a Pascal VOC annotation", path):
        if annotation.tag != "annotation":
            raise KeyError("<annotation>")
        width, height = (
            int(float(annotation.findtext(f"size/{side}") or 0)) or None for side in ("width", "height")
        )
        return {"width": width, "height": height, "boxes": [*map(_box, annotation.findall("object"))]}


def _box(element: ElementTree.Element) -> Box:
    def text(tag: str) -> str:
        if value := (element.findtext(tag) or "").strip():
            return value
        raise KeyError(f"<{tag}>")

    x0, y0, x1, y1 = (float(text(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax"))
    return Box(text("name"), (x0, y0, x1, y1), crowd=element.findtext("difficult", "").strip() == "1")
