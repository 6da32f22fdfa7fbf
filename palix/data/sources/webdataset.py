"""WebDataset shards, read in any order through an index of where each file lies in its tar."""

from __future__ import annotations

import gzip
import json
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import xxhash

from palix.data import files
from palix.data.files import Stored, folder_of, is_remote, locate, reaching, read_range, suffix_of
from palix.data.sources.base import Row
from palix.data.sources.cache import cached, download
from palix.data.sources.packed import MAX_COLUMNS
from palix.data.sources.samples import MEDIA_COLUMNS, SIDECAR_SUFFIXES, sidecar_columns
from palix.data.sources.tables import Mapped, write_mapped
from palix.data.sources.tar import BLOCK, Place, mark, places
from palix.data.sources.text import MAX_VALUE_CHARACTERS
from palix.errors import BadRow, PalixError

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")
_Entry = tuple[str, dict[str, Any], dict[str, Place], str | None]
"""A sample's key, its texts' values, where its images and videos are, and why it is bad if it is."""
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_from_json = json.JSONDecoder().raw_decode


class Member(Stored):
    def __init__(self, shard: WebDatasetShard, place: Place) -> None:
        super().__init__(f"{shard}/{place[0]}")
        self.shard, self.place = shard, place

    def _read(self) -> bytes:
        _, start, size, header = self.place
        if size > files.MAX_FILE_BYTES:
            raise BadRow(f"{self} has over {files.MAX_FILE_BYTES:,} bytes. Cut it up.")
        data = read_range(self.shard.tar, start - BLOCK, start + size)
        if len(data) != BLOCK + size or mark(data) != header:
            raise PalixError(f"{self.shard} has changed since it was opened. Run the command again.")
        return data[BLOCK:]


class WebDatasetShard(Mapped):
    """One tar. Files whose names agree up to the first dot make a row, with a column for each suffix.

    It also has the columns `id`, `image` or `video`, and those that ImageFolder takes from texts and JSON.
    """

    distinct = True

    def __init__(self, path: str | Path) -> None:
        self.path = locate(path)
        self.root = folder_of(self.path)
        self._name = Path(str(self.path).partition("?")[0]).name
        self._compressed = suffix_of(self.path) != ".tar"
        self._unpacked: Path | None = None

    @property
    def tar(self) -> Path:
        """A compressed shard can only be read from its start, so it is unpacked whenever need be."""
        if not self._compressed:
            return self.path
        if not (self._unpacked and self._unpacked.exists()):
            self._unpacked = cached(self.path, "tar", self._unpack)
        return self._unpacked

    @cached_property
    def columns(self) -> Sequence[str]:  # type: ignore[override]
        return tuple(json.loads(self._table.schema.metadata[b"columns"]))

    def __getitem__(self, index: int) -> Row:
        entry = self._entry(index)
        if fault := entry[3]:
            raise BadRow(fault)
        return self._row(entry)

    def where(self, index: int) -> str:
        return f"{self}, sample {self._entry(index)[0]}"

    def id_of(self, index: int) -> str:
        return f"{self._name}/{self._entry(index)[0]}"

    def _column(self, name: str) -> Sequence[Any]:
        return [self._row(json.loads(entry))[name] for entry in self._table[0].to_pylist()]

    def _entry(self, index: int) -> _Entry:
        return _from_json(self._table[0][index].as_py())[0]

    def _row(self, entry: _Entry) -> Row:
        key, values, media, _ = entry
        row = dict.fromkeys(self.columns)
        row.update(values, id=f"{self._name}/{key}")
        for kind, place in media.items():
            row[kind] = Member(self, place)
        for column, kinds in _media_columns(*media).items():
            row[column] = row[kinds[0]] if len(kinds) == 1 else [row[kind] for kind in kinds]
        return row

    def _open_table(self) -> Any:
        return self._map(cached(self.path, "index", self._write_index))

    def _unpack(self, target: Path) -> None:
        with reaching(self), self.path.open("rb") as file, gzip.open(file) as tar, target.open("wb") as out:
            shutil.copyfileobj(tar, out)

    def _write_index(self, target: Path) -> None:
        import pyarrow

        if is_remote(tar := self.tar):  # One download is far quicker than a request for each header.
            download(tar, target)
            tar = target
        entries, columns = [], {"id": None}
        for entry in self._scan(tar):
            entries.append(_to_json(entry))
            _, values, media, _ = entry
            columns.update(_media_columns(*media) | values | media)  # type: ignore[arg-type]
        if len(columns) > MAX_COLUMNS:
            raise PalixError(
                f"{self} has over {MAX_COLUMNS} columns. A file's column is all of its name after the first "
                "dot, so take other dots out of the names."
            )
        array = pyarrow.array(entries, pyarrow.large_string())
        table = pyarrow.table({"entry": array}, metadata={"columns": json.dumps([*columns])})
        write_mapped(target, table.schema, table.to_batches(), xxhash.xxh3_64_intdigest(array.buffers()[2]))

    def _scan(self, path: Path) -> Iterator[_Entry]:
        with reaching(self), path.open("rb") as file:
            try:
                with mmap(file.fileno(), 0, access=ACCESS_READ) as tar:
                    yield from (_entry(tar, key, sample) for key, sample in self._samples(tar).items())
            except ValueError as error:
                raise PalixError(
                    f"{self} is cut short, damaged or not a tar file. Replace it with a whole copy."
                ) from error

    def _samples(self, tar: mmap) -> dict[str, dict[str, Place]]:
        """A sample's files need not lie together, as they do not when `tar` packs a folder."""
        samples: dict[str, dict[str, Place]] = defaultdict(dict)
        for place in places(tar):
            folder, slash, name = place[0].rpartition("/")
            stem, _, kind = name.partition(".")
            if stem and kind:  # Not hidden, as macOS's ._1.jpg is.
                if (kind := kind.lower()) in (sample := samples[folder + slash + stem]):
                    raise PalixError(f"{self} holds two files called {place[0]}. Give each its own name.")
                sample[kind] = place
        return samples


def _entry(tar: mmap, key: str, sample: dict[str, Place]) -> _Entry:
    media, texts = {}, {}
    try:
        for kind, place in sample.items():
            suffix = "." + kind.rpartition(".")[2]
            if suffix in MEDIA_COLUMNS:
                media[kind] = place
            elif suffix in SIDECAR_SUFFIXES:
                texts[kind] = _text(tar, place)
        return key, sidecar_columns(texts, key), media, None
    except PalixError as error:  # One bad sample must not cost a corpus.
        return key, {}, media, str(error)


def _text(tar: mmap, place: Place) -> str:
    name, start, size, _ = place
    if size > MAX_VALUE_CHARACTERS:
        raise BadRow(f"{name} has over {MAX_VALUE_CHARACTERS:,} bytes. Shorten it.")
    try:
        return tar[start : start + size].decode().removeprefix("\ufeff").replace("\r\n", "\n")
    except UnicodeError:
        raise BadRow(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


@lru_cache(maxsize=1024)
def _media_columns(*kinds: str) -> dict[str, list[str]]:
    """Beside 1.jpg, 1.mask.png is an extra. With no plain one, 1.0.jpg and 1.1.jpg are the row's images."""
    columns: dict[str, list[str]] = {}
    for kind in sorted(kinds, key=lambda kind: ("." in kind, len(kind), kind)):
        chosen = columns.setdefault(MEDIA_COLUMNS["." + kind.rpartition(".")[2]], [])
        if not chosen or "." in chosen[0]:
            chosen.append(kind)
    return columns
