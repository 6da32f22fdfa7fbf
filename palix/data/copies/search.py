"""Compares every picture that a recipe learns from with every one that it is evaluated on."""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import xxhash
from filelock import FileLock
from PIL import Image
from pydantic import TypeAdapter

from palix.data.copies.likeness import Placement, is_copy
from palix.data.copies.listing import Copy, content_of, name_of, pictures_in, span_of
from palix.data.copies.sketches import SIDE, Sketch, Sketchbook
from palix.data.demo.sources import Generated
from palix.data.order import keyed
from palix.data.parallel import in_chunks
from palix.data.pictures import decode, digest
from palix.data.sources.cache import cache_folder
from palix.errors import BadRow, PalixError
from palix.records import Clip, Picture

if TYPE_CHECKING:
    from palix.data.rows import Rows
    from palix.data.task import Task

VERSION = 1
"""Raised whenever the same pictures could give another result, so that no cached one is used."""
DETAIL = 2048


@dataclass
class Findings:
    copies: list[Copy] = field(default_factory=list)
    trained: int = 0
    held_out: int = 0
    """How many distinct pictures each side has."""
    unread: list[str] = field(default_factory=list)
    """Why some could not be compared."""


class Part(NamedTuple):
    """The first rows of a source, as a task reads them."""

    task: Task
    rows: Rows
    size: int


class Inventory:
    """Where each distinct picture first occurs. It keeps 24 bytes for one, and reads it again when asked."""

    def __init__(self, parts: Sequence[Part], workers: int | None) -> None:
        self.parts, self._places = parts, array("Q")
        self.unread: list[str] = []
        seen: set[int] = set()
        contents = xxhash.xxh3_128()
        for number, part in enumerate(parts):
            for found in in_chunks(partial(_stamps, part), part.size, "Listing images", workers):
                if isinstance(found, str):
                    self.unread.append(found)
                elif (stamp := found[0]) not in seen:
                    seen.add(stamp)
                    contents.update(stamp.to_bytes(8))
                    self._places.extend((number, *found[1:]))
        self.version = contents.hexdigest()
        """Changes with any picture's name or content."""

    def __len__(self) -> int:
        return len(self._places) // 3

    def __getitem__(self, number: int) -> tuple[str, Picture]:
        part, index, place = self._places[3 * number : 3 * number + 3]
        task, rows, _ = self.parts[part]
        row = rows[index]
        picture = pictures_in(row, task)[place]
        return name_of(picture, row), picture


def _stamps(part: Part, indices: range) -> list[tuple[int, int, int] | str]:
    """Each picture's stamp, row and place in it, or why a row has none."""
    stamps: list[tuple[int, int, int] | str] = []
    for index in indices:
        try:
            row = part.rows[index]
            for place, picture in enumerate(pictures_in(row, part.task)):
                moments = span_of(picture), picture.frames if isinstance(picture, Clip) else 1
                stamps.append((keyed(ascii(name_of(picture, row)), _state(picture), moments), index, place))
        except BadRow as error:
            stamps.append(f"{part.rows.where(index)}: {error}")
    return stamps


def _state(picture: Picture) -> object:
    """What every write changes."""
    if not isinstance(content := content_of(picture), Path):
        return digest(content)
    try:
        status = content.stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def find_copies(
    train: Mapping[str, Task],
    exams: Mapping[str, Task],
    workers: int | None = None,
    shown: Sequence[Task] = (),
) -> Findings:
    """The result is kept for as long as no picture changes. Processes that ask together share one search.

    The pools of the `shown` tasks' shots are searched too.
    """
    train = {name: task for name, task in train.items() if task.weight}
    pools = _pools([*train.values(), *exams.values(), *shown], exams)
    return _find([*_parts("train", train), *pools], exams, workers)


def find_copies_in_pools(
    shown: Sequence[Task], searched: Sequence[Rows], exams: Mapping[str, Task], workers: int | None
) -> Findings:
    """For shots that are asked for later, from rows other than those already `searched`."""
    pools = [pool for pool in _pools(shown, exams) if not any(pool.rows is rows for rows in searched)]
    return _find(pools, exams, workers)


def _find(learned: Sequence[Part], exams: Mapping[str, Task], workers: int | None) -> Findings:
    # The demo corpus's splits are drawn independently.
    if not (learned := [part for part in learned if not isinstance(part.rows.source, Generated)]):
        return Findings()
    held_out = Inventory(list(_parts("eval", exams)), workers)
    if not held_out.parts:
        return Findings()
    trained = Inventory(learned, workers)
    findings = _cached_search(trained, held_out, workers)
    return replace(
        findings, unread=list(dict.fromkeys([*held_out.unread, *trained.unread, *findings.unread]))
    )


