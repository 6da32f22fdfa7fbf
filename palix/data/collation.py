"""Lays encoded examples end to end, in batches that fit a token budget."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import groupby

import numpy as np
import torch

from palix.data.feature_cache import FeatureCache
from palix.data.processor import Encoded
from palix.records import IMAGE, Batch, Images


def divide(examples: Sequence[Encoded], budget: int) -> list[list[int]]:
    """The examples' indices, in as few even groups, of one resolution and like length, as fit the budget."""
    groups: list[list[int]] = []
    order = sorted(range(len(examples)), key=lambda i: (examples[i].resolution, len(examples[i].tokens)))
    for _, run in groupby(order, lambda i: examples[i].resolution):
        indices = list(run)
        total = sum(examples[i].size for i in indices)
        even, filled = total / math.ceil(total / budget), math.inf
        for index in indices:
            if filled >= even or filled + examples[index].size > budget:
                groups.append([])
                filled = 0
            groups[-1].append(index)
            filled += examples[index].size
    return groups


def collate(
    examples: Sequence[Encoded], cache: FeatureCache | None = None, *, reweight: bool = False
) -> Batch:
    """With `reweight`, the decoder weighs an example's own tokens N times as much as those of its N shots."""
    targets = [target for example in examples for target in example.targets]
    taught = torch.tensor([flag for target in targets for flag in target.taught], dtype=torch.bool)
    tokens = torch.from_numpy(np.concatenate([example.tokens for example in examples]))
    emphasis = None
    if reweight and any(example.shots > 1 for example in examples):
        emphasis = torch.cat(
            [(torch.arange(len(e.tokens)) >= e.query_start) * math.log(max(e.shots, 1)) for e in examples]
        )
    return Batch(
        tokens=tokens,
        image_places=(tokens == IMAGE).nonzero()[:, 0],
        lengths=[len(example.tokens) for example in examples],
        images=_images(examples, cache),
        targets=torch.tensor([id for target in targets for id in target.ids], dtype=torch.long),
        taught=taught,
        taught_places=taught.nonzero()[:, 0],
        target_lengths=[[len(target.ids) for target in example.targets] for example in examples],
        emphasis=emphasis,
        ids=[example.id for example in examples],
        tasks=[example.task for example in examples],
    )


def _images(examples: Sequence[Encoded], cache: FeatureCache | None) -> Images:
    frames = [frame for example in examples for frame in example.frames]
    arrays = [frame.content for frame in frames if isinstance(frame.content, np.ndarray)]
    features = [frame.content for frame in frames if isinstance(frame.content, torch.Tensor)]
    keys = [frame.key for frame in frames if isinstance(frame.content, np.ndarray)]
    side = examples[0].resolution
    stack = np.stack(arrays) if arrays else np.empty((0, side, side, 3), np.uint8)
    return Images(
        pixels=torch.from_numpy(stack).permute(0, 3, 1, 2),
        features=torch.stack(features) if features else None,
        cached=[isinstance(frame.content, torch.Tensor) for frame in frames],
        remember=partial(cache.store, keys) if cache and any(keys) else None,
    )
