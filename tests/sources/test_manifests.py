import csv
import io
import json
import pickle
import subprocess
import sys
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from palix.data.images import image_size
from palix.data.sources import Csv, Holdout, JsonLines, Parquet, open_source, packed
from palix.errors import PalixError

ROWS = [{"photo": "a.jpg", "text": "A dog, running"}, {"photo": "b.jpg", "text": "Ñu; 猫"}]
CLEAN = 'photo,text\na.jpg,"A dog, running"\nb.jpg,Ñu; 猫\n'
SEMICOLONS = 'photo;text\na.jpg;A dog, running\nb.jpg;"Ñu; 猫"\n'
AS_TYPED = ["007", "NA", "None", "1.10", "3", "2020-01-01", "no", "true"]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("generated")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        CLEAN.replace("photo,text", " photo , text ").replace("jpg,", "jpg , "),
        "Shop photos\n\n" + CLEAN,
        "Shop photos,\nSpring,\n" + CLEAN,
        "Shop photos, spring\n" + SEMICOLONS,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        "photo\ttext\na.jpg\tA dog, running\nb.jpg\tÑu; 猫",
        CLEAN.replace("b.jpg", "\ufeffphoto,text\nb.jpg"),
    ],
)
def test_csv_as_people_save_it(write, saved):
    assert list(open_source(write("shop.csv", saved))) == ROWS


def test_every_format_gives_the_same_rows(write, tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "shop.parquet")
    paths = [
        write("shop.csv", CLEAN),
        write("shop.jsonl", ROWS),
        write("shop.json", ROWS),
        write("wrapped.json", {"version": 1, "data": ROWS}),
        write("lines.json", "\n".join(map(json.dumps, ROWS))),
        tmp_path / "shop.parquet",
    ]
    for given_source in [*paths, ROWS]:
        source = open_source(given_source)
        assert list(source) == list(pickle.loads(pickle.dumps(source))) == ROWS
        assert source[-1] == ROWS[-1]
        assert tuple(source.columns) == ("photo", "text")
        assert list(source.column("photo")) == ["a.jpg", "b.jpg"]
        assert given_source is ROWS or source.root == tmp_path
        assert open_source(source) is source
        with pytest.raises(IndexError):
            source[2]
        with pytest.raises(PalixError, match=r"no column 'caption'.*photo, text"):
            source.column("caption")


def test_values_stay_as_typed(write):
    assert open_source(write("a.csv", "\n".join(["answer", *AS_TYPED]))).column("answer") == AS_TYPED
    assert open_source(write("a.jsonl", [{"answer": each} for each in AS_TYPED])).column("answer") == AS_TYPED
    numbers = open_source(write("b.jsonl", '{"answer": [1.10, 0.5, 3, 1e3, 2.0]}'))
    assert [str(number) for number in numbers[0]["answer"]] == ["1.10", "0.5", "3", "1e3", "2.0"]


def test_rows_know_their_lines(write):
    source = open_source(write("a.csv", 'Title\nimage,caption\n\na.jpg,"two\r\nlines"\nb.jpg\nc.jpg,x\n'))
    assert source.column("caption") == ["two\nlines", "", "x"]
    assert [source.where(index) for index in (0, 1)] == [f"{source}, line 4", f"{source}, line 6"]


def test_plain_text_has_a_row_per_filled_line(write):
    assert list(open_source(write("a.txt", "One, two\n\n  \nthree\r\n"))) == [
        {"text": "One, two"},
        {"text": "three"},
    ]


