"""Scores of whole evaluation sets, equal to the official scorers', on the paper's 0-100 scale."""

from palix.metrics.base import CorpusMetric, MeanMetric
from palix.metrics.breakdown import intervals, split_scores
from palix.metrics.jsonl import read_predictions, write_predictions
from palix.metrics.registry import NAMES, create

__all__ = [
    "NAMES",
    "CorpusMetric",
    "MeanMetric",
    "create",
    "intervals",
    "read_predictions",
    "split_scores",
    "write_predictions",
]
