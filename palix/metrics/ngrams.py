"""The n-grams of a captioning set as arrays, so that CIDEr and BLEU need no loop over them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
MAX_ORDER = 4


@dataclass(frozen=True)
class NGrams:
    """An entry for each distinct n-gram of each sentence, for one n."""

    sentence: Integers
    gram: Integers
    count: Integers
    image_gram: Integers
    """Numbers the pairs of an image and an n-gram from 0, which links a candidate to its references."""
    in_reference: NDArray[np.bool_]


class Corpus:
    """Tokenised captions. Sentence i is the candidate for image i, and all the references come after."""

    def __init__(self, candidates: Sequence[list[str]], references: Sequence[Sequence[list[str]]]) -> None:
        sentences = [*candidates, *chain.from_iterable(references)]
        self.images = len(candidates)
        self.reference_counts = np.array([len(group) for group in references])
        images = np.arange(self.images)
        self.image_of = np.concatenate([images, np.repeat(images, self.reference_counts)])
        self.lengths = np.array([len(sentence) for sentence in sentences])
        words = list(chain.from_iterable(sentences))
        numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
        self._words = np.fromiter(map(numbers.__getitem__, words), np.int64, len(words))

    def ngrams(self) -> Iterator[NGrams]:
        """For n from 1 to 4."""
        base = len(self._words) + 1
        sentence_of = np.repeat(np.arange(len(self.lengths)), self.lengths)
        sentence_end = np.cumsum(self.lengths)[sentence_of]
        starts = np.arange(len(self._words))
        grams = np.zeros_like(starts)
        for offset in range(MAX_ORDER):
            fits = starts + offset < sentence_end[starts]
            starts = starts[fits]
            # Renumbering after each word keeps an n-gram's number small enough to take another.
            _, grams = np.unique(grams[fits] * base + self._words[starts + offset], return_inverse=True)
            entries, count = np.unique(sentence_of[starts] * base + grams, return_counts=True)
            sentence, gram = np.divmod(entries, base)
            _, image_gram = np.unique(self.image_of[sentence] * base + gram, return_inverse=True)
            yield NGrams(sentence, gram, count, image_gram, in_reference=sentence >= self.images)
