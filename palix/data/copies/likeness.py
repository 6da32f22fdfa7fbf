"""Whether one image is a copy of another: the two are lined up, and compared in ever finer detail.

A photo stays a copy under a watermark. A page, chart or screenshot does not: two invoices from one
template differ in a few words, so those must agree everywhere, as far as the smaller one has detail.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, uniform_filter

WHOLE = (0.0, 0.0, 1.0, 1.0)
LEAST_OVERLAP = 0.42
"""Of each image's area."""
MARGIN = 0.02
"""Left out at each edge, where a crop or a frame bleeds in."""
PHOTO_SIDES, PAGE_SIDES = (32, 64), (32, 64, 128, 256, 512, 1024, 2048)
PAGE_BACKGROUND = 0.5
"""An image is a page if this share of it has one shade, or lies in flat areas."""
WINDOW = 5

Size = tuple[int, int]


class Placement(NamedTuple):
    """Where a new image lies on a known one, in shares of the known one's sides after its `turn`."""

    origin: np.ndarray
    extent: np.ndarray
    turn: int
    margin: float = MARGIN

    @classmethod
    def of(cls, known: np.ndarray, new: np.ndarray, turn: int) -> Placement:
        """Lays a part of the new image on a part of the known one."""
        extent = (known[2:] - known[:2]) / (new[2:] - new[:2])
        return cls(known[:2] - new[:2] * extent, extent, turn)

    def overlap(self) -> tuple[np.ndarray, np.ndarray]:
        """What the two share, as [[x0, y0], [x1, y1]] in the known image and in the new one."""
        known = np.array([self.origin, self.origin + self.extent]).clip(0, 1)
        known += np.outer((self.margin, -self.margin), known[1] - known[0])
        return known, ((known - self.origin) / self.extent).clip(0, 1)

    @property
    def plausible(self) -> bool:
        return self.extent.min() > 0 and all((b - a).prod() >= LEAST_OVERLAP for a, b in self.overlap())

    def shared(self, images: Sequence[Image.Image], size: Size) -> list[np.ndarray]:
        return [
            np.asarray(image.resize(size, Image.Resampling.BILINEAR, (*(box * image.size).flat,)), np.float32)
            for image, box in zip(images, self.overlap(), strict=True)
        ]

    def improved(self, known: np.ndarray, new: np.ndarray) -> Placement:
        """A Gauss-Newton step on the shift and the scale along each side, given the `shared` pixels."""
        known, new = known - known.mean(), new - new.mean()
        (height, width), gain = known.shape, (known.std() + 1e-3) / (new.std() + 1e-3)
        down, across = np.gradient((known + gain * new) / 2)
        x, y = ((np.arange(side, dtype=np.float32) + 0.5) / side for side in (width, height))
        slopes = np.stack([across, down, across * x, down * y[:, None]]).reshape(4, -1)
        step = np.linalg.solve(slopes @ slopes.T + 10 * np.eye(4), slopes @ (gain * new - known).ravel())
        shift, stretch = step.reshape(2, 2) / (width, height)
        start, stop = self.overlap()[0]
        origin = start + shift * (stop - start) + (self.origin - start) * (1 + stretch)
        return Placement(origin, self.extent * (1 + stretch), self.turn)


RESIZED = Placement(np.zeros(2), np.ones(2), 0, margin=0)


def turned(pixels: np.ndarray, turn: int) -> np.ndarray:
    """One of the eight ways to rotate and mirror, as when a copy has lost its EXIF orientation."""
    return np.rot90(pixels[:, ::-1] if turn >= 4 else pixels, turn)


def aligned(known: Image.Image, new: Image.Image, placement: Placement) -> tuple[float, Placement] | None:
    """Corrects a guess on two grey thumbnails, and gives their correlation. None if they are not alike."""
    for side, least in ((12, 0.5), (16, 0.7), (24, 0.75), (24, 0.8), (40, 0.8)):
        if not placement.plausible:
            return None
        one, other = placement.shared((known, new), (side, side))
        if (likeness := correlation(one, other)) < least:
            return None
        placement = placement.improved(one, other)
    return (likeness, placement) if placement.plausible else None


def is_copy(known: Image.Image, new: Image.Image, placement: Placement) -> bool:
    """Of two RGB images that are `RESIZED` or that `aligned` has placed."""
    known = Image.fromarray(turned(np.asarray(known), placement.turn)) if placement.turn else known
    # Most copies need no correction, and on a page with little ink one can lead astray.
    exactly = placement is RESIZED and _agree(known, new, placement, corrections=0)
    return exactly or _agree(known, new, placement, corrections=2)


