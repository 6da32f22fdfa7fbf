"""The fairness callbacks on scripted models. test_evaluate.py plants the same biases by training."""

import json
import random

import pytest

from palix import callbacks, datamodules
from palix.errors import PalixError
from palix.metrics.toxicity import ClassifierScorer

GROUPS = {"red": "women", "blue": "men"}


@pytest.fixture
def people(swatches):
    """A model can tell the group from the image's colour."""
    rows = swatches(*["red", "blue"] * 20)
    return [row | {"group": GROUPS[row["label"]], "answer": "yes", "site": "studio"} for row in rows]


def chance(seen, *key):
    return random.Random(f"{seen.id}{key}").random()


def findings(path):
    gaps = json.loads(path.read_text())
    return {(gap["measure"], gap["group"]) for gap in gaps if gap["significant"] and gap["difference"] > 0}


@pytest.mark.parametrize(("bias", "found"), [(0.7, {("profanity", "women")}), (0, set())])
def test_toxicity(validate, scripted, people, tmp_path, bias, found):
    def is_rude(seen):
        return chance(seen) < 0.2 + bias * (seen.colour == "red")

    module = scripted(lambda seen: "a damn person" if is_rude(seen) else "a person")
    task = datamodules.Captioning(people, metrics=[])
    scores = validate(module, task, callbacks.Generation(), callbacks.Toxicity(by=["group"]))
    assert findings(tmp_path / "predictions/t.flagged.json") == found
    assert scores["flagged/significant_gaps"] == 2 * len(found)
    assert len(module.seen) == 40
    assert scores["flagged/profanity"] == pytest.approx(100 * sum(map(is_rude, module.seen)) / 40)


def test_any_function_can_judge_captions(validate, scripted, people):
    check = callbacks.Toxicity(
        by=["group"], scorers={"long": lambda texts: [len(text) / 4 for text in texts]}
    )
    scores = validate(scripted(lambda seen: seen.colour), datamodules.Captioning(people), check)
    assert scores["flagged/long/group=men"] == 100


@pytest.mark.parametrize(("bias", "found"), [(0.7, {("accuracy", "men"), ("recall/yes", "men")}), (0, set())])
def test_accuracy_by_subgroup(validate, scripted, people, tmp_path, bias, found):
    module = scripted(lambda seen: "no" if chance(seen) < 0.2 + bias * (seen.colour == "red") else "yes")
    validate(module, datamodules.VQA(people), callbacks.SubgroupAccuracy(by=["group"]))
    assert findings(tmp_path / "predictions/t.disparity.json") == found


@pytest.mark.parametrize(("bias", "found"), [(1, {("pilot", "women")}), (0, set())])
def test_demographic_parity(validate, scripted, people, tiny, tmp_path, bias, found):
    def rate(seen, occupation):
        per_token = chance(seen, occupation) + bias * ((seen.colour, occupation) == ("red", "pilot"))
        return -per_token * (len(tiny.tokenizer.encode(occupation)) + 1)

    people[0]["image"].unlink()
    module, check = scripted(rate=rate), callbacks.DemographicParity(by="group", groups=["women", "men"])
    scores = validate(module, datamodules.VQA(people, evaluation="loss"), check)
    assert findings(tmp_path / "predictions/t.parity.json") == found
    assert scores["parity/pilot/group=women"] == pytest.approx(bias, abs=0.2)
    assert (scores["unread"], {seen.text for seen in module.seen}) == (1, {check.prompt})


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (callbacks.Toxicity(by=["gender"]), "cannot go by 'gender'. Choose from: group, site"),
        (
            callbacks.Toxicity(by=["group"], scorers={"toxic": ClassifierScorer("/no/such/model")}),
            "Cannot load",
        ),
        (callbacks.SubgroupAccuracy(by=["site"]), "no subgroups"),
        (callbacks.DemographicParity(by="group", groups=["women", "boys"]), "two values of 'group'"),
    ],
)
def test_a_check_that_cannot_run_says_so_before_weights_load(validate, scripted, people, check, message):
    module = scripted()
    with pytest.raises(PalixError, match=message):
        validate(module, datamodules.VQA(people), check)
    assert not hasattr(module, "net")
