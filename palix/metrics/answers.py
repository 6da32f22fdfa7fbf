"""Metrics that compare a short answer with its references as a whole."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from palix.metrics.base import MeanMeasure, TooFewExamples, references
from palix.records import Prediction

_COUNT_WORDS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen twenty"""
DIGITS = {"none": "0"} | {word: str(number) for number, word in enumerate(_COUNT_WORDS.split())}


class ExactMatch(MeanMeasure):
    """The answer equals a reference, apart from case and white space at the ends."""

    name = "exact_match"

    def normalise(self, text: str) -> str:
        return _fold(text)

    def credit(self, example: Prediction) -> float:
        return self.normalise(example.prediction) in map(self.normalise, references(example))


class Top1(ExactMatch):
    """Classification accuracy: the predicted class name is the true one."""

    name = "top1"


class RealAccuracy(Top1):
    """ImageNet-ReaL: the class is any of the image's labels. Images that have none are left out."""

    name = "real_accuracy"

    def statistics(self, predictions: Sequence[Prediction]) -> NDArray[np.float64]:
        counted = np.array([bool(example.references or example.error) for example in predictions])
        if not counted.any():
            raise TooFewExamples(
                f"{self.name} needs references, and no example has any. Use a labelled split."
            )
        statistics = np.zeros((len(predictions), 2))
        statistics[counted] = super().statistics(list(compress(predictions, counted)))
        return statistics

    def describe(self, predictions: Sequence[Prediction]) -> str:
        unlabelled = sum(not (example.references or example.error) for example in predictions)
        return f"images left out for having no ReaL label: {unlabelled}" if unlabelled else ""


class CountingAccuracy(ExactMatch):
    """TallyQA's exact match, where `none` and `zero` to `twenty` equal their digits."""

    name = "counting_accuracy"

    def normalise(self, text: str) -> str:
        text = _fold(text)
        return DIGITS.get(text, text)


class Anls(MeanMeasure):
    """One minus the normalised edit distance to the closest reference, or 0 from a distance of 0.5 up."""

    name = "anls"

    def credit(self, example: Prediction) -> float:
        answer = _fold(example.prediction)
        distance = min(Levenshtein.normalized_distance(answer, _fold(text)) for text in references(example))
        return 1 - distance if distance < 0.5 else 0.0


class RelaxedAccuracy(MeanMeasure):
    """ChartQA's accuracy: a number may be 5% off, and other answers must match apart from case."""

    name = "relaxed_accuracy"

    def credit(self, example: Prediction) -> float:
        return any(self._agree(_fold(example.prediction), _fold(text)) for text in references(example))

    @staticmethod
    def _agree(answer: str, reference: str) -> bool:
        value, target = _as_number(answer), _as_number(reference)
        if value is None or not target:
            return answer == reference
        return abs(value - target) / abs(target) <= 0.05


def _fold(text: str) -> str:
    return text.strip().lower()


def _as_number(text: str) -> float | None:
    try:
        return float(text.rstrip("%")) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None
