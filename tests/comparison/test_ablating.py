from pathlib import Path

import pytest
from pytest import approx

from palix import evaluate, metrics
from palix.errors import PalixError
from palix.fit import main
from tests.training.launching import logged, palix
from tests.training.runs import HERE

RECIPE = [str(HERE / "evaluated.yaml"), "trainer.max_steps=3", "seed=0"]
ABLATION = [*RECIPE, "--ablate", "text", "--seeds", "2"]
RUNS = [f"{arm}/seed-{seed}" for seed in (0, 1) for arm in ("whole", "without-text")]


@pytest.fixture(scope="module")
def ablation(tmp_path_factory):
    root = tmp_path_factory.mktemp("ablation")
    main([*ABLATION, f"run_dir={root}", "data.eval.captions.source.seed=${seed}"])
    return root


def test_a_run_of_an_ablation_is_the_run_that_one_would_start_by_hand(ablation, tmp_path):
    main([*RECIPE, f"run_dir={tmp_path}", "seed=1", "data.train.text=null"])
    for column in ("train/loss", "eval/captions/loss"):
        assert logged(ablation / "without-text/seed-1", column) == logged(tmp_path, column)
    assert len({logged(ablation / run)[3] for run in RUNS}) == 4


def test_every_run_is_asked_the_same_and_compared(ablation, compared):
    made = [metrics.read_predictions(ablation / run / "predictions/captions.jsonl") for run in RUNS]
    assert len({tuple((example.id, example.references) for example in each) for each in made}) == 1
    result = compared(ablation)
    assert result["keys"] == {"data.train.text.weight": {"whole": None, "without-text": 0}}
    loss = result["scores"][-1]
    assert loss["values"] == [logged(ablation / run, "eval/captions/loss")[3] for run in RUNS[1::2]]


def test_evaluations_are_compared_like_their_runs(ablation, compared):
    for run in RUNS[:2]:
        evaluate.main([str(ablation / run), str(ablation / run)])
    runs = compared(*(ablation / run for run in RUNS[:2]))
    evaluations = compared(*(ablation / run / "evaluations" for run in RUNS[:2]))
    assert list(evaluations["keys"]) == list(runs["keys"])
    assert [row["mean"] for row in evaluations["scores"]] == approx([row["mean"] for row in runs["scores"]])


def test_two_processes_stop_carry_on_and_train_as_one_does(ablation, tmp_path):
    arguments = [
        *ABLATION,
        f"run_dir={tmp_path}",
        "trainer.strategy=fsdp",
        "callbacks.stop={_target_: tests.comparison.stopping.Stop}",
    ]
    assert palix("fit", *arguments, ranks=2).wait().statuses == [143, 143]
    job = palix("fit", *arguments, ranks=2)
    job.results()
    assert "whole/seed-0 has finished" in job.output
    assert "Resuming from step 2" in job.output
    assert job.output.count("without-text (2 seeds) against whole (2 seeds)") == 1
    for run in RUNS:
        assert logged(tmp_path / run) == approx(logged(ablation / run), abs=1e-4)


def test_a_task_that_is_left_out_still_lends_its_shots(tmp_path):
    main(
        [
            *RECIPE,
            f"run_dir={tmp_path}",
            "data.train.video=null",
            "data.eval.captions.shots.count=1",
            "--ablate=episodes",
        ]
    )
    run = tmp_path / "without-episodes/seed-0"
    assert logged(run, "train/share/text")[3] == 1
    assert len(metrics.read_predictions(run / "predictions/captions.jsonl")) == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ablate", "text,vidoe"], "no task 'vidoe', only on: text, episodes, video"),
        (["--ablate", "text+video+episodes"], "nothing left to train on"),
        (["--seeds", "0"], "from 1 to 100"),
        (["--seeds", "2", "data.eval=null"], "no data.eval task"),
        (
            ["--ablate", "text", "data.train.video=null", "data.train.episodes.max_epochs=0.1"],
            "without-text: With",
        ),
    ],
)
def test_mistakes_show_before_anything_trains(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PalixError, match=message):
        main([*RECIPE, *arguments])
    assert not Path("runs").exists()


def test_a_folder_holds_the_runs_of_one_recipe(ablation):
    with pytest.raises(PalixError, match=r"another recipe \(trainer.max_steps: 3 there, 4 here\)"):
        main([*ABLATION, f"run_dir={ablation}", "data.eval.captions.source.seed=0", "trainer.max_steps=4"])
    with pytest.raises(PalixError, match="not an ablation's"):
        main([*ABLATION, f"run_dir={ablation / RUNS[0]}"])
