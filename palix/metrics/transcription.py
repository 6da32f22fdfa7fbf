"""Error rates of transcribed text."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from palix.errors import PalixError
from palix.metrics.base import AdditiveMeasure, Scores, texts
from palix.records import Prediction


class ErrorRate(AdditiveMeasure):
    """All the edits over all the references' length, so a long page counts for more than a short one."""

    higher_is_better = False

    @abstractmethod
    def units(self, text: str) -> Sequence[str]:
        """What an edit inserts, deletes or replaces."""

    def statistics(self, predictions: Sequence[Prediction]) -> NDArray[np.float64]:
        statistics = np.array([self._edits_and_length(example) for example in predictions], float)
        if not statistics[:, 1].any():
            raise PalixError(f"{self.name} is a share of the references' text, and all of them are empty.")
        return statistics

    def summarise(self, totals: NDArray[np.float64]) -> Scores:
        edits, length = totals
        # A resample can hold blank pages alone.
        return {self.name: float(100 * edits / max(length, 1))}

    def _edits_and_length(self, example: Prediction) -> tuple[int, int]:
        """Against the closest reference."""
        answer, truths = texts(example)
        return min(
            (Levenshtein.distance(self.units(answer), truth), len(truth)) for truth in map(self.units, truths)
        )


class Cer(ErrorRate):
    """Character error rate."""

    name = "cer"

    def units(self, text: str) -> str:
        return text.strip()


class Wer(ErrorRate):
    """Word error rate."""

    name = "wer"

    def units(self, text: str) -> list[str]:
        return text.split()
