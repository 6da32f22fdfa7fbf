"""Finds the images that look most like a given one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
import torch
from PIL import Image

from palix.data.pictures import decode
from palix.errors import BadRow
from palix.records import Picture

THUMBNAIL = 8


class ImageIndex:
    """Ranks by the cosine of a timm model's pooled features or, without a model, of colour thumbnails."""

    def __init__(self, encoder: str | None) -> None:
        self.encoder = encoder
        self._known: dict[int, np.ndarray] = {}

    def nearest(
        self, query: Picture, members: Sequence[int], picture: Callable[[int], Picture]
    ) -> Iterator[int]:
        for member in members:
            if member not in self._known:
                with suppress(BadRow):
                    self._known[member] = self.embed(picture(member))
        wanted = self.embed(query)
        readable = [member for member in members if member in self._known]
        return iter(sorted(readable, key=lambda member: -float(self._known[member] @ wanted)))

    def embed(self, picture: Picture) -> np.ndarray:
        frames = decode(picture)
        image = frames[len(frames) // 2]
        if self.encoder:
            vector = _timm_encoder(self.encoder)(image)
        else:
            vector = np.asarray(image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX)).ravel() - 127.5
        return vector / np.linalg.norm(vector)


@lru_cache
def _timm_encoder(name: str) -> Callable[[Image.Image], np.ndarray]:
    import timm

    model = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def encode(image: Image.Image) -> np.ndarray:
        return model(transform(image)[None])[0].numpy()

    return encode
