"""Draws predictions: boxes or attention on a picture, and text beneath it."""

import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from palix.records import Box

TRUE, PREDICTED = "lime", "magenta"
SHEET_WIDTH, GAP = 1000, 4
SMALLEST = 320
"""The longer side below which a picture is enlarged, as text would cover it."""


def draw(
    frames: Sequence[Image.Image],
    *,
    boxes: Sequence[Box] = (),
    truth: Sequence[Box] = (),
    texts: Sequence[str] = (),
    side: int | None = None,
) -> Image.Image:
    """The frames in a row, above the texts. Boxes lie on the first, whose longer side becomes `side`."""
    picture = _in_a_row(frames, side := side or max(SMALLEST, *frames[0].size))
    scale, letter = side / max(frames[0].size), max(14, side // 45)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(letter)

    def outline(box: Box, colour: str) -> tuple[float, float]:
        x0, y0, x1, y1 = (corner * scale for corner in box.box)
        pen.rectangle((x0, y0, max(x0, x1), max(y0, y1)), outline=colour, width=letter // 7)
        return x0, y0

    for box in truth:
        outline(box, TRUE)
    for box in sorted(boxes, key=lambda box: box.score):  # The surest label ends on top.
        (x, y), label = outline(box, PREDICTED), " ".join(f"{box.label} {box.score:.2f}".split())
        x = max(0, min(x + letter / 5, picture.width - font.getlength(label)))
        y = max(0, min(y + letter / 7, picture.height - 1.3 * letter))
        pen.text((x, y), label, PREDICTED, font, stroke_width=letter // 14, stroke_fill="white")
    return _above(picture, texts, letter) if texts else picture


def lit(frames: Sequence[Image.Image], weights: np.ndarray, side: int) -> Image.Image:
    """The frames in a row, dimmed but for the patches with most weight, which are tinted too."""
    shown = []
    for frame, grid in zip(frames, weights / (weights.max() or 1), strict=True):
        small = _in_a_row([frame], side)
        heat = np.asarray(Image.fromarray(grid).resize(small.size, Image.Resampling.NEAREST))[..., None]
        colours = np.asarray(small) * (0.4 + 0.15 * heat) + 0.45 * heat * (255, 220, 120)
        shown.append(Image.fromarray(colours.astype(np.uint8)))
    return _in_a_row(shown, side)


def sheet(panels: Sequence[tuple[Image.Image, str]]) -> Image.Image:
    """Pictures of one size, in rows, each above its text."""
    cells = [_above(picture, [text], 14, SMALLEST // 3) for picture, text in panels]
    width, height = (max(cell.size[axis] for cell in cells) + GAP for axis in (0, 1))
    columns = max(1, min(len(cells), SHEET_WIDTH // width))
    page = Image.new("RGB", (columns * width, -(-len(cells) // columns) * height), "white")
    for number, cell in enumerate(cells):
        page.paste(cell, (number % columns * width, number // columns * height))
    return page


def _in_a_row(frames: Sequence[Image.Image], side: int) -> Image.Image:
    """All at the height that the first has with a longer side of `side`."""
    height = frames[0].height * side / max(frames[0].size)
    fitted = [
        frame.resize((max(1, round(frame.width * height / frame.height)), max(1, round(height))))
        for frame in frames
    ]
    row, left = Image.new("RGB", (sum(frame.width for frame in fitted), fitted[0].height)), 0
    for frame in fitted:
        row.paste(frame, (left, 0))
        if left:  # A video's frames are so alike that they would run together.
            row.paste("white", (left, 0, left + max(2, side // 100), row.height))
        left += frame.width
    return row


def _above(picture: Image.Image, texts: Sequence[str], letter: int, at_least: int = SMALLEST) -> Image.Image:
    width, spacing, margin = max(at_least, picture.width), round(1.3 * letter), letter // 3
    lines = [line for text in texts for line in textwrap.wrap(text, int(1.75 * width / letter), max_lines=4)]
    page = Image.new("RGB", (width, picture.height + spacing * len(lines) + 2 * margin), "white")
    page.paste(picture)
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(letter)
    for number, line in enumerate(lines):
        pen.text((margin, picture.height + margin + number * spacing), line, "black", font)
    return page
