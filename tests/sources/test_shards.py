"""Corpora in many files: WebDataset's index, globs, and the order's promises."""

import os
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from palix.data.mixture import Mixture
from palix.data.pictures import decode
from palix.data.sources import Holdout, open_source, tables, webdataset
from palix.data.sources.tar import places
from palix.datamodules import VQA, Captioning
from palix.errors import BadRow, PalixError
from tests.sources.test_same_examples import png

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30)


def samples(numbers):
    return {
        f"{n}.{kind}": png((n, 0, 0)) if kind == "png" else f"number {n}"
        for n in numbers
        for kind in ("png", "txt")
    }


def test_rows_equal_those_of_datasets_streaming(pack, tmp_path, datasets):
    files = {}
    for n in range(6):
        files |= {f"x/{n}.png": png((n, 0, 0)), f"x/{n}.txt": f"00{n}", f"x/{n}.json": {"url": f"u{n}"}}
    path = pack(tmp_path / "a.tar", files)
    theirs = datasets.load_dataset("webdataset", data_files=str(path), split="train", streaming=True)
    assert [(r["id"], r["image"].contents, r["caption"], r["url"]) for r in open_source(path)] == [
        (f"a.tar/{r['__key__']}", r["png"]["bytes"], r["txt"], r["json"]["url"]) for r in theirs.decode(False)
    ]


@seeded
@given(
    contents=st.dictionaries(
        st.text("ab ñ猫-", min_size=1, max_size=130), st.binary(max_size=1100), min_size=1, max_size=4
    ),
    form=st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    order=st.randoms(),
)
def test_any_files_come_back_from_a_tar_in_any_order(pack, tmp_path_factory, contents, form, order):
    files = [(f"./{key}.jpg", data) for key, data in contents.items()]
    files += [(f"./{key}.txt", data.hex()) for key, data in contents.items()]
    order.shuffle(files)
    source = open_source(pack(tmp_path_factory.mktemp("tar") / "a.tar", files, format=form))
    assert {row["id"]: (row["image"].contents, row["caption"]) for row in source} == {
        f"a.tar/{key}": (data, data.hex()) for key, data in contents.items()
    }


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_places_equal_tarfiles_with_folders_links_and_long_names(write, tmp_path, form):
    first = write(f"set/{'f' * 70}/{'ñ' * 25}.jpg", b"image")
    write("set/empty.txt", b""), (tmp_path / "set/soft.jpg").symlink_to("empty.txt")
    if form != tarfile.USTAR_FORMAT:  # Which has no room for the link's long target.
        os.link(first, tmp_path / "set/hard.jpg")
    with tarfile.open(tmp_path / "a.tar", "w", format=form) as tar:
        tar.add(tmp_path / "set", "set")
    data = (tmp_path / "a.tar").read_bytes()
    with tarfile.open(tmp_path / "a.tar") as tar:
        expected = [(m.name, tar.extractfile(m).read()) for m in tar if m.isfile() or m.islnk()]
    assert [(name, data[start : start + size]) for name, start, size, _ in places(data)] == expected


def test_the_index_is_built_once_and_is_never_stale(pack, tmp_path, monkeypatch):
    path = pack(tmp_path / "a.tar", {"1.jpg": b"old", "1.txt": "old"})
    before, status = open_source(path), path.stat()
    assert before[0]["caption"] == "old"
    with monkeypatch.context() as patch:
        patch.setattr(webdataset, "places", None)
        assert open_source(path)[0]["caption"] == "old"

    pack(path, {"1.txt": "new", "1.jpg": b"new"})
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    row = open_source(path)[0]
    assert (row["caption"], row["image"].contents) == ("new", b"new")
    with pytest.raises(PalixError, match=r"a\.tar has changed since it was opened"):
        decode(before[0]["image"])


