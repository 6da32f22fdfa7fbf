"""Measures as torchmetrics metrics, which gather predictions across batches and ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from palix.errors import PalixError
from palix.metrics.base import MeanMeasure, Measure, Resampler, Scores
from palix.metrics.jsonl import from_json, to_json
from palix.records import Prediction


class CorpusMetric(Measure, Metric):
    """A metric of a whole evaluation set. A new one needs a `name` and a `score`.

    The state is the predictions themselves, because CIDEr, BLEU and AP are not averages of their values on
    batches. Every rank must call `compute`, and all get the same result.
    """

    is_differentiable = False
    full_state_update = False

    lines: list[Tensor]
    """JSON Lines as bytes. While ranks are in sync, torchmetrics joins the list into one tensor."""

    def __init__(self, **options: Any) -> None:
        # A rank that answered from a cache would leave the others waiting for it.
        super().__init__(**{"dist_sync_fn": _gather_bytes, "compute_with_cache": False, **options})
        self.add_state("lines", default=[], dist_reduce_fx="cat")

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


class MeanMetric(MeanMeasure, CorpusMetric):
    """The mean credit of the examples. A new one needs a `name` and a `credit`."""


class Gathered(CorpusMetric):
    """One of palix's own measures, as a metric."""

    def __init__(self, measure: Measure) -> None:
        super().__init__()
        self.measure = measure
        # Past torchmetrics' __setattr__, which takes higher_is_better for a constant of the class.
        shared = ("name", "sub_scores", "higher_is_better", "max_resamples")
        vars(self).update({name: getattr(measure, name) for name in shared})

    def score(self, predictions: Sequence[Prediction]) -> Scores:
        return self.measure.score(predictions)

    def describe(self, predictions: Sequence[Prediction]) -> str:
        return self.measure.describe(predictions)

    def resampler(self, predictions: Sequence[Prediction]) -> Resampler:
        return self.measure.resampler(predictions)


def _gather_bytes(payload: Tensor, group: Any = None) -> list[Any]:
    """Gathers as objects, since a callback's metric stays on the CPU and NCCL takes no tensors from there."""
    gathered: list[Any] = [None] * torch.distributed.get_world_size(group)
    # For a rank with no examples, torchmetrics makes up an empty tensor of floats.
    torch.distributed.all_gather_object(gathered, payload.to("cpu", torch.uint8), group)
    return gathered