def test_a_table_saved_as_txt_is_read_as_a_table(write):
    assert open_source(write("captions.txt", "image,caption\na.jpg,Hi"))[0] == {
        "image": "a.jpg",
        "caption": "Hi",
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "image,caption\na.jpg,A dog, running\n", "line 2: 3 fields.*double quotes"),
        ("a.csv", "image,caption\na.jpg,x,y\nb.jpg,x,y\nc.jpg,x,y\n", "line 2: 3 fields"),
        ("a.csv", 'image,caption\na.jpg,"open\nb.jpg,x\n', "line 2: a quoted value"),
        ("a.csv", "image,image\na,b\n", "2 columns are called 'image'"),
        ("a.csv", "image,caption\n", "has no rows"),
        ("a.csv", "", "has no rows"),
        ("a.csv", b"image,caption\n" + b"a.jpg,tea\n" * 2000 + b"b.jpg,caf\xe9\n", "line 2002: .*`encoding`"),
        ("a.jsonl", '{"a": 1}\n\n{"a": }\n', "line 3, column 7"),
        ("a.jsonl", '{"a": 1}\n[1]\n', "line 2: found"),
        ("a.jsonl", "[" * 100_000, "nested too deeply"),
        ("a.jsonl", '{"a": 1}\n{"a":' + "[" * 201 + "]" * 201 + "}", "line 2: .*over 200 levels"),
        ("a.csv", "a,b\n1,2\n" + "x" * 10_000_001 + ",3", "line 3: a value has over 10,000,000"),
        ("a.jsonl", [{str(number): 0} for number in range(1001)], "over 1000 columns"),
        ("a.json", {"train": ROWS, "test": ROWS}, "Records"),
        ("a.parquet", b"not parquet", "cannot be read as Parquet"),
        ("a.xlsx", b"", "Save it as .csv"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named(write, name, content, message):
    with pytest.raises(PalixError, match=f"{name}.*{message}"):
        len(open_source(write(name, content)))


def test_the_remedies_in_messages_work(write):
    assert Csv(write("a.csv", "a;b\ncafé;x".encode("cp1252")), encoding="cp1252")[0]["a"] == "café"
    assert Csv(write("b.tsv", 'a\tb\n"Hi" he said\tx'), quoted=False)[0]["a"] == '"Hi" he said'
    assert list(Csv(write("c.csv", "Made by,Ann\n" + CLEAN), header_line=2)) == ROWS


@pytest.mark.parametrize("reader", [Csv, JsonLines, Parquet, lambda path: Holdout(path, part="train")])
def test_nothing_is_read_until_first_use(tmp_path, reader):
    source = reader(tmp_path / "missing.csv")
    with pytest.raises(PalixError, match=r"missing\.csv"):
        len(source)


def test_a_key_that_appears_late_is_none_before(write, monkeypatch):
    monkeypatch.setattr(packed, "_ROWS_AT_ONCE", 2)
    source = open_source(write("a.jsonl", [{"a": 1}, {"a": 2}, {"a": 3}, {"b": 4}, {"a": 5}]))
    assert source.column("b") == [None, None, None, 4, None]
    assert source[3] == {"a": None, "b": 4}


def test_rows_are_held_in_about_the_size_of_their_file(write):
    path = write("big.csv", "image,caption\n" + "photos/000001.jpg,A dog runs along the beach\n" * 10_000)
    tracemalloc.start()
    source = open_source(path)
    len(source)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 3 * path.stat().st_size


def test_a_hugging_face_dataset_gives_class_names_and_images(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["cat", "dog"]))
    dataset = datasets.Dataset.from_dict({"image": [Image.new("RGB", (3, 2))], "label": [1]}, features)
    source = open_source(dataset)
    assert (image_size(source[0]["image"]), source.column("label"), source.labels) == (
        (3, 2),
        ["dog"],
        ["cat", "dog"],
    )
    dataset.to_parquet(tmp_path / "pets.parquet")
    assert list(open_source(tmp_path / "pets.parquet")) == list(source)


def test_importing_the_readers_loads_no_heavy_library():
    heavy = "{'torch', 'timm', 'av', 'decord', 'datasets', 'pyarrow'}"
    script = f"import sys, palix.data.sources as s; s.ImageNet('.').labels; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


cells = st.text('ab1,;|\t"\n ñ猫', max_size=8).map(str.strip)


@seeded
@given(
    rows=st.lists(st.tuples(cells.filter(bool), cells, cells), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_table_survives_csv(scratch, rows, delimiter, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("x", "y", "z"), *rows])
    (scratch / "table.csv").write_bytes(text.getvalue().encode())
    assert list(Csv(scratch / "table.csv")) == [dict(zip("xyz", row, strict=True)) for row in rows]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)


@seeded
@given(values=st.lists(json_values, min_size=1, max_size=4))
def test_any_value_survives_json_lines(scratch, values):
    lines = (json.dumps({"value": value}, ensure_ascii=False) for value in values)
    (scratch / "values.jsonl").write_bytes("\n".join(lines).encode())
    source = JsonLines(scratch / "values.jsonl")
    assert [row["value"] for row in source] == source.column("value") == values


@seeded
@given(
    pieces=st.lists(st.sampled_from([*'{}[]",;:\n\r\t a1\0', "sep=", '"a":', "\udce9"]), max_size=20),
    suffix=st.sampled_from([".csv", ".tsv", ".json", ".jsonl", ".txt"]),
)
def test_any_file_gives_rows_or_a_message_that_names_it(scratch, pieces, suffix):
    path = scratch / f"noise{suffix}"
    path.write_bytes("".join(pieces).encode(errors="surrogateescape"))
    try:
        assert list(open_source(path))
    except PalixError as error:
        assert path.name in str(error)
