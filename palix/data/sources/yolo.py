"""YOLO's layout: a text file of boxes per image, in shares of its sides."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from palix.data.files import locate
from palix.data.images import IMAGE_SUFFIXES
from palix.data.sources.base import Row, Source
from palix.data.sources.detection import in_pixels
from palix.data.sources.native import NativeSource, expecting, files_in
from palix.data.sources.text import filled_lines, read_lines
from palix.data.sources.views import Splits
from palix.errors import PalixError
from palix.records import Box

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels/classes.txt")
_NAMES_KEY = re.compile(rb"(^(\xef\xbb\xbf)?|[\r\n])names\s*:")
_LINE = re.compile(r"\d+(\s+[-+\d.e]+){4,}")
_OVERHANG = 1.5
"""Tools let boxes pass the image's edge a little. Beyond this, the numbers are pixels."""


class YoloDataset(Splits):
    """The splits that Ultralytics' data.yaml names. Its `download` script is never run."""

    def __init__(self, path: str | Path) -> None:
        self.path = locate(path)

    def __str__(self) -> str:
        return str(self.path)

    @cached_property
    def parts(self) -> Mapping[str, Callable[[], Source]]:
        settings = _read_settings(self.path)
        splits = [split for split in ("train", "val", "valid", "test") if settings.get(split)]
        if "names" not in settings or not splits:
            raise PalixError(f"{self} is not a YOLO data set's file. It needs `names`, and `train` or `val`.")
        return {split: partial(self._open, settings, split) for split in splits}

    def _open(self, settings: Row, split: str) -> Source:
        listed = settings[split] if isinstance(settings[split], list) else [settings[split]]
        with expecting("a YOLO data set's file", self):
            images = [self._find(name.replace("\\", "/"), settings.get("path", "")) for name in listed]
            names = _names_in(settings)
        return Yolo(self.path.parent, names=names, images=images, keypoints="kpt_shape" in settings)

    def _find(self, name: str, base: str) -> Path:
        here = self.path.parent
        # `path` is often where the data lay for its maker, and Roboflow writes ../train for ./train.
        below = name.removeprefix("../")
        for place in (here / base / below, here / below, here / base / name):
            if place.exists():
                return place
        raise PalixError(f"{self} names {name}, which is not in {here / base}. Correct it, or its `path`.")


