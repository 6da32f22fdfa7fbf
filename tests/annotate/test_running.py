"""What all kinds share, tried with an OCR engine that reads an image's colour as its one word."""

import io
import json
import random
import shutil
import sys
import tarfile

import pytest
from filelock import FileLock
from PIL import Image

from palix.data.images import open_image
from palix.errors import PalixError
from palix.labelling import ocr
from palix.records import Box


class Killed(BaseException):
    pass


class Colours:
    name = "colours 1.0"

    def __init__(self):
        self.read, self.dies_after = [], None

    def __call__(self, image):
        if len(self.read) == self.dies_after:
            raise Killed
        self.read.append(red := image.getpixel((0, 0))[0])
        return [Box(f"red{red}", (0.0, 0.0, 8.0, 8.0), 0.9)] if red < 255 else []


@pytest.fixture
def engine(monkeypatch):
    engine = Colours()
    monkeypatch.setitem(ocr.ENGINES, "rapidocr", lambda variant: engine)
    return engine


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number in range(10):
        Image.new("RGB", (8, 8), (number, 0, 0)).save(folder / f"{number} é.png")
    return folder


def words(rows):
    return [word["label"] for row in rows for word in row["words"]]


def interrupt(label, engine, photos, after):
    engine.dies_after = len(engine.read) + after
    with pytest.raises(Killed):
        label("ocr", photos)
    engine.dies_after = None


def test_rows_name_their_model_and_move_with_their_images(label, engine, photos, tmp_path, examples):
    assert label("ocr", photos)[3] == {
        "image": "../photos/3 é.png",
        "words": [{"label": "red3", "box": [0, 0, 8, 8], "score": 0.9}],
        "model_labelled": True,
        "labelled_by": ["colours 1.0"],
    }
    (tmp_path / "moved").mkdir()
    for name in ("photos", "made"):
        shutil.move(tmp_path / name, tmp_path / "moved")
    example = examples("SplitOCR", "moved/made/out.jsonl")[3]
    assert example.references == ["red3"] and open_image(example.images[0]).getpixel((0, 0))[0] == 3


def test_a_kill_costs_one_batch_and_shows_no_manifest(label, engine, photos, tmp_path):
    interrupt(label, engine, photos, after=6)
    assert not (tmp_path / "made/out.jsonl").exists()
    assert words(label("ocr", photos)) == [f"red{number}" for number in range(10)]
    assert engine.read == [0, 1, 2, 3, 4, 5, 4, 5, 6, 7, 8, 9]
    label("ocr", photos)
    assert len(engine.read) == 12


@pytest.mark.parametrize("seed", range(8))
def test_a_journal_torn_anywhere_resumes_to_the_unbroken_manifest(label, engine, photos, tmp_path, seed):
    rng, journal = random.Random(seed), tmp_path / "made/out.annotate.partial"
    interrupt(label, engine, photos, after=9)
    content = journal.read_bytes()
    journal.write_bytes(content[: rng.randint(content.index(b"\n") + 1, len(content))])
    resumed = label("ocr", photos, "--batch-size", rng.randint(1, 5))
    assert resumed == label("ocr", photos, out="made/unbroken.jsonl")
    assert not journal.exists()


def test_a_resume_with_other_settings_or_inputs_is_refused(label, engine, photos):
    interrupt(label, engine, photos, after=6)
    with pytest.raises(PalixError, match="model 'rapidocr', not 'tesseract'"):
        label("ocr", photos, "--model", "tesseract")
    with pytest.raises(PalixError, match=r"threshold 0\.5, not 0\.6"):
        label("ocr", photos, "--threshold", 0.6)
    (photos / "0 é.png").rename(photos / "z.png")
    with pytest.raises(PalixError, match="other inputs"):
        label("ocr", photos)
    (photos / "z.png").rename(photos / "0 é.png")
    assert len(label("ocr", photos)) == 10
    with pytest.raises(PalixError, match="threshold"):
        label("ocr", photos, "--threshold", 0.6)


