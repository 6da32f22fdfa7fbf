"""What all metrics share: gathering predictions across ranks, and scoring resamples of them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchmetrics import Metric

from palix.errors import PalixError
from palix.metrics.jsonl import from_json, to_json
from palix.records import Prediction

Scores = dict[str, float]
"""Values on the 0-100 scale. The first is the headline."""

Resampler = Callable[[NDArray[np.int64]], Scores]
"""Scores the examples at the given positions, which may repeat."""


class TooFewExamples(PalixError):
    """These examples give no score, though more of their kind could."""


class CorpusMetric(Metric):
    """A metric of a whole evaluation set. A new one needs a `name` and a `score`.

    The state is the predictions themselves, because CIDEr, BLEU and AP are not averages of their values on
    batches. Every rank must call `compute`, and all get the same result.
    """

    name: str
    sub_scores: tuple[str, ...] = ()
    """Later scores that `create` can make the headline."""
    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    max_resamples: int | None = None
    """A cap on the bootstrap, for metrics whose resamples are costly."""

    lines: list[Tensor]
    """JSON Lines as bytes. While ranks are in sync, torchmetrics joins the list into one tensor."""

    def __init__(self, **options: Any) -> None:
        # A rank that answered from a cache would leave the others waiting for it.
        super().__init__(**{"dist_sync_fn": _gather_bytes, "compute_with_cache": False, **options})
        self.add_state("lines", default=[], dist_reduce_fx="cat")

    @abstractmethod
    def score(self, predictions: Sequence[Prediction]) -> Scores:
        """Scores these predictions alone, and leaves the state as it is."""

    def describe(self, predictions: Sequence[Prediction]) -> str:
        """What a reader must know to compare the score with another's, if anything."""
        return ""

    def resampler(self, predictions: Sequence[Prediction]) -> Resampler:
        """Override this to do the work that resamples share only once."""
        return lambda positions: self.score([predictions[position] for position in positions])

    def update(self, predictions: Sequence[Prediction]) -> None:
        text = "".join(to_json(prediction) + "\n" for prediction in predictions)
        self.lines.append(torch.tensor(np.frombuffer(text.encode(), np.uint8)))

    def compute(self) -> dict[str, Tensor]:
        scores = self.score(self._distinct_predictions())
        return {name: torch.tensor(value, device=self.device) for name, value in scores.items()}

    def _distinct_predictions(self) -> list[Prediction]:
        """Without the repeats that pad a sampler, and by id, so that ties break alike on any ranks."""
        parts = [self.lines] if isinstance(self.lines, Tensor) else self.lines
        by_id: dict[str, Prediction] = {}
        for line in b"".join(part.cpu().numpy().tobytes() for part in parts).splitlines():
            try:
                prediction = from_json(line.decode())
            except ValueError as error:
                raise PalixError(f"{self.name} cannot score {line.decode():.200}: {error}") from error
            first = by_id.setdefault(prediction.id, prediction)
            if (first.references, first.reference_boxes) != (
                prediction.references,
                prediction.reference_boxes,
            ):
                raise PalixError(f"Different examples share the id {prediction.id!r}. Give each its own.")
        return [by_id[key] for key in sorted(by_id)]


class AdditiveMetric(CorpusMetric):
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


class MeanMetric(AdditiveMetric):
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


class SubScore(CorpusMetric):
    """Another metric's scores, with one of the later ones as the headline."""

    def __init__(self, metric: CorpusMetric, name: str) -> None:
        super().__init__()
        self.metric = metric
        self.name = name
        self.max_resamples = metric.max_resamples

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


def _gather_bytes(payload: Tensor, group: Any = None) -> list[Any]:
    """Gathers as objects, since a callback's metric stays on the CPU and NCCL takes no tensors from there."""
    gathered: list[Any] = [None] * torch.distributed.get_world_size(group)
    # For a rank with no examples, torchmetrics makes up an empty tensor of floats.
    torch.distributed.all_gather_object(gathered, payload.to("cpu", torch.uint8), group)
    return gathered
