"""OVEN and InfoSeek, which reward only a model that does well on every one of their splits."""

from __future__ import annotations

import re
import string
from abc import abstractmethod
from collections.abc import Sequence
from statistics import harmonic_mean

import numpy as np
from numpy.typing import NDArray

from palix.errors import PalixError
from palix.metrics.base import MeanMeasure, Scores, detail, references
from palix.records import Prediction

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_RANGE_HYPHEN = re.compile(r"(?<=\d)-")
_NUMBER = re.compile(r"[-+]?\d+(?:,\d{3})*\.?\d*(?:[eE][-+]?\d+)?")


class HarmonicAccuracy(MeanMeasure):
    """The harmonic mean of the accuracies on those of its splits that have examples."""

    splits: tuple[str, ...]

    @abstractmethod
    def split_of(self, data_split: str) -> str:
        """Which of `splits` a value of `details["data_split"]` belongs to."""

    def statistics(self, predictions: Sequence[Prediction]) -> NDArray[np.float64]:
        member = np.array([self._membership(example) for example in predictions], float)
        return np.hstack([member * self.credits(predictions)[:, None], member])

    def summarise(self, totals: NDArray[np.float64]) -> Scores:
        # The official scorers round the accuracies before they take the mean.
        accuracies = {
            split: round(right / examples * 100, 2)
            for split, right, examples in zip(self.splits, *totals.reshape(2, -1).tolist(), strict=True)
            if examples
        }
        return {self.name: float(harmonic_mean(list(accuracies.values()) or [0])), **accuracies}

    def _membership(self, example: Prediction) -> list[bool]:
        if example.error and "data_split" not in example.details:
            raise PalixError(
                f"Example {example.id!r} is unreadable ({example.error}), and {self.name} cannot count it "
                "as wrong without its 'data_split'. Repair the row."
            )
        own = self.split_of(detail(example, "data_split", str))
        return [split == own for split in self.splits]


class Oven(HarmonicAccuracy):
    """Entity recognition, over seen and unseen entities in the entity, query or human set."""

    name = "oven"
    splits = ("entity_seen", "entity_unseen", "query_seen", "query_unseen", "seen", "unseen")

    def split_of(self, data_split: str) -> str:
        familiarity = re.search(r"(?:^|_)((?:un)?seen)", data_split)
        if not familiarity:
            raise PalixError(
                f"OVEN's data_split says seen or unseen, as in 'entity_val_seen', not {data_split!r}."
            )
        subset = data_split.partition("_")[0]
        return f"{subset}_{familiarity[1]}" if subset in ("entity", "query") else familiarity[1]

    def credit(self, example: Prediction) -> float:
        if "pred_entity_id" in example.details:
            return example.details["pred_entity_id"] == detail(example, "entity_id")
        return _matches(example.prediction, references(example))

    def describe(self, predictions: Sequence[Prediction]) -> str:
        if all("pred_entity_id" in example.details for example in predictions if not example.error):
            return ""
        return "entity names matched as text, without the official BM25 search of Wikipedia"


class InfoSeek(HarmonicAccuracy):
    """Questions about an entity, over unseen questions and unseen entities."""

    name = "infoseek"
    splits = ("unseen_question", "unseen_entity")

    def split_of(self, data_split: str) -> str:
        return "unseen_question" if data_split.endswith("unseen_question") else "unseen_entity"

    def credit(self, example: Prediction) -> float:
        if detail(example, "question_type", str).lower() == "numerical":
            return _within(_stated_range(example.prediction), _accepted_range(example))
        accepted = (
            detail(example, "answer_eval", list) if "answer_eval" in example.details else references(example)
        )
        return _matches(example.prediction, accepted)


def _matches(answer: str, accepted: Sequence[str]) -> bool:
    return _content_words(answer) in (_content_words(str(text)) for text in accepted)


def _content_words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def _accepted_range(example: Prediction) -> tuple[float, float]:
    accepted = detail(example, "answer_eval")
    try:
        low, high = (accepted[0] if isinstance(accepted, list | tuple) else accepted)["range"][:2]
        return float(low), float(high)
    except (LookupError, TypeError, ValueError) as error:
        raise PalixError(
            f"Example {example.id!r} is numerical, so its answer_eval must look like "
            f'[{{"range": [9, 11]}}], not {accepted!r}.'
        ) from error


def _stated_range(answer: str) -> tuple[float, float]:
    """The first two numbers if they are in order, else the first alone, else zero."""
    numbers = [float(text.replace(",", "")) for text in _NUMBER.findall(_RANGE_HYPHEN.sub(" ", answer))[:2]]
    return (numbers[0], max(numbers)) if numbers else (0.0, 0.0)


def _within(stated: tuple[float, float], accepted: tuple[float, float]) -> bool:
    """Inside the accepted range, or with an intersection over union of a half or more."""
    (low, high), (least, most) = stated, accepted
    if least <= low and high <= most:
        return True
    overlap = min(high, most) - max(low, least)
    return overlap / (max(high, most) - min(low, least)) >= 0.5 - 1e-12
