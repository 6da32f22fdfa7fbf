"""A frozen ViT's output on disk, so that it runs once per image.

An entry's name is a hash of everything that went into it: the image's content, the resolution, and
the ViT's weights, preprocessing and precision. A change to any of them finds no entry, never a stale one.
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import safetensors.torch
import xxhash
from PIL import Image
from torch import Tensor

from palix.data.pictures import digest
from palix.data.sources.cache import cache_folder
from palix.records import Clip, Picture

VERSION = 1
"""Raised whenever the same file would be turned into other pixels."""


class FeatureCache:
    _room: ClassVar[dict[Path, float]] = {}
    """Bytes that this process may still write. It is not on the instance, since workers send back copies."""

    def __init__(
        self, vision: str, *, gigabytes: float, writers: int = 1, folder: Path | None = None
    ) -> None:
        """`vision` identifies the ViT. `writers` processes share the budget."""
        self.vision, self.folder = vision, folder or cache_folder() / "features"
        self.budget = 0.0
        with suppress(OSError):  # With nowhere to write, training goes on uncached.
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            entries = sorted(
                (entry.stat().st_mtime, entry.stat().st_size, entry) for entry in self.folder.glob("*/*")
            )
            used = sum(size for _, size, _ in entries)
            self.budget = min(gigabytes * 1e9, (shutil.disk_usage(self.folder).free + used) / 2)
            for _, size, entry in entries if used > 0.9 * self.budget else ():
                if used <= self.budget / 2:
                    break
                entry.unlink(missing_ok=True)
                used -= size
            self._room[self.folder] = (self.budget - used) / writers

    def keys(self, picture: Picture, resolution: int) -> list[str] | None:
        """A key per frame. A picture that was drawn or augmented in memory will not recur, and has none."""
        if isinstance(picture, Image.Image):
            return None
        frames, reader = (picture.frames, picture.reader) if isinstance(picture, Clip) else (1, None)
        stem = (VERSION, self.vision, resolution, digest(picture), frames, reader)
        return [xxhash.xxh3_128_hexdigest(repr((*stem, frame)).encode()) for frame in range(frames)]

    def load(self, keys: Sequence[str]) -> list[Tensor] | None:
        try:
            for key in keys:
                os.utime(self._path(key))  # The entries used longest ago are the first to go.
            return [safetensors.torch.load(self._path(key).read_bytes())["features"] for key in keys]
        except (OSError, safetensors.SafetensorError):
            return None

    def store(self, keys: Sequence[str | None], features: Tensor) -> None:
        for key, entry in zip(keys, features.detach().cpu(), strict=True):
            if key is None or entry.nbytes > self._room.get(self.folder, 0) or not entry.isfinite().all():
                continue
            path = self._path(key)
            draft = path.with_suffix(f".{os.getpid()}")
            with suppress(OSError):
                path.parent.mkdir(exist_ok=True)
                self._room[self.folder] -= draft.write_bytes(safetensors.torch.save({"features": entry}))
                draft.replace(path)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key