def _cached_search(trained: Inventory, held_out: Inventory, workers: int | None) -> Findings:
    entry = cache_folder() / "copies" / f"{VERSION}-{trained.version}-{held_out.version}.json"
    with ExitStack() as lock:
        with suppress(OSError, ValueError):  # With no whole entry, or nowhere to keep one, it searches.
            entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.enter_context(FileLock(entry.with_suffix(".lock")))
            return TypeAdapter(Findings).validate_python(json.loads(entry.read_bytes()))
        findings = Search(trained, held_out).run(workers)
        with suppress(OSError):
            entry.write_text(json.dumps(asdict(findings)))
        return findings


def _parts(role: str, tasks: Mapping[str, Task]) -> Iterator[Part]:
    for name, task in tasks.items():
        try:
            if task.rows.has("image"):
                yield Part(task, task.rows, task.size)
        except PalixError as error:
            raise PalixError(f"data.{role}.{name}: {error}") from None


def _pools(tasks: Sequence[Task], exams: Mapping[str, Task]) -> Iterator[Part]:
    for task in tasks:
        if task.shots and task.shots.count:
            pool = task.shots.rows_for(task)
            if pool.has("image") and not any(pool is exam.rows for exam in exams.values()):
                yield Part(task, pool, len(pool))


class Frame(NamedTuple):
    picture: int
    place: int
    sketch: Sketch


class Search:
    def __init__(self, trained: Inventory, held_out: Inventory) -> None:
        self.trained, self.held_out = trained, held_out

    def run(self, workers: int | None) -> Findings:
        findings = Findings(trained=len(self.trained), held_out=len(self.held_out))
        sketched = list(
            in_chunks(
                partial(_sketch, self.held_out), len(self.held_out), "Indexing evaluation images", workers
            )
        )
        findings.unread = [each for each in sketched if isinstance(each, str)]
        self.known = [each for each in sketched if isinstance(each, Frame)]
        if not self.known:
            if reasons := self.held_out.unread + findings.unread:
                raise PalixError(
                    f"No image of data.eval can be read, so copies cannot be found. {reasons[0]}"
                )
            return findings
        self.book = Sketchbook([frame.sketch for frame in self.known])
        matches: dict[Copy, set[str]] = {}
        for found in in_chunks(self._compare, len(self.trained), "Comparing training images", workers):
            if isinstance(found, str):
                findings.unread.append(found)
            else:
                matches.setdefault(replace(found, matches=()), set()).update(found.matches)
        findings.copies = [replace(copy, matches=tuple(sorted(names))) for copy, names in matches.items()]
        return findings

    def _compare(self, numbers: range) -> list[Copy | str]:
        sketched = _sketch(self.trained, numbers)
        found: list[Copy | str] = [each for each in sketched if isinstance(each, str)]
        frames = [each for each in sketched if isinstance(each, Frame)]
        suspects: dict[int, list[tuple[Frame, Frame, Placement]]] = {}
        for frame, candidates in zip(frames, self.book.candidates([f.sketch for f in frames]), strict=True):
            for number, placement in candidates:
                suspects.setdefault(frame.picture, []).append((frame, self.known[number], placement))
        for number, pairs in suspects.items():
            name, picture = self.trained[number]
            try:
                if matches := self._confirmed(decode(picture, DETAIL), pairs):
                    found.append(Copy.of(picture, name, matches))
            except BadRow as error:
                found.append(str(error))
        return found

    def _confirmed(self, images: list[Image.Image], pairs: list[tuple[Frame, Frame, Placement]]) -> list[str]:
        matches = []
        for number in dict.fromkeys(known.picture for _, known, _ in pairs):
            name, picture = self.held_out[number]
            originals = decode(picture, DETAIL)
            if any(
                is_copy(originals[known.place], images[new.place], placement)
                for new, known, placement in pairs
                if known.picture == number
            ):
                matches.append(name)
        return matches


def _sketch(pictures: Inventory, numbers: range) -> list[Frame | str]:
    """Each picture's frames, or why it cannot be read. That two videos both fade to black says nothing."""
    made: list[Frame | str] = []
    for number in numbers:
        try:
            picture = pictures[number][1]
            sketches = enumerate(map(Sketch.of, decode(picture, 2 * SIDE)))
            made += [
                Frame(number, n, one) for n, one in sketches if not (isinstance(picture, Clip) and one.blank)
            ]
        except BadRow as error:
            made.append(str(error))
    return made
