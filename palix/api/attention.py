"""Where in its input the decoder looked for each word that it wrote."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from palix import drawing
from palix.api.results import Result, figure, gallery
from palix.data.processor import SEPARATOR
from palix.data.task import Task
from palix.errors import BadRow, PalixError
from palix.model.inspection import cross_attention
from palix.predictor import Predictor
from palix.records import END, IMAGE, Batch, Prediction
from palix.tokenizer import Decoded, Tokenizer
from palix.training.answering import Examples, write

WORDS_SHOWN, SIDE_SHOWN, FRAME_SIDE = 48, 200, 140

Look = tuple[str, np.ndarray]
"""A word, and its (frames, rows, columns) weights."""


class Attention(Result):
    """The decoder's attention over the input's patches, for each word, as a mean over heads and layers."""

    def __init__(self, text: str, looks: Sequence[Look]) -> None:
        self.text = text
        self.words = [word for word, _ in looks]
        """A box's four locations count as one."""
        self.weights = np.stack([weights for _, weights in looks]) if looks else np.zeros((0, 1, 0, 0))
        """(words, frames, rows, columns). What a word's sum lacks of 1 went to the prompt and the shots."""

    def __repr__(self) -> str:
        return f"<palix attention for {self.text!r}: weights of shape {self.weights.shape}>"

    def _lines(self) -> list[str]:
        return [*filter(None, [self.asked]), self.error or self.text]

    def _frame_count(self) -> int:
        return self.weights.shape[1]

    def _maps(self, frames: Sequence[Image.Image]) -> Iterator[tuple[Image.Image, str]]:
        side = SIDE_SHOWN if len(frames) == 1 else FRAME_SIDE
        for word, weights in zip(self.words[:WORDS_SHOWN], self.weights, strict=False):
            yield drawing.lit(frames, weights, side), f"{word} ({weights.sum():.0%})"

    def _drawn(self, frames: Sequence[Image.Image]) -> Image.Image:
        return drawing.sheet(list(self._maps(frames))) if self.words else super()._drawn(frames)

    def _repr_html_(self) -> str:
        try:
            maps = list(self._maps(self._frames()))
        except BadRow:
            maps = []
        figures = [figure(picture, [label], picture.width) for picture, label in maps]
        if not figures:
            return super()._repr_html_()
        return f"<div>{figure(None, self._lines())}{gallery(figures, len(self.words))}</div>"


def watch(
    predictor: Predictor, task: Task, examples: Examples, layers: Sequence[int] | None
) -> Iterator[tuple[Prediction, Attention]]:
    """For each of the task's rows, in order."""
    net, tokenizer = predictor.net, task.tokenizer
    chosen = _layers(layers, len(net.backbone.decoder.blocks))
    looks: dict[str, list[Look]] = defaultdict(list)

    def ask(batch: Batch, _: Any) -> list[Decoded]:
        written = write(task, net, batch)
        maps = cross_attention(net.backbone, net.encode(batch), [each.tokens for each in written], chosen)
        for id, read, each, weights in zip(
            batch.ids, batch.tokens.split(batch.lengths), written, maps, strict=True
        ):
            grids = _on_patches(weights.cpu().numpy(), read.cpu().numpy(), batch, tokenizer)
            looks[id] += _by_word(each.tokens, grids, tokenizer)
        return [tokenizer.decode(*each) for each in written]

    for made in predictor.answered(task, examples, ask):
        yield made, Attention(made.prediction, looks.pop(made.id, []))


def _layers(layers: Sequence[int] | None, count: int) -> Sequence[int]:
    if layers is None:
        return range(count)
    if not (isinstance(layers, Sequence) and layers and all(each in range(-count, count) for each in layers)):
        raise PalixError(f"layers is a list of the decoder's layers, from 0 to {count - 1}. -1 is the last.")
    return layers


def _on_patches(weights: np.ndarray, read: np.ndarray, batch: Batch, tokenizer: Tokenizer) -> np.ndarray:
    """(written tokens, frames, rows, columns), for the images that come after the last shot."""
    assert batch.images.features is not None
    side = math.isqrt(batch.images.features.shape[1])
    start = np.flatnonzero(read == tokenizer.encode(SEPARATOR)[0]).max(initial=0)
    return weights[:, start:][:, read[start:] == IMAGE].reshape(len(weights), -1, side, side)


def _by_word(tokens: Sequence[int], grids: np.ndarray, tokenizer: Tokenizer) -> Iterator[Look]:
    """The mean over each word's tokens. A token that is only a space belongs to the word after it."""
    tokens = tokens[: tokens.index(END)] if END in tokens else tokens
    owners = np.array([len(f"{tokenizer.decode(tokens[: n + 1])}.".split()) - 1 for n in range(len(tokens))])
    for number, word in enumerate(tokenizer.decode(tokens).split()):
        # One token can hold several words, or end in a space.
        own = np.flatnonzero(owners == number) if number in owners else [np.argmax(owners > number)]
        yield word, grids[own].mean(0)
