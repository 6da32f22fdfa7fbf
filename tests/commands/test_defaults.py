"""Ways in which an ordinary recipe or file could give a wrong result without a word."""

import json
from pathlib import Path

import pytest
from PIL import Image

from palix import fit, predict, preview, recipe
from palix.data.mixture import Mixture
from palix.data.shots import Shots
from palix.datamodules import VQA, Captioning, Classification, Detection, EpisodicCaptioning
from palix.errors import BadRow, PalixError
from palix.evaluating import evaluate
from palix.experiment import Experiment
from palix.training.checkpoint import Checkpoint

QUICK = ["model=tiny", "trainer.max_steps=1", "data.global_batch_size=2"]
FILES = ["data.train.demo.source=train.csv", "data.eval.demo.source=eval.csv"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Four classes to train on, of which evaluation has only one."""
    monkeypatch.chdir(tmp_path)
    for number in range(6):
        Image.new("RGB", (40, 40), (40 * number, 0, 0)).save(f"{number}.png")
    header = "image,label,caption\n"
    Path("train.csv").write_text(
        header + "".join(f"{n}.png,{name},{name} it\n" for n, name in enumerate("abcd"))
    )
    Path("eval.csv").write_text(header + "4.png,c,x it\n5.png,c,y it\n")


def answers(lines):
    return [json.loads(line)["prediction"] for line in lines.splitlines()]


def ready(tiny, task):
    task.prepare(tiny.tokenizer, training=True)
    return task


def test_a_split_is_taken_from_a_folder_that_has_them(tiny, data_dir):
    sizes = [ready(tiny, Captioning(data_dir / "flickr8k", split=split)).size for split in ("train", "dev")]
    assert sizes == [3700, 500]
    with pytest.raises(PalixError, match="dev"):
        ready(tiny, VQA(data_dir / "vqa_rad", split="dev", columns={}))


def test_a_split_is_refused_for_a_file_that_has_none(tiny):
    with pytest.raises(PalixError, match="has no splits"):
        ready(tiny, Captioning("train.csv", split="train"))


def test_evaluation_offers_the_classes_and_shots_of_the_training_set(tiny):
    exam = Classification("eval.csv", evaluation="rank", shots=Shots(count=3))
    Mixture(train={"mine": Classification("train.csv")}, eval={"test": exam}).prepare(tiny.processor(), 1)
    [example] = exam.held_out(0)
    assert example.choices == list("abcd")
    assert {shot.id for shot in example.shots} <= {f"{n}.png" for n in range(4)}


def test_a_fine_tuned_model_is_asked_for_its_latest_task_as_it_was_evaluated(capsys):
    fit.main(["finetune/caption.yaml", *QUICK, *FILES, "run_dir=first", "data.eval.demo.decoding.beams=2"])
    assert Checkpoint("first").manifest["uses"]["caption"]["decoding"]["beams"] == 2
    fit.main(["finetune/classification.yaml", *QUICK, *FILES, "run_dir=second", "init_from=first"])
    scored = answers(Path("second/predictions/demo.jsonl").read_text())
    capsys.readouterr()
    predict.main(["second", "4.png", "5.png", "--json"])
    assert answers(capsys.readouterr().out) == scored

    evaluate(
        "second", "finetune/classification.yaml", ["model=tiny", "data.train=null", FILES[1]], out=Path("out")
    )
    assert answers(Path("out/predictions/demo.jsonl").read_text()) == scored


def test_evaluate_uses_and_records_the_recipes_resolution():
    fit.main(["finetune/caption.yaml", *QUICK, *FILES, "run_dir=run"])
    Path("larger.yaml").write_text("extends: run/recipe.yaml\nmodel: {vision: {resolution: 96}}")
    own, larger = (evaluate("run", name)["tasks"]["demo"] for name in ("run", "larger.yaml"))
    assert (own["resolution"], larger["resolution"]) == (48, 96)
    assert own["scores"]["loss"] != larger["scores"]["loss"]


def test_init_from_refuses_another_vit():
    fit.main(["finetune/caption.yaml", *QUICK, "data.eval=null", "run_dir=run"])
    with pytest.raises(PalixError, match=r"differs from this recipe in model\.vision"):
        fit.main(["finetune/caption.yaml", *QUICK, "init_from=run", "model.vision.options.depth=2"])


def test_rising_resolutions_may_not_all_be_below_the_models():
    with pytest.raises(PalixError, match="all below this model's 224"):
        fit.main(["stage2.yaml", "model.vision.resolution=224"])


def test_stage_one_can_end_by_time_alone():
    fit.main(["stage1.yaml", "trainer.max_steps=null", "trainer.max_time=00:00:00:01", "data.eval=null"])
    assert Checkpoint("runs/stage1").step >= 1


def test_evaluation_files_that_are_trained_on_and_a_leftover_demo_are_pointed_out(capsys):
    preview.main(["finetune/caption.yaml", "model=tiny", FILES[0], "data.eval.demo.source=./train.csv"])
    assert "data.eval.demo is not held out: data.train.demo has 4 of its files" in capsys.readouterr().err
    preview.main(["finetune/caption.yaml", "model=tiny", FILES[0]])
    assert "still the demo corpus" in capsys.readouterr().err
    preview.main(["finetune/caption.yaml", "model=tiny", *FILES])
    assert "data.eval" not in capsys.readouterr().err


def test_one_task_with_one_source_is_not_scored_on_its_training_rows():
    Path("task.yaml").write_text("_target_: palix.datamodules.Captioning\nsource: train.csv")
    assert not Experiment.of(recipe.load("task.yaml")).mixture.eval


def test_sized_tasks_share_their_weight_by_size_and_leave_an_added_task_its_own(tiny):
    tasks = {name: Captioning(f"{name}.csv", by_size=True) for name in ("train", "eval")}
    mixture = Mixture(train={**tasks, "added": Captioning("eval.csv", weight=2)})
    mixture.prepare(tiny.processor(), 10)
    assert mixture.shares == pytest.approx({"train": 1 / 3, "eval": 1 / 6, "added": 1 / 2})


@pytest.mark.parametrize(
    ("name", "override", "frozen"),
    [
        ("stage1.yaml", "parts.vision.frozen=null", True),
        ("stage1.yaml", "parts.vision.lr=1e-5", False),
        ("stage1.yaml", "parts.vision={lr: 1e-5, frozen: true}", True),
        ("vit_ocr.yaml", "parts=null", False),
    ],
)
def test_the_vit_trains_only_when_asked_to(name, override, frozen):
    experiment = Experiment.of(recipe.load(name, [override]))
    assert experiment.module(experiment.blueprint()).empty_net().vision.frozen == frozen


def test_cells_that_hold_a_list_or_nothing(tiny):
    Path("a.csv").write_text('image,question,answer\n0.png,q,"[""yes"", ""no""]"\n1.png,q,"[1, 2]"\n')
    task = ready(tiny, VQA("a.csv"))
    assert [task.held_out(row)[0].references for row in (0, 1)] == [["yes", "no"], ["[1, 2]"]]

    Path("b.jsonl").write_text('{"image": "0.png", "caption": NaN}\n')
    with pytest.raises(BadRow, match="caption is empty"):
        ready(tiny, Captioning("b.jsonl")).held_out(0)

    Path("c.csv").write_text("image,caption,episode\n0.png,a,\n1.png,b,\n")
    assert not ready(tiny, EpisodicCaptioning("c.csv")).held_out(0)[0].shots


def test_stray_quotes_do_not_join_the_rows_of_a_tsv(tiny):
    Path("a.tsv").write_text('image\tcaption\n0.png\t"open\n1.png\tplain\n2.png\ta disc of 5"\n')
    with pytest.raises(PalixError, match=r"line 2.*quoted: false"):
        ready(tiny, Captioning("a.tsv"))


@pytest.mark.parametrize(
    ("box", "reason"), [([0.1, 0.1, 0.5, 0.9], "in pixels"), ([20, 20, 5, 5], "not a width")]
)
def test_boxes_in_another_convention_are_refused(tiny, box, reason):
    task = Detection([{"image": "0.png", "boxes": [{"label": "cat", "box": box}]}])
    with pytest.raises(PalixError, match=reason):
        ready(tiny, task).held_out(0)


def test_a_copied_recipe_loads_and_finds_modules_beside_it():
    Path("mine").mkdir()
    Path("mine/beside_it.py").write_text("from palix.datamodules import VQA as Mine")
    text = (
        (recipe.SHIPPED / "finetune/vqa.yaml").read_text().replace("palix.datamodules.VQA", "beside_it.Mine")
    )
    Path("mine/r.yaml").write_text(text)
    assert isinstance(Experiment.of(recipe.load("mine/r.yaml")).mixture.train["demo"], VQA)
