"""From a row to its pictures, and from pictures to pixels."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import xxhash
from PIL import Image, ImageDraw, ImageFont

from palix.data.files import Stored, fetched, suffix_of
from palix.data.images import Still, open_image
from palix.data.rows import Row
from palix.data.video import VIDEO_SUFFIXES, read_frames
from palix.errors import BadRow
from palix.records import Clip, Picture

MAX_PICTURES = 1024
"""Images or frames, in one row."""


def pictures_of(row: Row, frames: int, reader: Literal["pyav", "decord"]) -> list[Picture]:
    """A row's image, list of images, video file, or video given as a list of frames."""
    pictures = unmarked_pictures(row, frames, reader)
    return [each if n or isinstance(each, Clip) else marked(each, row) for n, each in enumerate(pictures)]


def one_image(row: Row, purpose: str) -> Path | bytes | Image.Image:
    """For what works with a row's boxes, which can belong to only one image."""
    pictures = unmarked_pictures(row, 2, "pyav")
    if len(pictures) != 1 or isinstance(pictures[0], Clip):
        raise BadRow(f"{purpose} needs one image" + ", not a video or several" * bool(pictures))
    return pictures[0]


def is_text_only(row: Row) -> bool:
    """Whether it is meant to have no picture, as some of LLaVA's conversations are."""
    return row.get("text_only") is True and not (row.get("image") or row.get("video"))


def unmarked_pictures(row: Row, frames: int, reader: Literal["pyav", "decord"]) -> list[Picture]:
    column = "video" if row.get("video") is not None else "image"
    value = row.get(column)
    if is_text_only(row):
        return []
    named_as_video = isinstance(value, Path | Stored) and suffix_of(value) in VIDEO_SUFFIXES
    if named_as_video or (column == "video" and isinstance(value, Path | Stored | bytes)):
        return [Clip(fetched(value), frames, row.number("start"), row.number("end"), reader)]
    pictures: list[Any] = value if isinstance(value, list) else [value]
    if not pictures or not all(isinstance(picture, Still) for picture in pictures):
        raise BadRow(
            f"its {column} is {str(value)[:80]}, not a file's name" if value else f"its {column} is empty"
        )
    if column == "video":
        pictures = [pictures[(2 * part + 1) * len(pictures) // (2 * frames)] for part in range(frames)]
    if len(pictures) > MAX_PICTURES:
        raise BadRow(f"it has {len(pictures):,} images, and a row can have {MAX_PICTURES:,}")
    return [*map(fetched, pictures)]


def marked(picture: Picture, row: Row) -> Picture:
    """Outlines the row's `highlight` boxes, and writes the labels of its `overlays` over theirs."""
    highlights, overlays = row.boxes("highlight"), row.boxes("overlays")
    if not highlights and not overlays:
        return picture
    image = decode(picture)[0].copy()
    draw = ImageDraw.Draw(image)
    for overlay in overlays:
        x0, y0, x1, y1 = overlay.box
        draw.rectangle((x0, y0, max(x0, x1), max(y0, y1)), fill="white")
        font = ImageFont.load_default(max(8, y1 - y0))
        draw.text(((x0 + x1) / 2, (y0 + y1) / 2), overlay.label, fill="black", font=font, anchor="mm")
    for highlight in highlights:
        outline(image, highlight.box)
    return image


def outline(image: Image.Image, box: tuple[float, float, float, float]) -> None:
    x0, y0, x1, y1 = box
    width = max(1, max(image.size) // 150)
    ImageDraw.Draw(image).rectangle((x0, y0, max(x0, x1), max(y0, y1)), outline="red", width=width)


def decode(picture: Picture, at_least: int | None = None) -> list[Image.Image]:
    return read_frames(picture) if isinstance(picture, Clip) else [open_image(picture, at_least=at_least)]


def pixels(picture: Picture, resolution: int) -> list[np.ndarray]:
    """A (resolution, resolution, 3) array per frame. The whole image is kept, squashed to a square."""
    size = (resolution, resolution)
    return [np.asarray(image.resize(size, Image.Resampling.BICUBIC)) for image in decode(picture, resolution)]


def digest(picture: Picture) -> str:
    """Equal for two pictures with the same content, whatever their files are called."""
    if isinstance(picture, Image.Image):
        return xxhash.xxh3_128_hexdigest(picture.tobytes())
    if isinstance(picture, bytes):
        return xxhash.xxh3_128_hexdigest(picture)
    path = picture.path if isinstance(picture, Clip) else picture
    if isinstance(path, bytes):
        assert isinstance(picture, Clip)
        return digest(repr((digest(path), picture.start, picture.end)).encode())
    try:
        if isinstance(picture, Path):
            return xxhash.xxh3_128_hexdigest(path.read_bytes())
        # A video can be far longer than the clip, so it is known by its inode, which every write stamps.
        status = path.stat()
    except (OSError, ValueError) as error:
        raise BadRow(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    stamp = (path.resolve(), status.st_ino, status.st_size, status.st_ctime_ns, picture.start, picture.end)
    return xxhash.xxh3_128_hexdigest(repr(stamp).encode())
