import io
import json
import os
import pickle
import random
import shutil
import tarfile
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageOps

from palix import dedup, fit, planning, recipe
from palix.callbacks import FewShotCurve
from palix.data.copies import nearest, search
from palix.data.copies.exclusion import KeptRows
from palix.data.copies.search import find_copies
from palix.data.mixture import Mixture
from palix.data.shots import Shots
from palix.datamodules import Captioning
from palix.errors import PalixError
from palix.experiment import Experiment
from palix.training import PaLIXModule
from tests.invoices import invoice
from tests.training.launching import logged, palix

RECIPE = """
model: tiny
data:
  global_batch_size: 4
  train: {shop: {_target_: palix.datamodules.Captioning, source: FOLDER/train.csv}}
  eval: {shop: {_target_: palix.datamodules.Captioning, source: FOLDER/eval.csv}}
"""


def photo(seed, size=(240, 180)):
    """Coloured noise that, like a photo, is mostly low frequencies."""
    rng = np.random.default_rng(seed)
    octaves = [Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)) for side in (3, 7, 16, 40)]
    layers = [np.asarray(octave.resize(size, Image.Resampling.BICUBIC)) for octave in octaves]
    return Image.fromarray(np.average(layers, 0, (4, 3, 2, 1)).astype(np.uint8))


def jpeg(image, quality=60, **options):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality, **options)
    return file.getvalue()


def task(pictures, column="image", **options):
    return Captioning(
        [{column: picture, "caption": f"row {n}"} for n, picture in enumerate(pictures)], **options
    )


def found(trained, held_out, workers=0):
    findings = find_copies({"a": task(trained)}, {"b": task(held_out)}, workers)
    return {copy.image: list(copy.matches) for copy in findings.copies}


def listed(file="copies.jsonl"):
    return {line["image"]: line["matches"] for line in map(json.loads, Path(file).read_text().splitlines())}


def prepared(tiny, *arguments):
    mixture = Experiment.of(recipe.load(arguments[0], arguments[1:])).mixture
    mixture.prepare(tiny.processor(), None)
    return mixture


def drawn(mixture, steps, ranks=1):
    parts = [mixture.training_steps(rank, ranks) for rank in range(ranks)]
    return [
        sorted(id for part in parts for batch in part[n].batches for id in batch.ids) for n in range(steps)
    ]


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """Ten training photos, of which t3 and t7 are small copies of e0 and e1."""
    folder = tmp_path.resolve() / "shop"
    folder.mkdir()
    monkeypatch.chdir(folder)
    for n in range(3):
        photo(100 + n).save(f"e{n}.png")
    for n in range(10):
        photo({3: 100, 7: 101}.get(n, n)).resize((120, 100)).save(f"t{n}.jpg", quality=40)
    for name, files in (("train", "t?.jpg"), ("eval", "e?.png")):
        rows = "".join(f"{file},{file.stem}\n" for file in sorted(Path().glob(files)))
        Path(f"{name}.csv").write_text(f"image,caption\n{rows}")
    Path("shop.yaml").write_text(RECIPE.replace("FOLDER", "."))
    return folder


KEPT = [f"t{n}.jpg" for n in range(10) if n not in (3, 7)]


def sideways(image):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return jpeg(image.rotate(90, expand=True), exif=exif)


def test_copies_are_found_however_they_were_made():
    edits = [
        lambda image: jpeg(image.resize((48, 36))),
        lambda image: jpeg(image.resize((100, 300))),
        lambda image: jpeg(image, 10),
        lambda image: jpeg(image.crop((18, 4, 235, 165))),
        lambda image: jpeg(ImageOps.pad(image, (200, 200))),
        lambda image: jpeg(image.convert("L")),
        lambda image: jpeg(image.rotate(270, expand=True)),
        sideways,
    ]
    originals = [photo(seed) for seed in range(len(edits))]
    trained = [edit(image) for edit, image in zip(edits, originals, strict=True)]
    trained += [jpeg(photo(seed)) for seed in range(50, 100)]
    assert found(trained, originals) == {str(n): [str(n)] for n in range(len(edits))}


