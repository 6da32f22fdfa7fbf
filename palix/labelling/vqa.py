"""VQ²A: pick answers from a caption, ask for each, and keep the questions that lead back to their answer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from palix.data.rows import Row
from palix.errors import BadRow, PalixError
from palix.labelling.answers import Parse, candidates, is_plural, nouns, token_f1
from palix.labelling.base import Fields, Labeller, from_extra
from palix.labelling.captions import CLIP, check_media, texts_in
from palix.labelling.inputs import Inputs, open_rows
from palix.labelling.models import Writer, device_named
from palix.metrics.vqa import normalise

ASK = 'Generate a question about the text that has the answer "{answer}".\nText: {caption}\nQuestion:'
ASK_WHETHER = "Rewrite this sentence as a question: {caption}"
CHECK = '{caption}\n\nAnswer this question, if possible (if impossible, reply "unanswerable"): {question}'
CHECK_WHETHER = "{caption}\n\nAnswer yes or no: {question}"
YES_OR_NO = ("yes", "no")
YES_NO_OPENINGS = ("is ", "are ", "does ", "do ", "has ", "have ", "can ", "was ", "were ", "did ")

Parses = Sequence[tuple[int, Parse]]
"""A batch's captions, each after its image's place."""


class Pair(NamedTuple):
    image: int
    """Its place in the batch."""
    caption: str
    answer: str
    question: str = ""


@dataclass(kw_only=True)
class QuestionLabeller(Labeller):
    kind = "vqa"

    checker: str | None
    parser: str
    threshold: float
    device: str | None

    def inputs(self, source: str, columns: Mapping[str, str], split: str | None, limit: int | None) -> Inputs:
        return Inputs(open_rows(source, columns, split), "image", ["caption"], ["lang", *CLIP], limit=limit)

    def load(self, stack: ExitStack) -> str:
        try:
            self.parse = from_extra("spacy", "vqa").load(self.parser)
        except OSError:
            raise PalixError(
                f"--parser: spaCy lacks {self.parser!r}. Try: python -m spacy download {self.parser}"
            ) from None
        device = device_named(self.device)
        self.asker = Writer(self.model, device)
        self.answerer = Writer(self.checker, device, "--checker") if self.checker else self.asker
        return f"{self.model}, checked by {self.checker}" if self.checker else self.model

    def read(self, rows: Sequence[Row]) -> list[str]:
        check_media(rows[0])
        for lang in rows[0].texts("lang", required=False):
            if lang.lower().replace("_", "-").partition("-")[0] not in ("en", "eng", "english"):
                raise BadRow(f"its lang is {lang}. Make questions from English captions, then translate them")
        captions = texts_in(rows, "caption")
        self.asker.check_length(captions)
        return captions

    def label(self, batch: Sequence[list[str]]) -> list[list[Fields]]:
        parses = [(image, self.parse(text)) for image, captions in enumerate(batch) for text in captions]
        pairs = self.checked([*self.open_questions(parses), *self.yes_questions(parses)])
        pairs += self.checked(self.borrowed(pairs, parses))
        return [rows_of([pair for pair in pairs if pair.image == image]) for image in range(len(batch))]

    def open_questions(self, parses: Parses) -> list[Pair]:
        pairs = [Pair(image, parse.text, answer) for image, parse in parses for answer in candidates(parse)]
        return self.asked(pairs, ASK)

    def yes_questions(self, parses: Parses) -> Iterator[Pair]:
        """Their first word is given, since a small model left to itself writes `Yes` or an open question."""
        for opening, plural in (("Is", False), ("Are", True)):
            pairs = [Pair(image, parse.text, "yes") for image, parse in parses if is_plural(parse) == plural]
            first_token = self.asker.tokenizer.encode(opening, add_special_tokens=False)[0]
            yield from self.asked(pairs, ASK_WHETHER, forced_bos_token_id=first_token)

    def asked(self, pairs: Sequence[Pair], prompt: str, **decoding: int) -> list[Pair]:
        prompts = [prompt.format(**pair._asdict()) for pair in pairs]
        questions = zip(pairs, self.asker.write(prompts, max_new_tokens=48, **decoding), strict=True)
        return list(filter(is_fair, (pair._replace(question=q.replace(" ?", "?")) for pair, q in questions)))

    def checked(self, pairs: Sequence[Pair]) -> list[Pair]:
        """The round trip. A question is put to its caption, and keeps the answer nearest to the reply."""
        prompts = [(CHECK_WHETHER if p.answer in YES_OR_NO else CHECK).format(**p._asdict()) for p in pairs]
        passed: dict[Pair, list[tuple[float, Pair]]] = {}
        for pair, reply in zip(pairs, self.answerer.write(prompts, max_new_tokens=24), strict=True):
            counts_nothing = pair.answer == "zero" and reply.lower() == "unanswerable"
            if (match := 1.0 if counts_nothing else token_f1(reply, pair.answer)) > self.threshold:
                passed.setdefault(pair._replace(answer=""), []).append((match, pair))
        return [max(rivals)[1] for rivals in passed.values()]

    def borrowed(self, pairs: Sequence[Pair], parses: Parses) -> list[Pair]:
        """Captions say what is there, so `no` and `zero` come from questions about other images.

        Each question goes to the next image in the batch whose captions name none of its things.
        """
        mentioned: dict[int, set[str]] = {}
        for image, parse in parses:
            mentioned.setdefault(image, set()).update(nouns(parse))
        captions = {image: parse.text for image, parse in reversed(parses)}
        lent = []
        for pair in pairs:
            if pair.answer == "yes" or pair.question.lower().startswith("how many"):
                things = nouns(self.parse(pair.question))
                others = [(pair.image + step) % len(captions) for step in range(1, len(captions))]
                taker = next((other for other in others if things.isdisjoint(mentioned[other])), None)
                if things and taker is not None:
                    answer = "no" if pair.answer == "yes" else "zero"
                    lent.append(Pair(taker, captions[taker], answer, pair.question))
        return lent


def is_fair(pair: Pair) -> bool:
    """A question of its answer's kind, that does not give the answer away."""
    question = pair.question.lower()
    is_yes_or_no = question.startswith(YES_NO_OPENINGS) and " or " not in question
    gives_away = set(normalise(pair.answer).split()) <= set(normalise(question).split())
    return question.endswith("?") and is_yes_or_no == (pair.answer in YES_OR_NO) and not gives_away


def rows_of(pairs: Sequence[Pair]) -> list[Fields]:
    """A row for each of an image's questions, with all the answers that passed."""
    answers: dict[str, list[str]] = {}
    for pair in pairs:
        answers.setdefault(pair.question, []).append(pair.answer)
    return [
        {"question": question, "answer": list(dict.fromkeys(given))} for question, given in answers.items()
    ]
