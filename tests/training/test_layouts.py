"""The same recipe gives the same training on any number of processes."""

import shutil

import pytest
import torch
from pytest import approx

from palix.training.checkpoint import Checkpoint
from palix.training.compiling import repays_compiling
from tests.training.launching import logged
from tests.training.probes import seen
from tests.training.runs import start

VIT_TRAINED = "parts.vision.frozen=false"
ADAFACTOR = ("optimizer.name=adafactor", "optimizer.lr=3e-2", "optimizer.weight_decay=0.1", VIT_TRAINED)


def assert_same_training(run, reference, tolerance=1e-4):
    assert logged(run) == approx(logged(reference), abs=tolerance)
    norms = [logged(folder, "train/gradient_norm") for folder in (run, reference)]
    assert norms[0] == approx(norms[1], rel=10 * tolerance)


@pytest.mark.parametrize("on", ["ddp", "fsdp", "hybrid"])
@pytest.mark.parametrize("variant", [(), ADAFACTOR], ids=["adamw", "adafactor_and_vit"])
def test_losses_equal_those_of_one_process(finished, on, variant):
    assert_same_training(finished(*variant, on=on), finished(*variant))


def test_a_short_and_a_long_target_give_one_gradient_however_they_are_cut(finished):
    def first_step(*overrides, **options):
        return seen(finished("trainer.max_steps=1", *overrides, recipe="recital.yaml", **options), 1)

    together, in_turn = first_step(), first_step("data.micro_batch_tokens=1")
    assert sorted(together["target_lengths"][0]) == [[2], [200]]
    assert len(in_turn["target_lengths"]) == 2
    for other in (in_turn, first_step(on="ddp"), first_step(on="fsdp")):
        torch.testing.assert_close(other["gradient"], together["gradient"], atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("vit", [(), (VIT_TRAINED,)], ids=["frozen", "trained"])
@pytest.mark.parametrize("on", ["ddp", "fsdp"])
def test_one_rank_draws_only_text_and_the_other_only_video(finished, on, vit):
    overrides = ("data.train.episodes=null", "trainer.max_steps=3", "data.micro_batch_tokens=60", *vit)
    run = finished(*overrides, on=on)
    for rank, task in enumerate(["text", "video"]):
        assert {id.partition("/")[0] for step in (1, 2, 3) for id in seen(run, step, rank)["ids"]} == {task}
    assert_same_training(run, finished(*overrides))


def test_sources_of_five_three_and_one_rows_are_drawn_once_by_two_ranks_with_two_workers(finished):
    row = {"question": "a", "words": 1}
    tasks = {
        f"rows{n}": {"_target_": "tests.training.probes.Recite", "source": [row] * n, "weight": n}
        for n in (5, 3, 1)
    }
    sizes = ("data.workers=2", "data.global_batch_size=3", "trainer.max_steps=3")
    run = finished(f"data.train={tasks}", "data.train.recital=null", *sizes, recipe="recital.yaml", on="ddp")
    drawn = [id for step in (1, 2, 3) for rank in (0, 1) for id in seen(run, step, rank)["ids"]]
    assert len(drawn) == len(set(drawn)) == 9


@pytest.mark.parametrize("on", ["ddp", "fsdp"])
def test_clipping_goes_by_the_global_norm(finished, on):
    unclipped = seen(finished("trainer.gradient_clip_val=null", "trainer.max_steps=1"), 1)["gradient"]
    run = finished(on=on)
    assert logged(run, "train/gradient_norm")[1] == approx(float(unclipped.norm()), rel=1e-4)
    assert unclipped.norm() > 1
    torch.testing.assert_close(seen(run, 1)["gradient"], unclipped / unclipped.norm(), atol=1e-6, rtol=1e-4)


def test_each_of_two_ranks_holds_about_half(finished):
    alone = seen(finished(), 6)["bytes"]
    assert max(seen(finished(on="fsdp"), 6, rank)["bytes"] for rank in (0, 1)) < 0.55 * alone


def test_recomputed_activations_change_nothing(finished):
    run = finished(*ADAFACTOR, "activation_checkpointing=true", on="fsdp")
    assert_same_training(run, finished(*ADAFACTOR))


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_compiled_blocks_change_nothing(finished, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    run = finished("compile=true", "activation_checkpointing=true", on="fsdp")
    assert list(tmp_path.glob("fxgraph/*"))
    assert_same_training(run, finished())


@pytest.mark.parametrize(
    ("device", "limits", "compiles"),
    [
        ("cuda", {"max_steps": 5000}, True),
        ("cuda", {"max_time": "00:01:00:00"}, True),
        ("cuda", {"max_steps": 300}, False),
        ("cuda", {"max_steps": 5000, "max_time": "00:00:03:00"}, False),
        ("cpu", {"max_steps": 5000}, False),
    ],
)
def test_long_runs_on_a_gpu_are_compiled(plain_trainer, monkeypatch, device, limits, compiles):
    monkeypatch.setattr("palix.training.compiling.triton_works", lambda: True)
    trainer = plain_trainer(**limits)
    trainer.strategy._root_device = torch.device(device)
    assert repays_compiling(trainer) == compiles


@pytest.mark.parametrize("overrides", [(), (*ADAFACTOR, "activation_checkpointing=true")])
def test_sharded_bfloat16_stays_near_float32(finished, overrides):
    run = finished(*overrides, "trainer.precision=bf16-mixed", on="fsdp", recipe="evaluated.yaml")
    exact = logged(finished(*overrides[:-1]))
    assert logged(run) == approx(exact, abs=0.03)
    assert logged(run) != approx(exact, abs=1e-5)
    assert Checkpoint(run).tensor("projector.features.weight").dtype == torch.float32


def test_the_feature_cache_spares_a_sharded_vit(finished, photos):
    run = finished(photos, on="fsdp")
    # A rank with nothing to look at still sends one patch through, to keep in step with the others.
    assert [seen(run, step)["vit_images"] for step in (1, 3, 6)] == [3, 1, 1]
    assert_same_training(run, finished(photos, "data.cache_gigabytes=0"))


def test_the_vit_alone_trains_sharded(finished):
    tags = "{_target_: palix.datamodules.ImageTags, source: {_target_: palix.data.demo.Scenes, size: 20}}"
    overrides = (f"data.train={{text: null, video: null, episodes: {tags}}}", "trains=vision", VIT_TRAINED)
    assert_same_training(finished(*overrides, on="fsdp"), finished(*overrides), tolerance=1e-3)


def test_a_shard_size_must_divide_the_processes(tmp_path):
    job = start(tmp_path, "shard_size=3", on="fsdp").wait()
    assert job.statuses == [1, 1]
    assert "shard_size=3 does not divide the 2 processes" in job.output
