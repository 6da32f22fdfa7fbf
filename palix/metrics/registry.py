"""Metrics by name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from palix.errors import PalixError
from palix.metrics.answers import Anls, CountingAccuracy, ExactMatch, RealAccuracy, RelaxedAccuracy, Top1
from palix.metrics.base import Measure, SubScore
from palix.metrics.captions import Bleu, Cider, RougeL
from palix.metrics.detection import CocoMap, LvisAp
from palix.metrics.knowledge import InfoSeek, Oven
from palix.metrics.transcription import Cer, Wer
from palix.metrics.vqa import TextVqaAccuracy, VqaAccuracy
from palix.metrics.wups import Wups

if TYPE_CHECKING:
    from palix.metrics.gathering import CorpusMetric

_METRICS: tuple[type[Measure], ...] = (
    Cider,
    Bleu,
    RougeL,
    VqaAccuracy,
    TextVqaAccuracy,
    Anls,
    RelaxedAccuracy,
    ExactMatch,
    CountingAccuracy,
    Wups,
    Top1,
    RealAccuracy,
    Oven,
    InfoSeek,
    Cer,
    Wer,
    CocoMap,
    LvisAp,
)
_BY_NAME = {metric.name: metric for metric in _METRICS}
_BY_SUB_SCORE = {name: metric for metric in _METRICS for name in metric.sub_scores}

NAMES = (*_BY_NAME, *_BY_SUB_SCORE)


def create(name: str) -> CorpusMetric:
    """`measure(name)` as a torchmetrics `Metric`."""
    from palix.metrics.gathering import Gathered

    return Gathered(measure(name))


def measure(name: str) -> Measure:
    """The measure whose headline is `name`, which may be another's sub-score, such as `ap50`."""
    if name in _BY_NAME:
        return _BY_NAME[name]()
    if name in _BY_SUB_SCORE:
        return SubScore(_BY_SUB_SCORE[name](), name)
    raise PalixError(f"There is no metric named {name!r}. Choose from: {', '.join(NAMES)}.")
