"""Answers that work as plain strings and lists, and draw themselves in a notebook."""

from __future__ import annotations

import html
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

from PIL import Image

from palix import drawing, pages
from palix.console import printable
from palix.data.pictures import decode, pictures_of
from palix.data.rows import Rows
from palix.data.sources import InMemory
from palix.errors import BadRow, PalixError
from palix.records import Box, Prediction

FRAMES_SHOWN, RESULTS_SHOWN = 4, 24
SMALLEST_SHOWN, SIDE_SHOWN = 200, 400
FIGURE = (
    '<figure style="margin:0 12px 12px 0;width:{width};max-width:100%">{picture}'
    '<pre style="white-space:pre-wrap;word-break:normal;overflow-wrap:anywhere;margin:4px 0">{text}</pre>'
    "</figure>"
)
"""The text is in <pre>, where notebooks look for no mathematics."""


class Result(ABC):
    """What the model made of one input."""

    input: Any = None
    """As it was given."""
    asked: str | None = None
    """The question or prompt."""
    error: str | None = None
    """With `strict=False`, why the input could not be read. The result is then empty."""

    def about(self, input: Any, row: Mapping[str, Any], error: str | None) -> Self:
        self.input, self._row, self.asked, self.error = input, row, row.get("question"), error
        return self

    def draw(self) -> Image.Image:
        """The upright image, or some frames of the video, with the answer on it or beneath it."""
        if not (frames := self._frames()):
            raise PalixError("This answer is about no image.")
        return self._drawn(frames)

    def _drawn(self, frames: Sequence[Image.Image]) -> Image.Image:
        return drawing.draw(frames, texts=self._lines(), side=SIDE_SHOWN if len(frames) > 1 else None)

    @abstractmethod
    def _lines(self) -> list[str]: ...

    def _boxes(self) -> Sequence[Box]:
        return ()

    def _frame_count(self) -> int:
        return FRAMES_SHOWN

    def _frames(self) -> list[Image.Image]:
        if self._row.get("image") is None and self._row.get("video") is None:
            return []
        pictures = pictures_of(Rows(InMemory([self._row]), {})[0], self._frame_count(), "pyav")
        return [frame for picture in pictures for frame in decode(picture)]

    def _repr_html_(self) -> str:
        try:
            frames, lines = self._frames(), self._lines()
        except BadRow as error:
            frames, lines = [], [str(error)] if self.error else [*self._lines(), str(error)]
        if not frames:
            return figure(None, lines, SIDE_SHOWN)
        # A small picture is enlarged only so far that several still fit in a row.
        side = min(SIDE_SHOWN, max(SMALLEST_SHOWN, *frames[0].size))
        picture = drawing.draw(frames, boxes=self._boxes(), side=side)
        return figure(picture, lines, min(max(side, picture.width), 2 * side))


class Text(Result, str):
    """A caption, an answer, a class or the words read."""

    scores: Mapping[str, float] = {}
    """If it was chosen among labels, each one's share of their probability, the likeliest first."""

    def _lines(self) -> list[str]:
        share = f" ({self.scores[self]:.2f})" if self.scores else ""
        return [*filter(None, [self.asked]), self.error or f"{self}{share}"]


class Boxes(Result, list[Box]):
    """The objects, surest first: each a `label`, a `score`, and a `box` in the upright image's pixels."""

    def _drawn(self, frames: Sequence[Image.Image]) -> Image.Image:
        return drawing.draw(frames, boxes=self)

    def _lines(self) -> list[str]:
        return [f"{box} {box.score:.2f}" for box in self] or [self.error or "Nothing found"]

    def _boxes(self) -> Sequence[Box]:
        return self


R = TypeVar("R", bound=Result)


class Results(list[R]):
    """One result for each input, in order."""

    def __getitem__(self, place: Any) -> Any:
        """A slice still draws itself."""
        found = super().__getitem__(place)
        return Results(found) if isinstance(place, slice) else found

    def _repr_html_(self) -> str:
        return gallery([result._repr_html_() for result in self[:RESULTS_SHOWN]], len(self))


def result_of(prediction: Prediction, input: Any, row: Mapping[str, Any]) -> Result:
    return boxes_or_text(prediction).about(input, row, prediction.error)


def boxes_or_text(prediction: Prediction) -> Text | Boxes:
    if prediction.boxes is not None:
        return Boxes(sorted(prediction.boxes, key=lambda box: -box.score))
    text = Text(prediction.prediction)
    text.scores = prediction.details.get("shares", {})
    return text


def figure(picture: Image.Image | None, lines: Sequence[str], width: int | None = None) -> str:
    source = picture and pages.data_uri(picture, max(picture.size))
    return FIGURE.format(
        width=f"{width}px" if width else "auto",
        picture=f'<img alt="The input" style="max-width:100%" src="{source}">' if source else "",
        text=html.escape(printable("\n".join(lines))),
    )


def gallery(figures: Sequence[str], total: int) -> str:
    more = f"<p>and {total - len(figures):,} more</p>" * (total > len(figures))
    return f'<div style="display:flex;flex-wrap:wrap">{"".join(figures)}</div>{more}'
