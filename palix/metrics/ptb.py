"""Caption tokens as the COCO caption server makes them: Penn Treebank style, lower case, no punctuation.

That pipeline takes a whole Chinese, Japanese or Thai sentence for one word, which leaves no n-grams to match.
Here each character of those scripts is a token, together with any marks on it.
"""

from __future__ import annotations

import html
from functools import lru_cache

import regex

from palix.metrics.ptb_rules import FUSED_WORDS, RULES

_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}ー]\p{M}*")
_WIDE_PUNCTUATION = regex.compile(r"[\p{P}&&[\u3000-\u30ff\uff00-\uffef]]", regex.VERSION1)
_PHONE_NUMBER = regex.compile(r"\(\d{2,3}\) ?(?:\d{2,4}[- ])?\d{3,4}[- ]?\d{3,5}")
_ENTITY = regex.compile(r"&(?:amp|apos|gt|lt|mdash|nbsp|ndash|quot);")
_SENTENCE_OPENERS = """
    a about according additionally after an as at but earlier he her here however if in it last many more mr.
    ms. now once one other our she since so some such that the their then there these they this we what when
    while yet you
"""
"""Capitalised, these show that the stop after a lone letter ends a sentence and marks no initial."""
_PARENTHESES = str.maketrans({"(": "-lrb-", ")": "-rrb-"})
_SOFT_HYPHEN = "\xad"
_QUOTES = str.maketrans(
    {"‘": "`", "‛": "`", "‹": "`", "’": "'", "›": "'", "“": "``", "«": "``", "”": "''", "»": "''"}
)
_QUOTE_OR_CLITIC = regex.compile(r"\W+|’(?:[msd]|re|ve|ll)|n\Wt")
_SYMBOLS = {
    "[": "-lsb-",
    "]": "-rsb-",
    "{": "-lcb-",
    "}": "-rcb-",
    "£": "#",
    "¢": "cents",
    "€": "$",
    "¤": "$",
    "₠": "$",
    "¼": "1/4",
    "½": "1/2",
    "¾": "3/4",
    "⅓": "1/3",
    "⅔": "2/3",
}
# The server means to drop brackets too, but looks for their names in upper case.
_DROPPED = regex.compile(r"""[.?!,:;"–—―…]|\.{3,}|-{1,4}|'{1,2}|`{1,2}|""")


def has_unspaced_script(text: str) -> bool:
    return not text.isascii() and _UNSPACED.search(text) is not None


def tokenize(caption: str) -> list[str]:
    if has_unspaced_script(caption):
        caption = _UNSPACED.sub(r" \g<0> ", _WIDE_PUNCTUATION.sub(" ", caption))
    if "&" in caption:
        caption = _ENTITY.sub(lambda entity: html.unescape(entity[0]), caption)
    if ")" in caption and (phone := _PHONE_NUMBER.search(caption)):
        number = phone[0].translate(_PARENTHESES).split()
        return [*tokenize(caption[: phone.start()]), *number, *tokenize(caption[phone.end() :])]
    chunks = caption.split()
    tokens: list[str] = []
    for following, chunk in enumerate(chunks, start=1):
        if chunk[-1] == ".":
            # The server reads on into the next caption. This one's opening stands in for that, so that
            # tokens do not depend on the order of the set.
            tokens += _lex(chunk, _cue(chunks[following % len(chunks)]))
        else:
            tokens += _lex(chunk)
    return tokens


def _cue(chunk: str) -> str:
    """All that a chunk tells about a stop before it."""
    if chunk[0].isdigit():
        return "0"
    return "A" if chunk[0].isupper() and chunk.lower() in _SENTENCE_OPENERS.split() else ""


@lru_cache(maxsize=2**17)
def _lex(chunk: str, cue: str = "") -> tuple[str, ...]:
    """The tokens of a run of text without spaces."""
    if chunk.isascii() and chunk.isalpha():
        return _spell(chunk)
    if has_unspaced_script(chunk):
        return (chunk,)
    text = f"{chunk} {cue}"
    tokens: list[str] = []
    position = 0
    while position < len(chunk):
        matches = filter(None, (rule.match(text, position) for rule in RULES))
        longest = max(matches, key=regex.Match.end, default=None)
        if longest is None:
            position += 1
            continue
        token = longest.groupdict().get("token") or longest[0]
        position += len(token)
        tokens += _spell(token)
    return tuple(tokens)


def _spell(token: str) -> tuple[str, ...]:
    token = token.lower().translate(_PARENTHESES).replace(_SOFT_HYPHEN, "")
    if _QUOTE_OR_CLITIC.fullmatch(token):
        token = token.translate(_QUOTES)
    if _DROPPED.fullmatch(token):
        return ()
    return FUSED_WORDS.get(token) or (_SYMBOLS.get(token, token),)
