import json

import pytest

from palix.errors import PalixError
from palix.metrics.submissions import write_submission
from palix.records import Box, Prediction

DETAILS = {"image_id": 7, "question_id": 8, "file_name": "9.jpg", "data_id": "val_10"}


@pytest.mark.parametrize(
    ("server", "suffix", "content"),
    [
        ("coco_captions", ".json", [{"image_id": 7, "caption": "thé"}]),
        ("vqa", ".json", [{"question_id": 8, "answer": "thé"}]),
        ("docvqa", ".json", [{"questionId": 8, "answer": "thé"}]),
        ("vizwiz", ".json", [{"image": "9.jpg", "answer": "thé"}]),
        ("infoseek", ".jsonl", {"data_id": "val_10", "prediction": "thé"}),
    ],
)
def test_each_server_gets_its_own_keys(tmp_path, server, suffix, content):
    path = write_submission(server, tmp_path / "task.v2", [Prediction("1", "thé", details=DETAILS)])
    assert (path.name, json.loads(path.read_bytes())) == (f"task.v2{suffix}", content)


def test_boxes_go_by_category_id_and_size(tmp_path):
    found = [Prediction("1", "", boxes=(Box("cat", (1, 2, 11, 22), 0.5),), details=DETAILS)]
    path = write_submission("coco_boxes", tmp_path / "task", found, {"cat": 17})
    assert json.loads(path.read_bytes()) == [
        {"image_id": 7, "category_id": 17, "bbox": [1, 2, 10, 20], "score": 0.5}
    ]
    with pytest.raises(PalixError, match="none for 'cat'"):
        write_submission("coco_boxes", tmp_path / "task", found)
