import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from palix import fit, predict, preview
from palix.cli import COMMANDS, run
from palix.errors import PalixError
from palix.training.checkpoint import Checkpoint

COLOURS = ["red", "green", "blue"]
QUICK = ["model=tiny", "trainer.max_steps=2", "data.global_batch_size=4"]


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A user's photos and spreadsheet, and a run trained on them."""
    folder = tmp_path_factory.mktemp("shop")
    (folder / "photos").mkdir()
    rows = ["Photo;Text"]
    for number in range(12):
        Image.new("RGB", (60 + number, 40), COLOURS[number % 3]).save(folder / f"photos/{number:02}.jpg")
        rows.append(f"photos\\{number:02}.jpg;a {COLOURS[number % 3]} square")
    (folder / "shop.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    columns = "{image: photo, caption: text}"
    task = f"{{_target_: palix.datamodules.Captioning, source: {folder}/shop.csv, columns: {columns}}}"
    (folder / "shop.yaml").write_text(
        f"extends: finetune/caption.yaml\nmodel: tiny\nrun_dir: {folder}/run\ntrainer: {{max_steps: 60}}\n"
        f"data:\n  train: {{demo: null, products: {task}}}\n  eval: {{demo: null, products: {task}}}\n"
    )
    fit.main([str(folder / "shop.yaml")])
    return folder


def test_a_run_folder_holds_what_the_manual_lists(shop):
    folder = shop / "run"
    *_, last = rows = list(csv.DictReader((folder / "metrics.csv").open()))
    assert [int(row["step"]) for row in rows] == [1, 10, 20, 30, 40, 50, 60]
    assert float(last["train/loss/products"]) == float(last["train/loss"]) < float(rows[0]["train/loss"]) / 2
    assert float(last["train/targets_per_s"]) > 0
    assert float(last["eval/products/exact_match"]) == 100
    assert float(last["eval/products/cider"]) > 100
    first = lines((folder / "predictions/products.jsonl").read_text())[0]
    assert (first["prediction"], first["references"]) == ("a red square", ["a red square"])
    assert list(folder.rglob("events.out.tfevents.*"))
    assert "max_steps: 60" in (folder / "recipe.yaml").read_text()


def test_predict_captions_new_photos_from_a_run_or_a_checkpoint(shop, tmp_path, capsys):
    for colour in COLOURS:
        Image.new("RGB", (300, 500), colour).save(tmp_path / f"{colour}.PNG")
    (tmp_path / "notes.txt").write_text("not a photo")
    expected = [{"id": str(tmp_path / f"{c}.PNG"), "prediction": f"a {c} square"} for c in sorted(COLOURS)]
    for model in (shop / "run", Checkpoint(shop / "run").folder):
        for options in ([], ["--beams", "3"], ["--prompt", "Generate caption in en"]):
            predict.main([str(model), str(tmp_path), "--json", *options])
            assert lines(capsys.readouterr().out) == expected


def test_predict_answers_for_the_good_files_and_then_fails_for_the_bad(shop, tmp_path, capsys):
    (tmp_path / "empty.jpg").touch()
    files = [tmp_path / "empty.jpg", shop / "photos/01.jpg", tmp_path / "missing.jpg"]
    with pytest.raises(PalixError, match="2 of 3 files"):
        predict.main([str(shop / "run"), *map(str, files), "--json"])
    empty, good, missing = lines(capsys.readouterr().out)
    assert good["prediction"] == "a green square"
    assert "empty.jpg" in empty["error"]
    assert "missing.jpg" in missing["error"]


def test_predict_reads_every_awkward_image_and_video(shop, data_dir, capsys):
    predict.main([str(shop / "run"), str(data_dir / "odd_images"), str(data_dir / "odd_videos"), "--json"])
    assert len(lines(capsys.readouterr().out)) == 40 + 9


def test_a_files_name_cannot_drive_the_terminal(shop, tmp_path, capsys):
    Image.new("RGB", (9, 9), "red").save(tmp_path / "\x1b[2J[bold].png")
    predict.main([str(shop / "run"), str(tmp_path)])
    assert capsys.readouterr().out == f"{tmp_path}/\\x1b[2J[bold].png\ta red square\n"


def test_a_wrong_column_is_one_message_before_anything_is_written(shop, tmp_path, capsys):
    arguments = [
        str(shop / "shop.yaml"),
        f"run_dir={tmp_path}/run",
        "data.train.products.columns.image=picture",
    ]
    with pytest.raises(SystemExit) as exit:
        run(lambda: fit.main(arguments))
    assert exit.value.code == 1
    assert re.fullmatch(
        r"Error: data.train.products: .*shop.csv has no column 'picture'.*Photo, Text.\n",
        capsys.readouterr().err,
    )
    assert not (tmp_path / "run").exists()


def test_without_a_run_dir_each_run_gets_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        fit.main(["finetune/vqa.yaml", *QUICK, "data.eval=null"])
    assert sorted(path.name for path in Path("runs").iterdir()) == ["vqa", "vqa-2"]


def test_preview_shows_all_thirteen_objectives(capsys):
    preview.main(["stage1.yaml", "--json", "300"])
    examples = lines(capsys.readouterr().out)
    assert len(examples) == 300
    assert len({example["task"] for example in examples}) == 13
    assert all(example["id"] and example["prompt"] and example["targets"] for example in examples)


def test_the_stages_chain(tmp_path):
    earlier = []
    for stage in ("vit_ocr", "stage1", "stage2", "multitask", "fewshot"):
        # With a rate of 0, a later stage can only end with the first one's ViT by having loaded it.
        frozen = ["optimizer.lr=0", "parts=null"] if stage in ("stage2", "multitask", "fewshot") else []
        steps = ["trainer.max_steps=3", "data.global_batch_size=4", "data.eval=null", "callbacks=null"]
        fit.main(
            [
                f"{stage}.yaml",
                f"run_dir={tmp_path / stage}",
                f"seed={len(earlier)}",
                *steps,
                *frozen,
                *earlier[-1:],
            ]
        )
        earlier.append(f"init_from={tmp_path / stage}")
    vision, first, last = (Checkpoint(tmp_path / stage) for stage in ("vit_ocr", "stage1", "fewshot"))
    weights = [name for name in first.names if not name.startswith("optimizer/")]
    assert all(last.tensor(name).equal(first.tensor(name)) for name in weights)
    assert all(last.tensor(name).equal(vision.tensor(name)) for name in weights if name.startswith("vision."))
    assert Checkpoint(tmp_path / "multitask").manifest["architecture"]["vision"]["resolution"] == 96


def test_the_manuals_own_objective_joins_a_mixture(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs/objectives.md").read_text(encoding="utf-8")
    section = manual.partition("## Your own objective")[2]
    code, recipe = (re.search(rf"```{kind}\n(.*?)```", section, re.DOTALL)[1] for kind in ("python", "yaml"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    Path("rotation.py").write_text(code)
    Path("mine.yaml").write_text(recipe)

    preview.main(["mine.yaml", "--json", "200"])
    ours = [example for example in lines(capsys.readouterr().out) if example["task"] == "rotation"]
    assert {example["targets"][0] for example in ours} == {"0", "90", "180", "270"}
    fit.main(["mine.yaml", "run_dir=run", "trainer.max_steps=1", "data.eval=null"])
    assert "train/loss/rotation" in Path("run/metrics.csv").read_text()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_imports_no_torch(command):
    for start in (["-m", f"palix.{command}"], ["-m", "palix", command]):
        shown = subprocess.run(
            [sys.executable, "-X", "importtime", *start, "--help"], capture_output=True, text=True, check=True
        )
        assert shown.stdout.startswith(f"usage: palix {command}")
        assert not re.search(r"\| +torch$", shown.stderr, re.MULTILINE)
