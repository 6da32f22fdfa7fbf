"""Images labelled with classes or attributes."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from palix.data.images import IMAGE_SUFFIXES
from palix.data.sources.base import Row
from palix.data.sources.delimited import read_delimited
from palix.data.sources.native import NativeSource, expecting, files_in
from palix.data.sources.text import filled_lines, read_json
from palix.errors import PalixError

# These share their first WordNet name with another class, which no generated text could tell apart.
_DISTINCT_NAMES = {
    "n02012849": "crane bird",
    "n03126707": "construction crane",
    "n02113186": "Cardigan Welsh corgi",
    "n03710721": "tank suit",
}


class ClassFolders(NativeSource):
    """A folder per class, with its images at any depth: id, image, label. The id is the path in `folder`."""

    def __init__(self, folder: str | Path) -> None:
        super().__init__(folder)

    @cached_property
    def labels(self) -> Sequence[str]:  # type: ignore[override]
        return sorted(set(self.column("label")))

    def _rows(self) -> Iterator[Row]:
        for path in files_in(self.root, IMAGE_SUFFIXES, recursive=True):
            parts = path.parts[len(self.root.parts) :]
            if len(parts) == 1:
                raise PalixError(f"{path} is in no class's folder. Move it into one, or out of {self.root}.")
            yield {"id": "/".join(parts), "image": "/".join(parts), "label": parts[0]}


class ImageNet(NativeSource):
    """ImageNet and the test sets that share its classes: id, image, label (an English name), synset.

    Args:
        folder: Holds a folder per class, named by synset (n01440764) or, as in ImageNet-v2, by number.
        classes: The label set: all 1,000, or the 200 of ImageNet-R or ImageNet-A.
        solution: For validation images that lie loose in `folder`, the path of LOC_val_solution.csv.
        real: Adds the reassessed `real_labels`, and leaves out images that have none, as ReaL does.
    """

    def __init__(
        self,
        folder: str | Path,
        *,
        classes: Literal["all", "r", "a"] = "all",
        solution: str | Path | None = None,
        real: bool = False,
    ) -> None:
        super().__init__(folder)
        self.classes = classes
        self.solution = solution
        self.real = real

    @cached_property
    def labels(self) -> Sequence[str]:  # type: ignore[override]
        return tuple(_imagenet_names(self.classes).values())

    def _rows(self) -> Iterator[Row]:
        names = _imagenet_names(self.classes)
        by_number = list(_imagenet_names("all").items())
        real_labels = read_json(_timm_list("imagenet_real_labels.json")) if self.real else []
        for image, key in self._images_and_classes():
            synset = by_number[int(key)][0] if key.isdecimal() and int(key) < len(by_number) else key
            if synset not in names:
                raise PalixError(
                    f"{self.root / image}: {key} is not among the ImageNet `classes` {self.classes!r}. "
                    "Name each class's folder by its synset, such as n01440764."
                )
            row = {"id": image, "image": image, "label": names[synset], "synset": synset}
            if not self.real:
                yield row
                continue
            with expecting("a validation image, named like ILSVRC2012_val_00000001.JPEG", self.root / image):
                numbers = real_labels[int(Path(image).stem.split("_")[2]) - 1]
            if numbers:
                yield row | {"real_labels": [by_number[number][1] for number in numbers]}

    def _images_and_classes(self) -> Iterator[tuple[str, str]]:
        if self.solution is None:
            folders = ClassFolders(self.root)
            yield from zip(folders.column("id"), folders.column("label"), strict=True)
            return
        for line, record in read_delimited(Path(self.solution).expanduser()):
            with expecting("an image and its synset", f"{self.solution}, line {line}"):
                yield f"{record['ImageId']}.JPEG", record["PredictionString"].split()[0]


def _timm_list(name: str) -> Path:
    """Finds one of timm's data files without importing timm, which would import torch."""
    timm = importlib.util.find_spec("timm")
    if timm is None or timm.origin is None:
        raise PalixError("ImageNet's class names come from timm. Install it with: pip install timm")
    return Path(timm.origin).parent / "data" / "_info" / name


def _imagenet_names(classes: str) -> dict[str, str]:
    """The name of each synset, in the order of the class numbers."""
    lemmas = dict(line.split("\t") for _, line in filled_lines(_timm_list("imagenet_synset_to_lemma.txt")))
    listing = _timm_list("imagenet_synsets.txt" if classes == "all" else f"imagenet_{classes}_synsets.txt")
    return {
        synset: _DISTINCT_NAMES.get(synset, lemmas[synset].split(",")[0])
        for _, synset in filled_lines(listing)
    }


class CelebA(NativeSource):
    """Faces: id, image, a true or false column per attribute, and `gender`, from the attribute Male."""

    def __init__(
        self,
        folder: str | Path,
        *,
        split: Literal["train", "val", "test"] | None = None,
        images: str | Path = "img_align_celeba",
    ) -> None:
        super().__init__(folder)
        self.split = split
        self.images = images

    def _rows(self) -> Iterator[Row]:
        in_split = self._names_in_split() if self.split else None
        path = self.root / "list_attr_celeba.txt"
        lines = filled_lines(path)
        next(lines, None)  # The number of images.
        attributes = next(lines, (0, ""))[1].lower().split()
        for number, line in lines:
            name, *signs = line.split()
            if in_split is None or name in in_split:
                with expecting("a file name and 1 or -1 per attribute", f"{path}, line {number}"):
                    row = {each: int(sign) > 0 for each, sign in zip(attributes, signs, strict=True)}
                    gender = "Male" if row["male"] else "Female"
                yield {"id": name, "image": f"{self.images}/{name}", "gender": gender, **row}

    def _names_in_split(self) -> set[str]:
        code = str(("train", "val", "test").index(self.split))
        entries = (line.split() for _, line in filled_lines(self.root / "list_eval_partition.txt"))
        return {entry[0] for entry in entries if entry[-1] == code}
