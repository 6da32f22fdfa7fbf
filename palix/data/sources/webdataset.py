"""WebDataset shards, read in any order through an index of where each file lies in its tar."""

from __future__ import annotations

import gzip
import json
import shutil
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

from palix.data import files
from palix.data.files import Stored, is_remote, locate, reaching, read_range, suffix_of
from palix.data.order import keyed
from palix.data.sources.base import Row
from palix.data.sources.cache import cached, download
from palix.data.sources.packed import MAX_COLUMNS
from palix.data.sources.samples import MEDIA_COLUMNS, SIDECAR_SUFFIXES, sidecar_columns
from palix.data.sources.tables import Mapped, write_mapped
from palix.data.sources.text import MAX_VALUE_CHARACTERS
from palix.errors import BadRow, PalixError

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")
_BLOCK = tarfile.BLOCKSIZE


class _Place(NamedTuple):
    name: str
    start: int
    size: int
    header: int
    """A checksum of the block before the file, which holds its name, size and date."""


class Member(Stored):
    def __init__(self, shard: WebDatasetShard, place: _Place) -> None:
        self.shard, self.place = shard, place

    def __str__(self) -> str:
        return f"{self.shard}/{self.place.name}"

    def _read(self) -> bytes:
        _, start, size, header = self.place
        if size > files.MAX_FILE_BYTES:
            raise BadRow(f"{self} has over {files.MAX_FILE_BYTES:,} bytes. Cut it up.")
        data = memoryview(read_range(self.shard.tar, start - _BLOCK, start + size))
        if len(data) != _BLOCK + size or zlib.crc32(data[:_BLOCK]) != header:
            raise PalixError(f"{self.shard} has changed since it was opened. Run the command again.")
        return data[_BLOCK:]  # type: ignore[return-value]


class WebDatasetShard(Mapped):
    """One tar. Files whose names agree up to the first dot make a row, with a column for each suffix.

    It also has the columns `id`, `image` or `video`, and those that ImageFolder takes from texts and JSON.
    """

    distinct = True

    def __init__(self, path: str | Path) -> None:
        self.path = locate(path)
        self.root = self.path.parent

    @cached_property
    def tar(self) -> Path:
        """A compressed shard can only be read from its start, so it is unpacked once."""
        if suffix_of(self.path) == ".tar":
            return self.path
        return cached(self.path, "tar", self._unpack)

    def _open_table(self) -> Any:
        return self._map(cached(self.path, "index", self._write_index))

    @cached_property
    def columns(self) -> Sequence[str]:  # type: ignore[override]
        return tuple(json.loads(self._table.schema.metadata[b"columns"]))

    @cached_property
    def _name(self) -> str:
        return self.path.name.partition("?")[0]

    def __getitem__(self, index: int) -> Row:
        entry = json.loads(self._table[0][index].as_py())
        if "fault" in entry:
            raise BadRow(entry["fault"])
        return self._row(entry)

    def where(self, index: int) -> str:
        return f"{self}, sample {json.loads(self._table[0][index].as_py())['key']}"

    def id_of(self, index: int) -> str:
        return self._row(json.loads(self._table[0][index].as_py()))["id"]

    def _column(self, name: str) -> Sequence[Any]:
        return [self._row(json.loads(entry))[name] for entry in self._table[0].to_pylist()]

    def _row(self, entry: dict[str, Any]) -> Row:
        row = dict.fromkeys(self.columns) | entry["values"]
        members = {kind: Member(self, _Place(*place)) for kind, place in entry["files"].items()}
        for column, kinds in entry["media"].items():
            row[column] = members[kinds[0]] if len(kinds) == 1 else [members[kind] for kind in kinds]
        return row | members | {"id": f"{self._name}/{entry['key']}"}

    def _unpack(self, target: Path) -> None:
        with (
            reaching(self),
            self.path.open("rb") as packed,
            gzip.open(packed) as tar,
            target.open("wb") as unpacked,
        ):
            shutil.copyfileobj(tar, unpacked)

    def _write_index(self, target: Path) -> None:
        import pyarrow

        if is_remote(tar := self.tar):  # One download is far quicker than a request for each header.
            download(tar, target)
            tar = target
        with reaching(self), tar.open("rb") as file:
            entries = list(_entries(file, str(self)))
        columns = dict.fromkeys(
            name for entry in entries for part in ("media", "values", "files") for name in entry[part]
        )
        if len(columns) > MAX_COLUMNS:
            raise PalixError(
                f"{self} has over {MAX_COLUMNS} columns. A file's column is all of its name after the first "
                "dot, so take other dots out of the names."
            )
        table = pyarrow.table(
            {"entry": pyarrow.array(map(json.dumps, entries), pyarrow.large_string())},
            metadata={"columns": json.dumps([*{"id": None} | columns])},
        )
        write_mapped(
            target, table.schema, table.to_batches(), keyed(*(_what_it_says(entry) for entry in entries))
        )