@pytest.mark.parametrize("kept", [0, 100, 1024, 1700])
def test_a_shard_that_is_cut_short_is_refused(pack, tmp_path, kept):
    path = pack(tmp_path / "a.tar", samples(range(2)))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(PalixError, match=r"a\.tar is cut short"):
        len(open_source(path))


def test_a_damaged_header_does_not_pass_for_the_end(pack, tmp_path):
    data = (path := pack(tmp_path / "a.tar", samples(range(2)))).read_bytes()
    path.write_bytes(data.replace(b"1.png", b"9.png"))
    with pytest.raises(PalixError, match="damaged"):
        len(open_source(path))


def test_a_bad_sample_costs_only_itself(pack, tmp_path, tiny):
    files = samples(range(4)) | {"0.txt": b"caf\xe9", "1.json": "{", "2.png": b"no image", "._3.png": b""}
    mixture = Mixture(train={"web": Captioning(pack(tmp_path / "a.tar", files))}, global_batch_size=4)
    mixture.prepare(tiny.processor(), 1)
    step = mixture.training_steps()[0]
    assert {id for batch in step.batches for id in batch.ids} == {"a.tar/3"}
    reasons = sorted({reason for _, reason in step.bad_rows})
    for reason, fault in zip(
        reasons, ["0.txt is not UTF-8", "1.json, line 1", "a.tar/2.png is"], strict=True
    ):
        assert fault in reason


def test_a_sample_with_several_images(pack, tmp_path):
    files = {"a.10.jpg": b"10", "a.2.jpg": b"2", "b.mask.png": b"mask", "b.jpg": b"photo"}
    pair, masked = open_source(pack(tmp_path / "a.tar", files))
    assert [image.contents for image in pair["image"]] == [b"2", b"10"]
    assert (masked["image"].contents, masked["mask.png"].contents) == (b"photo", b"mask")
    with pytest.raises(PalixError, match=r"two files called 1\.jpg"):
        len(open_source(pack(tmp_path / "b.tar", [("1.jpg", b""), ("1.jpg", b"")])))


def test_shards_give_the_same_data_at_any_world_size_and_from_any_step(pack, tmp_path, tiny):
    for name, numbers in enumerate([range(1), range(1, 9), range(0), range(9, 12)]):
        pack(tmp_path / f"{name}.tar", samples(numbers))

    def step(number, ranks):
        mixture = Mixture(train={"web": Captioning(f"{tmp_path}/*.tar")}, global_batch_size=6)
        mixture.prepare(tiny.processor(), 4)
        batches = [b for rank in range(ranks) for b in mixture.training_steps(rank, ranks)[number].batches]
        reds = [(b.ids, b.images.pixels[:, 0, 0, 0].tolist()) for b in batches]
        return sorted(pair for ids, levels in reds for pair in zip(ids, levels, strict=True))

    first, second = step(0, 1), step(1, 1)
    assert sorted(red for _, red in first + second) == list(range(12))
    assert all(id.endswith(f".tar/{red}") for id, red in first + second)
    assert step(1, 3) == step(1, 4) == second


def test_shards_of_the_same_name_in_two_folders_keep_their_rows_apart(pack, tmp_path):
    pack(tmp_path / "x/0.tar", samples([1])), pack(tmp_path / "y/0.tar", samples([1]))
    rows = Captioning(f"{tmp_path}/*/0.tar").rows
    assert len({rows.id(0), rows.id(1)}) == len(rows) == 2


def test_a_holdout_of_shards_divides_them(pack, tmp_path):
    path = pack(tmp_path / "a.tar", samples(range(20)))
    train, held = (Captioning(Holdout(path, part=part, share=0.3)).rows for part in ("train", "eval"))
    assert sorted(row.id for row in (*train, *held)) == sorted(f"a.tar/{n}" for n in range(20))
    assert all(row.id.endswith(row["caption"].split()[1]) for row in held)
    assert not train.files(20) & held.files(20)


