"""Which commands may continue a run's folder."""

import json
import shutil

import pytest
from pytest import approx

from palix import recipe
from palix.errors import PalixError
from palix.fitting import fit
from palix.run_folder import RunFolder
from palix.training.checkpoint import Checkpoint
from tests.training.launching import logged
from tests.training.runs import HERE, probe, saved, start


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished(), tmp_path / "run")


def refit(run, *overrides):
    return fit(str(HERE / "mixed.yaml"), [f"run_dir={run}", *overrides])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_changed_recipe_is_refused_with_its_keys(run):
    before = contents(run)
    with pytest.raises(PalixError) as refusal:
        refit(run, "optimizer.lr=0.1", "data.train.video.frames=2", "data.workers=1")
    assert "optimizer.lr: 0.003 there, 0.1 here" in str(refusal.value)
    assert "data.train.video.frames: 3 there, 2 here" in str(refusal.value)
    assert "workers" not in str(refusal.value)
    assert contents(run) == before


def test_a_finished_run_is_left_alone(run):
    before = contents(run)
    refit(run, "trainer.devices=2", "trainer.log_every_n_steps=5")
    assert contents(run) == before


def test_a_longer_run_is_accepted_and_a_shorter_one_is_not(finished, run):
    with pytest.raises(PalixError, match=r"at step 6, past trainer\.max_steps=4"):
        refit(run, "trainer.max_steps=4")
    start(run, "trainer.max_steps=8", "data.micro_batch_tokens=50").results()
    assert list(logged(run)) == list(range(1, 9))
    assert logged(run)[6] == logged(finished())[6]
    assert saved(run) == ["step-00000006", "step-00000008"]


def test_a_finished_evaluation_is_not_repeated_by_a_longer_run(finished, tmp_path):
    run = shutil.copytree(finished(recipe="evaluated.yaml"), tmp_path / "run")
    fewer = "data.eval.captions.limit=2"
    start(run, "trainer.max_steps=7", fewer, recipe="evaluated.yaml").results()
    before, after = (
        logged(folder, "eval/captions/loss") for folder in (finished(recipe="evaluated.yaml"), run)
    )
    assert after == before | {7: after[7]}


def test_frozen_weights_are_written_once(run):
    start(run, "trainer.max_steps=7").results()
    first, second = (run / "checkpoints").glob("*/frozen-00000.safetensors")
    assert first.samefile(second)


def test_a_second_process_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("palix.run_folder.LOCK_SECONDS", 0)
    live = start(tmp_path, probe("Stall"))
    try:
        live.wait_until((tmp_path / "run.json").exists)
        with pytest.raises(PalixError, match="Another process is training in"):
            refit(tmp_path)
    finally:
        live.kill()


def test_a_run_that_saved_meanwhile_is_not_started_from_its_old_step(run):
    folder = RunFolder(run, (run / "recipe.yaml").read_text())
    with pytest.raises(PalixError, match="just now"), folder.claim(step=3):
        pass
    assert saved(run) == ["step-00000006"]


def test_without_a_run_dir_only_an_unfinished_run_of_the_same_recipe_is_continued(run, monkeypatch):
    monkeypatch.chdir(run.parent)
    shutil.copytree(run, "runs/mixed")
    text = (run / "recipe.yaml").read_text()
    assert RunFolder.choose(None, "mixed", text).path.name == "mixed-2"
    RunFolder(run.parent / "runs/mixed", text).mark(finished=False)
    assert RunFolder.choose(None, "mixed", text).path.name == "mixed"
    assert (
        RunFolder.choose(None, "mixed", recipe.dump(recipe.parse(text) | {"seed": 1})).path.name == "mixed-2"
    )


def test_a_run_with_no_whole_checkpoint_is_not_started_over(run):
    (run / "checkpoints/step-00000006/trained-00000.safetensors").unlink()
    with pytest.raises(PalixError, match="No earlier one is whole"):
        refit(run, "trainer.max_steps=8")


def test_a_later_format_is_refused(run):
    manifest = run / "checkpoints/step-00000006/palix.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    with pytest.raises(PalixError, match="Upgrade palix"):
        refit(run, "trainer.max_steps=8")


def test_loading_a_checkpoint_runs_no_code(run, tmp_path):
    import torch

    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save({"state": Touch()}, run / "checkpoints/step-00000006/callbacks.pt")
    with pytest.raises(PalixError, match="damaged"):
        Checkpoint(run).callback_states()
    assert not (tmp_path / "touched").exists()


def test_any_logger_can_be_named(tmp_path):
    import csv

    logger = f"{{_target_: lightning.pytorch.loggers.CSVLogger, save_dir: {tmp_path}, version: mine}}"
    start(tmp_path / "run", f"trainer.logger={logger}", on="ddp").results()
    with (tmp_path / "lightning_logs/mine/metrics.csv").open() as file:
        theirs = {int(row["step"]): float(row["train/loss"]) for row in csv.DictReader(file)}
    assert theirs == approx(logged(tmp_path / "run"))
    with pytest.raises(PalixError, match=r"trainer\.logger needs a _target_"):
        refit(tmp_path / "other", "trainer.logger=wandb")
