"""The demo corpus's sources. Every answer is drawn at random, so only the image can give it."""

import random
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from palix.data.demo.drawing import BACKGROUNDS, CELL, COLOURS, GRID, SHAPES, WORDS, Item, draw, place
from palix.data.order import generator
from palix.data.sources import Row, Source

LANGUAGES = {
    "de": ("{shape} in {colour}", " und ", "Kreis Quadrat Dreieck Kreuz Rot Grün Blau Gelb Lila Weiß"),
    "es": (
        "{shape} en {colour}",
        " y ",
        "círculo cuadrado triángulo cruz rojo verde azul amarillo morado blanco",
    ),
    "zh": ("{colour}{shape}", "和", "圆 方 角 叉 红 绿 蓝 黄 紫 白"),
}
NAMES = ("dax", "wug", "blick", "fep", "zup", "toma", "kiki", "lorp", "mib", "norg", "pell", "sarn")
GREY = (128, 128, 128)
MOVES = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}


class Generated(Source):
    """Rows of different splits or seeds are drawn independently."""

    def __init__(self, *, split: str = "train", size: int = 50_000, seed: int = 0) -> None:
        self.split, self.size, self.seed = split, size, seed
        self.columns = tuple(self[0])

    def __len__(self) -> int:
        return self.size

    def __str__(self) -> str:
        return f"the demo {type(self).__name__.lower()}"

    def __getitem__(self, index: int) -> Row:
        return {**self.keys(index), **self.row(index, self.generator(index))}

    def generator(self, *key: object) -> random.Random:
        return generator(type(self).__name__, self.split, self.seed, *key)

    def keys(self, index: int) -> dict[str, str]:
        """The columns that are known without drawing. Sixteen neighbours make an episode."""
        return {"id": f"{self.split}-{index}", "episode": str(index // 16)}

    def _column(self, name: str) -> Sequence[Any]:
        return (
            [self.keys(i)[name] for i in range(self.size)] if name in self.keys(0) else super()._column(name)
        )

    @abstractmethod
    def row(self, index: int, rng: random.Random) -> dict[str, Any]: ...


class Scenes(Generated):
    """One to three coloured shapes, and one or two words."""

    labels = SHAPES

    def row(self, index: int, rng: random.Random) -> dict[str, Any]:
        items: list[Item] = []
        for colour in rng.sample(list(COLOURS), rng.randint(1, 3)):
            items = place(rng, items, rng.choice(SHAPES), colour, rng.choice((2, 2, 3)))
        for word in rng.sample(WORDS, rng.randint(1, 2)):
            items = place(rng, items, word)
        shapes, words = (
            sorted(item for item in items if item.colour),
            sorted(item for item in items if not item.colour),
        )
        if not shapes or not words:
            return self.row(index, rng)
        question, answer, choices = rng.choice(_questions(shapes, words))
        return {
            "image": draw(items, rng.choice(BACKGROUNDS)),
            "caption": [" and ".join(f"a {item.colour} {item.name}" for item in shapes)],
            "translations": {lang: _translate(shapes, lang) for lang in LANGUAGES},
            "question": question,
            "answer": answer,
            "choices": list(choices),
            "label": shapes[0].name,
            "labels": sorted({word for item in shapes for word in (item.name, str(item.colour))}),
            "boxes": [item.box for item in shapes],
            "words": [item.box for item in words],
        }


def _questions(shapes: list[Item], words: list[Item]) -> list[tuple[str, str | None, Sequence[str]]]:
    names = [item.name for item in shapes]
    return [
        ("How many shapes are there?", str(len(shapes)), "123"),
        ("What is the first word?", words[0].name, WORDS),
        *((f"What shape is {item.colour}?", item.name, SHAPES) for item in shapes),
        *(
            (f"What colour is the {item.name}?", item.colour, list(COLOURS))
            for item in shapes
            if names.count(item.name) == 1
        ),
    ]


def _translate(shapes: list[Item], lang: str) -> str:
    pattern, conjunction, glossary = LANGUAGES[lang]
    word = dict(zip((*SHAPES, *COLOURS), glossary.split(), strict=True))
    return conjunction.join(
        pattern.format(shape=word[item.name], colour=word[item.colour or ""]) for item in shapes
    )


class Names(Generated):
    """Each episode makes up a name for the things of each of two colours, as in "red dax".

    The colour is in the image, and the name that goes with it is only in the shots.
    """

    def row(self, index: int, rng: random.Random) -> dict[str, Any]:
        episode = self.generator("episode", self.keys(index)["episode"])
        colour, name = episode.sample(list(COLOURS), 2)[index % 2], episode.sample(NAMES, 2)[index % 2]
        item = Item(rng.randrange(GRID - 3), rng.randrange(GRID - 3), rng.choice(SHAPES), colour, 4)
        return {
            "image": draw([item], GREY),
            "caption": [f"{colour} {name}"],
            "question": "What is this?",
            "answer": f"{colour} {name}",
        }


class Clips(Generated):
    """Four frames of a moving shape. Its direction shows only in their order."""

    def row(self, index: int, rng: random.Random) -> dict[str, Any]:
        shape, colour, direction = rng.choice(SHAPES), rng.choice(list(COLOURS)), rng.choice(list(MOVES))
        down, right = MOVES[direction]
        row, column = (rng.randrange(GRID - 1 - 3 * abs(step)) + 3 * (step < 0) for step in (down, right))
        background = rng.choice(BACKGROUNDS)
        return {
            "video": [
                draw([Item(row + t * down, column + t * right, shape, colour)], background) for t in range(4)
            ],
            "caption": [f"a {colour} {shape} moves {direction}"],
            "question": "Which way does it move?",
            "answer": direction,
        }


class Pages(Generated):
    """A list of entries under an icon. A word always has the same partner, so a hidden one can be guessed."""

    def row(self, index: int, rng: random.Random) -> dict[str, Any]:
        icon = Item(0, rng.randrange(GRID - 1), rng.choice(SHAPES), rng.choice(list(COLOURS)))
        rows = sorted(rng.sample(range(2, GRID), rng.randint(1, 2)))
        firsts = rng.sample(range(0, len(WORDS), 2), len(rows))
        entries = [
            [Item(row, 0, WORDS[n]), Item(row, 3, WORDS[n + 1])] for row, n in zip(rows, firsts, strict=True)
        ]
        lines = [
            {"children": [{"text": word.name, "box": word.box.box} for word in entry]} for entry in entries
        ]
        picture = {"src": icon.name, "alt": icon.colour, "box": icon.box.box}
        return {
            "image": draw([icon, *(word for entry in entries for word in entry)], rng.choice(BACKGROUNDS)),
            "tree": {"children": [picture, *lines], "box": (0, 0, GRID * CELL, GRID * CELL)},
        }


class Sentences(Generated):
    """Text that says everything twice, so that a hidden span can be restored."""

    def row(self, index: int, rng: random.Random) -> dict[str, Any]:
        one, other = (f"{colour} {rng.choice(SHAPES)}" for colour in rng.sample(list(COLOURS), 2))
        this, that = rng.sample(rng.choice([("above", "below"), ("before", "behind")]), 2)
        return {"text": f"the {one} is {this} the {other} so the {other} is {that} the {one}"}