def test_a_renamed_smaller_invoice_is_caught_and_other_white_invoices_are_not():
    half = (425, 550)
    trained = [
        jpeg(invoice(1).resize(half), 50),
        invoice(7),
        jpeg(invoice(8).resize(half), 50),
        jpeg(invoice(9), 30),
    ]
    assert found(trained, [invoice(0), invoice(1)]) == {"0": ["1"]}


def test_pages_with_little_ink_at_their_edge_are_told_apart():
    def page(total):
        image = Image.new("RGB", (1240, 1754), "white")
        pen = ImageDraw.Draw(image)
        pen.line((20, 60, 1220, 60), "black", 2)
        pen.text((10, 80), f"Total {total}", "black")
        return image

    trained = [jpeg(ImageOps.scale(page(total), 0.7), 70) for total in (1234.56, 9078.01)]
    assert found(trained, [page(1234.56)]) == {"0": ["0"]}


def test_plain_images_match_only_in_their_own_colour():
    colours = ("red", "green", "white", "black", "grey")
    held_out = [Image.new("RGB", (90, 60), colour) for colour in ("white", "red")]
    assert found([jpeg(Image.new("RGB", (40, 40), colour)) for colour in colours], held_out) == {
        "0": ["1"],
        "2": ["0"],
    }


def test_real_photos_are_found_and_real_forms_and_receipts_kept_apart(data_dir):
    photos = sorted(data_dir.glob("okvqa/train2014/*.jpg"))
    papers = (
        sorted(data_dir.glob("funsd/*/images/*.png"))[:12] + sorted(data_dir.glob("sroie/img/*.jpg"))[:12]
    )
    held_out = [*photos[:30], *papers[::2]]
    copies = [jpeg(ImageOps.scale(Image.open(path).convert("RGB"), 0.4), 40) for path in held_out]
    expected = {str(n): [str(path)] for n, path in enumerate(held_out)}
    assert found([*copies, *photos[30:], *papers[1::2]], held_out) == expected


def write_video(path, seed, size):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("mpeg4", rate=8, width=size[0], height=size[1], bit_rate=500_000)
        for number in range(8):
            frame = photo(seed + number, size) if number else Image.new("RGB", size)
            file.mux(stream.encode(av.VideoFrame.from_image(frame)))
        file.mux(stream.encode())
    return path


def test_videos_match_by_their_frames_but_not_by_a_black_one(tmp_path):
    original = write_video(tmp_path / "original.mp4", 0, (160, 120))
    small, other = (write_video(tmp_path / f"{seed}.avi", seed, (96, 72)) for seed in (0, 20))
    train = {
        "clips": task([small, other], "video", frames=3),
        "stills": task([jpeg(photo(5)), jpeg(photo(50))]),
    }
    findings = find_copies(train, {"exam": task([original], "video", frames=2)})
    assert {copy.image: copy.matches for copy in findings.copies} == dict.fromkeys(
        [str(small), "0"], (str(original),)
    )


def test_the_list_keeps_its_rows_out_of_training_from_any_folder_and_after_a_move(shop, tiny, monkeypatch):
    dedup.main(["shop.yaml", "--out", "copies.jsonl"])
    assert listed() == {f"{shop}/t3.jpg": [f"{shop}/e0.png"], f"{shop}/t7.jpg": [f"{shop}/e1.png"]}
    monkeypatch.chdir(shop.parent)
    for folder in (shop, shutil.copytree(shop, shop.with_name("moved"))):
        Path("far.yaml").write_text(RECIPE.replace("FOLDER", folder.name))
        mixture = prepared(tiny, "far.yaml", "data.exclude=shop/copies.jsonl")
        steps = drawn(mixture, 4)
        assert sorted(steps[0] + steps[1]) == sorted(steps[2] + steps[3]) == KEPT
        assert drawn(mixture, 4, ranks=3) == steps


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_pictures_inside_a_file_are_found_and_left_out(shop, tiny, kind):
    files = sorted(Path().glob("t?.jpg"))
    if kind == "parquet":
        rows = [{"id": file.stem, "image": file.read_bytes(), "caption": "x"} for file in files]
        pq.write_table(pa.Table.from_pylist(rows), "train.parquet")
    else:
        Path("caption").write_text("x")
        with tarfile.open("train.tar", "w") as tar:
            for file in files:
                tar.add(file)
                tar.add("caption", f"{file.stem}.txt")
    source = f"data.train.shop.source=train.{kind}"
    dedup.main(["shop.yaml", source, "--out", "copies.jsonl"])
    assert [Path(name).stem for name in listed()] == ["t3", "t7"]
    first, second = drawn(prepared(tiny, "shop.yaml", source, "data.exclude=copies.jsonl"), 2)
    assert sorted(f"{Path(id).stem}.jpg" for id in first + second) == KEPT


