"""A row's OCR text, in reading order."""

from collections.abc import Sequence

from palix.data.rows import Row
from palix.records import Box


def words_of(row: Row) -> list[str]:
    """From `ocr`, which is text already in order, or from `words`, which are boxes."""
    texts = row.texts("ocr", required=False) or [box.label for box in reading_order(row.boxes("words"))]
    return [word for text in texts for word in text.split()]


def reading_order(boxes: Sequence[Box]) -> list[Box]:
    """Lines from the top, each from the left. A box joins a line whose first box spans its middle."""
    lines: list[list[Box]] = []
    for box in sorted(boxes, key=lambda box: box.box[1] + box.box[3]):
        if lines and (box.box[1] + box.box[3]) / 2 < lines[-1][0].box[3]:
            lines[-1].append(box)
        else:
            lines.append([box])
    return [box for line in lines for box in sorted(line, key=lambda box: box.box[0])]