def test_a_run_resumes_from_another_folder(label, engine, photos, monkeypatch):
    interrupt(label, engine, photos, after=6)
    monkeypatch.chdir(photos)
    assert len(label("ocr", ".")) == 10 and len(engine.read) == 12


@pytest.mark.parametrize("name", ["out.jsonl", "out.annotate.json", "out.annotate.partial", "out.images"])
def test_someone_elses_file_is_left_alone(label, engine, photos, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(PalixError, match=name):
        label("ocr", photos, out="out.jsonl")
    assert (tmp_path / name).read_text() == "mine"


def test_two_processes_cannot_share_a_manifest(label, engine, photos, tmp_path):
    with FileLock(tmp_path / ".out.jsonl.lock"), pytest.raises(PalixError, match="Another process"):
        label("ocr", photos, out="out.jsonl")


def test_bad_files_are_named_and_counted_and_tried_again_on_resuming(label, engine, photos, tmp_path, capsys):
    mended = (photos / "1 é.png").read_bytes()
    for name in ("1 é.png", "2 é.png"):
        (photos / name).write_bytes(b"")
    Image.new("RGB", (8, 8), "white").save(photos / "9 é.png")
    interrupt(label, engine, photos, after=5)
    (photos / "1 é.png").write_bytes(mended)
    capsys.readouterr()

    assert sorted(words(label("ocr", photos))) == [f"red{number}" for number in (0, 1, 3, 4, 5, 6, 7, 8)]
    said = capsys.readouterr().err
    assert "2 é.png" in said and "1 gave no row and 1 were skipped" in said
    (skipped,) = json.loads((tmp_path / "made/out.annotate.json").read_bytes())["skipped"]
    assert "2 é.png" in skipped


def test_a_wrong_folder_stops_the_run_early(label, engine, tmp_path):
    (tmp_path / "list.csv").write_text("image\n" + "".join(f"{number}.png\n" for number in range(5000)))
    with pytest.raises(PalixError, match="21 of 21 inputs are bad"):
        label("ocr", tmp_path / "list.csv")


def test_an_image_is_read_once_for_all_its_rows(label, engine, photos, tmp_path):
    table = 'Photo;Question;Answer\n1 é.png;Who?;007\n2 é.png;What?;["NA", "no"]\n1 é.png;When?;1.10\n'
    (photos / "questions.csv").write_text(table, "utf-8-sig")
    arguments = ("ocr", photos / "questions.csv", "--columns", "image=photo")
    rows = label(*arguments, "--keep", "question,answer")
    assert [row["answer"] for row in rows] == ["007", "1.10", ["NA", "no"]]
    assert words(rows) == ["red1", "red1", "red2"] and engine.read == [1, 2]
    assert words(label(*arguments, out="once.jsonl")) == ["red1", "red2"]
    with pytest.raises(PalixError, match="--columns image=YOURS"):
        label(*arguments[:2], out="unnamed.jsonl")


@pytest.mark.parametrize("name", ["photos.parquet", "photos.tar"])
def test_pictures_inside_a_source_are_given_files(label, engine, photos, tmp_path, examples, name):
    import pyarrow.parquet

    contents = [file.read_bytes() for file in sorted(photos.iterdir())[:3]]
    pyarrow.parquet.write_table(pyarrow.table({"image": contents}), tmp_path / "photos.parquet")
    with tarfile.open(tmp_path / "photos.tar", "w") as tar:
        for number, content in enumerate(contents):
            (member := tarfile.TarInfo(f"{number}.png")).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    label("ocr", tmp_path / name)
    assert [example.images[0].read_bytes() for example in examples("SplitOCR")] == contents


def test_a_missing_extra_says_how_to_install_it(label, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(PalixError, match=r'pip install "\.\[ocr\]"'):
        label("ocr", photos)
