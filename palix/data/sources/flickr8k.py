"""Flickr8k, with its English or Chinese captions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from palix.data.sources.base import Row
from palix.data.sources.native import NativeSource, first_existing
from palix.data.sources.text import filled_lines
from palix.errors import PalixError

CAPTION_LINE = re.compile(r"(?P<image>\S+?\.\w+)(?P<chinese>#zh\w)?#\d+\s+(?P<caption>.*)")
CAPTION_FILES = {"en": "Flickr8k.token.txt", "zh": "flickr8kzhc.caption.txt"}
_IMAGE_FOLDERS = ("Flicker8k_Dataset", "Flickr8k_Dataset", "Images", "images", "../Flicker8k_Dataset")


class Flickr8k(NativeSource):
    """A row per photo: id, image, caption, lang.

    With no `split`, every captioned photo. `captions` and `images` name another caption file or image
    folder, relative to `folder`.
    """

    def __init__(
        self,
        folder: str | Path,
        *,
        split: Literal["train", "dev", "test"] | None = None,
        lang: Literal["en", "zh"] = "en",
        captions: str | Path | None = None,
        images: str | Path | None = None,
    ) -> None:
        super().__init__(folder)
        if lang not in CAPTION_FILES:
            raise PalixError(f"Flickr8k has no captions with `lang` {lang!r}. Choose en or zh.")
        self.split = split
        self.lang = lang
        self.captions = self.root / (captions or CAPTION_FILES[lang])
        self.images = images

    def _rows(self) -> Iterator[Row]:
        captions = self._captions_by_photo()
        images = self.images or first_existing(
            self.root, _IMAGE_FOLDERS, remedy="Name the folder of photos in the reader's `images`."
        )
        names = list(captions)
        if self.split:
            listing = self.root / f"Flickr_8k.{self.split}Images.txt"
            names = [name for _, name in filled_lines(listing)]
        for name in names:
            if name not in captions:
                raise PalixError(f"{self.captions} has no caption for {name}, which {listing.name} lists.")
            yield {"id": name, "image": f"{images}/{name}", "caption": captions[name], "lang": self.lang}

    def _captions_by_photo(self) -> dict[str, list[str]]:
        captions = defaultdict(list)
        for number, line in filled_lines(self.captions):
            match = CAPTION_LINE.fullmatch(line)
            if match is None:
                raise PalixError(
                    f"{self.captions}, line {number}: found {line[:60]!r}. Write each line as the photo's "
                    "name, # and the caption's number, then a tab and the caption."
                )
            captions[match["image"]].append(match["caption"])
        return captions
