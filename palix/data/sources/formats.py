"""Tells a file's format from its suffix and its content."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from palix.data.files import suffix_of
from palix.data.sources.base import Source
from palix.data.sources.captions import Msvd
from palix.data.sources.coco import CocoCaptions, CocoInstances, Lvis
from palix.data.sources.delimited import DELIMITED_SUFFIXES
from palix.data.sources.dialogues import Llava, PaliGemma
from palix.data.sources.flickr8k import CAPTION_LINE, Flickr8k
from palix.data.sources.manifests import Csv, JsonLines, JsonList, PlainText
from palix.data.sources.questions import VQA_RAD_FILE, ChartQa, VqaRad
from palix.data.sources.tables import PARQUET_SUFFIXES, Parquet
from palix.data.sources.text import JSON_LINES_SUFFIXES, filled_lines, holds_json_lines, read_lines
from palix.data.sources.voc import PascalVoc
from palix.data.sources.webdataset import SHARD_SUFFIXES, WebDatasetShard
from palix.data.sources.yolo import YoloDataset
from palix.errors import PalixError


def open_file(path: Path) -> Source:
    if reader := reader_of(path):
        return reader(path)
    raise PalixError(
        f"{path}: no reader goes with this suffix. Save it as .csv, .tsv, .jsonl, .json, .parquet, .tar or "
        ".txt, or name a reader, as in {_target_: palix.data.sources.Csv, path: ...}."
    )


def reader_of(path: Path) -> Callable[[Path], Source] | None:
    readers: dict[tuple[str, ...], Callable[[Path], Source]] = {
        DELIMITED_SUFFIXES: Csv,
        JSON_LINES_SUFFIXES: _open_json_lines,
        PARQUET_SUFFIXES: Parquet,
        SHARD_SUFFIXES: WebDatasetShard,
        (".json",): _open_json,
        (".txt", ".token"): _open_text,
        (".yaml", ".yml"): YoloDataset,
    }
    suffix = suffix_of(path)
    return next((reader for suffixes, reader in readers.items() if suffix in suffixes), None)


def _has_keys(text: str, *keys: str) -> bool:
    """Looking for keys in the text is far quicker than parsing a file of hundreds of megabytes twice."""
    return all(re.search(rf'"{key}"\s*:', text) for key in keys)


def _open_json_lines(path: Path) -> Source:
    opening = "\n".join(line for _, line in islice(filled_lines(path), 100))
    return _open_rows(path, opening, JsonLines)


def _open_rows(path: Path, text: str, plain: Callable[[Path], Source]) -> Source:
    """Rows that already have a column which tasks read are the user's own table."""
    if _has_keys(text, "conversations", "(from|role)", "(value|content)"):
        reader: type[Llava | PaliGemma] = Llava
    elif _has_keys(text, "prefix", "suffix", "image"):
        reader = PaliGemma
    else:
        return plain(path)
    if _has_keys(text, "(question|answer|caption|boxes)"):
        return plain(path)
    first = re.search(r'"image"\s*:\s*"([^"]+)"', text)
    apart = first and not (path.parent / first[1]).exists() and (path.parent / "images" / first[1]).exists()
    return reader(path, root=path.parent / "images" if apart else None)


def _open_json(path: Path) -> Source:
    if path.name == VQA_RAD_FILE:
        return VqaRad(path.parent)
    if msvd := re.fullmatch(r"(train|test)ing_label\.json", path.name):
        return Msvd(path.parent, split=msvd[1])  # type: ignore[arg-type]
    chartqa = re.fullmatch(r"(train|val|test)_(human|augmented)\.json", path.name)
    if chartqa and path.parent.name == chartqa[1]:
        return ChartQa(path.parent.parent, split=chartqa[1], subset=chartqa[2])  # type: ignore[arg-type]
    if holds_json_lines(path):
        return _open_json_lines(path)
    text = "".join(read_lines(path)).strip()
    if text.startswith("{") and _has_keys(text, "images"):
        if _has_keys(text, "categories", "coco_url", "frequency"):
            return Lvis(path)
        if _has_keys(text, "file_name", "categories", "bbox"):
            return CocoInstances(path)
        if _has_keys(text, "file_name", "annotations", "caption"):
            return CocoCaptions(path)
    return _open_rows(path, text, JsonList)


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
