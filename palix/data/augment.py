"""Flips and zooms that move a row's boxes with its pixels."""

import random
from dataclasses import dataclass, replace

from PIL import Image

from palix.data.images import open_image
from palix.data.pictures import one_image
from palix.data.rows import Row
from palix.records import Box

BOX_COLUMNS = ("boxes", "words", "highlight", "overlays")
BACKGROUND = (128, 128, 128)


@dataclass(frozen=True, kw_only=True)
class Augment:
    flip: bool = False
    flip_vertical: bool = False
    zoom: tuple[float, float] = (1.0, 1.0)
    """The range of magnification. Above 1 it crops at a random place, and below 1 it pads."""
    min_visible: float = 0.4
    """A box is kept while this share of its area is still in view."""

    def __post_init__(self) -> None:
        if not 0.1 <= self.zoom[0] <= self.zoom[1] <= 10:
            raise ValueError("zoom is [least, most], between 0.1 and 10")

    def __call__(self, row: Row, rng: random.Random) -> Row:
        image = open_image(one_image(row, "augment"))
        zoom = rng.uniform(*self.zoom)
        width, height = (max(1, round(side / zoom)) for side in image.size)
        left, top = (round(rng.random() * spare) for spare in (image.width - width, image.height - height))
        mirrored, upturned = (allowed and rng.random() < 0.5 for allowed in (self.flip, self.flip_vertical))

        view = Image.new("RGB", (width, height), BACKGROUND)
        view.paste(image, (-left, -top))
        if mirrored:
            view = view.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        if upturned:
            view = view.transpose(Image.Transpose.FLIP_TOP_BOTTOM)

        def move(box: Box) -> Box | None:
            x0, y0, x1, y1 = box.box
            area = (x1 - x0) * (y1 - y0)
            x0, x1 = (min(max(x - left, 0), width) for x in (x0, x1))
            y0, y1 = (min(max(y - top, 0), height) for y in (y0, y1))
            if (x1 - x0) * (y1 - y0) < self.min_visible * area:
                return None
            x0, x1 = (width - x1, width - x0) if mirrored else (x0, x1)
            y0, y1 = (height - y1, height - y0) if upturned else (y0, y1)
            return replace(box, box=(x0, y0, x1, y1))

        moved = {name: list(filter(None, map(move, row.boxes(name)))) for name in BOX_COLUMNS if name in row}
        return row.changed(image=view, **moved)
