"""VQ²A's candidate answers: the stretches of a parsed caption that a question could ask for."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from palix.metrics.vqa import normalise

Parse = Any
"""A spaCy `Doc`, or a span of one."""

OPEN_CLASS = frozenset({"NOUN", "PROPN", "VERB", "ADJ", "ADV", "NUM"})
JOINING = frozenset({"DET", "ADP", "CCONJ"})
MAX_WORDS = 3


def candidates(caption: Parse) -> list[str]:
    """Each answer once, in the spelling that first occurs. `A dog` and `dog` are one answer."""
    answers: dict[str, str] = {}
    for span in (*caption.noun_chunks, *caption.ents, *runs(caption), *small_subtrees(caption)):
        words = span[1:] if span[0].lower_ in ("a", "an", "the") else span
        if any(word.pos_ in OPEN_CLASS for word in words):
            # A sentence's capital is not part of the answer.
            text = "".join(
                w.text_with_ws if w.i or w.pos_ == "PROPN" else w.text_with_ws.lower() for w in words
            )
            answers.setdefault(normalise(text), text.strip())
    return [text for key, text in answers.items() if key]


def runs(caption: Parse) -> Iterator[Parse]:
    """From an open-class word to another or to a particle, across nothing but joining words."""
    for first in caption:
        for last in caption[first.i : first.i + MAX_WORDS] if first.pos_ in OPEN_CLASS else ():
            if (last.pos_ in OPEN_CLASS or last.dep_ == "prt") and not dangles(first, last):
                yield caption[first.i : last.i + 1]
            if last.pos_ not in OPEN_CLASS | JOINING:
                break


def dangles(first: Any, last: Any) -> bool:
    """Whether a run stops inside a phrase that it did not start in, as `holding a pink` does."""
    return last.dep_ in ("amod", "compound", "nummod") and not last.head.is_ancestor(first)


def small_subtrees(caption: Parse) -> Iterator[Parse]:
    """Those of a few words that lie in no other such."""

    def is_small(word: Any) -> bool:
        return word.right_edge.i - word.left_edge.i < MAX_WORDS

    for word in caption:
        if is_small(word) and (word.head == word or not is_small(word.head)):
            yield caption[word.left_edge.i : word.right_edge.i + 1]


def nouns(text: Parse) -> set[str]:
    return {word.lemma_.lower() for word in text if word.pos_ in ("NOUN", "PROPN")}


def is_plural(caption: Parse) -> bool:
    """Whether the first thing that it names is."""
    first = next((chunk.root for chunk in caption.noun_chunks), None)
    return first is not None and (first.tag_ in ("NNS", "NNPS") or bool(first.conjuncts))


def token_f1(one: str, other: str) -> float:
    """SQuAD's measure, on words as the VQA challenge spells them."""
    ones, others = (Counter(normalise(text).split()) for text in (one, other))
    return 2 * (ones & others).total() / max(1, ones.total() + others.total())