class Yolo(NativeSource):
    """A row per image: id, image, boxes. An image with no label file has no objects.

    Args:
        folder: Holds images/ and labels/, or images with their labels beside them.
        names: The classes in order. By default, from a data.yaml or classes.txt there or in a folder above.
        images: Folders of images, or text files that list them, to use in place of the whole folder.
        keypoints: Whether points follow each box, as a data.yaml may say. If not, a long line is an outline.
    """

    def __init__(
        self,
        folder: str | Path,
        *,
        names: Sequence[str] = (),
        images: Sequence[str | Path] = (),
        keypoints: bool = False,
    ) -> None:
        super().__init__(folder)
        self.names, self.images, self.keypoints = names, images, keypoints

    @cached_property
    def _settings(self) -> Row:
        return {"names": list(self.names)} if self.names else _settings_near(self.root)

    @cached_property
    def labels(self) -> Sequence[str]:  # type: ignore[override]
        if "names" in self._settings:
            with expecting("a YOLO data set", self.root):
                return tuple(_names_in(self._settings))
        raise PalixError(
            f"{self.root} has YOLO labels, but no names for their classes. List them, a line each, in "
            "classes.txt there, or in the reader's `names`."
        )

    def __getitem__(self, index: int) -> Row:
        row = super().__getitem__(index)
        return {**row, "boxes": in_pixels(row["boxes"], row["image"])} if "boxes" in row else row

    def _column(self, name: str) -> Sequence[Any]:
        return [row[name] for row in self] if name == "boxes" else super()._column(name)

    def _rows(self) -> Iterator[Row]:
        images = [
            image.absolute() for place in self.images or [self.root] for image in self._images_in(place)
        ]
        label_files = [_label_file(image) for image in images]
        root = f"{self.root.absolute()}/".replace("\\", "/")
        labelled = any(label_files)  # A test split has none at all.
        for image, file in zip(images, label_files, strict=True):
            name = str(image).replace("\\", "/").removeprefix(root)
            yield {"id": name, "image": name} | ({"boxes": self._boxes(file)} if labelled else {})

    def _images_in(self, place: str | Path) -> list[Path]:
        path = locate(place)
        if path.suffix != ".txt":
            return files_in(path, IMAGE_SUFFIXES, recursive=True)
        return [path.parent / name.replace("\\", "/") for _, name in filled_lines(path)]

    def _boxes(self, file: Path | None) -> list[Box]:
        boxes = []
        for number, line in filled_lines(file) if file else ():
            with expecting("a class number, then a box's centre and size", f"{file}, line {number}"):
                boxes.append(self._box(*map(float, line.split())))
        return boxes

    def _box(self, kind: float, *numbers: float) -> Box:
        if not (kind.is_integer() and 0 <= kind < len(self.labels)):
            raise ValueError(f"there is no class {kind:g} among the {len(self.labels)} names")
        # A fifth number is a detector's confidence.
        if len(numbers) <= 5 or self.keypoints or "kpt_shape" in self._settings:
            x, y, width, height = numbers[:4]
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        else:
            xs, ys = zip(*zip(numbers[::2], numbers[1::2], strict=True), strict=True)
            corners = (min(xs), min(ys), max(xs), max(ys))
        if not all(abs(corner) <= _OVERHANG for corner in corners):
            raise ValueError("they are not shares of the image's sides, from 0 to 1")
        if corners[2] < corners[0] or corners[3] < corners[1]:
            raise ValueError("its size is negative")
        return Box(self.labels[int(kind)], corners)


def open_yolo(folder: Path, inside: Sequence[Path]) -> Source | None:
    """The reader for a folder with these contents, if they are laid out as YOLO's."""
    for path in _settings_files(folder):
        if "train" in _read_settings(path) or "val" in _read_settings(path):
            return YoloDataset(path)
    if folder / "images" in inside:
        inside = sorted((folder / "images").iterdir())
    images = (path.absolute() for path in inside if path.suffix.lower() in IMAGE_SUFFIXES)
    files = filter(None, map(_label_file, islice(images, 1000)))
    first_line = next((line for file in files for _, line in filled_lines(file)), "")
    return Yolo(folder) if _LINE.fullmatch(first_line) else None


def _read_settings(path: Path) -> Row:
    try:  # This loader leaves every value as text, so that a class can be called `no` or `007`.
        settings = yaml.load("".join(read_lines(path)), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise PalixError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    unset = ("", "null", "~")
    return (
        {key: value for key, value in settings.items() if value not in unset}
        if isinstance(settings, dict)
        else {}
    )


def _settings_files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("*.y*ml")) if _NAMES_KEY.search(path.read_bytes())]


def _settings_near(folder: Path) -> Row:
    folder = folder.absolute()
    for place in (folder, folder.parent, folder.parent.parent):
        for path in _settings_files(place):
            return _read_settings(path)
        for name in _NAME_LISTS:
            if (place / name).exists():
                return {"names": [line for _, line in filled_lines(place / name)]}
    return {}


def _names_in(settings: Row) -> list[str]:
    names = settings["names"]
    if isinstance(names, dict):
        names = [names[str(number)] for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("`names` is not a list of names")
    return names


def _label_file(image: Path) -> Path | None:
    """Under labels/ in place of the nearest images/, or else beside the image."""
    places = [image.with_suffix(".txt")]
    for depth, folder in enumerate(image.parents, start=1):
        if folder.name == "images":
            places.insert(0, folder.parent.joinpath("labels", *image.parts[-depth:]).with_suffix(".txt"))
            break
    return next((place for place in places if place.exists()), None)
