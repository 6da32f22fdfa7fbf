"""From what people have at hand (paths, PIL images, arrays, tensors) to the columns of a row."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from palix.data.images import IMAGE_SUFFIXES
from palix.data.video import VIDEO_SUFFIXES
from palix.errors import PalixError

CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Video:
    """Part of a video file, or frames in memory: a list of images, or an array with time first."""

    source: Any
    _: KW_ONLY
    start: float | None = None
    """In seconds, for a file."""
    end: float | None = None


def listed(inputs: Any) -> tuple[list[Any], bool]:
    """The inputs, and whether they were given as one alone. A folder stands for its images and videos."""
    if isinstance(inputs, str | os.PathLike):
        is_folder = str(inputs) != "" and os.path.isdir(path := os.path.expanduser(inputs))  # noqa: PTH111, PTH112
        return (media_in(path), False) if is_folder else ([inputs], True)
    is_array = hasattr(inputs, "__array__") and getattr(inputs, "ndim", 0) != 1  # One axis: a pandas column.
    if is_array or isinstance(inputs, bytes | Mapping) or not isinstance(inputs, Iterable):
        return [inputs], True
    return list(inputs), False


def media_in(name: str) -> list[str]:
    """A file itself, or the images and videos at any depth in a folder."""
    if not Path(name).is_dir():
        return [name]
    suffixes = {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES}
    found = [
        str(path)
        for path in sorted(Path(name).rglob("*"))
        if path.suffix.lower() in suffixes
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(name).parts)
    ]
    if not found:
        raise PalixError(f"There are no images or videos in {name}.")
    return found


def row_of(item: Any) -> dict[str, Any]:
    """For one input: a picture, a `Video`, a list of images that are seen together, or None."""
    match item:
        case None:
            return {"image": None}
        case Video(source=str() | os.PathLike()):
            return {"video": picture_of(item.source), "start": item.start, "end": item.end}
        case Video():
            if item.start is not None or item.end is not None:
                raise PalixError("A Video's start and end are for a file. Slice the frames instead.")
            if not isinstance(item.source, Iterable) or getattr(item.source, "ndim", 3) < 3:
                raise PalixError("A Video is made of a path, a list of images, or an array with time first.")
            return {"video": [picture_of(frame) for frame in item.source]}
        case Sequence() if not isinstance(item, str | bytes):
            return {"image": [picture_of(part) for part in item]}
    return {"image": picture_of(item)}


def picture_of(item: Any) -> Path | bytes | Image.Image:
    match item:
        case str() if item.startswith(("http://", "https://")):
            raise PalixError(f"{item} is an address, and palix fetches nothing. Give its file or its bytes.")
        case str() | os.PathLike():
            return Path(os.path.expanduser(item))  # noqa: PTH111
        case bytes():
            return item
        case Image.Image():
            return _loaded(item)
    if hasattr(item, "__array__"):
        return _from_array(item)
    raise PalixError(
        f"An input is a path, a PIL image, an array, a tensor or a palix.Video, not {type(item).__name__}."
    )


def _loaded(image: Image.Image) -> Image.Image:
    """Now, since two threads must not read one open file."""
    try:
        image.load()
    except (OSError, ValueError, AssertionError, AttributeError) as error:
        name = getattr(image, "filename", "") or "A PIL image"
        raise PalixError(f"{name} cannot be read: it is damaged, or its file is closed. {error}") from None
    return image


def _from_array(array: Any) -> Image.Image:
    """Channels may be first or last. Where the shape allows both, a tensor has them first."""
    if is_tensor := hasattr(array, "detach"):
        array = (array.float() if array.is_floating_point() else array).detach().cpu()
    values = np.asarray(array)
    if values.ndim == 4:
        raise PalixError(
            f"An array of shape {values.shape} could be several images or one video. "
            "Write list(array) for the first, or palix.Video(array) for the second."
        )
    if values.ndim == 3 and values.shape[0] in CHANNELS and (is_tensor or values.shape[2] not in CHANNELS):
        values = values.transpose(1, 2, 0)
    if not values.size or not (values.ndim == 2 or (values.ndim == 3 and values.shape[2] in CHANNELS)):
        raise PalixError(f"An array of shape {values.shape} is not an image with 1, 3 or 4 channels.")
    return Image.fromarray(_levels(values[..., 0] if values.shape[2:] == (1,) else values))


def _levels(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8 or (values.dtype == np.uint16 and values.ndim == 2):
        return values
    if values.dtype.kind not in "biuf":
        raise PalixError(f"An array of {values.dtype} is not an image.")
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind in "bf" and 0 <= low <= high <= 1:
        return np.rint(values * np.float32(255)).astype(np.uint8)
    if 0 <= low <= high <= 255 and not (values % 1).any():
        return values.astype(np.uint8)
    raise PalixError(
        f"An array with values from {low:g} to {high:g} is not an image. Give whole numbers from 0 to 255, "
        "or floats from 0 to 1, and do not normalise them: the model does."
    )
