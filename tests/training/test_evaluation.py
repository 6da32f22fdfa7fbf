"""A sharded model answers as a whole one does."""

import json

import pytest
import torch
from pytest import approx

from palix.predictor import Predictor
from palix.training.checkpoint import Checkpoint
from tests.training.launching import logged, palix
from tests.training.probes import seen
from tests.training.runs import HERE, probe, saved

SEVEN = [{"question": "red" if row % 2 else "a", "words": 199 if row % 2 else 1} for row in range(7)]
"""Of two ranks, the first draws only short answers and the second only long ones."""


def predictions(folder, task):
    return [json.loads(line) for line in (folder / "predictions" / f"{task}.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def evaluate(finished, tmp_path_factory):
    model = finished("trainer.max_steps=50", "optimizer.lr=1e-2", "callbacks.spy=null", recipe="recital.yaml")

    def run(*overrides, ranks=1):
        out = tmp_path_factory.mktemp("evaluation")
        task = json.dumps({"_target_": "tests.training.probes.Recite", "source": SEVEN})
        arguments = (model, HERE / "recital.yaml", f"data.eval.seven={task}", *overrides, "--out", out)
        palix("evaluate", *arguments, ranks=ranks).results()
        return predictions(out, "seven"), json.loads((out / "scores.json").read_text())["tasks"]["seven"]

    return run


@pytest.fixture(scope="module")
def alone(evaluate):
    return evaluate()


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize(("ranks", "strategy"), [(1, "auto"), (2, "ddp"), (2, "fsdp"), (3, "fsdp")])
def test_seven_examples_give_seven_predictions_and_one_score(evaluate, alone, ranks, strategy, batch_size):
    made, result = evaluate(f"trainer.strategy={strategy}", f"data.eval_batch_size={batch_size}", ranks=ranks)
    assert [len(row["prediction"].split()) for row in made] == [1, 40, 1, 40, 1, 40, 1]
    assert made == alone[0]
    assert result["examples"] == 7
    assert result["scores"] == approx(alone[1]["scores"], abs=1e-5)


def test_every_kind_of_evaluation_runs_sharded_during_training(finished):
    scenes = "source: {_target_: palix.data.demo.Scenes, split: eval, size: 4}"
    overrides = (
        "data.eval.captions.decoding.beams=2",
        f"data.eval.ranked={{_target_: palix.datamodules.MultipleChoice, evaluation: rank, {scenes}}}",
        f"data.eval.boxes={{_target_: palix.datamodules.Detection, decoding: {{max_tokens: 6}}, {scenes}}}",
        "data.eval_batch_size=1",
        "callbacks.control={_target_: palix.callbacks.ShuffledImages, tasks: [ranked]}",
        "callbacks.gallery={_target_: palix.callbacks.Gallery, examples: 1, tasks: [captions]}",
        "callbacks.best={_target_: palix.callbacks.KeepBest, monitor: eval/captions/loss}",
    )
    whole, sharded = (finished(*overrides, recipe="evaluated.yaml", on=on) for on in ("one", "fsdp3"))
    assert logged(sharded) == approx(logged(finished()), abs=1e-4)
    for task in ("captions", "ranked", "boxes"):
        losses = [logged(run, f"eval/{task}/loss") for run in (whole, sharded)]
        assert list(losses[0]) == [3, 6]
        assert losses[1] == approx(losses[0], abs=1e-4)
        texts = [[row["prediction"] for row in predictions(run, task)] for run in (whole, sharded)]
        assert texts[0] == texts[1]
    assert saved(sharded) == ["best-00000006", "step-00000006"]


@pytest.mark.parametrize("on", ["ddp", "fsdp"])
def test_lora_trained_on_two_ranks_loads_in_another_process(finished, on):
    lora = ("lora.rank=3", "optimizer.lr=2e-2")
    run = finished(*lora, probe("Scores"), on=on)
    assert logged(run) == approx(logged(finished(*lora)), abs=1e-4)
    assert Checkpoint(run).tensor("backbone.decoder.blocks.0.cross_kv.lora_B").abs().max() > 0.01

    batch, live = seen(run, "scores")
    torch.testing.assert_close(Predictor(run).net.cpu().score(batch), live, atol=1e-4, rtol=1e-5)
