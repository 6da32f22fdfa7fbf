"""Accuracy against the answers of several people: VQAv2, OK-VQA, VizWiz and TextVQA."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from palix.metrics.answers import DIGITS
from palix.metrics.base import MeanMeasure, detail, references
from palix.records import Prediction

_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_THOUSANDS = re.compile(r"\d,\d")
_FULL_STOP = re.compile(r"\.(?!\d)")
_ARTICLES = {"a", "an", "the"}
_CONTRACTIONS = """
    ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't haven't he'd
    he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am mightn't mightn't've might've mustn't
    must've needn't not've o'clock oughtn't 'ow's'at shan't she'd've should've shouldn't shouldn't've
    somebody'd've somebody'll somebody's someone'd someone'd've someone'll someone's something'd
    something'd've something'll that's there'd there'd've there're there's they'd they'd've they'll they're
    they've 'twas wasn't we'd've we've weren't what'll what're what's what've when's where'd where's where've
    who'd who'd've who'll who's who've why'll why're why's won't would've wouldn't wouldn't've y'all y'all'll
    y'all'd've you'd you'd've you'll you're you've
"""
_SPELLINGS = {
    # A contraction that has lost one apostrophe gets it back.
    **{
        word[:position] + word[position + 1 :]: word
        for word in _CONTRACTIONS.split()
        for position, character in enumerate(word)
        if character == "'"
    },
    "somebody'd": "somebodyd",  # The official table has this one the wrong way round.
    **{word: digits for word, digits in DIGITS.items() if int(digits) <= 10},
}


class VqaAccuracy(MeanMeasure):
    """The official VQA accuracy. Where all the people agree, it compares the raw text, case included.

    LXMERT's files list each answer's credit in place of the people's answers: `details["answer_scores"]`.
    """

    name = "vqa_accuracy"

    def credit(self, example: Prediction) -> float:
        if "answer_scores" in example.details:
            return _listed_credit(example)
        answer, *truths = map(_one_line, (example.prediction, *references(example)))
        if len(set(truths)) > 1:
            answer, *truths = map(normalise, (answer, *truths))
        return _agreement(answer, truths)

    def describe(self, predictions: Sequence[Prediction]) -> str:
        if any("answer_scores" in example.details for example in predictions):
            return "from LXMERT's table of credits, not the official ten answers"
        if any(0 < len(example.references) < 4 for example in predictions):
            return "full marks need four agreeing references, and some questions have fewer: try exact_match"
        return ""


class TextVqaAccuracy(VqaAccuracy):
    """TextVQA's form, which always normalises."""

    name = "textvqa_accuracy"

    def credit(self, example: Prediction) -> float:
        answer, *truths = (
            normalise(_one_line(text.lower().replace(",", "").replace("?", "").replace("'s", " 's")))
            for text in (example.prediction, *references(example))
        )
        return _agreement(answer, truths)


@lru_cache(maxsize=2**16)
def normalise(answer: str) -> str:
    """The VQA challenge's treatment of punctuation, case, number words, articles and contractions."""
    has_thousands = _THOUSANDS.search(answer)
    replacements = {
        ord(mark): "" if has_thousands or f"{mark} " in answer or f" {mark}" in answer else " "
        for mark in _MARKS
    }
    words = _FULL_STOP.sub("", answer.translate(replacements)).lower().split()
    return " ".join(_SPELLINGS.get(word, word) for word in words if word not in _ARTICLES)


def _listed_credit(example: Prediction) -> float:
    answer = normalise(_one_line(example.prediction))
    scores = detail(example, "answer_scores", dict)
    return max((score for text, score in scores.items() if normalise(text) == answer), default=0.0)


def _one_line(text: str) -> str:
    return text.replace("\n", " ").replace("\t", " ").strip()


def _agreement(answer: str, truths: list[str]) -> float:
    """Three matches earn full marks, averaged over every way to leave one person out."""
    matches = truths.count(answer)
    return sum(min(1, (matches - (truth == answer)) / 3) for truth in truths) / len(truths)