def _entries(file: IO[bytes], shard: str) -> Iterator[dict[str, Any]]:
    """For each sample, the values of its text files, and where its images and videos are."""
    samples: dict[str, dict[str, _Place]] = defaultdict(dict)
    for place in _places(file, shard):
        folder, slash, name = place.name.rpartition("/")
        stem, _, kind = name.partition(".")
        if stem and kind and not folder.startswith("__MACOSX"):
            if (kind := kind.lower()) in (sample := samples[folder + slash + stem]):
                raise PalixError(
                    f"{shard} holds two files called {place.name}. Give each sample its own name."
                )
            sample[kind] = place
    for key, sample in samples.items():
        entry: dict[str, Any] = {"key": key, "values": {}, "files": {}, "media": {}}
        try:
            entry["values"] = sidecar_columns(_texts(file, sample), key)
        except PalixError as error:  # One bad sample must not cost a corpus.
            entry["fault"] = str(error)
        # Beside 1.jpg, 1.mask.png is an extra. With no plain one, 1.0.jpg and 1.1.jpg are the row's images.
        for kind in sorted(sample, key=lambda kind: ("." in kind, len(kind), kind)):
            if column := MEDIA_COLUMNS.get(_suffix(kind)):
                entry["files"][kind] = sample[kind]
                kinds = entry["media"].setdefault(column, [])
                if not kinds or "." in kinds[0]:
                    kinds.append(kind)
        yield entry


def _what_it_says(entry: dict[str, Any]) -> object:
    """Less where its files lie, which packing the same samples again may change."""
    return entry["key"], entry["values"]


def _suffix(kind: str) -> str:
    return "." + kind.rpartition(".")[2]


def _texts(file: IO[bytes], sample: dict[str, _Place]) -> dict[str, str]:
    texts = {}
    for kind, place in sample.items():
        if _suffix(kind) in SIDECAR_SUFFIXES:
            if place.size > MAX_VALUE_CHARACTERS:
                raise BadRow(f"{place.name} has over {MAX_VALUE_CHARACTERS:,} bytes. Shorten it.")
            file.seek(place.start)
            try:
                texts[kind] = file.read(place.size).decode("utf-8-sig").replace("\r\n", "\n")
            except UnicodeError:
                raise BadRow(f"{place.name} is not UTF-8 text. Save it as UTF-8.") from None
    return texts


def _places(file: IO[bytes], shard: str) -> Iterator[_Place]:
    damaged = f"{shard} is cut short, damaged or not a tar file. Replace it with a whole copy."
    places: dict[str, _Place] = {}
    try:
        with tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                name = member.name.removeprefix("./")
                if member.isfile() and not member.issparse():
                    file.seek(member.offset_data - _BLOCK)
                    header = zlib.crc32(file.read(_BLOCK))
                    places[member.name] = _Place(name, member.offset_data, member.size, header)
                    yield places[member.name]
                elif member.islnk() and member.linkname in places:
                    yield places[member.linkname]._replace(name=name)
            file.seek(tar.offset)
    except tarfile.TarError as error:
        raise PalixError(damaged) from error
    if file.read(_BLOCK) != bytes(_BLOCK):  # tarfile takes any header that it cannot read for the end.
        raise PalixError(damaged)
