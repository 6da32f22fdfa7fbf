"""English lemmas and their similarity in WordNet, through NLTK, which is imported on first use."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

from palix.errors import PalixError

_WORDNET_PARTS_OF_SPEECH = {"NN": "n", "JJ": "a", "VB": "v", "RB": "r"}


@cache
def _nltk() -> Any:
    try:
        import nltk

        nltk.pos_tag(nltk.word_tokenize("ready"))
        nltk.corpus.wordnet.ensure_loaded()
    except (ImportError, LookupError) as error:
        raise PalixError(
            "wups needs NLTK and three of its data sets. Run `pip install nltk`, then "
            "`python -m nltk.downloader wordnet punkt_tab averaged_perceptron_tagger_eng`."
        ) from error
    return nltk


@lru_cache(maxsize=2**16)
def lemmas(text: str) -> tuple[str, ...]:
    """Each word's dictionary form, in lower case."""
    nltk = _nltk()
    return tuple(_lemma(word.lower(), tag) for word, tag in nltk.pos_tag(nltk.word_tokenize(text)))


@lru_cache(maxsize=2**16)
def _lemma(word: str, tag: str) -> str:
    """The lemma if WordNet knows it, else the stem if WordNet knows that, else the word: pywsd's rule."""
    nltk = _nltk()
    if tag[:2] not in _WORDNET_PARTS_OF_SPEECH:
        [(_, tag)] = nltk.pos_tag([word])
    lemma = nltk.WordNetLemmatizer().lemmatize(word, _WORDNET_PARTS_OF_SPEECH.get(tag[:2], "n"))
    return next(filter(_first_sense, (lemma, nltk.PorterStemmer().stem(word))), word)


@lru_cache(maxsize=2**16)
def _first_sense(word: str) -> Any:
    return next(iter(_nltk().corpus.wordnet.synsets(word)), None)


@lru_cache(maxsize=2**20)
def similarity(word: str, other: str) -> float:
    """Wu-Palmer similarity of the words' first senses, from 0 to 1."""
    if word == other:
        return 1.0
    sense, other_sense = _first_sense(word), _first_sense(other)
    if sense is None or other_sense is None:
        return 0.0
    # Published scores come from NLTK 3.5, which imagines a common root only when the first word is a verb.
    # Today's default imagines one more often, and turns the published 21.48 into 20.38.
    return sense.wup_similarity(other_sense, simulate_root=sense.pos() == "v") or 0.0