def test_a_list_written_by_hand_names_files_from_its_own_folder(shop, tiny):
    Path("lists").mkdir()
    Path("lists/mine.jsonl").write_text('{"image": "..\\\\t3.jpg"}\r\n\n{"image": "t7.jpg"}', "utf-8-sig")
    first, second = drawn(prepared(tiny, "shop.yaml", "data.exclude=lists/mine.jsonl"), 2)
    assert sorted(first + second) == KEPT
    Path("lists/mine.jsonl").write_text('{"image": "t3.jpg"}\n{"photo": "t7.jpg"}')
    with pytest.raises(PalixError, match=r"data.exclude: lists/mine.jsonl, line 2"):
        prepared(tiny, "shop.yaml", "data.exclude=lists/mine.jsonl")


def test_excluded_rows_are_never_shots_even_past_a_limit(shop, tiny):
    shots = Shots(count=9)
    trained, exam = Captioning("train.csv", shots=shots, limit=5), Captioning("eval.csv", shots=shots)
    Mixture(train={"a": trained}, eval={"a": exam}, exclude="dedup").prepare(tiny.processor(), None)
    assert trained.size == 4
    assert sorted(shot.id for shot in trained.training_example(0, random.Random(0)).shots) == KEPT[1:]
    assert sorted(shot.id for shot in exam.held_out(2)[0].shots) == KEPT


