"""What all metrics share. It needs no torch, so that commands which only score files start at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from palix.errors import PalixError
from palix.records import Prediction

Scores = dict[str, float]
"""Values on the 0-100 scale. The first is the headline."""

Resampler = Callable[[NDArray[np.int64]], Scores]
"""Scores the examples at the given positions, which may repeat."""


class TooFewExamples(PalixError):
    """These examples give no score, though more of their kind could."""


class Measure(ABC):
    """The arithmetic of a metric of a whole evaluation set. A new one needs a `name` and a `score`."""

    name: str
    sub_scores: tuple[str, ...] = ()
    """Later scores that `create` can make the headline."""
    higher_is_better: bool | None = True
    max_resamples: int | None = None
    """A cap on the bootstrap, for metrics whose resamples are costly."""

    @property
    def family(self) -> str:
        """The name of the measure that computes this one, among its other scores."""
        return self.name

    @abstractmethod
    def score(self, predictions: Sequence[Prediction]) -> Scores:
        """Scores these predictions alone, and leaves the state as it is."""

    def describe(self, predictions: Sequence[Prediction]) -> str:
        """What a reader must know to compare the score with another's, if anything."""
        return ""

    def resampler(self, predictions: Sequence[Prediction]) -> Resampler:
        """Override this to do the work that resamples share only once."""
        return lambda positions: self.score([predictions[position] for position in positions])

    def only(self, name: str) -> Measure:
        """A measure that gives this score, and may save time by giving no other."""
        return self

    def each(self, predictions: Sequence[Prediction]) -> NDArray[np.float64]:
        """How well each example was answered, to find those that changed."""
        return np.array([self.score([example])[self.name] for example in predictions])

    @property
    def each_name(self) -> str:
        return self.name


class AdditiveMeasure(Measure):
    """A function of statistics that are summed over examples, which makes a resample cost one product."""

    @abstractmethod
    def statistics(self, predictions: Sequence[Prediction]) -> NDArray[np.float64]:
        """[examples, statistics]"""

    @abstractmethod
    def summarise(self, totals: NDArray[np.float64]) -> Scores:
        """The scores, from each statistic's sum."""

    def score(self, predictions: Sequence[Prediction]) -> Scores:
        return self.resampler(predictions)(np.arange(len(predictions)))

    def resampler(self, predictions: Sequence[Prediction]) -> Resampler:
        require_examples(self.name, predictions)
        statistics = self.statistics(predictions)
        return lambda positions: self.summarise(
            np.bincount(positions, minlength=len(statistics)) @ statistics
        )

    def each(self, predictions: Sequence[Prediction]) -> NDArray[np.float64]:
        return np.array([self.summarise(row).get(self.name, np.nan) for row in self.statistics(predictions)])


class MeanMeasure(AdditiveMeasure):
    """The mean credit of the examples. An unreadable one earns none."""

    @abstractmethod
    def credit(self, example: Prediction) -> float:
        """From 0 for wrong to 1 for right."""

    def credits(self, predictions: Sequence[Prediction]) -> NDArray[np.float64]:
        return np.array([0.0 if example.error else self.credit(example) for example in predictions], float)

    def statistics(self, predictions: Sequence[Prediction]) -> NDArray[np.float64]:
        return np.column_stack([self.credits(predictions), np.ones(len(predictions))])

    def summarise(self, totals: NDArray[np.float64]) -> Scores:
        credit, examples = totals
        return {self.name: float(100 * credit / examples)} if examples else {}

    def each(self, predictions: Sequence[Prediction]) -> NDArray[np.float64]:
        return 100 * self.credits(predictions)


class SubScore(Measure):
    """Another metric's scores, with one of the later ones as the headline."""

    def __init__(self, metric: Measure, name: str) -> None:
        self.metric = metric
        self.name = name
        self.max_resamples = metric.max_resamples

    @property
    def family(self) -> str:
        return self.metric.name

    def score(self, predictions: Sequence[Prediction]) -> Scores:
        scores = self.metric.score(predictions)
        if self.name not in scores:
            raise TooFewExamples(f"These examples give no {self.name}, only {', '.join(scores)}.")
        return {self.name: scores[self.name], **scores}

    def describe(self, predictions: Sequence[Prediction]) -> str:
        return self.metric.describe(predictions)

    def resampler(self, predictions: Sequence[Prediction]) -> Resampler:
        return self.metric.resampler(predictions)


def require_examples(metric: str, predictions: Sequence[Prediction]) -> None:
    if not predictions:
        raise PalixError(f"{metric} got no predictions to score. Check that the evaluation set has rows.")


def references(example: Prediction) -> tuple[str, ...]:
    """The example's references, of which there must be one at least."""
    if not example.references:
        raise PalixError(f"Example {example.id!r} has no references to score against. Use a labelled split.")
    return example.references


def texts(example: Prediction) -> tuple[str, tuple[str, ...]]:
    """The prediction and its references. An unreadable example says nothing, and may have lost these too."""
    if example.error:
        return "", example.references or ("",)
    return example.prediction, references(example)


def detail(example: Prediction, key: str, kind: type = object) -> Any:
    """An entry of the example's details that a score cannot do without."""
    if key not in example.details:
        raise missing_detail(example, key)
    value = example.details[key]
    if not isinstance(value, (list, tuple) if kind is list else kind):
        raise PalixError(f"In example {example.id!r}, {key!r} must be a {kind.__name__}, not {value!r}.")
    return value


def missing_detail(example: Prediction, key: str) -> PalixError:
    present = ", ".join(example.details) or "nothing"
    return PalixError(f"Example {example.id!r} needs {key!r} in its details, which hold {present}.")
