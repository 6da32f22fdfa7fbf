"""Tables whose values already have types: Parquet files, and rows in memory."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash

from palix.data.files import folder_of, locate
from palix.data.sources.base import Row, Source
from palix.data.sources.cache import cached, on_disk
from palix.errors import PalixError

PARQUET_SUFFIXES = (".parquet", ".pq")
MAX_BYTES_IN_MEMORY = 1_000_000
_BYTES_AT_ONCE = 16_000_000


class Mapped(Source):
    """An Arrow table in a file. All processes share its pages, and it may be larger than memory."""

    path: Path

    @abstractmethod
    def _open_table(self) -> Any: ...

    @cached_property
    def _table(self) -> Any:
        return self._open_table()

    def _map(self, file: Path) -> Any:
        import pyarrow.ipc

        with pyarrow.memory_map(str(file)) as mapped:
            # A thread pool started here would be dead in forked workers.
            reader = pyarrow.ipc.open_file(mapped, options=pyarrow.ipc.IpcReadOptions(use_threads=False))
            self._fingerprint = int(reader.metadata[b"fingerprint"]) if reader.metadata else 0
            return reader.read_all()

    def __len__(self) -> int:
        return self._table.num_rows

    def __str__(self) -> str:
        return str(self.path)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker maps the file itself."""
        return {name: value for name, value in vars(self).items() if name != "_table"}

    def fingerprint(self) -> int:
        len(self)
        return self._fingerprint


def write_mapped(target: Path, schema: Any, batches: Iterable[Any], fingerprint: int) -> None:
    import pyarrow.ipc

    options = pyarrow.ipc.IpcWriteOptions(use_threads=False)
    with pyarrow.ipc.new_file(
        target, schema, options=options, metadata={"fingerprint": str(fingerprint)}
    ) as file:
        for batch in batches:
            file.write_batch(batch)


class Parquet(Mapped):
    """One Parquet file. Embedded images come out as bytes, and `datasets`' class numbers as their names.

    Parquet can only be read a large group of rows at a time, so a large file is unpacked into the cache.
    """

    def __init__(self, path: str | Path, *, root: str | Path | None = None) -> None:
        self.path = locate(path)
        self.root = folder_of(self.path) if root is None else locate(root)

    def _open_table(self) -> Any:
        import pyarrow.parquet

        try:
            path = on_disk(self.path)
            with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                if path.stat().st_size <= MAX_BYTES_IN_MEMORY:
                    self._fingerprint = _hash_file(path)
                    return file.read(use_threads=False)
                return self._map(cached(self.path, "table", lambda target: _unpack(file, path, target)))
        except (OSError, pyarrow.ArrowException) as error:
            raise PalixError(f"{self} cannot be read as Parquet ({error}). Check the file.") from error

    @cached_property
    def columns(self) -> Sequence[str]:  # type: ignore[override]
        return tuple(self._table.column_names)

    @cached_property
    def labels(self) -> Sequence[str]:  # type: ignore[override]
        return self._class_names.get("label", ())

    @cached_property
    def _class_names(self) -> Mapping[str, Sequence[str]]:
        notes = json.loads((self._table.schema.metadata or {}).get(b"huggingface", "{}"))
        return _class_names(notes.get("info", {}).get("features", {}))

    def __getitem__(self, index: int) -> Row:
        names = self._class_names
        return {name: _plain(self._table[name][index].as_py(), names.get(name)) for name in self.columns}

    def _column(self, name: str) -> Sequence[Any]:
        return [_plain(value, self._class_names.get(name)) for value in self._table[name].to_pylist()]


def _unpack(file: Any, path: Path, target: Path) -> None:
    import pyarrow

    # Each batch of a categorical column has its own dictionary, and an Arrow file can hold only one.
    schema = file.schema_arrow
    for number, field in enumerate(schema):
        if pyarrow.types.is_dictionary(field.type):
            schema = schema.set(number, field.with_type(field.type.value_type))
    rows = 1 + min(100_000, file.metadata.num_rows * _BYTES_AT_ONCE // path.stat().st_size)
    batches = (batch.cast(schema) for batch in file.iter_batches(rows, use_threads=False))
    write_mapped(target, schema, batches, _hash_file(path))


def _hash_file(path: Path) -> int:
    hashed = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hashed.update(block)
    return hashed.intdigest()


class InMemory(Source):
    """A list of mappings, or a `datasets.Dataset`, whose class numbers come out as their names.

    A Dataset's images and videos come out as bytes or paths, to be decoded as any other file is.
    """

    def __init__(self, rows: Any, *, root: str | Path = ".", name: str | None = None) -> None:
        self.root = locate(root)
        self.name = name or f"the {type(rows).__name__} in memory"
        # With a transform, a Dataset's rows are whatever that makes of them.
        typed = hasattr(rows, "features") and getattr(rows, "format", {}).get("type") != "custom"
        self._features = rows.features.to_dict() if typed else {}
        self._class_names = _class_names(self._features)
        self._table = rows.with_format("arrow") if typed else None
        self.rows = rows

    @cached_property
    def columns(self) -> Sequence[str]:  # type: ignore[override]
        if self._features:
            return tuple(self._features)
        return tuple(dict.fromkeys(name for index in range(len(self)) for name in self._mapping(index)))

    @cached_property
    def labels(self) -> Sequence[str]:  # type: ignore[override]
        return self._class_names.get("label", ())

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Row:
        row = self._mapping(index)
        return {name: self._value(name, row.get(name)) for name in self.columns}

    def __str__(self) -> str:
        return self.name

    def fingerprint(self) -> int | None:
        if self._table is not None:
            return xxhash.xxh3_64_intdigest(self.rows._fingerprint.encode())
        if not isinstance(self.rows, list | tuple):
            return None
        hashed = xxhash.xxh3_64()
        for row in self.rows:
            hashed.update(json.dumps(list(row.values()), default=lambda _: None, skipkeys=True).encode())
        return hashed.intdigest()

    def _column(self, name: str) -> Sequence[Any]:
        if self._table is not None:
            return [self._value(name, value) for value in self._table[name].to_pylist()]
        return super()._column(name)

    def _mapping(self, index: int) -> Row:
        row = self.rows[index] if self._table is None else self._table[index].to_pylist()[0]
        if not isinstance(row, Mapping):
            raise PalixError(f"{self.where(index)} is a {type(row).__name__}. Make each row a dict.")
        return row

    def _value(self, name: str, value: Any) -> Any:
        feature = self._features.get(name)
        if isinstance(value, str) and isinstance(feature, dict) and feature.get("_type") == "Json":
            return json.loads(value)
        return _plain(value, self._class_names.get(name))


def _class_names(features: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    """Of each column that `datasets` describes as a class number, or as a list of them."""
    described = {name: each.get("feature", each) for name, each in features.items() if isinstance(each, dict)}
    return {
        name: each["names"]
        for name, each in described.items()
        if isinstance(each, dict) and each.get("_type") == "ClassLabel"
    }


def _plain(value: Any, class_names: Sequence[str] | None) -> Any:
    if class_names and isinstance(value, list):
        return [_plain(item, class_names) for item in value]
    if class_names and isinstance(value, int):
        return class_names[value] if 0 <= value < len(class_names) else None  # -1 marks a withheld label.
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:  # An image or video from `datasets`.
        return value["bytes"] or value["path"]
    return value
