"""Keeps the boxes of detection data on their objects when a photo has an EXIF orientation."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from palix.data.files import Stored
from palix.data.images import image_size, upright_corners
from palix.data.sources.base import Row
from palix.data.sources.native import NativeSource
from palix.errors import BadRow
from palix.records import Box

BoxesOn = Literal["upright", "stored"]


class DetectionSource(NativeSource):
    """Rows with `boxes`, and the `width` and `height` of the image that they were drawn on.

    Most labelling tools show a photo upright. For those that ignore EXIF, set `boxes_on="stored"`.
    """

    def __init__(self, root: str | Path, boxes_on: BoxesOn) -> None:
        super().__init__(root)
        self.boxes_on = boxes_on

    def __getitem__(self, index: int) -> Row:
        row = super().__getitem__(index)
        if self.boxes_on == "stored":
            return _turned_upright(row) if _size_if_readable(row["image"]) else row
        width, height = row["width"], row["height"]
        if width != height and _size_if_readable(row["image"]) == (height, width):
            return _WithUnusableImage(
                row,
                f"{self.where(index)}: the boxes were drawn on a {width}x{height} image, but upright it is "
                f"{height}x{width}. If the labelling tool ignored EXIF, give the reader `boxes_on: stored`.",
            )
        return row

    def _column(self, name: str) -> Sequence[Any]:
        if self.boxes_on == "stored" and name in ("boxes", "width", "height"):
            return [row[name] for row in self]
        return super()._column(name)


class _WithUnusableImage(UserDict[str, Any]):
    """A row that is bad only once its image is asked for, so that its boxes can still count as missed."""

    def __init__(self, row: Row, reason: str) -> None:
        super().__init__(row)
        self.reason = reason

    def __getitem__(self, name: str) -> Any:
        if name == "image":
            raise BadRow(self.reason)
        return super().__getitem__(name)


def in_pixels(boxes: Sequence[Box], image: Path | Stored) -> list[Box]:
    """From shares of the upright image's sides. An unreadable image keeps its boxes, to count as missed."""
    width, height = (_size_if_readable(image) if boxes else None) or (1000, 1000)
    sides = (width, height, width, height)
    # Files give shares to six places or so, and that must not move a corner off its pixel.
    scaled = ([round(share * side, 2) for share, side in zip(box.box, sides, strict=True)] for box in boxes)
    return [replace(box, box=(x0, y0, x1, y1)) for box, (x0, y0, x1, y1) in zip(boxes, scaled, strict=True)]


def _size_if_readable(image: Path | Stored) -> tuple[int, int] | None:
    try:
        return image_size(image)
    except BadRow:  # Left for whoever needs the pixels: annotations alone are enough to score.
        return None


def _turned_upright(row: Row) -> Row:
    corners = upright_corners(row["image"], [box.box for box in row["boxes"]])
    boxes = [replace(box, box=moved) for box, moved in zip(row["boxes"], corners, strict=True)]
    width, height = image_size(row["image"])
    return {**row, "boxes": boxes, "width": width, "height": height}