def test_a_search_is_cached_until_a_picture_changes(shop, tiny, monkeypatch):
    searches, run = [], search.Search.run
    monkeypatch.setattr(search.Search, "run", lambda *arguments: searches.append(1) or run(*arguments))

    def left_out():
        return prepared(tiny, "shop.yaml", "data.exclude=dedup").left_out["shop"]

    assert (left_out(), left_out(), len(searches)) == ([3, 7], [3, 7], 1)
    before = Path("t0.jpg").stat()
    Path("t0.jpg").write_bytes(jpeg(photo(102).resize((60, 50)), 30).ljust(before.st_size, b"\0"))
    os.utime("t0.jpg", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert left_out() == [0, 3, 7]
    photo(999).save("e0.png")
    assert left_out() == [0, 7]


def test_multitask_leaves_out_another_tasks_evaluation_images_by_default(shop, capsys):
    others = [f"data.train.{name}=null" for name in ("vqa", "classification", "detection")]
    exam = "data.eval={captioning: null, vqa: null, classification: null, detection: null, other: %s}"
    exam %= "{_target_: palix.datamodules.Captioning, source: eval.csv, evaluation: loss}"
    sizes = ["trainer.max_steps=2", "data.global_batch_size=4"]
    fit.main(["multitask.yaml", "data.train.captioning.source=train.csv", *others, exam, *sizes])
    assert "leaves out 2 of the 10 rows of data.train.captioning" in capsys.readouterr().err
    assert recipe.load("paper/multitask.yaml", ["data_dir=x"])["data"]["exclude"] == "dedup"


def test_two_ranks_with_dedup_train_as_one_process_on_the_clean_rows(shop):
    Path("clean.csv").write_text("image,caption\n" + "".join(f"{name},{name[:2]}\n" for name in KEPT))
    short = [
        "trainer.max_steps=4",
        "trainer.log_every_n_steps=1",
        "trainer.precision=32-true",
        "trainer.accelerator=cpu",
    ]
    short += ["data.eval.shop.evaluation=loss"]
    fit.main(["shop.yaml", *short, "run_dir=clean", "data.train.shop.source=clean.csv"])
    ranks = ["trainer.devices=2", "trainer.strategy=ddp", "data.exclude=dedup"]
    palix("fit", "shop.yaml", *short, "run_dir=ranks", *ranks, ranks=2).results()
    assert logged("ranks") == pytest.approx(logged("clean"), abs=1e-4)


def test_a_task_that_is_all_copies_is_refused(shop, tiny):
    with pytest.raises(PalixError, match="leaves none of its 3 rows"):
        prepared(tiny, "shop.yaml", "data.exclude=dedup", "data.train.shop.source=eval.csv")


def test_dedup_names_bad_files_and_replaces_only_its_own_list(shop, capsys):
    Path("t3.jpg").write_bytes(b"")
    for _ in range(2):
        dedup.main(["shop.yaml", "--out", "copies.jsonl"])
        assert list(listed()) == [f"{shop}/t7.jpg"]
        assert "t3.jpg is empty" in capsys.readouterr().err
    with pytest.raises(PalixError, match="exists, and is not a list"):
        dedup.main(["shop.yaml", "--out", "train.csv"])
    assert Path("train.csv").read_text().startswith("image,caption")


def test_no_readable_evaluation_image_is_an_error_and_not_an_empty_list(shop):
    for file in Path().glob("e?.png"):
        file.unlink()
    with pytest.raises(PalixError, match=r"No image of data.eval can be read.*e0.png"):
        dedup.main(["shop.yaml", "--out", "copies.jsonl"])
    assert not Path("copies.jsonl").exists()


def test_workers_find_what_one_process_finds(monkeypatch):
    monkeypatch.setattr("palix.data.parallel.CHUNK", 1)
    trained = [jpeg(photo(seed, (60, 40))) for seed in range(20)]
    assert found(trained, [photo(4), photo(17)], workers=2) == {"4": ["0"], "17": ["1"]}


@pytest.mark.parametrize("seed", range(10))
def test_kept_rows_are_the_others_in_order(seed):
    rng = random.Random(seed)
    size = rng.randint(1, 30)
    left_out = sorted(rng.sample(range(size), rng.randrange(size)))
    kept = pickle.loads(pickle.dumps(KeptRows(task([f"{n}.jpg" for n in range(30)]).rows, size, left_out)))
    expected = [f"{n}.jpg" for n in range(size) if n not in left_out]
    assert (
        [row.id for row in kept] == list(map(kept.id, range(len(kept)))) == kept.column("image") == expected
    )


def test_the_clustered_index_finds_what_comparing_everything_finds(monkeypatch):
    monkeypatch.setattr(nearest, "FEW", 0)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(3000, 49)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    queries = vectors[:300] + rng.normal(0, 0.03, (300, 49))
    index = nearest.Nearest(vectors)
    cosines, numbers = index.search(queries, 3)
    assert len(index.centres) > 3 * nearest.PROBES
    assert (numbers[:, 0] == (queries @ vectors.T).argmax(1)).mean() > 0.98
    assert cosines == pytest.approx(np.einsum("qw,qnw->qn", queries, vectors[numbers]), abs=0.01)


def test_a_pool_that_only_the_few_shot_curve_opens_is_searched(shop, tiny, plain_trainer):
    exam = Captioning({"train": "train.csv", "eval": "eval.csv"}, metrics=["exact_match"], limit=2)
    curve, trainer = FewShotCurve(shots=[9], seeds=[0]), plain_trainer()
    curve.evaluate = lambda *_: {}
    trainer.callbacks.append(curve)
    trainer.validate(PaLIXModule(tiny), Mixture(eval={"a": exam}, exclude="dedup"), verbose=False)
    [shown] = curve.with_shots({"a": exam})
    assert sorted(shot.id for shot in shown.held_out(0)[0].shots) == KEPT

    pooled = ["data.train.shop=null", "data.eval.shop.source={train: train.csv, eval: eval.csv}"]
    pooled += ["callbacks.curve={_target_: palix.callbacks.FewShotCurve}"]
    dedup.main(["shop.yaml", *pooled, "--out", "copies.jsonl"])
    assert list(listed()) == [f"{shop}/t3.jpg", f"{shop}/t7.jpg"]


def test_plan_counts_the_rows_that_a_list_leaves(shop, capsys):
    def rows(exclude):
        plan = planning.plan("shop.yaml", [f"data.exclude={exclude}"], kind="h100")
        return plan.tasks["shop"].rows, "counted without" in capsys.readouterr().err

    Path("copies.jsonl").write_text('{"image": "t3.jpg"}')
    assert [rows(name) for name in ("copies.jsonl", "later.jsonl", "dedup")] == [
        (9, False),
        *[(10, True)] * 2,
    ]
