"""Within one call, a picture that comes again, as a shot's does, is read once and meets the ViT once."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import torch
import xxhash
from PIL import Image
from torch import Tensor

from palix.data.pictures import pixels
from palix.data.shots import MAX_SHOTS
from palix.records import Batch, Images, Picture

FEATURE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class _Known:
    """A PIL image has no hash, so it goes by its address. Holding it here keeps that from being reused."""

    key: object
    picture: Picture = field(compare=False)


def recent_pixels() -> Callable[[Picture, int], list[np.ndarray]]:
    """`pixels`, with a memory for more pictures than one example can show."""

    @lru_cache(2 * MAX_SHOTS)
    def read(known: _Known, resolution: int) -> list[np.ndarray]:
        return pixels(known.picture, resolution)

    return lambda picture, resolution: read(
        _Known(id(picture) if isinstance(picture, Image.Image) else picture, picture), resolution
    )


class RecentFeatures:
    """Keeps the last batch's features, and as many before them as fit the budget."""

    def __init__(self, vit: Callable[[Tensor], Tensor], budget: int = FEATURE_BYTES) -> None:
        self.vit, self.budget = vit, budget
        self.kept: OrderedDict[bytes, Tensor] = OrderedDict()

    def __call__(self, batch: Batch) -> Batch:
        """The batch, whose pixels are on the CPU, with their features in their place."""
        stack = batch.images.pixels
        if not len(stack):
            return batch
        keys = [xxhash.xxh3_128_digest(np.ascontiguousarray(image.permute(1, 2, 0)).data) for image in stack]
        if new := {key: place for place, key in enumerate(keys) if key not in self.kept}:
            fresh = self.vit(stack[list(new.values())])
            self.kept.update((key, entry.clone()) for key, entry in zip(new, fresh, strict=True))
        for key in keys:
            self.kept.move_to_end(key)
        features = torch.stack([self.kept[key] for key in keys])
        for _ in range(len(self.kept) - max(len(set(keys)), self.budget // features[0].nbytes)):
            self.kept.popitem(last=False)
        return replace(batch, images=Images(stack[:0], features, [True] * len(keys)))
