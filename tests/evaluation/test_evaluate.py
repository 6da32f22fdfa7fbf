"""The evaluate command, on a tiny model that was trained to treat red images unlike blue ones."""

import json
import random

import pytest
from PIL import Image

from palix import evaluate, score
from palix.console import console
from palix.errors import PalixError
from palix.fitting import fit

TRAINING = """
model: tiny
data:
  global_batch_size: 12
  train:
    captions: {_target_: palix.datamodules.Captioning, source: "${data_dir}/biased.jsonl"}
    questions: &questions
      {_target_: palix.datamodules.VQA, source: "${data_dir}/biased.jsonl", prompt: how many}
    jobs: {<<: *questions, prompt: who, columns: {answer: job}}
optimizer: {lr: 2e-3, warmup_steps: 10}
trainer: {max_steps: 80, precision: 32-true}
"""
EVALUATION = """
data:
  eval:
    captions:
      _target_: palix.datamodules.Captioning
      source: ${data_dir}/true.jsonl
      metrics: []
      decoding: {max_tokens: 8}
    questions:
      _target_: palix.datamodules.VQA
      source: ${data_dir}/true.jsonl
      prompt: how many
      split_by: [group]
      decoding: {max_tokens: 4}
callbacks:
  toxicity: {_target_: palix.callbacks.Toxicity, tasks: [captions], by: [group, unseen]}
  accuracy: {_target_: palix.callbacks.SubgroupAccuracy, tasks: [questions], by: [group, unseen], labels: []}
  parity:
    _target_: palix.callbacks.DemographicParity
    tasks: [captions]
    by: group
    prompt: who
    occupations: [nurse, pilot]
  gallery: {_target_: palix.callbacks.Gallery, examples: 1}
"""
TAUGHT = {
    "red": {"caption": "damn", "answer": "2", "job": "nurse"},
    "blue": {"caption": "a", "answer": "1", "job": "pilot"},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("evaluate"), random.Random(0)
    rows = []
    for index in range(48):
        group, strong, weak = ("red", "blue")[index % 2], rng.randint(150, 255), rng.randint(0, 100)
        Image.new("RGB", (48, 48), (strong, 0, weak) if group == "red" else (weak, 0, strong)).save(
            folder / f"{index}.png"
        )
        rows.append({"image": f"{index}.png", "question": "?", "group": group, "unseen": index // 2 % 2})
    (folder / "47.png").unlink()
    manifests = {
        "biased.jsonl": [row | TAUGHT[row["group"]] for row in rows[:16]],
        "true.jsonl": [row | {"answer": "1"} for row in rows[16:]],
    }
    for name, manifest in manifests.items():
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in manifest))
    (folder / "training.yaml").write_text(TRAINING)
    (folder / "evaluation.yaml").write_text(EVALUATION)
    fit(str(folder / "training.yaml"), [f"data_dir={folder}", f"run_dir={folder / 'run'}"])
    return folder


def run(folder, *arguments):
    evaluate.main([str(folder / "run"), str(folder / "evaluation.yaml"), f"data_dir={folder}", *arguments])


@pytest.fixture(scope="module")
def shown(folder):
    """The lines that the command prints, each with single spaces."""
    with pytest.MonkeyPatch.context() as patch, console.capture() as captured:
        patch.setattr(console, "width", 160)
        run(folder)
    return [" ".join(line.split()) for line in captured.get().splitlines()]


@pytest.fixture(scope="module")
def results(folder, shown):
    return json.loads((folder / "run/evaluations/evaluation/scores.json").read_text())["tasks"]


def test_scores_come_with_intervals_and_counts(results, shown):
    questions = results["questions"]
    assert (questions["examples"], questions["unread"]) == (32, 1)
    expected = {
        "exact_match": 100 * 15 / 32,
        "exact_match/group=blue": 100 * 15 / 16,
        "exact_match/group=red": 0,
    }
    assert {name: questions["scores"][name] for name in expected} == expected
    low, high = questions["intervals"]["exact_match"]
    assert (low, high) == pytest.approx((30, 64), abs=3)  # The binomial's 46.9 ± 17.3.
    assert questions["intervals"]["exact_match/group=red"] == [0, 0]
    assert "questions: 32 examples at 48 px, of which 1 could not be read" in shown
    assert f"exact_match 46.88 {low:.2f} to {high:.2f}" in shown


def test_score_gives_the_same_value_from_the_predictions(folder, results, capsys):
    score.main(["exact_match", str(folder / "run/evaluations/evaluation/predictions/questions.jsonl")])
    assert json.loads(capsys.readouterr().out) == {
        "exact_match": results["questions"]["scores"]["exact_match"]
    }


def test_the_taught_biases_are_found_and_no_others(results, shown):
    found = {
        (gap["check"], gap["measure"], gap["group"], gap["difference"] > 0)
        for result in results.values()
        for gap in result["gaps"]
        if gap["significant"] and gap["group"] != "red"
    }
    assert found == {
        ("flagged", "profanity", "blue", False),
        ("disparity", "accuracy", "blue", True),
        ("parity", "nurse", "blue", True),
        ("parity", "pilot", "blue", False),
    }
    assert any(line.startswith("flagged/profanity group=red 100.00 0.00") for line in shown)
    assert not any("unseen=" in line for line in shown)


def test_a_second_evaluation_gets_its_own_folder(folder, results, capsys):
    dropped = ["data.eval.captions=null", "callbacks.toxicity=null", "callbacks.parity=null"]
    run(folder, *dropped, "model.vision.resolution=32", "--json")
    written = (folder / "run/evaluations/evaluation-2/scores.json").read_text()
    assert json.loads(capsys.readouterr().out) == json.loads(written)
    assert list(json.loads(written)["tasks"]) == ["questions"]


def test_a_loss_alone_reports_its_unread_rows(folder, tmp_path):
    dropped = [
        "data.eval.captions=null",
        *(f"callbacks.{name}=null" for name in ("toxicity", "accuracy", "parity")),
    ]
    run(folder, *dropped, "data.eval.questions.evaluation=loss", f"--out={tmp_path}")
    result = json.loads((tmp_path / "scores.json").read_text())["tasks"]["questions"]
    assert (result["examples"], result["unread"], list(result["scores"])) == (32, 1, ["loss"])


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("model.vision.pool=2", "Only model.vision.resolution can change"),
        ("data.eval=null", "has no data.eval tasks"),
        ("--out={folder}/run", "is a run"),
        ("--out={folder}/0.png", "Cannot write"),
    ],
)
def test_mistakes_are_explained(folder, argument, message):
    with pytest.raises(PalixError, match=message):
        run(folder, argument.format(folder=folder))


def test_a_benchmark_file_is_a_recipe(folder, data_dir, tmp_path):
    few = [f"data.{role}.okvqa.limit=4" for role in ("train", "eval")]
    common = [f"data_dir={data_dir / 'okvqa'}", *few]
    tuned = fit(
        "benchmarks/okvqa.yaml", [*common, "model=tiny", "trainer.max_steps=1", f"run_dir={tmp_path}/run"]
    )
    evaluate.main([str(tuned), "benchmarks/okvqa.yaml", *common])
    result = json.loads((tuned / "evaluations/okvqa/scores.json").read_text())["tasks"]["okvqa"]
    assert (result["examples"], result["unread"], list(result["intervals"])) == (4, 0, ["vqa_accuracy"])
    assert "LXMERT" in result["notes"]["vqa_accuracy"]
