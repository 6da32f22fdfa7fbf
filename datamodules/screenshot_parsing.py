"""Pix2Struct: write out a page's structure from its screenshot, with half of its text hidden."""

import random
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

from PIL import ImageDraw

from palix.data.pictures import decode, outline
from palix.data.rows import Row
from palix.data.task import Task
from palix.errors import BadRow
from palix.records import Corners, Decoding, Example

Node = dict[str, Any]
MAX_DEPTH = 200


class ScreenshotParsing(Task):
    """A `tree` is nested nodes: `{text, box}`, `{src, alt, box}` for an image, and `{children}`."""

    truth = ("tree",)

    prompt: str = "Parse the screenshot"
    mask: float = 0.5
    max_characters: int = 1000
    """The target is the largest part of the page that fits. If that is not all of it, it is outlined."""
    metrics: Sequence[str] = ("cer",)
    decoding: Decoding = Decoding(max_tokens=512)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.augment:
            raise ValueError("augment would move a screenshot's pixels away from its tree")

    def example(self, row: Row, rng: random.Random) -> Example:
        image = decode(self.pictures(row)[0])[0].copy()
        try:
            page = row.structure("tree")
            fitting = [
                (len(text), node)
                for node in walk(page)
                if 0 < len(text := written(node)) <= self.max_characters
            ]
            if not fitting:
                raise BadRow(f"its tree has no part with 1 to {self.max_characters} characters")
            size, part = max(fitting, key=lambda pair: pair[0])
            words = [box for node in walk(part) if node.get("text") for box in word_boxes(node)]
            for box in hidden_words(words, self.mask, rng):
                ImageDraw.Draw(image).rectangle(box, fill="grey")
            if size < len(written(page)):
                outline(image, region(part))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise BadRow(f"its tree is not nodes of text, src or children, with boxes ({error!r})") from None
        return Example(images=[image], prompt=self.ask(row), targets=[written(part)])


def walk(node: Node, depth: int = 0) -> Iterator[Node]:
    if depth > MAX_DEPTH:
        raise BadRow(f"its tree is nested more than {MAX_DEPTH} deep")
    yield node
    for child in node.get("children") or ():
        yield from walk(child, depth + 1)


def written(node: Node) -> str:
    """Nested angle brackets. A chain of single children counts as its last."""
    if text := " ".join(str(node.get("text") or "").split()):
        return f"<{text}>"
    if node.get("src"):
        return f"<img_src={PurePosixPath(node['src']).name} img_alt={node.get('alt') or ''}>"
    children = list(filter(None, map(written, node.get("children") or ())))
    return f"<{' '.join(children)}>" if children[1:] else "".join(children)


def region(node: Node) -> Corners:
    x0, y0, x1, y1 = zip(*(map(float, part["box"]) for part in walk(node) if part.get("box")), strict=True)
    return min(x0), min(y0), max(x1), max(y1)


def word_boxes(node: Node) -> list[Corners]:
    """A text node's `words`, each with a box, or else its own box shared out along one line."""
    if node.get("words"):
        return [region(word) for word in node["words"]]
    text, (x0, y0, x1, y1) = str(node["text"]).strip(), region(node)
    spans = (word.span() for word in re.finditer(r"\S+", text))
    return [
        (x0 + (x1 - x0) * start / len(text), y0, x0 + (x1 - x0) * stop / len(text), y1)
        for start, stop in spans
    ]


def hidden_words(words: list[Corners], share: float, rng: random.Random) -> list[Corners]:
    """This share of the words, in runs of up to three."""
    wanted, runs, start = round(share * len(words)), [], 0
    while start < len(words):
        size = rng.randint(1, max(1, min(3, wanted // 2)))
        runs.append(words[start : start + size])
        start += size
    rng.shuffle(runs)
    return [word for run in runs for word in run][:wanted]
