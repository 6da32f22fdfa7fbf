"""Shapes and words on a grid. They sit on whole cells, so that a tiny model learns them in minutes."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from palix.records import Box

GRID, CELL = 6, 16
SHAPES = ("circle", "square", "triangle", "cross")
COLOURS = {
    "red": (235, 50, 50),
    "green": (50, 205, 70),
    "blue": (60, 100, 250),
    "yellow": (245, 225, 50),
    "purple": (200, 70, 230),
    "white": (240, 240, 240),
}
WORDS = ("SUN", "MAP", "BOX", "KEY", "TEA", "INK", "OWL", "JAM", "FIG", "HAT", "VAN", "ZIP")
BACKGROUNDS = ((15, 15, 15), (60, 20, 20), (15, 50, 25), (20, 25, 70))
INK = (120, 235, 235)


@dataclass(frozen=True, order=True)
class Item:
    """A shape, or a word if it has no colour. Items sort in reading order."""

    row: int
    column: int
    name: str
    colour: str | None = None
    size: int = 2

    @property
    def cells(self) -> set[tuple[int, int]]:
        height, width = (self.size, self.size) if self.colour else (1, 3)
        return {(self.row + down, self.column + right) for down in range(height) for right in range(width)}

    @property
    def box(self) -> Box:
        bottom, right = max(self.cells)
        return Box(self.name, (self.column * CELL, self.row * CELL, (right + 1) * CELL, (bottom + 1) * CELL))


def place(
    rng: random.Random, placed: Sequence[Item], name: str, colour: str | None = None, size: int = 2
) -> list[Item]:
    """The items with one more at a free place, if one is found."""
    taken = {cell for item in placed for cell in item.cells}
    for _ in range(20):
        item = Item(rng.randrange(GRID), rng.randrange(GRID), name, colour, size)
        if max(max(item.cells)) < GRID and not item.cells & taken:
            return [*placed, item]
    return list(placed)


def draw(items: Sequence[Item], background: tuple[int, int, int]) -> Image.Image:
    image = Image.new("RGB", (GRID * CELL, GRID * CELL), background)
    for item in items:
        ink = COLOURS[item.colour] if item.colour else INK
        image.paste(ink, (item.column * CELL, item.row * CELL), _stencil(item.name, item.size * CELL))
    return image


@cache
def _stencil(name: str, side: int) -> Image.Image:
    stencil = Image.new("L", (side, side) if name in SHAPES else (3 * CELL, CELL))
    pen, last, third = ImageDraw.Draw(stencil), side - 1, side // 3
    if name == "circle":
        pen.ellipse((0, 0, last, last), outline=255, width=side // 4)
    elif name == "square":
        pen.rectangle((0, 0, last, last), fill=255)
    elif name == "triangle":
        pen.polygon([(0, last), (last, last), (side / 2, 0)], fill=255)
    elif name == "cross":
        pen.rectangle((third, 0, last - third, last), fill=255)
        pen.rectangle((0, third, last, last - third), fill=255)
    else:
        font = ImageFont.load_default(CELL + 2)
        for index, letter in enumerate(name):
            pen.text(
                ((index + 0.5) * CELL, CELL / 2), letter, fill=255, font=font, anchor="mm", stroke_width=1
            )
    return stencil
