"""The plain values that pass between data, model and metrics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from PIL import Image

Corners = tuple[float, float, float, float]
"""x0, y0, x1, y1 in the pixels of the upright image."""


@dataclass(frozen=True)
class Box:
    """A labelled region: an object, or a word or line of text."""

    label: str
    box: Corners
    score: float = 1.0
    crowd: bool = False
    area: float | None = None
    """The area of the object's mask, where known. COCO's size ranges go by it."""


@dataclass(frozen=True)
class Clip:
    """Evenly spaced frames of a video file, between two times in seconds."""

    path: Path
    frames: int
    start: float | None = None
    end: float | None = None
    reader: Literal["pyav", "decord"] = "pyav"


Picture = Path | bytes | Image.Image | Clip
"""Files are read only when their pixels are needed, which a cached feature spares."""


@dataclass(frozen=True)
class Prediction:
    """What the model made of one example, beside the truth."""

    id: str
    prediction: str
    references: tuple[str, ...] = ()
    boxes: tuple[Box, ...] | None = None
    reference_boxes: tuple[Box, ...] | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that a metric needs or a score is split by, such as a question's type."""
    error: str | None = None
    """Why the example could not be read. It then counts as wrong."""
