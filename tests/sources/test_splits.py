"""However a data set names its splits, a task that names none never trains on the held-out ones."""

import pytest

from palix.data.shots import Shots
from palix.datamodules import Captioning
from palix.errors import PalixError
from tests.sources.test_same_examples import png

PHOTOS = [("train", "a"), ("train", "b"), ("valid", "c"), ("test", "d")]


def photos(source, *, training, **options):
    task = Captioning(source, **options)
    task.take_role(training=training)
    return "".join(row["image"].stem for row in task.rows)


def yolo(split, name):
    return {
        f"images/{split}/{name}.jpg": "",
        f"labels/{split}/{name}.txt": "0 .5 .5 1 1",
        "classes.txt": "cat",
    }


def paligemma(split, name):
    row = f'{{"image": "{name}.jpg", "prefix": "caption en", "suffix": "x"}}\n'
    return {f"dataset/_annotations.{split}.jsonl": row, "README.roboflow.txt": ""}


LAYOUTS = {
    "nested classes": lambda s, n: {f"seg_{s}/seg_{s}/{n}/{n}.jpg": "", f"seg_{s}/seg_{s}/other/.keep": ""},
    "sidecars": lambda s, n: {f"{s}_images/{n}.jpg": "", f"{s}_images/{n}.txt": "x"},
    "tables beside folders": lambda s, n: {
        f"{s}.jsonl": f'{{"image": "{n}.jpg"}}\n',
        f"{s}_images/z.jpg": "",
    },
    "one metadata file": lambda s, n: {"metadata.jsonl": f'{{"file_name": "{s}/{n}.jpg"}}\n'},
    "split column": lambda s, n: {"metadata.jsonl": f'{{"image": "{n}.jpg", "Split": " {s.title()}"}}\n'},
    "yolo with no yaml": yolo,
    "roboflow paligemma": paligemma,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_role_reads_its_own_split(write, tmp_path, layout):
    files = {}
    for photo in PHOTOS:
        for name, text in LAYOUTS[layout](*photo).items():
            files[name] = files.get(name, "") + text if name.endswith(".jsonl") else text
    for name, text in files.items():
        write(name, png("red") if name.endswith(".jpg") else text)
    assert (photos(tmp_path, training=True), photos(tmp_path, training=False)) == ("ab", "c")
    assert photos(tmp_path, training=False, split="test") == "d"


def test_a_marked_table_trains_on_unknown_marks_and_lends_only_those_as_shots(write):
    table = write("a.csv", "image,caption,split\na.jpg,x,train\nb.jpg,x,restval\nc.jpg,x,test\nd.jpg,x,\n")
    assert (photos(table, training=True), photos(table, training=False)) == ("abd", "c")
    assert photos(table, training=True, split="all") == "abcd"
    exam = Captioning(table)
    exam.take_role(training=False)
    for shots in (Shots(), Shots(pool=table)):
        assert [row.id for row in shots.rows_for(exam)] == ["a.jpg", "b.jpg", "d.jpg"]


def test_a_table_that_marks_no_training_rows_is_read_whole(write):
    assert photos(write("a.csv", "image,split\na.jpg,val\nb.jpg,test\n"), training=False) == "ab"


def test_splits_beside_another_folder_are_not_taken_for_classes(write, tmp_path):
    for folder in ("seg_train", "seg_test", "seg_pred"):
        write(f"{folder}/a.jpg", "")
    with pytest.raises(PalixError, match="does not say what to read"):
        photos(tmp_path, training=True)


def test_among_many_classes_a_train_is_a_vehicle(write, tmp_path):
    for folder in ("train", "test tube", *"abcdefghi"):
        write(f"{folder}/x.jpg", "")
    assert photos(tmp_path, training=True) == "x" * 11
