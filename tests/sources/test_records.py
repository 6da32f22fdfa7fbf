"""The configurable reader, on the shapes that benchmarks use."""

import pytest

from palix.data.sources import Records
from palix.errors import PalixError


def test_questions_joined_to_their_answers(write, tmp_path):
    write("q.json", {"questions": [{"question_id": n, "image_id": 9, "question": f"Q{n}?"} for n in (1, 2)]})
    write("a.jsonl", '{"question_id": "2", "answers": [{"answer": 1.10}]}\n{"question_id": 1, "answers": []}')
    source = Records(
        tmp_path,
        file="q.json",
        records="questions",
        join="a.jsonl",
        join_on="question_id",
        columns={"id": "question_id", "image": "val/COCO_{image_id:0>4}.jpg", "answer": "answers.answer"},
        constants={"lang": "en"},
    )
    assert source[1] == {"id": "2", "image": tmp_path / "val/COCO_0009.jpg", "answer": ["1.10"], "lang": "en"}
    assert source.where(1) == f"{tmp_path / 'q.json'}, id 2"


def test_captions_are_filtered_and_grouped_by_image(write, tmp_path):
    captions = [(1, "A cat", False), (2, "A dog", False), (1, "Spam", True), (1, "A kitten", False)]
    annotations = [
        {"id": 7, "image_id": image, "caption": text, "is_rejected": bad} for image, text, bad in captions
    ]
    images = [{"id": 1, "file_name": "sub\\a.jpg"}, {"id": 2, "file_name": "b.jpg"}]
    write("val.json", {"images": images, "annotations": annotations})
    source = Records(
        tmp_path,
        file="val.json",
        records="annotations",
        join="val.json",
        join_records="images",
        join_on={"image_id": "id"},
        keep={"is_rejected": False},
        columns={"image": "file_name", "caption": "caption"},
    )
    assert list(source) == [
        {"id": "a.jpg", "image": tmp_path / "sub/a.jpg", "caption": ["A cat", "A kitten"]},
        {"id": "b.jpg", "image": tmp_path / "b.jpg", "caption": ["A dog"]},
    ]


def test_parallel_lists_in_a_mapping_with_files_found_by_stem(write, tmp_path):
    books = {"007": 3, "008": 1, "009": 3}
    write(
        "dataset.json",
        {
            key: {"questions": ["Who?", "When?"], "answers": ["Ann", 1999], "split": split}
            for key, split in books.items()
        },
    )
    cover = write("images/part1/007.gif", b"")
    source = Records(
        tmp_path,
        file="dataset.json",
        unzip=["questions", "answers"],
        keep={"split": [2, 3]},
        find_in="images",
        columns={"id": "{_key}-{_position}", "image": "_key", "question": "questions", "answer": "answers"},
    )
    assert source[1] == {"id": "007-1", "image": cover, "question": "When?", "answer": "1999"}
    assert source.column("image")[2:] == [tmp_path / "images/009"] * 2


def test_a_split_listed_in_a_file(write, tmp_path):
    write("screens.csv", "ScreenID;Kind\n1;login\n2;map\n3;chat\n")
    write("test.txt", "3\n1\n")
    columns = {"image": "{screenId}.jpg", "label": "kind"}
    source = Records(tmp_path, file="screens.csv", listed_in={"screenId": "test.txt"}, columns=columns)
    assert (source.column("id"), source.labels) == (["1.jpg", "3.jpg"], ["chat", "login"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": {"question": "query"}}, r"q\.json, record 1 .* no field 'query' among n, kind"),
        ({"columns": {"question": "options"}}, "where text should be"),
        ({"columns": {"id": "kind"}}, "two rows have the id 'x'"),
        ({"columns": {"id": "kind", "image": "n", "caption": "kind"}}, "two rows have the id 'x'"),
        ({"columns": {"choices": "options", "answer_index": "n"}}, "record 2 .* no choice 2"),
        ({"keep": {"kind": "y"}}, "has no rows"),
        ({"records": "data"}, "no field 'data'"),
        ({"join": "a.json", "join_on": "n"}, r"record 2: no record of a\.json has the n 2"),
        ({"join": "q.json", "join_on": "kind"}, "an earlier record also has the key x"),
    ],
)
def test_mistakes_name_the_record(write, tmp_path, arguments, message):
    write("q.json", [{"n": n, "kind": "x", "options": ["a", "b"]} for n in (1, 2)])
    write("a.json", [{"n": 1}])
    with pytest.raises(PalixError, match=message):
        len(Records(tmp_path, file="q.json", **{"columns": {"id": "n"}, **arguments}))