def _agree(known: Image.Image, new: Image.Image, placement: Placement, corrections: int) -> bool:
    greys = [image.convert("L") for image in (known, new)]
    spans = [(b - a) * image.size for (a, b), image in zip(placement.overlap(), greys, strict=True)]
    # In the last octave of an image's detail, a JPEG's artefacts are as strong as its content.
    finest = np.maximum(np.minimum(*spans) / 2, 8).astype(int)
    sides, agree = (PAGE_SIDES, _pages_agree) if _is_page(greys[0]) else (PHOTO_SIDES, _photos_agree)
    for level, size in enumerate(dict.fromkeys(_within(side, finest) for side in sides)):
        for _ in range(corrections if level else 2 * corrections):
            placement = placement.improved(*placement.shared(greys, size))
            if not placement.plausible:
                return False
        one, other = placement.shared(greys, size)
        if not (agree(one, other) or (level and _one_is_blurred(one, other))):
            return False
    return _colours_agree(*placement.shared((known, new), _within(16, np.maximum(finest // 8, 1))))


def _within(side: int, finest: np.ndarray) -> Size:
    return min(side, int(finest[0])), min(side, int(finest[1]))


def correlation(one: np.ndarray, other: np.ndarray) -> float:
    """It is 0 if either is blank."""
    one, other = (pixels.ravel() - pixels.mean() for pixels in (one, other))
    return float(one @ other / (np.linalg.norm(one) * np.linalg.norm(other) + 1))


def _is_page(image: Image.Image) -> bool:
    pixels = np.asarray(image.resize((128, 128), Image.Resampling.BOX), np.float32)
    paper, flat = abs(pixels - np.median(pixels)) < 10, np.hypot(*np.gradient(pixels)) < 1
    return bool(max(paper.mean(), flat.mean()) > PAGE_BACKGROUND)


def _one_is_blurred(one: np.ndarray, other: np.ndarray) -> bool:
    """As a thumbnail is that was enlarged again. It has no more to say at this size."""
    least, most = sorted(
        (pixels - uniform_filter(pixels, 3)).std() / (pixels.std() + 1e-3) for pixels in (one, other)
    )
    return bool(least < 0.82 * most)


def _differences(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Around each pixel: how far the two differ, and how much contrast they have, in grey levels."""
    one, other = (pixels - gaussian_filter(pixels, 2) for pixels in (one, other))
    other *= np.clip((one.std() + 1e-3) / (other.std() + 1e-3), 0.5, 2)
    difference, contrast = (
        np.sqrt(abs(uniform_filter(squares, WINDOW))) for squares in ((one - other) ** 2, one**2 + other**2)
    )
    return difference, contrast


def _photos_agree(one: np.ndarray, other: np.ndarray) -> bool:
    """Closely in most places, and roughly in nine of ten. Compression spoils the fine detail first."""
    difference, contrast = _differences(one, other)
    typical = 0.25 if max(one.shape) <= PHOTO_SIDES[0] else 0.4
    closely = np.median(difference / (contrast + 4)) < typical
    return bool(closely and (difference > 0.5 * contrast + 4).mean() < 0.1)


def _pages_agree(one: np.ndarray, other: np.ndarray) -> bool:
    """Compression leaves a little noise around all of the ink. Another word leaves much in one place."""
    difference, contrast = _differences(one, other)
    inked = contrast >= min(10, contrast.max())
    noise, ink = np.median(difference[inked]), np.median(contrast[inked])
    allowed = np.minimum(0.5 * contrast + 7 + noise, 0.1 * contrast + max(5 + 1.5 * noise, 3 * noise))
    return bool(noise < 0.5 * ink + 2 and (difference < allowed).all())


def _colours_agree(one: np.ndarray, other: np.ndarray) -> bool:
    """A copy may be somewhat brighter, or have lost its colours altogether."""
    tints = [pixels - pixels.mean(2, keepdims=True) for pixels in (one, other)]
    if (
        min(abs(tint).max() for tint in tints) < 2
        and min(pixels.mean(2).std() for pixels in (one, other)) > 1
    ):
        return True
    return bool(abs(one.mean() - other.mean()) < 50 and abs(tints[0] - tints[1]).max() < 50)
