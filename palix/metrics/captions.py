"""CIDEr-D, BLEU and ROUGE-L, as the COCO caption server computes them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import LCSseq

from palix.metrics.base import AdditiveMeasure, MeanMeasure, Scores, TooFewExamples, references, texts
from palix.metrics.ngrams import MAX_ORDER, Corpus, NGrams
from palix.metrics.ptb import has_unspaced_script, tokenize
from palix.records import Prediction


class CaptionMeasure(AdditiveMeasure):
    def describe(self, predictions: Sequence[Prediction]) -> str:
        if any(has_unspaced_script(text) for example in predictions for text in example.references):
            return "PTB tokenizer, with a token per Chinese, Japanese or Thai character (unlike the paper)"
        return "PTB tokenizer"


class Cider(CaptionMeasure):
    """CIDEr-D. N-grams are weighed by their rarity in the whole set, and resamples keep those weights."""

    name = "cider"
    SIGMA = 6.0

    def statistics(self, predictions: Sequence[Prediction]) -> NDArray[np.float64]:
        if len(predictions) < 2:
            raise TooFewExamples(
                "CIDEr needs at least two images: it weighs words by how few images' references use them, "
                "so one image always scores 0. Score more images, or use bleu or rouge_l."
            )
        corpus = _corpus(predictions)
        similarity = sum(self._similarities(corpus, ngrams) for ngrams in corpus.ngrams()) / MAX_ORDER
        # The official scorer takes a sentence's length to be its number of bigrams.
        lengths = np.maximum(corpus.lengths - 1, 0)
        penalty = np.exp(-((lengths - lengths[corpus.image_of]) ** 2) / (2 * self.SIGMA**2))
        per_image = np.bincount(corpus.image_of, similarity * penalty) / corpus.reference_counts
        return np.column_stack([10 * per_image, np.ones(corpus.images)])

    def summarise(self, totals: NDArray[np.float64]) -> Scores:
        return {self.name: float(100 * totals[0] / totals[1])}

    @staticmethod
    def _similarities(corpus: Corpus, ngrams: NGrams) -> NDArray[np.float64]:
        """[sentences]: each reference's clipped cosine with its image's candidate, and 0 for candidates."""
        entries, sentences = len(ngrams.gram), len(corpus.lengths)
        reference = ngrams.in_reference
        _, once_per_image = np.unique(ngrams.image_gram[reference], return_index=True)
        document_frequency = np.bincount(ngrams.gram[reference][once_per_image], minlength=entries)
        weight = ngrams.count * np.log(corpus.images / np.maximum(document_frequency[ngrams.gram], 1))

        candidate_weight = np.zeros(entries)
        candidate_weight[ngrams.image_gram[~reference]] = weight[~reference]
        overlap = np.minimum(candidate_weight[ngrams.image_gram], weight) * weight * reference
        norms = np.sqrt(np.bincount(ngrams.sentence, weight**2, sentences))
        scale = norms * norms[corpus.image_of]
        return np.bincount(ngrams.sentence, overlap, sentences) / np.where(scale > 0, scale, 1)


class Bleu(CaptionMeasure):
    """Corpus BLEU-4 against the closest reference length, with BLEU-1 to 3 as sub-scores."""

    name = "bleu"
    sub_scores = ("bleu_1", "bleu_2", "bleu_3")

    def statistics(self, predictions: Sequence[Prediction]) -> NDArray[np.float64]:
        corpus = _corpus(predictions)
        lengths = corpus.lengths[: corpus.images]
        matched = [self._clipped_matches(corpus, ngrams) for ngrams in corpus.ngrams()]
        proposed = [np.maximum(lengths - offset, 0) for offset in range(MAX_ORDER)]
        reference_lengths = np.split(corpus.lengths[corpus.images :], np.cumsum(corpus.reference_counts)[:-1])
        closest = [
            min(sorted(options.tolist()), key=lambda option: abs(option - length))
            for length, options in zip(lengths.tolist(), reference_lengths, strict=True)
        ]
        return np.column_stack([*matched, *proposed, closest]).astype(float)

    def summarise(self, totals: NDArray[np.float64]) -> Scores:
        matched, proposed, reference_length = totals[:MAX_ORDER], totals[MAX_ORDER:-1], totals[-1]
        # These two constants are the official scorer's guards against zero counts.
        precisions = (matched + 1e-15) / (proposed + 1e-9)
        length_ratio = (proposed[0] + 1e-15) / (reference_length + 1e-9)
        brevity = np.exp(min(0, 1 - 1 / length_ratio))
        *lower, bleu = (100 * brevity * np.cumprod(precisions) ** (1 / np.arange(1, MAX_ORDER + 1))).tolist()
        return {self.name: bleu} | {f"bleu_{order}": value for order, value in enumerate(lower, start=1)}

    @staticmethod
    def _clipped_matches(corpus: Corpus, ngrams: NGrams) -> NDArray[np.float64]:
        reference, candidate = ngrams.in_reference, ~ngrams.in_reference
        allowed = np.zeros_like(ngrams.count)
        np.maximum.at(allowed, ngrams.image_gram[reference], ngrams.count[reference])
        matches = np.minimum(ngrams.count, allowed[ngrams.image_gram])
        return np.bincount(ngrams.sentence[candidate], matches[candidate], corpus.images).astype(float)


class RougeL(CaptionMeasure, MeanMeasure):
    """The F-measure of the longest common subsequence, from the best precision and the best recall."""

    name = "rouge_l"
    BETA = 1.2

    def credit(self, example: Prediction) -> float:
        candidate = tokenize(example.prediction)
        precision = recall = 0.0
        for reference in map(tokenize, references(example)):
            if common := LCSseq.similarity(candidate, reference):
                precision = max(precision, common / len(candidate))
                recall = max(recall, common / len(reference))
        if not precision:
            return 0.0
        return (1 + self.BETA**2) * precision * recall / (recall + self.BETA**2 * precision)


def _corpus(predictions: Sequence[Prediction]) -> Corpus:
    candidates, truths = zip(*map(texts, predictions), strict=True)
    return Corpus(list(map(tokenize, candidates)), [list(map(tokenize, group)) for group in truths])
