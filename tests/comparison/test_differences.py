import json
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from palix import metrics
from palix.comparison import noise
from palix.errors import PalixError
from palix.records import Box, Prediction

WORDS = ["red", "blue", "dog", "cat", "runs", "sits", "on", "grass", "sand", "under", "tree", "ball"]


def answers(right, count=100):
    """Of which those whose numbers are in `right` are."""
    return [Prediction(f"{n:03}", "yes" if n in right else "no", ("yes",)) for n in range(count)]


def captions(slips, seed):
    truths, rng = random.Random(0), random.Random(seed)
    for number in range(60):
        truth = truths.choices(WORDS, k=truths.randint(5, 9))
        said = [rng.choice(WORDS) if rng.random() < slips else word for word in truth]
        yield Prediction(f"{number:03}", " ".join(said), (" ".join(truth),))


def detections(slips, seed):
    rng = random.Random(seed)
    for number in range(24):
        truths = [Box(label, (10 * n, 0, 10 * n + 40, 40)) for n, label in enumerate("aab"[number % 2 :])]
        found = [
            Box(b.label, tuple(c + rng.gauss(0, 12 * slips) for c in b.box), rng.random()) for b in truths
        ]
        yield Prediction(f"{number:03}", "", (), tuple(found), tuple(truths))


@pytest.mark.parametrize(
    ("metric", "make", "resamples"),
    [("bleu", captions, 300), ("wer", captions, 300), ("map", detections, 200)],
)
def test_the_interval_is_scipys_paired_bootstrap_of_scoring_afresh(
    write_run, compared, metric, make, resamples
):
    before, after = list(make(0.3, 1)), list(make(0.2, 2))

    def difference(chosen):
        scores = [
            metrics.measure(metric).score([side[i] for i in chosen])[metric] for side in (before, after)
        ]
        return scores[1] - scores[0]

    everything = np.arange(len(before))
    oracle = stats.bootstrap(
        (everything,),
        difference,
        n_resamples=resamples,
        method="percentile",
        vectorized=False,
        random_state=1,
    )
    (row,) = compared(write_run("a", before, metric), write_run("b", after[::-1], metric, lr=1))["scores"]
    assert row["difference"] == approx(difference(everything))
    bounds = row["examples_low"], row["examples_high"]
    assert bounds == approx(oracle.confidence_interval, abs=0.6 * oracle.standard_error)
    assert row["verdict"] == ("better (one seed)" if bounds[0] * bounds[1] > 0 else "within noise")


def test_ciders_interval_is_scipys_over_the_official_scores_of_each_image(write_run, compared):
    official = pytest.importorskip("pycocoevalcap.cider.cider").Cider()
    sides = list(captions(0.3, 1)), list(captions(0.2, 2))
    each = [
        official.compute_score(
            {p.id: list(p.references) for p in side}, {p.id: [p.prediction] for p in side}
        )[1]
        for side in sides
    ]
    oracle = stats.bootstrap((100 * (each[1] - each[0]),), np.mean, method="percentile", random_state=1)
    (row,) = compared(write_run("a", sides[0], "cider"), write_run("b", sides[1], "cider"))["scores"]
    bounds = row["examples_low"], row["examples_high"]
    assert bounds == approx(oracle.confidence_interval, abs=0.3 * oracle.standard_error)


def test_pairing_finds_a_gain_that_separate_intervals_would_hide(write_run, compared):
    before, after = answers(range(50)), answers(range(58))
    assert metrics.intervals(metrics.measure("exact_match"), before)["exact_match"][1] > 58
    (row,) = compared(write_run("a", before), write_run("b", after))["scores"]
    assert (row["difference"], row["verdict"]) == (approx(8), "better (one seed)")


@pytest.mark.parametrize("seed", range(8))
def test_the_interval_over_seeds_is_students(seed):
    rng = np.random.default_rng(seed)
    baseline, other = rng.normal(size=rng.integers(1, 5)), rng.normal(size=rng.integers(2, 5))
    expected = stats.ttest_ind(other, baseline).confidence_interval()
    assert noise.over_seeds(baseline.tolist(), other.tolist()) == approx(expected)


@pytest.mark.parametrize(
    ("baseline", "other", "count", "verdict"),
    [
        ((50, 51, 52), (70, 71, 72), 100, "better"),
        ((50, 51, 52), (30, 31, 32), 100, "worse"),
        ((20, 50, 80), (35, 65, 95), 100, "within seed noise"),
        ((50, 50, 50), (51, 51, 51), 100, "within noise"),
        ((0, 0), (5, 5), 5, "too few examples"),
    ],
)
def test_runs_that_differ_only_in_seed_are_one_arm(write_run, compared, baseline, other, count, verdict):
    runs = [
        write_run(f"{arm}{seed}", answers(range(right), count), seed=seed, lr=arm, trainer={"devices": seed})
        for arm, scores in (("a", baseline), ("b", other))
        for seed, right in enumerate(scores)
    ]
    result = compared(*runs)
    assert result["keys"] == {"lr": {"a0": "a", "b0": "b"}}
    (row,) = result["scores"]
    assert row["values"] == approx([100 * right / count for right in other])
    assert row["std"] == approx(np.std(row["values"], ddof=1))
    assert row["verdict"] == verdict


