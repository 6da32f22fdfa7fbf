"""A first, quick look: which known images a new one may be a copy of, and which way round."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xxhash
from PIL import Image

from palix.data.copies.likeness import RESIZED, WHOLE, Placement, aligned, correlation, turned
from palix.data.copies.nearest import Nearest

SIDE = 48
FREQUENCIES = 7
CROPS = [WHOLE, (0.05, 0.05, 0.95, 0.95), (0.1, 0.1, 0.9, 0.9)]
CROPS += [(x, y, x + 0.88, y + 0.88) for x in (0, 0.12) for y in (0, 0.12)]
"""A known image is indexed by these parts of it too, so that any small crop lies close to one of them."""
QUERY_CROPS = [WHOLE, (0.06, 0.06, 0.94, 0.94)]
TURNS = 8
LEAST_COSINE, LEAST_LIKENESS = 0.75, 0.8
PREFERENCE = 0.02
"""A crop or a turn must explain an image better than a plain resize does, by this much correlation."""
NEIGHBOURS, CANDIDATES = 48, 8
"""For one image: the most known ones that are aligned with it, and that are then read in full."""


class Sketch(NamedTuple):
    pixels: np.ndarray
    """(SIDE, SIDE) grey levels."""
    aspect: float

    @classmethod
    def of(cls, image: Image.Image) -> Sketch:
        small = image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
        return cls(np.asarray(small), image.width / image.height)

    @property
    def blank(self) -> bool:
        return int(np.ptp(self.pixels)) < 8

    def parts(self, crops: Sequence[Sequence[float]]) -> np.ndarray:
        """The crops, the central square, and what is inside any plain border: (x0, y0, x1, y1) each."""
        x, y = (max(0.0, 1 - ratio) / 2 for ratio in (1 / self.aspect, self.aspect))
        inked = abs(self.pixels - self.pixels[0, 0].astype(int)) > 12
        (columns,), (rows,) = inked.any(0).nonzero(), inked.any(1).nonzero()
        inside = np.array(WHOLE)
        if min(len(rows), len(columns)) > SIDE // 4:
            inside = np.array([columns[0] + 1, rows[0] + 1, columns[-1], rows[-1]]) / SIDE
        return np.array([*crops, (x, y, 1 - x, 1 - y), inside])

    def vectors(self, parts: np.ndarray, turns: int = 1) -> np.ndarray:
        """The low frequencies of each part, and then of the whole in each further turn."""
        across, down = _waves(parts[:, 0], parts[:, 2]), _waves(parts[:, 1], parts[:, 3])
        spectra = [down @ self.pixels @ across.swapaxes(1, 2)]
        spectra += [down[:1] @ turned(self.pixels, turn) @ across[0].T for turn in range(1, turns)]
        # Photos are mostly their lowest frequencies, which would drown the others.
        vectors = (np.concatenate(spectra) * np.hypot(*np.indices((FREQUENCIES,) * 2))).reshape(
            -1, FREQUENCIES**2
        )
        vectors[:, 0] = 0.05  # In place of the brightness, which does not count. No vector is then 0.
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float16)


def _waves(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Cosines that span each interval, as weights on pixels: (intervals, FREQUENCIES, SIDE)."""
    edges = ((np.linspace(0, 1, SIDE + 1) - starts[:, None]) / (stops - starts)[:, None]).clip(0, 1)[:, None]
    return np.diff(edges * np.sinc(np.arange(FREQUENCIES)[:, None] * edges))


class Sketchbook:
    def __init__(self, sketches: Sequence[Sketch]) -> None:
        self.sketches = sketches
        vectors = np.concatenate([sketch.vectors(sketch.parts(CROPS), TURNS) for sketch in sketches])
        self.views, self.index = len(vectors) // len(sketches), Nearest(vectors)
        self.twins: dict[int, list[int]] = {}
        for number, sketch in enumerate(sketches):
            self.twins.setdefault(xxhash.xxh3_64_intdigest(sketch.pixels.tobytes()), []).append(number)

    def candidates(self, sketches: Sequence[Sketch]) -> Iterator[list[tuple[int, Placement]]]:
        """For each sketch, the numbers of the known ones that look the same at this size."""
        if not sketches:
            return
        parts = [sketch.parts(QUERY_CROPS) for sketch in sketches]
        queries = np.concatenate(list(map(Sketch.vectors, sketches, parts)))
        found = (each.reshape(len(sketches), -1) for each in self.index.search(queries, NEIGHBOURS))
        for sketch, own, cosines, views in zip(sketches, parts, *found, strict=True):
            guesses: dict[tuple[int, int], Placement] = {}
            for place in (-cosines).argsort(kind="stable")[: (cosines >= LEAST_COSINE).sum()]:
                number, view = divmod(int(views[place]), self.views)
                turn = max(0, view - self.views + TURNS)
                if (number, turn) not in guesses and len(guesses) < NEIGHBOURS:
                    part = self.sketches[number].parts(CROPS)[0 if turn else view]
                    guesses[number, turn] = Placement.of(part, own[place // NEIGHBOURS], turn)
            yield self._likest(sketch, guesses)

    def _likest(
        self, sketch: Sketch, guesses: dict[tuple[int, int], Placement]
    ) -> list[tuple[int, Placement]]:
        # Among thousands of look-alikes, an exact copy must not depend on how the index ranks them.
        best = dict.fromkeys(
            self.twins.get(xxhash.xxh3_64_intdigest(sketch.pixels.tobytes()), ()), (1.0, RESIZED)
        )
        for (number, turn), guess in guesses.items():
            known = self.sketches[number].pixels
            if number not in best:
                best[number] = correlation(known, sketch.pixels), RESIZED
            to_beat = best[number][0] + PREFERENCE * (best[number][1] is RESIZED)
            if to_beat < 1:
                found = aligned(Image.fromarray(turned(known, turn)), Image.fromarray(sketch.pixels), guess)
                if found and found[0] > to_beat:
                    best[number] = found
        ranked = sorted(best.items(), key=lambda each: -each[1][0])[:CANDIDATES]
        return [(number, placement) for number, (likeness, placement) in ranked if likeness >= LEAST_LIKENESS]
