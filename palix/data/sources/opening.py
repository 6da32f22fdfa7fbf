"""Chooses the reader for a path, or for rows in memory."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from palix.data.sources.base import Source
from palix.data.sources.captions import Msvd
from palix.data.sources.classes import CelebA, ClassFolders, ImageNet
from palix.data.sources.coco import CocoCaptions, CocoInstances, Lvis
from palix.data.sources.delimited import DELIMITED_SUFFIXES
from palix.data.sources.documents import Funsd, Sroie
from palix.data.sources.flickr8k import CAPTION_FILES, CAPTION_LINE, Flickr8k
from palix.data.sources.manifests import Csv, JsonLines, JsonList, PlainText
from palix.data.sources.questions import VQA_RAD_FILE, ChartQa, VqaRad
from palix.data.sources.tables import InMemory, Parquet
from palix.data.sources.text import JSON_LINES_SUFFIXES, filled_lines, read_lines
from palix.data.sources.voc import PascalVoc
from palix.errors import PalixError

_READERS_BY_LANDMARK: dict[str, Callable[[Path], Source]] = {
    CAPTION_FILES["en"]: Flickr8k,
    "Annotations/*.xml": PascalVoc,
    "annotations/*.xml": PascalVoc,
    "*.xml": PascalVoc,
    "training_data/annotations": Funsd,
    "box/*.csv": Sroie,
    "box/*.txt": Sroie,
    "testing_label.json": Msvd,
    VQA_RAD_FILE: VqaRad,
    "list_attr_celeba.txt": CelebA,
    "n" + "[0-9]" * 8: ImageNet,
    "metadata.csv": lambda folder: Csv(folder / "metadata.csv"),
    "metadata.jsonl": lambda folder: JsonLines(folder / "metadata.jsonl"),
}
_NOT_A_CLASS = re.compile(
    r"(train(ing)?|val(id|idation)?|dev|test(ing)?)\d*|annotations|images", re.IGNORECASE
)


def open_source(source: Any) -> Source:
    """Takes a Source, a sequence of mappings, or a path, whose format its suffix and content tell."""
    if isinstance(source, Source):
        return source
    if isinstance(source, str | os.PathLike):
        return _open_path(Path(source).expanduser())
    if isinstance(source, Mapping) or not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
        raise PalixError(
            f"A {type(source).__name__} cannot be a source. Give a path, a list of rows, one split of a "
            "data set, or a reader such as {_target_: palix.data.sources.Csv, path: photos.csv}."
        )
    return InMemory(source)


def _open_path(path: Path) -> Source:
    if not path.exists():
        raise PalixError(f"{path} does not exist (looked for {path.absolute()}). Check the path.")
    if path.is_dir():
        return _open_folder(path)
    suffix = path.suffix.lower()
    if suffix in DELIMITED_SUFFIXES:
        return Csv(path)
    if suffix in JSON_LINES_SUFFIXES:
        return JsonLines(path)
    if suffix in (".parquet", ".pq"):
        return Parquet(path)
    if suffix == ".json":
        return _open_json(path)
    if suffix in (".txt", ".token"):
        return _open_text(path)
    raise PalixError(
        f"{path}: no reader goes with this suffix. Save it as .csv, .tsv, .jsonl, .json, .parquet or .txt, "
        "or name a reader, as in {_target_: palix.data.sources.Csv, path: ...}."
    )


def _open_folder(folder: Path) -> Source:
    for landmark, reader in _READERS_BY_LANDMARK.items():
        if any(folder.glob(landmark)):
            return reader(folder)
    if folder.name in ("train", "val", "test") and (folder / f"{folder.name}_human.json").exists():
        return ChartQa(folder.parent, split=folder.name)  # type: ignore[arg-type]
    inside = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))
    subfolders = [path.name for path in inside if path.is_dir()]
    if len(subfolders) > 1 and not any(map(_NOT_A_CLASS.fullmatch, subfolders)):
        return ClassFolders(folder)
    listed = ", ".join(path.name for path in inside[:8]) or "nothing"
    raise PalixError(
        f"{folder} holds {listed}, which does not say what to read. Give one annotation file or one split's "
        "folder, or name a reader, as in {_target_: palix.data.sources.OkVqa, folder: ..., split: train}."
    )


def _open_json(path: Path) -> Source:
    if path.name == VQA_RAD_FILE:
        return VqaRad(path.parent)
    if msvd := re.fullmatch(r"(train|test)ing_label\.json", path.name):
        return Msvd(path.parent, split=msvd[1])  # type: ignore[arg-type]
    chartqa = re.fullmatch(r"(train|val|test)_(human|augmented)\.json", path.name)
    if chartqa and path.parent.name == chartqa[1]:
        return ChartQa(path.parent.parent, split=chartqa[1], subset=chartqa[2])  # type: ignore[arg-type]
    # Looking for keys in the text is far quicker than parsing a file of hundreds of megabytes twice.
    text = "".join(read_lines(path)).strip()

    def has(*keys: str) -> bool:
        return all(re.search(rf'"{key}"\s*:', text) for key in keys)

    if re.match(r"\{.*\}\s*\n\s*\{", text):
        return JsonLines(path)
    if text.startswith("{") and has("images"):
        if has("categories", "coco_url", "frequency"):
            return Lvis(path)
        if has("file_name", "categories", "bbox"):
            return CocoInstances(path)
        if has("file_name", "annotations", "caption"):
            return CocoCaptions(path)
    return JsonList(path)


def _open_text(path: Path) -> Source:
    if split := re.fullmatch(r"Flickr_8k\.(train|dev|test)Images\.txt", path.name):
        return Flickr8k(path.parent, split=split[1])  # type: ignore[arg-type]
    if path.match("ImageSets/Main/*.txt"):
        return PascalVoc(path.parents[2], split=path.stem)
    opening = [line for _, line in islice(filled_lines(path), 10)] or [""]
    if caption := next(filter(None, map(CAPTION_LINE.fullmatch, opening)), None):
        return Flickr8k(path.parent, captions=path.name, lang="zh" if caption["chinese"] else "en")
    cells = [cell.strip(' "').lower() for cell in re.split(r"[,;\t|]", opening[0])]
    if len(cells) > 1 and {"image", "video"}.intersection(cells):
        return Csv(path)
    return PlainText(path)
