"""Files that are not simply on the disk: behind a URL, or inside an archive."""

from __future__ import annotations

import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from palix.errors import BadRow, PalixError

MAX_FILE_BYTES = 2_000_000_000
"""Of one image or video that has to be held in memory to be decoded."""
TIMEOUT_SECONDS = 120
URL = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
PROTOCOLS_IN_ROWS = ("http", "https", "s3", "gs", "gcs", "az", "abfs", "abfss", "hf", "memory")
"""Others, such as ssh and reference, can do more than fetch a file, and rows may be a stranger's."""
_WINDOWS_DRIVE = re.compile(r"[A-Za-z]:/")


def locate(place: str | os.PathLike[str]) -> Path:
    """A path or an fsspec URL, as something with a Path's methods."""
    if is_remote(place):
        return cast(Path, place)
    if not (isinstance(place, str) and URL.match(place)):
        return Path(place).expanduser()
    from upath import UPath

    with reaching(place):
        path = UPath(place if place.endswith("://") or "?" in place else place.removesuffix("/"))
    return Path(path.path) if path.protocol in ("file", "local") else cast(Path, path)


def is_remote(place: object) -> bool:
    return hasattr(place, "storage_options") and not isinstance(place, Path)


def _without_query(place: object) -> str:
    name = str(place)
    return name.partition("?")[0] if name.startswith(("http://", "https://")) else name


def folder_of(path: Path) -> Path:
    """A signed URL's query is no part of its path, whatever slashes it holds."""
    return (path if (name := _without_query(path)) == str(path) else locate(name)).parent


def suffix_of(place: object) -> str:
    """In lower case, not counting a query, or the archive in zip://a.csv::b.zip. It may be .tar.gz."""
    name = _without_query(place).lower()
    name = name.partition("::")[0] if name.startswith(("zip://", "tar://")) else name
    return ".tar.gz" if name.endswith(".tar.gz") else os.path.splitext(name)[1]  # noqa: PTH122 (Quicker.)


def filesystem_of(place: Any) -> tuple[Any, str]:
    """Asked for at each use: fsspec keeps a connection per process, and a forked one does not work."""
    import fsspec

    if isinstance(place, str):
        return fsspec.filesystem(place.partition(":")[0].lower()), place
    return fsspec.filesystem(place.protocol, **place.storage_options), place.path


@contextmanager
def reaching(place: object) -> Iterator[None]:
    """Names what could not be read. Each fsspec backend has errors of its own, with no common base."""
    try:
        yield
    except PalixError:
        raise
    except Exception as error:
        raise _explained(error, place, PalixError) from error


def _explained(error: Exception, place: object, failure: type[PalixError]) -> PalixError:
    if isinstance(error, PalixError):
        return error
    if isinstance(error, ImportError):
        return PalixError(f"{place} needs a package that is not installed: {error}")
    if isinstance(error, FileNotFoundError):
        return failure(f"{place} does not exist, or cannot be reached. Check the path.")
    return failure(f"{place} cannot be read ({str(error) or type(error).__name__}). Check it.")


def read_range(place: Any, start: int, stop: int) -> bytes:
    """These bytes of a file, or fewer if it ends first."""
    if isinstance(place, Path):
        with io.FileIO(place) as file:
            file.seek(start)
            return file.read(stop - start)
    filesystem, name = filesystem_of(place)
    patience = {"timeout": TIMEOUT_SECONDS} if filesystem.async_impl else {}
    data = filesystem.cat_file(name, start=start, end=stop, **patience)
    return data[start:stop] if len(data) > stop - start else data  # Simple web servers ignore ranges.


class Contents(bytes):
    """A file's bytes, which print as its name."""

    name = "A file held in memory"

    def __str__(self) -> str:
        return self.name


class Stored(ABC):
    """A file that a row names, and that is fetched only if its pixels are wanted. It prints as its name."""

    _contents: Contents | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def _read(self) -> bytes: ...

    @property
    def contents(self) -> Contents:
        if self._contents is None:
            try:
                contents = Contents(self._read())
            except Exception as error:
                raise _explained(error, self, BadRow) from None
            if len(contents) > MAX_FILE_BYTES:
                raise BadRow(f"{self} has over {MAX_FILE_BYTES:,} bytes. Put it on the disk, or cut it up.")
            contents.name, self._contents = self.name, contents
        return self._contents

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stored) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)


class Remote(Stored):
    def __init__(self, place: Any) -> None:
        super().__init__(str(place))
        self.place = place

    def _read(self) -> bytes:
        if isinstance(self.place, str) and self.place.partition(":")[0].lower() not in PROTOCOLS_IN_ROWS:
            raise BadRow(
                f"{self}: a row's URL can begin with {', '.join(PROTOCOLS_IN_ROWS)}. For any other, give "
                "the reader a `root`, and the rows paths relative to it."
            )
        return read_range(self.place, 0, MAX_FILE_BYTES + 1)


def file_named(name: str, root: Path) -> Path | Stored:
    """What a row means by a URL, or by a path from `root` that may have been written on Windows."""
    if url := URL.match(name):
        return locate(name) if url[1] == "file" else Remote(name)
    name = name.replace("\\", "/")
    path = root / name
    if _WINDOWS_DRIVE.match(name) and not path.exists():  # The folder has come from another machine.
        parts = name.split("/")
        tails = (root.joinpath(*parts[start:]) for start in range(1, len(parts)))
        path = next((tail for tail in tails if tail.exists()), path)
    return Remote(path) if is_remote(path) else path


def fetched(file: Any) -> Any:
    return file.contents if isinstance(file, Stored) else file
