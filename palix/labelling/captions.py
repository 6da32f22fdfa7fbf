"""For the kinds that read an image's text, and never its pixels."""

from collections.abc import Sequence
from pathlib import Path

from palix.data.images import image_size
from palix.data.pictures import unmarked_pictures
from palix.data.rows import Row
from palix.errors import BadRow
from palix.records import Clip

CLIP = ("start", "end")


def texts_in(rows: Sequence[Row], column: str) -> list[str]:
    texts = list(dict.fromkeys(text for row in rows for text in row.texts(column, required=False)))
    if not texts:
        raise BadRow(f"its {column} is empty")
    return texts


def check_media(row: Row) -> None:
    """From headers alone, so that a wrong path shows now and not in training."""
    for picture in unmarked_pictures(row, 1, "pyav"):
        if not isinstance(picture, Clip):
            image_size(picture)
        elif isinstance(picture.path, Path) and not picture.path.is_file():
            raise BadRow(f"{picture.path} does not exist. Check the path, and the folder it is relative to.")
