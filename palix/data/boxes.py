"""Boxes as location tokens: top, left, bottom and right, each one of 1,000 bins along its side."""

import random
from collections.abc import Sequence

from palix.records import LOCATION_BINS, Box, Corners, Token

LAST = LOCATION_BINS - 1
SAME_OBJECT = 0.7
"""Two boxes of one label that overlap more than this are taken for one object."""


def locations_of(corners: Corners, size: tuple[int, int]) -> list[Token] | None:
    """None for a box with no area inside the image."""
    x0, y0, x1, y1 = (min(max(value / side, 0), 1) for value, side in zip(corners, size * 2, strict=True))
    if x1 <= x0 or y1 <= y0:
        return None
    top, left = (min(round(value * LAST), LAST - 1) for value in (y0, x0))
    bins = (top, left, max(round(y1 * LAST), top + 1), max(round(x1 * LAST), left + 1))
    return [Token("location", bin) for bin in bins]


def corners_of(bins: Sequence[int]) -> Corners | None:
    """In shares of the image's sides. None if the box is inside out."""
    y0, x0, y1, x1 = (bin / LAST for bin in bins)
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


def overlap(one: Corners, other: Corners) -> float:
    """Intersection over union."""
    width = max(0.0, min(one[2], other[2]) - max(one[0], other[0]))
    height = max(0.0, min(one[3], other[3]) - max(one[1], other[1]))
    areas = sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (one, other))
    return width * height / (areas - width * height)


def jittered(place: int, objects: Sequence[Sequence[Token]], rng: random.Random) -> list[Token] | None:
    """One of the objects, moved and resized until it would match none of them."""
    real = [corners for tokens in objects if (corners := corners_of([token.index for token in tokens]))]
    x0, y0, x1, y1 = real[place]
    for _ in range(5):
        x, y = (x0 + x1) / 2 + rng.gauss(0, x1 - x0), (y0 + y1) / 2 + rng.gauss(0, y1 - y0) / 2
        half_width, half_height = (side / 2 * 2 ** rng.uniform(-0.5, 0.5) for side in (x1 - x0, y1 - y0))
        tokens = locations_of((x - half_width, y - half_height, x + half_width, y + half_height), (1, 1))
        wrong = tokens and corners_of([token.index for token in tokens])
        if wrong and all(overlap(wrong, corners) < 0.4 for corners in real):
            return tokens
    return None


def without_duplicates(boxes: Sequence[Box]) -> list[Box]:
    """Likeliest first, each object once."""
    kept: list[Box] = []
    for box in sorted(boxes, key=lambda box: -box.score):
        if all(other.label != box.label or overlap(other.box, box.box) <= SAME_OBJECT for other in kept):
            kept.append(box)
    return kept
