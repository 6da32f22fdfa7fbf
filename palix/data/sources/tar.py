"""Where each file lies in a tar.

`tarfile` takes several times as long over each header, which would be most of the time that it takes to read
a shard, and it mistakes a damaged header for the end of the archive.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from mmap import mmap

BLOCK = 512
Place = tuple[str, int, int, int]
"""A file's name, start and size, and its header's `mark`."""

_END = bytes(BLOCK)
_PAX_RECORD = re.compile(rb"(?:^|\n)\d+ (path|linkpath|size)=([^\n]*)")
_GNU_RECORDS = {b"L": b"path", b"K": b"linkpath"}
_FILES, _HARD_LINK, _PAX = (b"0", b"\0", b"7"), b"1", b"x"


def mark(header: bytes) -> int:
    """Tells whether the same file still lies there. It covers the name and the size, and not the date."""
    return zlib.crc32(header[:136])


def places(tar: mmap | bytes) -> Iterator[Place]:
    """Each file, in the order stored. Raises ValueError if the tar is damaged or cut short."""
    found: dict[bytes, Place] = {}
    records: dict[bytes, bytes] = {}  # What one header says about the next, when that has no room for it.
    start = 0
    while (header := tar[start : start + BLOCK]) != _END:
        start += BLOCK
        kind, size = header[156:157], _checked_size(header)
        if kind == _PAX:
            records.update(_PAX_RECORD.findall(tar[start : start + size]))
        elif kind in _GNU_RECORDS:
            records[_GNU_RECORDS[kind]] = _text(tar[start : start + size])
        else:
            path = records.get(b"path") or _path(header)
            name = path.decode(errors="replace").removeprefix("./")
            if kind in _FILES:
                size = int(records.get(b"size", size))
                found[path] = place = (name, start, size, mark(header))
                yield place
            elif kind == _HARD_LINK and (
                same := found.get(records.get(b"linkpath") or _text(header[157:257]))
            ):
                yield name, *same[1:]
            records = {}
        if size < 0:
            raise ValueError("a size is negative")
        start += size + -size % BLOCK


def _checked_size(header: bytes) -> int:
    # The checksum is the sum of the bytes, with spaces for its own eight. Adler-32's low half is such a sum.
    total = zlib.adler32(header[156:], zlib.adler32(header[:148], 8 * ord(" "))) & 0xFFFF
    if len(header) < BLOCK or total != int(header[148:156].strip(b"\0 "), 8) % 65521:
        raise ValueError("a header is damaged")
    size = header[124:136]
    return int.from_bytes(size[1:]) if size[0] == 0x80 else int(size.strip(b"\0 ") or b"0", 8)


def _path(header: bytes) -> bytes:
    name = _text(header[:100])
    return _text(header[345:500]) + b"/" + name if header[345] and header[257:263] == b"ustar\0" else name


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]
