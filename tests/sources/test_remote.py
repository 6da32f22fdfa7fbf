"""URLs and data sets' names. All that is reached is a server on the loopback interface, or a folder."""

import multiprocessing
import os

import pytest

from palix.data.pictures import decode, digest
from palix.data.sources import HubDataset, open_source
from palix.datamodules import VQA, Captioning, Classification, Detection
from palix.errors import BadRow, PalixError
from palix.records import Clip
from tests.sources.test_same_examples import png
from tests.sources.test_shards import samples


def test_a_manifest_is_downloaded_again_only_when_it_has_changed(write, server):
    path = write("a.csv", "caption\nold")
    assert [open_source(f"{server.url}/a.csv").column("caption") for _ in range(2)] == [["old"]] * 2
    assert server.asked.count(("GET", "/a.csv")) == 1
    os.utime(write("a.csv", "caption\nnew"), (0, path.stat().st_mtime + 5))
    assert open_source(f"{server.url}/a.csv").column("caption") == ["new"]


def test_an_image_is_fetched_once_and_only_for_its_own_example(write, server, tiny):
    write("a.png", png("red"))
    boxes = [{"label": "cat", "box": [2, 2, 9, 9]}]
    task = Detection([{"image": f"{server.url}/{name}.png", "boxes": boxes} for name in "ab"])
    task.prepare(tiny.tokenizer, training=False)
    assert (task.rows.files(1), server.asked) == ({f"{server.url}/a.png"}, [])
    assert task.held_out(0)[0].images == [png("red")]
    assert server.asked == [("GET", "/a.png")]
    with pytest.raises(BadRow, match=r"/b\.png does not exist"):
        task.held_out(1)


def test_a_forked_worker_reads_after_its_parent_has(pack, tmp_path, server):
    pack(tmp_path / "a.tar", samples([7]))
    source = open_source(f"{server.url}/a.tar")

    def check():
        assert source[0]["image"].contents == png((7, 0, 0))

    check()
    (worker := multiprocessing.get_context("fork").Process(target=check, daemon=True)).start()
    worker.join(20)
    assert worker.exitcode == 0


@pytest.mark.parametrize(
    ("url", "message"),
    [("memory://nothing/a.csv", "does not exist"), ("nosuch://a.csv", "cannot be read")],
)
def test_a_wrong_url_is_named(url, message):
    with pytest.raises(PalixError, match=f"{url}.*{message}"):
        len(open_source(url))


def test_a_row_cannot_choose_any_protocol(write):
    task = Captioning([{"image": f"simplecache://{write('a.png', png('red'))}", "caption": "Red"}])
    with pytest.raises(BadRow, match="a row's URL can begin with"):
        task.pictures(task.rows[0])


def test_a_video_gives_the_same_frames_wherever_it_lies(data_dir, pack, tmp_path, write, in_memory):
    path = data_dir / "odd_videos" / "moviepy" / "big_buck_bunny_432_433.webm"
    write("a.webm", path.read_bytes())
    sources = [
        pack(tmp_path / "a.tar", {"1.webm": path.read_bytes()}),
        [{"video": f"{in_memory()}/a.webm"}],
        [{"video": path.read_bytes()}],
    ]
    tasks = [Captioning(source, frames=2) for source in sources]
    clips = [task.pictures(task.rows[0])[0] for task in tasks]
    assert [decode(clip) for clip in clips] == [decode(Clip(path, 2))] * 3
    assert len({*map(digest, clips), digest(Clip(path.read_bytes(), 2, start=0.5))}) == 2
    with pytest.raises(BadRow, match=r"^A file held in memory cannot be decoded"):
        decode(Clip(b"not a video", 2))


@pytest.fixture
def hub(datasets, tmp_path, monkeypatch):
    """Stands in for the Hub: the data set ann/pets is the folder tmp_path/repository."""
    load = datasets.load_dataset_builder

    def load_from_folder(name, *arguments, **options):
        if name != "ann/pets":
            raise FileNotFoundError(f"Dataset {name!r} doesn't exist on the Hub")
        return load(str(tmp_path / "repository"), *arguments, **options)

    monkeypatch.setattr(datasets, "load_dataset_builder", load_from_folder)
    monkeypatch.chdir(tmp_path)
    return datasets


def test_a_name_gives_the_split_for_the_role(hub, write, tiny):
    for split, label in [("train", "cat"), ("train", "dog"), ("validation", "dog")]:
        write(f"repository/{split}/{label}/1.png", png("red"))
    for training, labels in [(True, ["cat", "dog"]), (False, ["dog"])]:
        task = Classification("ann/pets")
        task.prepare(tiny.tokenizer, training=training)
        assert ([row["label"] for row in task.rows], task.names) == (labels, ["cat", "dog"])
        assert decode(task.pictures(task.rows[0])[0])[0].getpixel((0, 0)) == (255, 0, 0)


def test_values_of_a_named_data_set_stay_as_typed(hub, write):
    write("repository/train.csv", "image,question,answer\na.png,Q,007\nb.png,Q,NA\n")
    assert VQA(HubDataset("ann/pets")).rows.column("answer") == ["007", "NA"]
    with pytest.raises(PalixError, match="no split for eval, only: train"):
        HubDataset("ann/pets").for_role("eval")


def test_a_mistyped_path_is_not_taken_for_a_name(hub, write):
    write("ann/other.csv", "")
    for path in ("ann/pets", "data/pets", "bob/pets.csv", "pets"):
        with pytest.raises(PalixError, match="does not exist"):
            open_source(path)
    with pytest.raises(PalixError, match=r"cannot load bob/pets.*If it is meant as a path"):
        len(open_source("bob/pets"))


def test_a_broken_image_in_a_dataset_is_a_bad_row(datasets):
    rows = datasets.Dataset.from_list([{"image": {"bytes": b"no", "path": None}, "caption": "A"}])
    task = Captioning(rows.cast_column("image", datasets.Image()))
    with pytest.raises(BadRow, match="not an image"):
        decode(task.pictures(task.rows[0])[0])


def test_a_dataset_keeps_its_order_and_its_transform(datasets):
    rows = datasets.Dataset.from_dict({"caption": ["a", "b", "c"]}).select([2, 0])
    assert list(open_source(rows).column("caption")) == ["c", "a"]
    loud = rows.with_transform(lambda batch: {"text": [text.upper() for text in batch["caption"]]})
    assert list(open_source(loud)) == [{"text": "C"}, {"text": "A"}]
