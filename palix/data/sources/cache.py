"""Files made once from a source's own: a download, an index, a table that can be mapped into memory."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

import platformdirs
import xxhash

from palix.data.files import filesystem_of, is_remote, reaching
from palix.errors import PalixError

FORMAT = 1
"""Raised whenever the same file would be turned into another entry."""
_VERSION_KEYS = (
    *("ETag", "etag", "Last-Modified", "LastModified", "last_modified", "mtime", "created"),
    *("generation", "blob_id", "Content-MD5", "Digest"),
)
MAX_BYTES, KEPT_SECONDS = 20e9, 24 * 3600
"""Past this size, entries that have not been opened for this long are deleted."""
_SECONDS_IN_USE = 60
"""An entry this new may be about to be opened by the process that made it."""


def cache_folder() -> Path:
    return Path(os.environ.get("PALIX_CACHE") or platformdirs.user_cache_dir("palix"))


def cached(original: Path, kind: str, make: Callable[[Path], object]) -> Path:
    """The file that `make` writes from `original`. It is made again whenever that has changed."""
    from filelock import FileLock

    with reaching(original):
        name, version = _identify(original)
    folder = cache_folder() / "sources" / f"{xxhash.xxh3_128_hexdigest(os.fsencode(name))}-{kind}"
    entry = folder / xxhash.xxh3_128_hexdigest(repr((FORMAT, version)).encode())
    with suppress(OSError):  # Its date is that of its last use.
        os.utime(folder)
    if entry.exists():
        return entry
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_room(folder.parent)
        folder.mkdir(exist_ok=True)
        with FileLock(folder / ".lock"):  # Ranks start together. One does the work.
            if not entry.exists():
                _replace(entry, make)
    except OSError as error:
        raise PalixError(
            f"To read {original}, palix has to write in {folder.parent}, and cannot ({error}). "
            "Set PALIX_CACHE to a folder with room."
        ) from error
    return entry


def on_disk(path: Path) -> Path:
    """The file itself or, for a URL, a copy of it as it is now."""
    return cached(path, "copy", lambda draft: download(path, draft)) if is_remote(path) else path


def download(url: Path, target: Path) -> None:
    with reaching(url):
        filesystem, name = filesystem_of(url)
        filesystem.get_file(name, str(target))


@cache  # Once in a process, which may go on to index thousands of shards.
def _make_room(sources: Path) -> None:
    uses = []
    for folder in sources.iterdir():
        with suppress(OSError):  # Other ranks are doing the same.
            uses.append((folder.stat().st_mtime, sum(f.stat().st_size for f in folder.iterdir()), folder))
    excess = sum(size for _, size, _ in uses) - MAX_BYTES
    for used, size, folder in sorted(uses):
        if excess > 0 and time.time() - used > KEPT_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)
            excess -= size


def _replace(entry: Path, make: Callable[[Path], object]) -> None:
    for outdated in entry.parent.glob("[0-9a-f]*"):
        if time.time() - outdated.stat().st_mtime > _SECONDS_IN_USE:
            outdated.unlink()
    draft = entry.with_suffix(".draft")
    try:
        make(draft)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(entry)
    finally:
        draft.unlink(missing_ok=True)


def _identify(path: Path) -> tuple[str, object]:
    """Which file it is, and something that every write to it changes."""
    if not is_remote(path):
        status = path.stat()
        return str(path.resolve()), (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    filesystem, name = filesystem_of(path)
    filesystem.invalidate_cache(name)
    details = filesystem.info(name)
    # With a server that tells no versions apart, no earlier entry can be trusted.
    versions = [details[key] for key in _VERSION_KEYS if details.get(key)] or uuid4()
    return str(path), (details.get("size"), versions)