def test_a_lower_error_rate_is_better(write_run, compared):
    runs = write_run("a", answers(range(50)), "cer"), write_run("b", answers(range(90)), "cer")
    (row,) = compared(*runs)["scores"]
    assert row["difference"] < 0
    assert row["verdict"] == "better (one seed)"


def test_only_examples_with_the_same_id_and_truth_are_compared(write_run, compared):
    before = answers(range(30))
    after = answers(range(30), 60)
    after[50:] = [replace(example, references=("no",)) for example in after[50:]]
    result = compared(write_run("a", before, logged={"loss": 1}), write_run("b", after, logged={"loss": 2}))
    score, loss = result["scores"]
    assert (score["examples"], score["baseline_mean"], score["difference"]) == (50, 60, 0)
    assert (loss["difference"], loss["verdict"]) == (None, "not comparable")
    assert "the 50 examples that all runs share" in result["notes"][0]


def test_an_example_that_one_run_could_not_read_counts_against_it(write_run, compared):
    broken = [Prediction("000", "", error="truncated"), *answers(range(100))[1:]]
    result = compared(write_run("a", answers(range(100))), write_run("b", broken))
    assert (result["scores"][0]["examples"], result["scores"][0]["difference"]) == (100, -1)
    assert result["notes"] == ["t: b could not read 1, which count as wrong."]


def test_evaluations_differ_by_the_recipes_that_they_kept(write_run, compared):
    for beams in (1, 3):
        metrics.write_predictions(f"{beams}/predictions/t.jsonl", answers(range(beams)))
        tasks = {"t": {"examples": 100, "resolution": 48, "scores": {"exact_match": beams}}}
        kept = {"data": {"eval": {"t": {"decoding": {"beams": beams}}}}}
        record = {"format": 1, "model": "export", "recipe": kept, "tasks": tasks}
        Path(f"{beams}/scores.json").write_text(json.dumps(record))
    result = compared("1", "3/scores.json")
    assert result["keys"] == {"data.eval.t.decoding.beams": {"1": 1, "3": 3}}
    assert (result["scores"][0]["difference"], result["notes"]) == (2, [])


def test_what_cannot_be_compared_is_said(write_run, compared):
    others = [replace(example, id=f"x{example.id}") for example in answers(range(90))]
    result = compared(
        write_run("a", answers(range(30))),
        write_run("other_examples", others),
        write_run("other_task", answers(range(30)), task="u"),
        write_run("other_metric", answers(range(30)), "anls"),
        write_run("early", answers(range(10)), finished=False, step=5, seed=1),
    )
    assert [(row["arm"], row["verdict"]) for row in result["scores"]] == [
        ("other_examples", "not comparable"),
        ("early", "worse (one seed)"),
    ]
    for words in (
        "no example is the same",
        "other_task lacks it",
        "no metric in common",
        "early is unfinished",
    ):
        assert words in " ".join(result["notes"])


def test_a_subgroup_has_its_own_interval_and_a_control_has_no_merit(write_run, compared):
    def run(name, right, seed):
        made = [replace(p, details={"kind": "x" if int(p.id) < 40 else "y"}) for p in answers(range(right))]
        logged = {"exact_match/kind=x": 0, "shuffled/exact_match": right + seed, "loss": float("nan")}
        return write_run(f"{name}{seed}", made, logged=logged, seed=seed, lr=name)

    runs = [run(name, right, seed) for name, right in (("a", 10), ("b", 30)) for seed in (0, 1)]
    rows = {row["score"]: row for row in compared(*runs, "--all")["scores"]}
    subgroup = rows["exact_match/kind=x"]
    assert (subgroup["examples"], subgroup["difference"]) == (40, 50)
    assert (subgroup["examples_low"], subgroup["examples_high"]) == approx((35, 65), abs=3)
    assert rows["shuffled/exact_match"]["verdict"] == "higher"
    assert (rows["loss"]["mean"], rows["loss"]["verdict"]) == (None, "not comparable")


def test_a_dropped_task_is_one_key(write_run, compared):
    task = {"_target_": "palix.datamodules.VQA", "source": "a.csv", "weight": 2}
    runs = [
        write_run(name, answers(()), data={"train": {"vqa": value}})
        for name, value in (("a", task), ("b", None), ("c", task | {"weight": 3}))
    ]
    assert compared(*runs)["keys"] == {
        "data.train.vqa": {"a": task["_target_"], "b": None, "c": task["_target_"]},
        "data.train.vqa.weight": {"a": 2, "b": None, "c": 3},
    }


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("recipe.yaml", "- [", "not as palix wrote it"),
        ("metrics.csv", "step;eval/t/x\n1;2\n", "not as palix wrote it"),
        ("metrics.csv", "", "has no scores"),
        ("run.json", json.dumps({"format": 2}), "later palix"),
        ("predictions/t.jsonl", "{", r"t\.jsonl, line 1"),
    ],
)
def test_a_damaged_file_is_named(write_run, compared, file, content, message):
    Path(write_run("a", answers(())), file).write_text(content)
    with pytest.raises(PalixError, match=message):
        compared("a")


def test_comparing_loads_no_torch(write_run):
    runs = [write_run(name, list(detections(0.2, name)), "map") for name in "ab"]
    script = f"import sys, palix.compare; palix.compare.main({runs}); sys.exit('torch' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", script], env={"PYTHONPATH": str(Path(__file__).parents[2])}, check=True
    )
