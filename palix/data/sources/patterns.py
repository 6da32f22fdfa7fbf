"""The files that a glob stands for, such as shards/*.tar or shards/{000..127}.tar."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from palix.data.files import URL, locate, reaching
from palix.errors import PalixError

MAX_NAMES_IN_BRACES = 1_000_000
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")


def is_pattern(text: str) -> bool:
    return _has_wildcard(text) or bool(_BRACES.search(text))


def matches(pattern: str) -> list[Path]:
    """Each file once, in the same order on every machine."""
    names = list(islice(_without_braces(pattern), MAX_NAMES_IN_BRACES + 1))
    if len(names) > MAX_NAMES_IN_BRACES:
        raise PalixError(f"{pattern} stands for over {MAX_NAMES_IN_BRACES:,} names. Check its braces.")
    found = [path for name in names for path in (_glob(name) if _has_wildcard(name) else [name])]
    if not found:
        raise PalixError(f"No file matches {pattern} (looked from {Path.cwd()}). Check the pattern.")
    return [*map(locate, dict.fromkeys(found))]


def _has_wildcard(text: str) -> bool:
    if text.startswith(("http://", "https://")):  # There, ? starts a query.
        return "*" in text.partition("?")[0]
    return bool(re.search(r"[*?]|\[.+\]", text))


def _without_braces(pattern: str) -> Iterator[str]:
    if not (braces := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, listed = braces.groups()
    choices = (
        listed.split(",") if listed else (f"{n:0{len(first)}}" for n in range(int(first), int(last) + 1))
    )
    for choice in choices:
        for rest in _without_braces(pattern[braces.end() :]):
            yield pattern[: braces.start()] + choice + rest


def _glob(pattern: str) -> list[str]:
    if not URL.match(pattern) or pattern.startswith("file:"):
        return sorted(glob.glob(str(locate(pattern)), recursive=True))  # noqa: PTH207 (Path's takes no "/".)
    import fsspec

    with reaching(pattern):
        filesystem, inside = fsspec.url_to_fs(pattern)
        filesystem.invalidate_cache()
        names = [name for name in filesystem.glob(inside) if not Path(name).name.startswith(".")]
    return sorted(map(filesystem.unstrip_protocol, names))
