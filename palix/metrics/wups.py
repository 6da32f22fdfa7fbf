"""NExT-QA's WUPS: how near an open-ended answer's words are to the reference's in WordNet."""

from __future__ import annotations

import math
from collections.abc import Sequence

from palix.metrics import lexicon
from palix.metrics.base import MeanMeasure, detail, references
from palix.records import Prediction

_EXACT_TYPES = ("DB", "DC")
"""Yes-or-no and counting questions, where a near word is as wrong as any other."""

_STOP_LIST = """
    i me my myself we our ours ourselves you you're you've you'll you'd your yours yourself yourselves he him
    his himself she she's her hers herself it it's its itself they them their theirs themselves what which who
    whom this that that'll these those am is are was were be been being have has had having do does did doing
    a an the and but if or because as until while to from of at for with about into through during again
    further then here there when where why how all any each most other some such only own so than too very s t
    can will just don don't should should've now d ll m o re ve y ain aren aren't couldn couldn't didn didn't
    doesn doesn't hadn hadn't hasn hasn't haven haven't isn isn't ma mightn mightn't mustn mustn't needn
    needn't shan shan't shouldn shouldn't wasn wasn't weren weren't won won't wouldn wouldn't
"""
STOP_WORDS = frozenset(_STOP_LIST.split())
"""NExT-QA's own list, which spares words that can be an answer, such as `no` and `down`."""


class Wups(MeanMeasure):
    """WUPS at threshold 0, against the best reference. `details["type"]` is NExT-QA's question type."""

    name = "wups"

    def credit(self, example: Prediction) -> float:
        answer, *truths = map(_content_words, (example.prediction, *references(example)))
        if detail(example, "type") in _EXACT_TYPES:
            return answer in truths
        return max(min(_coverage(answer, truth), _coverage(truth, answer)) for truth in truths)


def _content_words(text: str) -> list[str]:
    return [lemma for lemma in lexicon.lemmas(text) if lemma not in STOP_WORDS]


def _coverage(words: Sequence[str], others: Sequence[str]) -> float:
    """The product of each word's best similarity. The official scorer skips words that resemble nothing."""
    best = (max((lexicon.similarity(word, other) for other in others), default=0) for word in words)
    related = [similarity for similarity in best if similarity]
    return math.prod(related) if related else 0.0
