"""Caption tokenisation after the Penn Treebank's conventions."""

import regex

_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")
_TOKEN = regex.compile(rf"{_UNSPACED.pattern}\p{{M}}*|\w+(?=n't)|n't|'s\b|\w+(?:[-/.]\w+)*")


def has_unspaced_script(text: str) -> bool:
    return _UNSPACED.search(text) is not None


def tokenize(caption: str) -> list[str]:
    return _TOKEN.findall(caption.lower())
