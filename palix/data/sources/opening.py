"""Chooses the reader for a path, a glob, a URL, a data set's name, or rows in memory."""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from palix.data.files import is_remote, locate, reaching, suffix_of
from palix.data.sources.base import Source
from palix.data.sources.captions import Msvd
from palix.data.sources.classes import CelebA, ClassFolders, ImageNet
from palix.data.sources.delimited import DELIMITED_SUFFIXES
from palix.data.sources.documents import Funsd, Sroie
from palix.data.sources.flickr8k import CAPTION_FILES, Flickr8k
from palix.data.sources.formats import open_file, reader_of
from palix.data.sources.hub import HubDataset, saved_dataset
from palix.data.sources.manifests import Csv, JsonLines
from palix.data.sources.patterns import is_pattern, matches
from palix.data.sources.questions import VQA_RAD_FILE, ChartQa, VqaRad
from palix.data.sources.samples import MEDIA_COLUMNS, SIDECAR_SUFFIXES, ImageFolder
from palix.data.sources.tables import PARQUET_SUFFIXES, InMemory, Parquet
from palix.data.sources.text import JSON_LINES_SUFFIXES
from palix.data.sources.views import SPLIT_NAME, Shards, Splits
from palix.data.sources.voc import PascalVoc
from palix.data.sources.webdataset import SHARD_SUFFIXES
from palix.data.sources.yolo import open_yolo
from palix.errors import PalixError

log = logging.getLogger(__name__)

MAX_SHARDS = 50_000
"""Each is mapped into memory, and Linux allows a process about 65,000 maps."""
_READERS_BY_LANDMARK: dict[str, Callable[[Path], Source]] = {
    CAPTION_FILES["en"]: lambda folder: _listed(Flickr8k, folder, "Flickr_8k.{}Images.txt"),
    "Annotations/*.xml": lambda folder: _listed(PascalVoc, folder, "ImageSets/Main/{}.txt"),
    "annotations/*.xml": lambda folder: _listed(PascalVoc, folder, "ImageSets/Main/{}.txt"),
    "*.xml": PascalVoc,
    "training_data/annotations": Funsd,
    "box/*.csv": Sroie,
    "box/*.txt": Sroie,
    "testing_label.json": Msvd,
    VQA_RAD_FILE: lambda folder: _ReaderSplits(VqaRad, folder, ("train", "test")),
    "list_eval_partition.txt": lambda folder: _ReaderSplits(CelebA, folder, ("train", "val", "test")),
    "list_attr_celeba.txt": CelebA,
    "n" + "[0-9]" * 8: ImageNet,
    "metadata.csv": lambda folder: Csv(folder / "metadata.csv"),
    "metadata.jsonl": lambda folder: JsonLines(folder / "metadata.jsonl"),
    "metadata.parquet": lambda folder: Parquet(folder / "metadata.parquet"),
    "data-00000-of-*.arrow": saved_dataset,
    "dataset_dict.json": lambda folder: _FolderSplits(
        folder, {path.name: [path] for path in _inside(folder) if path.is_dir()}
    ),
    "data/*-of-*.parquet": lambda folder: _open_files(
        folder / "data", [*(folder / "data").glob("*.parquet")]
    ),
    "_annotations*.json*": lambda folder: _open_files(folder, [*folder.glob("_annotations*.json*")]),
    "annotations.jsonl": lambda folder: open_file(folder / "annotations.jsonl"),
}
_TABLE_SUFFIXES = (*DELIMITED_SUFFIXES, *JSON_LINES_SUFFIXES, *PARQUET_SUFFIXES)
_NOT_A_CLASS = re.compile(rf"{SPLIT_NAME.pattern}\d*|annotations|images", re.IGNORECASE)
_SPLIT_IN_NAME = re.compile(rf"(?<![a-z]){SPLIT_NAME.pattern}(?![a-z])", re.IGNORECASE)
_FEW_FOLDERS = 10
_NOTICE = re.compile(r"readme|licen[cs]e", re.IGNORECASE)
_HUB_NAME = re.compile(r"(?!data/|datasets/)(\w[\w.-]*)/\w[\w.-]*")