def test_files_named_for_splits_are_not_trained_on_together(pack, tmp_path, tiny):
    pack(tmp_path / "web-train-0.tar", samples([1])), pack(tmp_path / "web-val-0.tar", samples([2]))
    task = Captioning(tmp_path)
    assert task.rows[0]["caption"] == "number 1"
    mixture = Mixture(train={"web": task}, eval={"web": task})
    assert [[row["caption"] for row in each["web"].rows] for each in (mixture.train, mixture.eval)] == [
        ["number 1"],
        ["number 2"],
    ]
    with pytest.raises(PalixError, match="no split for test, only: train, val"):
        len(Captioning(tmp_path, split="test").rows)


def test_evaluation_never_falls_back_on_a_training_split(write, tmp_path):
    for name in ("a/train", "a/test", "b/train", "b/test", "c/train"):
        write(f"{name}.csv", f"image,caption\nimages/1.jpg,{name}")

    def held_out(source):
        (task := Captioning(source)).take_role(training=False)
        return [row["caption"] for row in task.rows]

    assert held_out(f"{tmp_path}/[ab]") == ["a/test", "b/test"]
    assert held_out({"train": tmp_path / "a", "eval": tmp_path / "a"}) == ["a/test"]
    with pytest.raises(PalixError, match="no split for eval, only: train"):
        held_out(tmp_path / "c")


def test_patterns(write, tmp_path):
    for name in ("b", "a", "c", "[a]"):
        write(f"{name}.csv", f"name\n{name}")
    assert open_source(f"{tmp_path}/?.csv").column("name") == ["a", "b", "c"]
    assert open_source(f"{tmp_path}/{{c,a}}.csv").column("name") == ["c", "a"]
    assert open_source(f"{tmp_path}/[a].csv").column("name") == ["[a]"]
    assert open_source(f"{tmp_path}/?.csv").where(1) == f"{tmp_path}/b.csv, line 2"
    for pattern, message in [("*.tar", "No file matches"), ("{a,z}.csv", r"z\.csv does not exist")]:
        with pytest.raises(PalixError, match=message):
            open_source(f"{tmp_path}/{pattern}")


def test_a_list_in_a_cell_is_a_list_in_a_glob_and_a_holdout_too(write, tmp_path):
    for name in "ab":
        write(f"{name}.csv", f'image,question,answer\n{name}.jpg,Q,"[""x"", ""y""]"')
    for source in (f"{tmp_path}/*.csv", Holdout(f"{tmp_path}/*.csv", part="train", share=0.001)):
        assert VQA(source).rows[0].texts("answer") == ["x", "y"]


def test_a_large_parquet_file_is_not_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_BYTES_AT_ONCE", 300_000)
    images = [os.urandom(50_000) for _ in range(40)]
    labels = pa.array([f"class {n}" for n in range(40)]).dictionary_encode()
    pq.write_table(pa.table({"image": images, "label": labels}), tmp_path / "a.parquet", row_group_size=7)
    before, source = pa.total_allocated_bytes(), open_source(tmp_path / "a.parquet")
    assert list(source) == [{"image": image, "label": f"class {n}"} for n, image in enumerate(images)]
    assert pa.total_allocated_bytes() - before < 100_000


def test_a_cache_that_cannot_be_written_is_named(pack, tmp_path, write, monkeypatch):
    monkeypatch.setenv("PALIX_CACHE", str(write("file", "")))
    with pytest.raises(PalixError, match="Set PALIX_CACHE"):
        len(open_source(pack(tmp_path / "a.tar", samples([1]))))


def test_a_file_too_large_for_memory_is_a_bad_row(pack, tmp_path, monkeypatch):
    monkeypatch.setattr("palix.data.files.MAX_FILE_BYTES", 10)
    with pytest.raises(BadRow, match=r"1\.png has over 10 bytes"):
        decode(open_source(pack(tmp_path / "a.tar", samples([1])))[0]["image"])
