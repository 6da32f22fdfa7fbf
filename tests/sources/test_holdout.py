import pickle
from pathlib import Path

import pytest

from palix.data.sources import Holdout
from palix.errors import PalixError


def questions(folder="photos/", photos=500):
    return [{"Image": f"{folder}{number // 2}.jpg", "n": number} for number in range(2 * photos)]


def held_out(rows, **arguments):
    return Holdout(rows, part="eval", **arguments).column("n")


def test_the_parts_cover_the_rows_and_share_no_image():
    train, evaluation = (Holdout(questions(), part=part, share=0.2) for part in ("train", "eval"))
    assert sorted(row["n"] for row in [*train, *evaluation]) == list(range(1000))
    assert set(train.column("Image")).isdisjoint(evaluation.column("Image"))
    assert 150 < len(evaluation) < 250
    assert list(pickle.loads(pickle.dumps(evaluation))) == list(evaluation)


def test_a_row_keeps_its_side_when_the_data_moves_or_grows():
    before = held_out(questions())
    assert held_out(questions("C:\\moved\\")) == before
    assert held_out([{**row, "Image": Path("/srv", row["Image"])} for row in questions()]) == before
    assert held_out(questions(photos=600))[: len(before)] == before
    assert held_out(questions(), seed=1) != before


def test_rows_are_found_in_the_file_they_came_from(write):
    path = write("questions.jsonl", questions())
    part = Holdout(path, part="eval")
    assert (part.root, part.where(0)) == (path.parent, f"{path}, line {part[0]['n'] + 1}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"part": "val"}, "Choose train or eval"),
        ({"part": "eval", "share": 10}, "between 0 and 1"),
        ({"part": "eval", "by": "video"}, "one of: Image, n"),
        ({"part": "eval", "share": 1e-9}, "too few rows"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(PalixError, match=message):
        len(Holdout(questions(), **arguments))
