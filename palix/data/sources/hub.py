"""Data sets that the `datasets` library finds: on the Hugging Face Hub, or in a folder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from palix.data.sources.base import Source
from palix.data.sources.tables import InMemory
from palix.data.sources.views import Splits
from palix.errors import PalixError

_READ_BY_PALIX = ("csv", "json", "webdataset")
"""`datasets` would turn 007 into 7 and NA into nothing, and would copy every shard."""


class HubDataset(Splits):
    """What `datasets.load_dataset(name, config, revision=...)` gives. No code of the data set's is run."""

    def __init__(self, name: str | Path, *, config: str | None = None, revision: str | None = None) -> None:
        self.name, self.config, self.revision = str(name), config, revision

    def __str__(self) -> str:
        return self.name

    @cached_property
    def parts(self) -> Mapping[str, Callable[[], Source]]:
        with self._loading():
            builder = self._builder()
        files = builder.config.data_files or {}
        names = files or builder.info.splits  # Offline, only what was prepared before is known.
        if files and builder.name in _READ_BY_PALIX and all(map(_is_plain, files.values())):
            return {str(split): partial(_open_files, list(files[split])) for split in names}
        return {str(split): partial(self._load, str(split)) for split in names}

    def _builder(self) -> Any:
        import datasets

        return datasets.load_dataset_builder(self.name, self.config, revision=self.revision)

    def _load(self, split: str) -> Source:
        with self._loading():
            builder = self._builder()
            builder.download_and_prepare()
            rows = builder.as_dataset(split)
        root = self.name if Path(self.name).is_dir() else "."
        return InMemory(rows, root=root, name=f"{self} ({split})")

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Those of `datasets`, the Hub's client and Arrow have no common base.
            raise PalixError(
                f"`datasets` cannot load {self.name} ({error.__cause__ or error}). If it is meant as a path, "
                f"check it: that would be {Path(self.name).absolute()}. To choose a configuration, write "
                "{_target_: palix.data.sources.HubDataset, name: ..., config: ...}."
            ) from error


def saved_dataset(folder: Path) -> Source:
    """What `Dataset.save_to_disk` wrote."""
    import datasets

    try:
        return InMemory(datasets.load_from_disk(str(folder)), root=folder, name=str(folder))
    except (OSError, ValueError, LookupError) as error:
        raise PalixError(f"{folder} is not a whole saved data set ({error}). Save it again.") from error


def _is_plain(files: list[str]) -> bool:
    return all(file.endswith((".csv", ".tsv", ".json", ".jsonl", ".tar", ".tar.gz")) for file in files)


def _open_files(files: list[str]) -> Source:
    from palix.data.sources.opening import open_source  # Which chooses this module's readers too.

    return open_source(files)
