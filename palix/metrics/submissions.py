"""The files that test servers take, for splits whose answers they keep."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from palix.errors import PalixError
from palix.metrics.base import detail
from palix.records import Prediction


@dataclass(frozen=True)
class Server:
    column: str
    """The detail that identifies an example. Unlike a prediction's id, it keeps its type: 7 is not "7"."""
    id_key: str
    text_key: str | None
    """None where the answer is boxes."""
    suffix: str = ".json"

    def records(self, example: Prediction, category_ids: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        identity = {self.id_key: detail(example, self.column)}
        if self.text_key:
            yield identity | {self.text_key: example.prediction}
        for box in example.boxes or ():
            x0, y0, x1, y1 = box.box
            if box.label not in category_ids:
                raise PalixError(
                    f"A submission needs a category id, and the source has none for {box.label!r}."
                )
            place = {"category_id": category_ids[box.label], "bbox": [x0, y0, x1 - x0, y1 - y0]}
            yield identity | place | {"score": box.score}


SERVERS = {
    "coco_captions": Server("image_id", "image_id", "caption"),
    "coco_boxes": Server("image_id", "image_id", None),
    "vqa": Server("question_id", "question_id", "answer"),
    "docvqa": Server("question_id", "questionId", "answer"),
    "vizwiz": Server("file_name", "image", "answer"),
    "infoseek": Server("data_id", "data_id", "prediction", ".jsonl"),
}


def check_submission(name: str, sample: Sequence[Prediction] = ()) -> Server:
    """The server of this name, if examples like these have what it identifies them by."""
    if name not in SERVERS:
        raise PalixError(f"There is no submission format {name!r}. Choose from: {', '.join(SERVERS)}.")
    for example in sample:
        detail(example, SERVERS[name].column)
    return SERVERS[name]


def write_submission(
    name: str, stem: Path, predictions: Sequence[Prediction], category_ids: Mapping[str, Any] | None = None
) -> Path:
    """Writes `stem` with the server's suffix. An unread example is there too, with an empty answer."""
    server = check_submission(name)
    records = [record for example in predictions for record in server.records(example, category_ids or {})]
    path = stem.with_name(stem.name + server.suffix)
    documents = records if server.suffix == ".jsonl" else [records]
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))
    return path
