"""The list that `dedup` writes and `data.exclude` reads, and how it names a row's pictures."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from palix.data.files import Contents
from palix.data.pictures import digest, unmarked_pictures
from palix.data.sources.text import read_json_lines
from palix.errors import PalixError
from palix.records import Clip, Picture

if TYPE_CHECKING:
    from palix.data.rows import Row
    from palix.data.task import Task

FORMAT = 1
FRAMES = 8
"""Every video is compared at this many frames, so that they line up, and also at those that its task sees."""

Span = tuple[float | None, float | None]
WHOLE_FILE: Span = (None, None)


@dataclass(frozen=True)
class Copy:
    image: str
    """A file's absolute path, URL or place in a shard, or the id of the row that holds the picture."""
    matches: tuple[str, ...] = ()
    digest: str | None = None
    """Of its bytes, by which it is still known after the data has moved."""
    seconds: Span = WHOLE_FILE

    @classmethod
    def of(cls, picture: Picture, name: str, matches: Iterable[str]) -> Copy:
        return cls(name, tuple(sorted(set(matches))), digest(content_of(picture)), span_of(picture))


def pictures_in(row: Row, task: Task) -> list[Picture]:
    """Before any objective draws on them."""
    seen = unmarked_pictures(row, task.frames, "pyav")
    if task.frames == FRAMES or not (any(isinstance(each, Clip) for each in seen) or row.get("video")):
        return seen
    return [*seen, *unmarked_pictures(row, FRAMES, "pyav")]


def content_of(picture: Picture) -> Picture:
    return picture.path if isinstance(picture, Clip) else picture


def span_of(picture: Picture) -> Span:
    return (picture.start, picture.end) if isinstance(picture, Clip) else WHOLE_FILE


def name_of(picture: Picture, row: Row) -> str:
    if not isinstance(path := content_of(picture), Path):
        return path.name if isinstance(path, Contents) else row.id
    # A link keeps its own name: in a download cache, its target's is a hash.
    return str(path.parent.resolve() / path.name if ".." in path.parts else path.absolute())


def lines_of(copies: Iterable[Copy]) -> str:
    lines = []
    for copy in copies:
        line: dict[str, Any] = {"image": copy.image, "matches": copy.matches}
        line |= {"seconds": copy.seconds} if copy.seconds != WHOLE_FILE else {}
        lines.append(json.dumps(line | {"digest": copy.digest, "format": FORMAT}) + "\n")
    return "".join(lines)


def read_copies(path: Path) -> list[Copy]:
    return [parse_copy(line, f"{path}, line {number}") for number, line in read_json_lines(path)]


def parse_copy(line: Any, where: str) -> Copy:
    try:
        if str(line.get("format") or FORMAT) != str(FORMAT):
            raise PalixError(f"{where} was written by a later palix. Upgrade palix.")
        if not isinstance(line["image"], str | int) or not (image := str(line["image"]).strip()):
            raise ValueError
        start, end = (None if time is None else float(time) for time in line.get("seconds") or WHOLE_FILE)
        content = str(line.get("digest") or "").strip().lower() or None
        return Copy(image, tuple(line.get("matches") or ()), content, (start, end))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise PalixError(
            f'{where} is not like {{"image": "photos/1.jpg"}}. Give a file that `palix dedup` wrote.'
        ) from None


def is_listing(opening: bytes) -> bool:
    """Whether `dedup` wrote all of these lines, so that it may replace them."""
    lines = opening.split(b"\n")  # The last is empty, or cut short.
    return all(b'"matches": [' in line and b'"digest": ' in line for line in lines[:-1] or lines)