def open_source(source: Any) -> Source:
    """Takes a Source, a sequence of mappings, or one or more places, whose format their content tells."""
    if isinstance(source, Source):
        return source
    if _is_place(source):
        return _open_place(source)
    if isinstance(source, Mapping) or not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
        raise PalixError(
            f"A {type(source).__name__} cannot be a source. Give a path, a list of rows, one split of a "
            "data set, or a reader such as {_target_: palix.data.sources.Csv, path: photos.csv}."
        )
    if isinstance(source, list | tuple) and source and all(map(_is_place, source)):
        return _end_to_end(source, f"{source[0]} and {len(source) - 1:,} more")
    return InMemory(source)


def _is_place(value: object) -> bool:
    return isinstance(value, str | os.PathLike) or is_remote(value)


def _open_place(place: Any) -> Source:
    name, path = str(place), locate(place)
    if is_pattern(name) and (is_remote(path) or not os.path.lexists(path)):
        return _end_to_end(matches(name), name)
    if is_remote(path):
        with reaching(path):
            if reader_of(path) or not path.is_dir():
                return open_file(path)
            return _open_folder(path)
    if path.exists():
        return _open_folder(path) if path.is_dir() else open_file(path)
    hub = _HUB_NAME.fullmatch(name) if isinstance(place, str) else None
    if hub and not Path(hub[1]).exists() and not reader_of(path):
        log.warning("%s is no path here, so it is taken for a data set on the Hugging Face Hub.", name)
        return HubDataset(name)
    raise PalixError(f"{path} does not exist (looked for {path.absolute()}). Check the path.")


def _end_to_end(places: Sequence[Any], name: str) -> Source:
    if all(suffix_of(place) in MEDIA_COLUMNS for place in places):
        files = [locate(place).absolute() for place in places]
        folder = next(each for each in files[0].parents if all(file.is_relative_to(each) for file in files))
        return ImageFolder(folder, files=files)
    if len(places) > MAX_SHARDS:
        raise PalixError(f"{name} is over {MAX_SHARDS:,} files. Join them into larger ones.")
    sources = [_open_place(place) for place in places]
    return sources[0] if len(sources) == 1 else Shards(sources, name)


def _open_folder(folder: Path) -> Source:
    for landmark, reader in _READERS_BY_LANDMARK.items():
        if any(folder.glob(landmark)):
            return reader(folder)
    if folder.name in ("train", "val", "test") and (folder / f"{folder.name}_human.json").exists():
        return ChartQa(folder.parent, split=folder.name)  # type: ignore[arg-type]
    if (source := _open_by_contents(folder)) is not None:
        return source
    listed = ", ".join(path.name for path in _inside(folder)[:8]) or "nothing"
    raise PalixError(
        f"{folder} holds {listed}, which does not say what to read. Give one annotation file or one split's "
        "folder, or name a reader, as in {_target_: palix.data.sources.OkVqa, folder: ..., split: train}."
    )


def _open_by_contents(folder: Path) -> Source | None:
    inside = _inside(folder)
    subfolders = [path for path in inside if path.suffix.lower() not in MEDIA_COLUMNS and path.is_dir()]
    if (yolo := open_yolo(folder, inside)) is not None:
        return yolo
    if (
        (folder / "labels").is_dir()
        and (images := folder / "images").is_dir()
        and _are_splits(_inside(images))
    ):
        return _open_files(folder, _inside(images))
    if tables := [p for p in inside if suffix_of(p) in _TABLE_SUFFIXES and SPLIT_NAME.fullmatch(p.stem)]:
        return _open_files(folder, tables)
    alone = sum(not _NOTICE.match(path.name) for path in inside) == len(subfolders)
    if _are_splits(subfolders, alone=alone):
        return _open_files(folder, subfolders)
    may_be_classes = _may_be_classes(subfolders)
    if may_be_classes and any(map(_has_sidecars, (inside, *map(_inside, subfolders[:1])))):
        return ImageFolder(folder)
    if may_be_classes and len(subfolders) > 1:
        return ClassFolders(folder)
    if len(subfolders) == 1 and alone:
        return _open_folder(subfolders[0])  # As archives are often packed.
    if any(path.suffix.lower() in MEDIA_COLUMNS for path in inside):
        return ImageFolder(folder) if may_be_classes else None
    for suffixes in (SHARD_SUFFIXES, PARQUET_SUFFIXES):  # Downloaders put a table of URLs beside each tar.
        if may_be_classes and (shards := [path for path in inside if suffix_of(path) in suffixes]):
            return _open_files(folder, shards)
    return None


