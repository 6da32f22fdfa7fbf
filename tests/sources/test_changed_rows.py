"""A resumed run says when its rows are no longer those that it was saved with."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from palix.data.mixture import Mixture
from palix.datamodules import Captioning
from palix.training import PaLIXModule
from palix.training.checkpoint import Checkpoint
from palix.training.saving import Checkpoints, Resume
from tests.sources.test_same_examples import png

ROWS = [{"image": f"{name}.png", "caption": name} for name in ("red", "blue", "green")]


def test_a_resume_names_the_task_whose_rows_changed(tiny, plain_trainer, write, tmp_path, caplog):
    for row in ROWS:
        write(row["image"], png(row["caption"]))

    def run(rows, steps, callback):
        caplog.clear()
        task = Captioning(write("rows.jsonl", rows), batch_size=1)
        plain_trainer(max_steps=steps, callbacks=[callback]).fit(PaLIXModule(tiny), task)
        return " ".join(message for message in caplog.messages if "rows have changed" in message)

    run(ROWS[:2], 1, Checkpoints(tmp_path / "saved"))
    saved = Checkpoint(tmp_path / "saved" / "step-00000001")
    assert not run(ROWS[:2], 2, Resume(saved))
    assert "data.train.captioning" in (said := run(ROWS, 2, Resume(saved)))
    assert "rows.jsonl had 2 rows and now has 3" in said
    assert "edited or reordered" in run(ROWS[1::-1], 2, Resume(saved))


@pytest.mark.parametrize("form", ["jsonl", "parquet", "tar", "coco", "list", "glob"])
def test_a_fingerprint_follows_the_rows_and_not_their_place(write, pack, tmp_path, form):
    def fingerprint(folder, rows):
        source = write(f"{folder}/rows.jsonl", rows)
        if form == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), source := source.with_suffix(".parquet"))
        elif form == "tar":
            source = pack(source.with_suffix(".tar"), {f"{r['image'][:-4]}.txt": r["caption"] for r in rows})
        elif form == "coco":
            write(f"{folder}/red.png", b"")
            images = [{"id": row["image"], "file_name": row["image"]} for row in rows]
            captions = [{"image_id": row["image"], "caption": row["caption"]} for row in rows]
            source = write(f"{folder}/coco.json", {"images": images, "annotations": captions})
        elif form == "glob":
            shutil.copy(source, source.with_stem("more"))
            source = f"{source.parent}/*.jsonl"
        return Captioning(rows if form == "list" else source).rows.fingerprint

    original = fingerprint("here", ROWS)
    assert fingerprint("there", ROWS) == original
    assert fingerprint("here", ROWS[::-1]) != original
    assert fingerprint("here", [ROWS[0] | {"caption": "rod"}, *ROWS[1:]]) != original


def test_a_resume_notices_other_exclusions(tiny, plain_trainer, write, tmp_path, caplog):
    for row in ROWS:
        write(row["image"], png(row["caption"]))

    def run(excluded, steps, callback):
        caplog.clear()
        listed = write("copies.jsonl", [{"image": f"{name}.png"} for name in excluded])
        mixture = Mixture(
            train={"a": Captioning(write("rows.jsonl", ROWS))}, exclude=listed, global_batch_size=1
        )
        plain_trainer(max_steps=steps, callbacks=[callback]).fit(PaLIXModule(tiny), mixture)
        return " ".join(message for message in caplog.messages if "rows have changed" in message)

    run(["red"], 1, Checkpoints(tmp_path / "saved"))
    saved = Checkpoint(tmp_path / "saved" / "step-00000001")
    assert not run(["red"], 2, Resume(saved))
    assert "data.exclude now leaves out 1" in run(["blue"], 2, Resume(saved))
    assert "had 2 rows and now has 1" in run(["red", "blue"], 2, Resume(saved))
