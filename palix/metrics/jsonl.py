"""Predictions as JSON Lines."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from palix.errors import PalixError
from palix.records import Box, Prediction

_EXAMPLE_LINE = '{"id": "1", "prediction": "a cat", "references": ["a cat", "a kitten"]}'
_EXAMPLE_BOX = '{"label": "cat", "score": 0.9, "box": [x0, y0, x1, y1]}'


def write_predictions(path: str | Path, predictions: Iterable[Prediction]) -> None:
    """Writes a line per prediction, making the folder if need be."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(to_json(prediction) + "\n" for prediction in predictions)


def read_predictions(path: str | Path) -> list[Prediction]:
    """Reads what `write_predictions` wrote, or a file of the same form from elsewhere."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise PalixError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise PalixError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error

    predictions = []
    first_lines: dict[str, int] = {}
    # Not splitlines(), which also breaks at separators that a JSON string may hold.
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            prediction = from_json(line)
        except ValueError as error:
            raise PalixError(f"{path}, line {number}: {error}") from error
        first = first_lines.setdefault(prediction.id, number)
        if first != number:
            raise PalixError(
                f"{path}, line {number}: the id {prediction.id!r} is already on line {first}. "
                "Give each example one line."
            )
        predictions.append(prediction)
    if not predictions:
        raise PalixError(f"{path} holds no predictions. Each line should look like {_EXAMPLE_LINE}")
    return predictions


def to_json(example: Prediction) -> str:
    record: dict[str, Any] = {
        "id": example.id,
        "prediction": example.prediction,
        "references": example.references,
    }
    for key, boxes in (("boxes", example.boxes), ("reference_boxes", example.reference_boxes)):
        if boxes is not None:
            record[key] = [_box_record(box) for box in boxes]
    if example.details:
        record["details"] = dict(example.details)
    if example.error is not None:
        record["error"] = example.error
    return json.dumps(record, ensure_ascii=False)


def from_json(line: str) -> Prediction:
    """Raises ValueError, worded for whoever wrote the line."""
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not JSON ({error.msg}, column {error.colno}). Each line should look like {_EXAMPLE_LINE}"
        ) from error
    if not isinstance(record, dict):
        raise ValueError(f"not a JSON object. Each line should look like {_EXAMPLE_LINE}")
    fields = {key: value for key, value in record.items() if value is not None}
    for needed in (("id",), ("prediction", "boxes", "error"), ("references", "reference_boxes", "error")):
        if not any(key in fields for key in needed):
            raise ValueError(f"no value for {needed[0]!r}. Each line should look like {_EXAMPLE_LINE}")
    if not isinstance(fields.get("details", {}), dict):
        raise ValueError('\'details\' must be an object, such as {"type": "count"}.')

    references = fields.get("references", [])
    if not isinstance(references, list):
        references = [references]
    return Prediction(
        id=_text(fields["id"], "id"),
        prediction=_text(fields.get("prediction", ""), "prediction"),
        references=tuple(_text(reference, "references") for reference in references),
        boxes=_boxes(fields, "boxes"),
        reference_boxes=_boxes(fields, "reference_boxes"),
        details=fields.get("details", {}),
        error=_text(fields["error"], "error") if fields.get("error") else None,
    )


def _text(value: Any, key: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"{key!r} holds {json.dumps(value)} where text or a number belongs.")
    return str(value)


def _box_record(box: Box) -> dict[str, Any]:
    record = {"label": box.label, "score": float(box.score), "box": [float(value) for value in box.box]}
    if box.crowd:
        record["crowd"] = True
    if box.area is not None:
        record["area"] = float(box.area)
    return record


def _boxes(fields: dict[str, Any], key: str) -> tuple[Box, ...] | None:
    if key not in fields:
        return None
    try:
        return tuple(_box(record) for record in fields[key])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{key!r} must be a list like [{_EXAMPLE_BOX}], with finite numbers.") from error


def _box(record: dict[str, Any]) -> Box:
    x0, y0, x1, y1 = map(_number, record["box"])
    return Box(
        label=_text(record["label"], "label"),
        box=(x0, y0, x1, y1),
        score=_number(record.get("score", 1.0)),
        crowd=bool(_number(record.get("crowd") or 0)),
        area=None if record.get("area") is None else _number(record["area"]),
    )


def _number(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(f"{value} is not finite")
    return number
