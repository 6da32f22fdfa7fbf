"""Examples as the model gets them. All that is shown is read back from its token ids and pixels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PIL import Image

from palix import pages
from palix.console import printable
from palix.data.boxes import corners_of
from palix.data.processor import SEPARATOR, Encoded, Processor, Target
from palix.previewing.checks import HEADINGS, LEGEND, Check
from palix.records import END, IMAGE, Box, Token
from palix.tokenizer import Tokenizer

MARK = b'<meta name="generator" content="palix preview">'
SMALL_SIDE = 224
"""Of shots and of a video's frames. An example's one image is kept at the size that the model sees."""
MOST_BAD_ROWS = 200


class Piece(NamedTuple):
    text: str
    kind: str
    """`words`, or the kind of control token."""
    taught: bool = True


@dataclass
class Turn:
    """A shot, or the example itself."""

    frames: list[str] = field(default_factory=list)
    text: list[Piece] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    """In shares of the image's sides. One that the target calls noise has no label."""


class Card(NamedTuple):
    id: str
    shots: list[Turn]
    query: Turn
    targets: list[list[Piece]]
    tokens: int
    notes: list[str]


def render(
    title: str, checks: Sequence[Check], table: list[Sequence[str]], warnings: list[str], count: int
) -> str:
    sections = [
        (check, [card_of(encoded, check.reading.processor) for encoded in check.reading.first(count)])
        for check in checks
    ]
    return pages.render(
        "preview.html",
        title=title,
        headings=HEADINGS,
        table=table,
        legend=LEGEND,
        warnings=warnings,
        sections=sections,
        most_bad_rows=MOST_BAD_ROWS,
    )


def card_of(encoded: Encoded, processor: Processor) -> Card:
    tokenizer, frames = processor.tokenizer, iter(encoded.frames)
    [separator] = tokenizer.encode(SEPARATOR)

    def turn(ids: Sequence[int], *, shot: bool) -> Turn:
        count, text = ids.count(IMAGE) // processor.tokens_per_image, [id for id in ids if id != IMAGE]
        side = SMALL_SIDE if shot or count > 1 else encoded.resolution
        images = [Image.fromarray(np.asarray(next(frames).content)) for _ in range(count)]
        uris = [pages.data_uri(image, side, exact=image.width <= SMALL_SIDE // 2) for image in images]
        return Turn(uris, _pieces(Target(text, [True] * len(text)), tokenizer), list(_boxes(text, tokenizer)))

    shots = [turn(ids, shot=True) for ids in _ending_in(separator, encoded.tokens[: encoded.query_start])]
    query = turn(encoded.tokens[encoded.query_start :], shot=False)
    for target in encoded.targets[:1]:
        # The answers that the last shots leave to the decoder come first, each ending in a separator.
        answers = _ending_in(separator, target.ids) if shots else [target.ids]
        for owner, ids in zip([*shots, query][::-1], answers[::-1], strict=False):
            owner.boxes += _boxes(ids, tokenizer)
    targets = [_pieces(target, tokenizer) for target in encoded.targets]
    return Card(
        printable(encoded.id), shots, query, targets, encoded.size, list(dict.fromkeys(encoded.notes))
    )


def _ending_in(separator: int, ids: Sequence[int]) -> list[Sequence[int]]:
    ends = [place + 1 for place, id in enumerate(ids) if id == separator]
    return [part for start, stop in zip([0, *ends], [*ends, None], strict=True) if (part := ids[start:stop])]


def _pieces(target: Target, tokenizer: Tokenizer) -> list[Piece]:
    pieces = []
    for taught, run in groupby(zip(*target, strict=True), lambda token: token[1]):
        ids = [id for id, _ in run]
        for value, _ in tokenizer.decode(ids).spans:
            if isinstance(value, Token):
                pieces.append(Piece(tokenizer.render(value), value.kind, taught))
            else:
                pieces.append(Piece(printable(value), "words", taught))
        pieces += [Piece("</s>", "end", taught)] * (END in ids)
    return pieces


def _boxes(ids: Sequence[int], tokenizer: Tokenizer) -> Iterator[Box]:
    """Wherever four locations stand in a row, in any objective."""
    bins: list[int] = []
    for value, _ in tokenizer.decode(ids).spans:
        if isinstance(value, Token) and value.kind == "location":
            bins.append(value.index)
            continue
        if len(bins) == 4 and (corners := corners_of(bins)):
            yield Box(printable(value) if isinstance(value, str) else "", corners)
        bins = []
