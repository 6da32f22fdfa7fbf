"""Scores of whole evaluation sets, equal to the official scorers', on the paper's 0-100 scale."""

from importlib import import_module
from typing import TYPE_CHECKING

from palix.metrics.breakdown import intervals, split_scores
from palix.metrics.jsonl import read_predictions, write_predictions
from palix.metrics.registry import NAMES, create, measure

if TYPE_CHECKING:
    from palix.metrics.gathering import CorpusMetric, MeanMetric

__all__ = [
    "NAMES",
    "CorpusMetric",
    "MeanMetric",
    "create",
    "intervals",
    "measure",
    "read_predictions",
    "split_scores",
    "write_predictions",
]


def __getattr__(name: str) -> type:
    """The classes that need torch, which takes seconds to load, wait until they are asked for."""
    if name in ("CorpusMetric", "MeanMetric"):
        return getattr(import_module("palix.metrics.gathering"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
