"""However a run is stopped, the same command finishes it as if it never had been."""

import random
import shutil
from functools import partial

import pytest
from pytest import approx

from palix.training.checkpoint import Checkpoint
from tests.training.launching import kill_repeatedly, logged
from tests.training.probes import seen
from tests.training.runs import probe, saved, start

ADAFACTOR = ("optimizer.name=adafactor", "parts.vision.frozen=false")


def stop(run, *overrides, at, name="SIGTERM", rank=0, during="step", **options):
    job = start(run, probe("Signal", step=at, name=name, rank=rank, during=during), *overrides, **options)
    assert set(job.wait().statuses) == {{"SIGTERM": 143, "SIGINT": 130}[name]}, job.output
    assert f"Stopped at step {at}." in job.output
    assert "Traceback" not in job.output
    assert Checkpoint(run / "checkpoints" / saved(run)[-1]).step == at


def test_two_stops_change_no_example_and_no_loss(finished, tmp_path):
    overrides = ("trainer.max_steps=15", "model.backbone.dropout=0.1")
    unbroken = finished(*overrides)
    overrides += ("data.workers=2", probe("Spy"))
    stop(tmp_path, *overrides, at=7)
    stop(tmp_path, *overrides, at=13, name="SIGINT")
    start(tmp_path, *overrides).results()
    assert logged(tmp_path) == approx(logged(unbroken), abs=1e-6)
    assert logged(tmp_path, "train/share/video") == logged(unbroken, "train/share/video")
    for step in range(1, 16):
        assert all(seen(tmp_path, step)[key] == seen(unbroken, step)[key] for key in ("ids", "tokens"))


def test_a_resumed_run_reads_no_earlier_example(tmp_path):
    reads = tmp_path / "reads"
    task = f"data.train.recital={{_target_: tests.training.probes.Noted, file: {reads}}}"
    rows = f"data.train.recital.source={[{'question': 'a', 'words': 1}] * 40}"
    run, overrides = tmp_path / "run", (task, rows, "trainer.max_steps=10", probe("Spy"))
    stop(run, *overrides, at=7, recipe="recital.yaml")
    reads.unlink()
    start(run, *overrides, recipe="recital.yaml").results()
    _first_example_as_a_check, *read = reads.read_text().split()
    due = [id.removeprefix("recital/") for step in (8, 9, 10) for id in seen(run, step)["ids"]]
    assert sorted(read) == sorted(due)


@pytest.mark.parametrize(
    ("on", "name", "workers"), [("one", "SIGINT", 0), ("ddp", "SIGTERM", 0), ("fsdp", "SIGINT", 1)]
)
def test_a_signal_to_the_last_rank_saves_at_the_step_boundary(finished, tmp_path, on, name, workers):
    stop(tmp_path, f"data.workers={workers}", at=3, name=name, rank=int(on != "one"), on=on)
    start(tmp_path, on=on).results()
    assert logged(tmp_path) == approx(logged(finished(on=on)), abs=1e-6)


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", -15)])
def test_a_signal_before_the_first_step_ends_the_process_at_once(tmp_path, name, status):
    overrides = (probe("Signal", step=0, name=name, during="start"), "trainer.num_sanity_val_steps=1")
    job = start(tmp_path, *overrides, recipe="evaluated.yaml").wait()
    assert job.statuses == [status], job.output
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize("variant", [(), ADAFACTOR, ("lora.rank=3",)], ids=["adamw", "adafactor", "lora"])
def test_a_run_saved_on_two_ranks_continues_on_one_and_on_three(finished, tmp_path, variant):
    stop(tmp_path / "two", *variant, at=3, rank=1, on="fsdp")
    for on in ("one", "fsdp3"):
        run = shutil.copytree(tmp_path / "two", tmp_path / on)
        start(run, *variant, on=on).results()
        assert logged(run) == approx(logged(finished(*variant)), abs=1e-5)


def test_kills_at_random_moments_lose_nothing(finished, tmp_path):
    overrides = ("trainer.max_steps=40", "trainer.val_check_interval=5", "checkpoint.every_n_steps=1")
    restart = partial(start, tmp_path, *overrides, recipe="evaluated.yaml")
    kill_repeatedly(restart, tmp_path, kills=5, steps=30, rng=random.Random(0))
    unbroken = finished(*overrides[:2], "callbacks.spy=null", recipe="evaluated.yaml")
    for column in ("train/loss", "eval/captions/loss", "eval/captions/cider"):
        assert logged(tmp_path, column) == approx(logged(unbroken, column), abs=1e-5)
    assert saved(tmp_path) == ["step-00000039", "step-00000040"]


@pytest.mark.parametrize(
    ("at", "during", "on"), [(3, "loss", "one"), (6, "generation", "one"), (6, "loss", "fsdp")]
)
def test_an_evaluation_that_was_cut_short_is_done_again(finished, tmp_path, at, during, on):
    best = "callbacks.best={_target_: palix.callbacks.KeepBest, monitor: eval/captions/loss}"
    stop(tmp_path, best, at=at, during=during, recipe="evaluated.yaml", on=on)
    job = start(tmp_path, best, recipe="evaluated.yaml", on=on)
    job.results()
    unbroken = finished(recipe="evaluated.yaml")
    for column in ("train/loss", "eval/captions/loss", "eval/captions/cider"):
        assert logged(tmp_path, column) == approx(logged(unbroken, column), abs=1e-4)
    assert saved(tmp_path)[0] == "best-00000006"
    assert "cider" in job.output


def test_a_timed_run_resumes_its_clock_and_its_schedule(tmp_path):
    timed = ("trainer.max_steps=null", "trainer.max_time=00:00:05:00", "optimizer.warmup_steps=0")
    stop(tmp_path, *timed, probe("Clock"), at=2)
    start(tmp_path, *timed, probe("Clock")).results()
    rates = logged(tmp_path, "train/lr")
    assert rates == approx({step + 1: 3e-3 * (1 - step / 5) for step in range(5)})


def test_a_full_disk_leaves_the_last_checkpoint(finished, tmp_path):
    saving = ("checkpoint.every_n_steps=2", "checkpoint.keep=1")
    job = start(tmp_path, *saving, probe("FullDisk", step=3), on="fsdp").wait()
    assert job.statuses == [1, 1]
    assert "Cannot save" in job.output
    assert "Traceback" not in job.output
    assert saved(tmp_path) == ["step-00000002"]
    start(tmp_path, *saving, on="fsdp").results()
    assert logged(tmp_path) == approx(logged(finished(on="fsdp")), abs=1e-6)


@pytest.mark.parametrize("file", ["palix.json", "optimizer-00000.safetensors", "callbacks.pt"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(finished, tmp_path, file):
    stop(tmp_path, "checkpoint.every_n_steps=2", at=4)
    damaged = tmp_path / "checkpoints" / "step-00000004" / file
    damaged.write_bytes(damaged.read_bytes()[:-100])
    job = start(tmp_path, "checkpoint.every_n_steps=2")
    job.results()
    assert "step-00000004 is damaged" in job.output
    assert "Resuming from step 2" in job.output
    assert logged(tmp_path) == approx(logged(finished()), abs=1e-6)
