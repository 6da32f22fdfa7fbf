"""One spreadsheet is enough, and a trained model need not be named again."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image

from palix import export, fit, recipe
from palix.comparison import compare
from palix.data.mixture import Mixture
from palix.data.shots import Shots
from palix.datamodules import VQA
from palix.errors import PalixError
from palix.evaluating import evaluate
from palix.experiment import Experiment
from palix.training import Blueprint
from palix.training.checkpoint import Checkpoint

SHOP = """extends: finetune/base.yaml
data:
  global_batch_size: 2
  train:
    shop:
      _target_: palix.datamodules.VQA
      source: shop.csv
      columns: {image: File name}
      root: photos
      holdout: 0.3
      decoding: {max_tokens: 2}
trainer: {max_steps: 1}
"""
PHOTOS = {f"{number}.png" for number in range(20)}


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name in PHOTOS:
        Image.new("RGB", (40 + int(Path(name).stem), 40), "red").save(f"photos/{name}")
    rows = [f"{name};{question};no\n" for question in ("Is it?", "Was it?") for name in sorted(PHOTOS)]
    Path("shop.csv").write_text("File name;question;answer\n" + "".join(rows))
    Path("shop.yaml").write_text(SHOP)


def experiment(*overrides, name="shop.yaml"):
    return Experiment.of(recipe.load(name, overrides))


def photos_of(task):
    assert all(row["image"].is_file() for row in task.rows)
    return {row["image"].name for row in task.rows}


def assert_divided(mixture):
    (trained,), (scored,) = (map(photos_of, tasks.values()) for tasks in (mixture.train, mixture.eval))
    assert trained | scored == PHOTOS
    assert not trained & scored
    assert 0 < len(scored) < len(trained)
    return scored


def test_a_holdout_divides_the_photos_the_same_way_for_every_seed():
    assert assert_divided(experiment().mixture) == assert_divided(experiment("seed=5").mixture)


def test_a_saved_recipes_two_sides_cannot_drift_apart():
    Path("saved.yaml").write_text(saved := recipe.dump(recipe.compose("shop.yaml")))
    assert recipe.dump(recipe.compose("saved.yaml")) == saved
    for change in ("data.train.shop.holdout=0.15", "data.eval.shop.source=test.csv"):
        with pytest.raises(PalixError, match="must be the same"):
            experiment(change, name="saved.yaml")


def test_a_holdout_replaces_the_demo_corpus_but_not_a_test_file():
    mine = "data.train.demo={source: shop.csv, columns: {image: File name}, root: photos, holdout: 0.3}"
    assert_divided(experiment(mine, name="finetune/vqa.yaml").mixture)
    with pytest.raises(PalixError, match="another name"):
        experiment("data.eval.shop.source=test.csv")
    assert not experiment("data.eval=null").mixture.eval


def test_a_holdouts_evaluation_has_its_own_settings():
    exam = experiment("data.eval.shop.decoding.beams=3", "data.train.shop.limit=1").mixture.eval["shop"]
    assert (exam.decoding.beams, exam.decoding.max_tokens, exam.limit) == (3, 2, None)


def test_one_task_in_both_roles_takes_no_shots_from_its_holdout(tiny):
    task = VQA("shop.csv", columns={"image": "File name"}, root="photos", holdout=0.3, shots=Shots(count=4))
    mixture = Mixture(train={"shop": task}, eval={"shop": task})
    mixture.prepare(tiny.processor(), 1)
    scored, exam = assert_divided(mixture), mixture.eval["shop"]
    shots = {shot.id.partition("#")[0] for n in range(exam.size) for shot in exam.held_out(n)[0].shots}
    assert shots
    assert shots <= PHOTOS - scored


def test_init_from_brings_its_model_unless_the_recipe_names_another():
    fit.main(["shop.yaml", "model=tiny", "run_dir=first"])
    export.main(["first", "exported"])
    first = Blueprint.from_checkpoint(Checkpoint("first"))
    for overrides in (["init_from=first"], ["init_from=exported", "model=null"]):
        assert experiment(*overrides).blueprint().architecture == first.architecture

    again = ["init_from=exported", "model.vision.resolution=64", "run_dir=second", "optimizer.lr=1e-12"]
    fit.main(["shop.yaml", *again])
    second = Blueprint.from_checkpoint(Checkpoint("second"))
    assert second.architecture.vision.resolution == 64
    torch.testing.assert_close(
        second.build().backbone.state_dict(), first.build().backbone.state_dict(), atol=1e-3, rtol=0
    )

    for named in ("model=small", "model.image_codes=7"):
        assert not experiment("init_from=exported", named).is_fallback
    with pytest.raises(PalixError, match="Add model=null"):
        experiment("init_from=exported", "model=tiny", "model.image_codes=7").blueprint()


@pytest.fixture
def run():
    fit.main(["shop.yaml", "model=tiny", "run_dir=run"])
    return Path("run")


def test_compare_claims_nothing_that_a_recipe_does_not_say(run):
    export.main(["run", "exported"])
    evaluate("exported", "shop.yaml", out=Path("scored"))
    same = compare([run, Path("scored")])
    assert all(key.startswith("evaluation.") for key in same.keys)
    assert all(row.comparable for row in same.differences)

    fit.main(["shop.yaml", "init_from=exported", "run_dir=next"])
    assert "flan-t5" not in str(compare([run, Path("next")]).keys)


def test_losses_of_exports_with_other_tokens_are_not_compared(run):
    fit.main(["shop.yaml", "model=tiny", "model.image_codes=7", "run_dir=other"])
    for name in ("run", "other"):
        export.main([name, f"{name}-model"])
        evaluate(f"{name}-model", "shop.yaml", out=Path(f"{name}-scores"))
    rows = compare([Path("run-scores"), Path("other-scores")]).differences
    assert {row.score for row in rows if not row.comparable} == {"loss"}


def test_evaluate_replaces_only_its_own_scores(run):
    for _ in range(2):
        evaluate(run, "shop.yaml", out=Path("out"))
    Path("out/scores.json").write_text('{"Ada": 9}')
    with pytest.raises(PalixError, match="not an earlier evaluation's"):
        evaluate(run, "shop.yaml", out=Path("out"))
    assert Path("out/scores.json").read_text() == '{"Ada": 9}'


def test_damaged_records_give_a_message_or_are_passed_over(run):
    (run / "metrics.csv").write_text("step,eval/a/text,eval/a/loss,eval/a/cider\n1,x,nan,5\n")
    export.main(["run", "exported"])
    manifest = Checkpoint("exported").manifest
    assert manifest["scores"] == {"a/cider": 5}
    for damage in ({"bases": ["a"]}, {"classes": 5}, {"scores": 5}):
        Path("exported/palix.json").write_text(json.dumps(manifest | damage))
        with pytest.raises(PalixError, match="is damaged"):
            export.main(["exported", "again"])
    for name, text in (("recipe.yaml", "a: ["), ("run.json", "[")):
        (run / name).write_text(text)
        with pytest.raises(PalixError, match=f"{name} is not as palix wrote it"):
            fit.main(["shop.yaml", "model=tiny", "run_dir=run"])
