"""Restore hidden spans of plain text, with UL2's mixture of denoisers."""

import random
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from palix.data.rows import Row
from palix.data.task import Task
from palix.errors import BadRow
from palix.records import Decoding, Example, Text, Token
from palix.tokenizer import SENTINELS


@dataclass(frozen=True)
class Denoiser:
    prefix: str
    rate: float
    mean_span: float | None
    """None hides one span that runs to the end."""


DENOISERS = {
    "t5": [Denoiser("", 0.15, 3)],
    "ul2": [
        *(Denoiser("[NLU]", 0.15, span) for span in (3, 8)),
        Denoiser("[S2S]", 0.25, None),
        *(Denoiser("[NLG]", rate, span) for rate, span in ((0.5, 3), (0.5, 8), (0.15, 64), (0.5, 64))),
    ],
}


class SpanCorruption(Task):
    needs = ("text",)

    denoisers: Literal["ul2", "t5"] = "ul2"
    """`t5` is the single denoiser that hides 15% of the tokens."""
    length: int = 512
    """A longer text gives a random window of this many tokens."""
    decoding: Decoding = Decoding(max_tokens=512)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.length < 2:
            raise ValueError("length is 2 or more")

    def example(self, row: Row, rng: random.Random) -> Example:
        ids = self.tokenizer.encode(row.text("text"))
        if len(ids) < 2:
            raise BadRow("its text is a single token, too short to hide part of")
        start = rng.randint(0, max(0, len(ids) - self.length))
        pieces = [Token("piece", id) for id in ids[start : start + self.length]]
        denoiser = rng.choice(DENOISERS[self.denoisers])

        prompt: list[Text] = [denoiser.prefix, self.ask(row)]
        target: list[Text] = []
        done = 0
        for number, (start, stop) in enumerate(hidden_spans(len(pieces), denoiser, rng)):
            prompt += [*pieces[done:start], Token("sentinel", number)]
            target += [Token("sentinel", number), *pieces[start:stop]]
            done = stop
        return Example(prompt=[*prompt, *pieces[done:]], targets=[target])


def hidden_spans(length: int, denoiser: Denoiser, rng: random.Random) -> list[tuple[int, int]]:
    """Spans that never touch. When there would be more than there are sentinels, they grow longer instead."""
    hidden = min(max(round(length * denoiser.rate), 1), length - 1)
    if denoiser.mean_span is None:
        return [(length - hidden, length)]
    count = max(1, min(round(hidden / denoiser.mean_span), length - hidden, SENTINELS))
    # The gaps at both ends may be empty. T5 always hides the tail, so a short text never shows how it ends.
    gaps = _partition(length - hidden + 2, count + 1, rng)
    spans, position = [], -1
    for gap, size in zip(gaps, _partition(hidden, count, rng), strict=False):
        spans.append((position + gap, position + gap + size))
        position += gap + size
    return spans


def _partition(total: int, parts: int, rng: random.Random) -> list[int]:
    """Positive sizes that add up to the total, each such list as likely as any other."""
    cuts = sorted(rng.sample(range(1, total), parts - 1))
    return [stop - start for start, stop in pairwise([0, *cuts, total])]