def _splits_named(paths: Sequence[Path]) -> list[str | None]:
    return [named[0].lower() if (named := _SPLIT_IN_NAME.search(path.name)) else None for path in paths]


def _are_splits(folders: Sequence[Path], *, alone: bool = True) -> bool:
    """Named like train and val or, if no annotation files lie beside them, like seg_train and seg_test."""
    splits = set(_splits_named(folders))
    plainly = bool(folders) and all(SPLIT_NAME.fullmatch(folder.name) for folder in folders)
    return plainly or (alone and len(splits) > 1 and None not in splits)


def _may_be_classes(folders: Sequence[Path]) -> bool:
    """Among many folders, `train` and `test tube` are things that photos show."""
    if len(folders) > _FEW_FOLDERS:
        return not any(_NOT_A_CLASS.fullmatch(path.name) for path in folders if path.name.lower() != "train")
    splits = set(_splits_named(folders)) - {None}
    return len(splits) < 2 and not any(_NOT_A_CLASS.fullmatch(path.name) for path in folders)


def _inside(folder: Path) -> list[Path]:
    return sorted((path for path in folder.iterdir() if not path.name.startswith((".", "__"))), key=str)


def _has_sidecars(paths: Sequence[Path]) -> bool:
    described = {path.stem for path in paths if path.suffix.lower() in SIDECAR_SUFFIXES}
    return any(described & {path.stem, path.name} for path in paths if path.suffix.lower() in MEDIA_COLUMNS)


class _FolderSplits(Splits):
    def __init__(self, folder: Path, places: Mapping[str, Sequence[Path]]) -> None:
        self.folder, self.places = folder, places

    def __str__(self) -> str:
        return str(self.folder)

    @cached_property
    def parts(self) -> Mapping[str, Callable[[], Source]]:
        return {name: partial(_end_to_end, paths, f"{self} ({name})") for name, paths in self.places.items()}


class _ReaderSplits(Splits):
    def __init__(self, reader: Callable[..., Source], folder: Path, names: Sequence[str]) -> None:
        self.reader, self.folder, self.names = reader, folder, names

    def __str__(self) -> str:
        return str(self.folder)

    @cached_property
    def parts(self) -> Mapping[str, Callable[[], Source]]:
        named = {name: partial(self.reader, self.folder, split=name) for name in self.names}
        return named | {"all": partial(self.reader, self.folder)}


def _listed(reader: Callable[..., Source], folder: Path, listing: str) -> Source:
    """A layout whose splits, if it has any, are lists of file names."""
    known = ("train", "val", "dev", "test", "trainval")
    names = [name for name in known if (folder / listing.format(name)).exists()]
    if "trainval" in names and "train" not in names and "val" in names:
        names.remove("val")  # It is part of what would be trained on.
    return _ReaderSplits(reader, folder, names) if names else reader(folder)


def _open_files(folder: Path, files: Sequence[Path]) -> Source:
    """Files named like train-0001.tar and test-0001.tar are splits, and must not be trained on together."""
    files = sorted(files, key=str)
    if not any(splits := _splits_named(files)):
        return _end_to_end(files, str(folder))
    by_split = defaultdict(list)
    for file, split in zip(files, splits, strict=True):
        by_split[split or "train"].append(file)
    return _FolderSplits(folder, by_split)
