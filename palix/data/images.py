"""Image files as a viewer shows them: upright, in RGB, with transparency on white."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from palix.data.files import Contents, Stored, fetched
from palix.errors import BadRow
from palix.records import Corners

IMAGE_SUFFIXES = frozenset(
    {".apng", ".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".mpo", ".pgm", ".png", ".ppm"}
    | {".tif", ".tiff", ".webp"}
)
MAX_PIXELS = 170_000_000

Still = Path | bytes | Image.Image | Stored

_UPRIGHTING = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)


def open_image(picture: Still, *, at_least: int | None = None) -> Image.Image:
    """Decodes a picture (the first frame, if it has several) into a new, upright RGB image.

    With `at_least`, a JPEG file may decode at 1/2, 1/4 or 1/8 scale, which is several times faster,
    so long as both sides keep that many pixels. `image_size` gives the full size.
    """
    with _opened(picture) as image:
        if at_least is not None and image is not picture:
            image.draft(None, (at_least, at_least))
        turn = _UPRIGHTING.get(_orientation_to_apply(image))
        rgb = _to_rgb(image)
    rgb.info = {}  # A leftover orientation tag would turn the image again.
    return rgb if turn is None else rgb.transpose(turn)


def image_size(picture: Still) -> tuple[int, int]:
    """The width and height of the upright image, from its header alone."""
    with _opened(picture) as image:
        return (image.height, image.width) if _orientation_to_apply(image) in _SIDEWAYS else image.size


def upright_corners(picture: Still, boxes: list[Corners]) -> list[Corners]:
    """Moves boxes drawn on the pixels as stored, with EXIF ignored, onto the upright image."""
    with _opened(picture) as image:
        orientation = _orientation(image)
    width, height = image_size(picture)
    if orientation in _SIDEWAYS:
        boxes = [(y0, x0, y1, x1) for x0, y0, x1, y1 in boxes]
    if orientation in (2, 3, 6, 7):
        boxes = [(width - x1, y0, width - x0, y1) for x0, y0, x1, y1 in boxes]
    if orientation in (3, 4, 7, 8):
        boxes = [(x0, height - y1, x1, height - y0) for x0, y0, x1, y1 in boxes]
    return boxes


@contextmanager
def _opened(picture: Still) -> Iterator[Image.Image]:
    """Reads the header. Whatever fails, here or in the caller's decoding, becomes a BadRow."""
    picture = fetched(picture)
    name = str(picture) if isinstance(picture, Path | Contents | str) else "An image held in memory"
    too_large = f"{name} has over {MAX_PIXELS:,} pixels. Scale it down."
    try:
        if isinstance(picture, Image.Image):
            yield picture
            return
        with Image.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture) as image:
            if image.width * image.height > MAX_PIXELS:
                raise BadRow(too_large)
            yield image
    except Image.DecompressionBombError as error:
        raise BadRow(too_large) from error
    except FileNotFoundError as error:
        raise BadRow(
            f"{name} does not exist. Check the path, or name its folder as the task's `root`."
        ) from error
    except UnidentifiedImageError as error:
        raise BadRow(f"{name} is empty or not an image. Save it again as JPEG or PNG.") from error
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise BadRow(f"{name} cannot be decoded ({error}). Replace it with a whole copy.") from error


def _orientation(image: Image.Image) -> int:
    # PNG's own getexif decodes every pixel to look for a tag behind them, where none is allowed.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _orientation_to_apply(image: Image.Image) -> int:
    return 1 if image.format == "TIFF" else _orientation(image)  # Pillow turns a TIFF itself.


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        image = _to_eight_bits(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Rescales deep grey, which Pillow's own conversion clips to white from level 255 up."""
    levels = np.nan_to_num(np.asarray(image, dtype=np.float32))
    black, brightest = min(float(levels.min()), 0.0), float(levels.max())
    # Scanners and cameras put 8, 10 or 12 bits in 16-bit files. On the full scale those look black.
    scales = (1, 255, 1023, 4095, 65535) if image.mode == "F" else (255, 1023, 4095, 65535)
    white = next((scale for scale in scales if brightest <= scale), brightest)
    grey = np.rint((levels - black) * (255 / (white - black))).astype(np.uint8)
    if "transparency" in image.info:
        grey[levels == image.info["transparency"]] = 255
    return Image.fromarray(grey)
