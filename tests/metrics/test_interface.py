import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from palix import metrics
from palix.errors import PalixError
from palix.records import Box, Prediction

ANIMALS = ["cat", "dog", "cow", "hen", "fox", "owl", "bee"]
NAMES = [
    name for name in metrics.NAMES if name not in ("wups", "ap_small", "ap_large", "ar_small", "ar_large")
]


def example(number, right):
    """One that suits every metric."""
    truth = f"{ANIMALS[number]} stands in field {number}"
    box = Box("animal", (0, 0, 50, 50))
    details = {
        "answer_scores": {truth: 1.0},
        "data_split": "val_unseen_entity",
        "question_type": "String",
        "negative_labels": [],
        "not_exhaustive_labels": [],
        "rare_labels": ["animal"],
        "parity": number % 2,
    }
    found = box if right else replace(box, box=(60, 60, 99, 99))
    return Prediction(str(number), truth if right else "nothing", (truth,) * 4, (found,), (box,), details)


SEVEN = [example(number, right=number % 3 > 0) for number in range(7)]


@pytest.mark.parametrize("name", NAMES)
def test_batches_and_their_order_change_nothing(name):
    metric = metrics.create(name)
    expected = metric.score(SEVEN)
    assert next(iter(expected)) == name
    for size in (1, 4):
        metric.reset()
        for start in reversed(range(0, 7, size)):
            metric.update(SEVEN[start : start + size])
        assert {key: value.item() for key, value in metric.compute().items()} == pytest.approx(expected)


@pytest.mark.parametrize("name", NAMES)
def test_an_unreadable_example_counts_as_wrong(name):
    metric = metrics.create(name)
    perfect = [example(number, right=True) for number in range(7)]
    unreadable = [replace(perfect[0], error="truncated file"), *perfect[1:]]
    silent = [replace(perfect[0], prediction="", boxes=()), *perfect[1:]]
    assert metric.score(unreadable) == metric.score(silent)
    assert (metric.score(unreadable)[name] < metric.score(perfect)[name]) == metric.higher_is_better


@pytest.mark.parametrize("name", ["cider", "rouge_l", "vqa_accuracy", "anls", "real_accuracy"])
def test_an_example_that_lost_its_references_stays_in_the_denominator(name):
    metric = metrics.create(name)
    lost = Prediction("lost", "", error="no such row")
    assert metric.score([*SEVEN, lost])[name] == pytest.approx(metric.score(SEVEN)[name] * 7 / 8, rel=0.01)


@pytest.mark.parametrize("name", ["cider", "exact_match", "cer", "map", "vqa_accuracy", "oven"])
def test_missing_truth_is_explained(name):
    with pytest.raises(PalixError, match="no predictions"):
        metrics.create(name).score([])
    with pytest.raises(PalixError, match="Example 'a'"):
        metrics.create(name).score([Prediction("a", "cat"), Prediction("b", "dog")])


def test_unknown_name_lists_the_choices():
    with pytest.raises(PalixError, match=r"'cidre'.*cider.*ap50"):
        metrics.create("cidre")


def test_different_examples_may_not_share_an_id():
    metric = metrics.create("exact_match")
    metric.update([SEVEN[0], replace(SEVEN[1], id=SEVEN[0].id)])
    with pytest.raises(PalixError, match="share the id '0'"):
        metric.compute()


RANK = """
import json, sys
import torch.distributed as dist
from palix import metrics

rank, store, path = int(sys.argv[1]), sys.argv[2], sys.argv[3]
dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
seven = metrics.read_predictions(path)
results = []
for shares in ([seven[::2], seven[1::2]], [[], seven], [seven[:4], seven[4:] + seven[:1]]):
    for name in ("cider", "map"):
        metric = metrics.create(name)
        for example in shares[rank]:
            metric.update([example])
        results.append(metric.compute()[name].item())
print(json.dumps(results))
dist.destroy_process_group()
"""


def test_two_ranks_with_uneven_empty_and_padded_shares(tmp_path):
    metrics.write_predictions(tmp_path / "seven.jsonl", SEVEN)
    arguments = [(tmp_path / "store").as_uri(), tmp_path / "seven.jsonl"]
    ranks = [
        subprocess.Popen([sys.executable, "-c", RANK, rank, *arguments], stdout=subprocess.PIPE)
        for rank in "01"
    ]
    try:
        outputs = [rank.communicate(timeout=300)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    expected = [metrics.create(name).score(SEVEN)[name] for name in ("cider", "map")] * 3
    for output in outputs:
        assert json.loads(output.splitlines()[-1]) == pytest.approx(expected)


def test_intervals_agree_with_the_binomial():
    predictions = [Prediction(str(n), "yes" if n < 600 else "no", ("yes",)) for n in range(1000)]
    metric = metrics.create("exact_match")
    margin = 196 * np.sqrt(0.6 * 0.4 / 1000)
    found = metrics.intervals(metric, predictions)
    assert found["exact_match"] == pytest.approx((60 - margin, 60 + margin), abs=0.4)
    assert metrics.intervals(metric, predictions[::-1]) == found


@pytest.mark.parametrize("name", ["cider", "bleu", "wer", "infoseek", "ap50"])
def test_intervals_surround_the_score(name):
    metric = metrics.create(name)
    low, high = metrics.intervals(metric, SEVEN, resamples=100)[name]
    assert low < metric.score(SEVEN)[name] < high


def test_a_metric_of_ones_own_needs_only_a_score():
    class Longest(metrics.CorpusMetric):
        name = "longest"

        def score(self, predictions):
            return {self.name: max(len(example.prediction) for example in predictions)}

    assert metrics.intervals(Longest(), [Prediction("1", "a"), Prediction("2", "abc")]) == {"longest": (1, 3)}


def test_split_scores():
    scores = metrics.split_scores(metrics.create("exact_match"), SEVEN, "parity")
    assert scores == {0: {"exact_match": 50}, 1: {"exact_match": pytest.approx(200 / 3)}}
    with pytest.raises(PalixError, match=r"'partiy'.*parity"):
        metrics.split_scores(metrics.create("exact_match"), SEVEN, "partiy")
