"""Training, evaluation, resuming, the cache and predictions on CUDA, against the CPU."""

import json
from functools import partial

import pytest
import torch
from pytest import approx

from palix.data.collation import collate
from palix.data.demo import Scenes
from palix.records import Decoding, Example
from tests.training.launching import Job, logged
from tests.training.probes import seen
from tests.training.runs import LAYOUTS, probe, start

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CUDA = ("trainer.accelerator=cuda", "trainer.devices=1")
"""With several ranks, the launcher's number of them takes the place of `devices`."""

TOLERANCE = 5e-3
"""cuDNN rounds the patch embedding's float32 to TF32."""

VARIANTS = {
    "adamw": (),
    "adafactor_and_vit": (
        "optimizer.name=adafactor",
        "parts.vision.frozen=false",
        "activation_checkpointing=true",
    ),
    "lora": ("lora.rank=3",),
    "compiled": ("compile=true", "activation_checkpointing=true"),
}
BEAMS = "data.eval.captions.decoding={beams: 2, max_tokens: 16}"


@pytest.fixture(params=["one", "ddp", "fsdp", "hybrid"])
def on(request):
    if torch.cuda.device_count() < (needed := LAYOUTS[request.param]["ranks"]):
        pytest.skip(f"needs {needed} GPUs")
    return request.param


def on_gpus(run, *overrides, on="one"):
    # All ranks are on this machine, so a hybrid mesh is asked for by its shard size, not by nodes.
    return start(run, *CUDA, "shard_size=2", *overrides, recipe="evaluated.yaml", on=on, nodes=1)


def assert_same_logs(run, reference, tolerance=TOLERANCE):
    for column in ("train/loss", "eval/captions/loss"):
        assert logged(run, column) == approx(logged(reference, column), abs=tolerance)


def written(run):
    lines = (run / "predictions/captions.jsonl").read_text().splitlines()
    return [json.loads(line)["prediction"] for line in lines]


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_training_and_evaluation_equal_the_cpus(finished, tmp_path, on, variant):
    on_gpus(tmp_path, *variant, BEAMS, on=on).results()
    reference = finished(*variant, BEAMS, recipe="evaluated.yaml")
    assert_same_logs(tmp_path, reference)
    assert written(tmp_path) == written(reference)


def test_bfloat16_stays_near_float32(finished, tmp_path, on):
    on_gpus(tmp_path, "trainer.precision=bf16-mixed", BEAMS, on=on).results()
    assert_same_logs(tmp_path, finished(BEAMS, recipe="evaluated.yaml"), tolerance=0.05)
    assert 0 < logged(tmp_path, "train/peak_memory_gb")[6] < 0.5


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_a_run_moves_from_gpus_to_the_cpu_and_back(finished, tmp_path, on, variant):
    stopped = on_gpus(tmp_path, *variant, probe("Signal", step=2), on=on).wait()
    assert set(stopped.statuses) == {143}, stopped.output
    stopped = start(tmp_path, *variant, probe("Signal", step=4), recipe="evaluated.yaml").wait()
    assert stopped.statuses == [143], stopped.output
    on_gpus(tmp_path, *variant, on=on).results()
    assert_same_logs(tmp_path, finished(*variant, recipe="evaluated.yaml"))


def test_cached_features_give_the_same_losses(finished, photos, tmp_path, on):
    on_gpus(tmp_path / "run", photos, "data.workers=0", probe("Spy"), on=on).results()
    assert seen(tmp_path / "run", 6)["vit_images"] <= (on != "one")
    assert_same_logs(tmp_path / "run", finished(photos, "data.cache_gigabytes=0", recipe="evaluated.yaml"))


@pytest.mark.parametrize("beams", [1, 3])
def test_one_batch_after_another_replays_graphs_that_equal_the_cpus_steps(tiny, beams):
    nets, decoding = [tiny.build(device) for device in ("cpu", "cuda")], Decoding(max_tokens=12, beams=beams)
    for size in (3, 1, 5):
        examples = [Example(prompt="red " * (1 + number)) for number in range(size)]
        batch = collate(list(map(tiny.processor().encode, examples)))
        expected, found = (
            nets[0].generate(batch, decoding),
            nets[1].generate(batch.map(torch.Tensor.cuda), decoding),
        )
        assert [own.tokens for own in found] == [own.tokens for own in expected]
        assert [sum(own.log_probs) for own in found] == approx(
            [sum(own.log_probs) for own in expected], abs=1e-2
        )


def predict(model, image):
    from palix.predictor import Predictor

    predictor = Predictor(model)
    return predictor.device.type, [found.prediction for found in predictor.ask([image], prompt="red")]


def test_predictions_equal_the_cpus(finished, tmp_path, monkeypatch):
    pictured = "data.train.recital={_target_: palix.datamodules.VQA, prompt: '{question}'}"
    Scenes()[0]["image"].save(image := tmp_path / "scene.png")
    rows = json.dumps([{"image": str(image), "question": "red", "answer": "a red circle"}])
    overrides = (pictured, f"data.train.recital.source={rows}", "trainer.max_steps=60", "optimizer.lr=1e-2")
    model = finished(*overrides, "callbacks.spy=null", recipe="recital.yaml")
    assert Job(partial(predict, model, image)).results() == [("cuda", ["a red circle"])]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert Job(partial(predict, model, image)).results() == [("cpu", ["a red circle"])]
