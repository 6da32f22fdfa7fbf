"""COCO's annotation files, and LVIS, which extends them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from palix.data.files import locate
from palix.data.sources.base import Row
from palix.data.sources.detection import BoxesOn, DetectionSource
from palix.data.sources.native import NativeSource, expecting
from palix.data.sources.text import read_json
from palix.errors import PalixError
from palix.records import Box


class CocoCaptions(NativeSource):
    """A row per captioned image: id, image, image_id, caption. A test file gives every image, uncaptioned.

    `images` is the folder that file names are relative to. It is found in the usual layouts.
    """

    def __init__(self, path: str | Path, *, images: str | Path | None = None) -> None:
        self.path = locate(path)
        super().__init__(self.path.parent)
        self.images = images

    def __str__(self) -> str:
        return str(self.path)

    def _rows(self) -> Iterator[Row]:
        document = read_json(self.path)
        with expecting("a COCO captions file", self.path):
            annotations = _annotations_by_image(self.path, document)
            folder = _image_folder(self.path, document, self.images)
            for image in document["images"]:
                row = _image_row(image["file_name"], image, folder)
                if not annotations:
                    yield row
                elif captions := annotations.get(str(image["id"])):
                    yield row | {"caption": [each["caption"].strip() for each in captions]}


class CocoInstances(DetectionSource):
    """A row per image: id, image, image_id, width, height, boxes. `images` is as for CocoCaptions."""

    def __init__(
        self, path: str | Path, *, images: str | Path | None = None, boxes_on: BoxesOn = "upright"
    ) -> None:
        self.path = locate(path)
        super().__init__(self.path.parent, boxes_on)
        self.images = images
        self._category_ids: dict[str, Any] = {}

    def __str__(self) -> str:
        return str(self.path)

    @property
    def category_ids(self) -> Mapping[str, Any]:
        """Each label's id in the file, which a test server wants in place of the name."""
        len(self)  # Categories are read with the rows, so that a huge file is parsed once.
        return self._category_ids

    @cached_property
    def labels(self) -> Sequence[str]:  # type: ignore[override]
        return tuple(self.category_ids)

    def _rows(self) -> Iterator[Row]:
        document = read_json(self.path, without="segmentation")
        with expecting("a COCO instances file", self.path):
            names = {str(category["id"]): self._label(category) for category in document["categories"]}
            self._category_ids = {self._label(each): each["id"] for each in document["categories"]}
            annotations = _annotations_by_image(self.path, document)
            for image, row in zip(document["images"], self._image_rows(document, names), strict=True):
                row = {
                    **row,
                    **{side: int(float(image.get(side) or 0)) or None for side in ("width", "height")},
                }
                boxes = [self._box(each, names) for each in annotations.get(str(image["id"]), ())]
                yield row | {"boxes": boxes} if "annotations" in document else row

    def _label(self, category: Row) -> str:
        return str(category["name"])

    def _image_rows(self, document: Row, names: Mapping[str, str]) -> Iterator[Row]:
        folder = _image_folder(self.path, document, self.images)
        return (_image_row(image["file_name"], image, folder) for image in document["images"])

    def _box(self, annotation: Row, names: Mapping[str, str]) -> Box:
        label = names.get(str(annotation["category_id"]))
        if label is None:
            raise PalixError(
                f"{self}, annotation {annotation.get('id')}: there is no category with the id "
                f"{annotation['category_id']}. Add it to `categories`."
            )
        with expecting("a box of x, y, width and height", f"{self}, annotation {annotation.get('id')}"):
            x, y, width, height = map(float, annotation["bbox"])
        area = annotation.get("area")
        return Box(
            label,
            (x, y, x + width, y + height),
            crowd=bool(int(annotation.get("iscrowd") or 0)),
            area=None if area is None else float(area),
        )


class Lvis(CocoInstances):
    """CocoInstances' columns, with negative_labels, not_exhaustive_labels and rare_labels.

    `images` holds COCO's train2017 and val2017, since each LVIS split draws on both. By default it is the
    file's folder, or the one above a folder called `annotations`. Labels have spaces for underscores.
    """

    def _label(self, category: Row) -> str:
        return category["name"].replace("_", " ")

    def _image_rows(self, document: Row, names: Mapping[str, str]) -> Iterator[Row]:
        beside = self.root.parent if self.root.name == "annotations" else self.root
        folder = locate(self.images or beside).absolute()
        rare = {str(each["id"]) for each in document["categories"] if each["frequency"] == "r"}
        rare_present = defaultdict(set)
        for annotation in document.get("annotations", ()):
            if str(annotation["category_id"]) in rare:
                rare_present[annotation["image_id"]].add(str(annotation["category_id"]))
        for image in document["images"]:
            *_, subfolder, name = image["coco_url"].split("/")
            negative = [*map(str, image.get("neg_category_ids", ()))]
            not_exhaustive = [*map(str, image.get("not_exhaustive_category_ids", ()))]
            rare_here = rare_present[image["id"]] | rare.intersection(negative)
            yield _image_row(name, image, folder / subfolder) | {
                "negative_labels": [names[category] for category in negative],
                "not_exhaustive_labels": [names[category] for category in not_exhaustive],
                "rare_labels": sorted(names[category] for category in rare_here),
            }


def _image_row(name: str, image: Row, folder: Path) -> dict[str, Any]:
    return {"id": name, "image": folder / name, "image_id": image["id"]}


def _annotations_by_image(path: Path, document: Row) -> dict[str, list[Row]]:
    known = {str(image["id"]) for image in document["images"]}
    grouped = defaultdict(list)
    for annotation in document.get("annotations") or ():
        image_id = str(annotation["image_id"])
        if image_id not in known:
            raise PalixError(
                f"{path}, annotation {annotation.get('id')}: there is no image with the id {image_id}. "
                "Add it to `images`, or remove the annotation."
            )
        grouped[image_id].append(annotation)
    return grouped


def _image_folder(path: Path, document: Row, given: str | Path | None) -> Path:
    """Where COCO itself, and the labelling tools that export its format, put the images."""
    if given is not None:
        return locate(given).absolute()
    here = path.absolute().parent
    split = path.stem.rpartition("_")[2]
    places = [
        base / name
        for name in (split, f"images/{split}", "images", "data", "")
        for base in (here, here.parent)
    ]
    names = [image["file_name"].replace("\\", "/") for image in document["images"][:20]]
    for place in places:
        if not names or any((place / name).is_file() for name in names):
            return place
    raise PalixError(
        f"{path} names images such as {names[0]}, but they are not beside it, nor in {split}/ or images/ "
        "there or one folder up. Name their folder in the reader's `images`."
    )
