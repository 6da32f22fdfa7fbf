import csv
import json
import random
import sys

import pytest

from palix import metrics
from palix.errors import PalixError
from palix.metrics import lexicon
from palix.metrics.vqa import normalise
from palix.metrics.wups import STOP_WORDS
from palix.records import Prediction


def score(name, prediction, references, **details):
    return metrics.create(name).score([Prediction("1", prediction, tuple(references), details=details)])[name]


@pytest.mark.parametrize(
    ("name", "prediction", "references", "expected"),
    [
        *(
            ("vqa_accuracy", "red", ["red"] * n + ["blue"] * (10 - n), value)
            for n, value in enumerate([0, 30, 60, 90, 100, 100])
        ),
        ("vqa_accuracy", "Yes.", ["yes"] * 10, 0),
        ("vqa_accuracy", " yes\n", ["yes"] * 10, 100),
        ("vqa_accuracy", "Yes.", ["yes"] * 9 + ["no"], 100),
        ("vqa_accuracy", "two", ["2"] * 10, 0),
        ("textvqa_accuracy", "Yes.", ["yes"] * 10, 100),
        ("textvqa_accuracy", "Joe's, 1,000?", ["joe 's 1000"] * 10, 100),
        ("anls", "Hellp", ["hello", "help me"], 80),
        ("anls", "abxy", ["abcd"], 0),
        ("anls", "abcxy", ["abcde"], 60),
        ("anls", "", [""], 100),
        ("anls", "a", [""], 0),
        ("relaxed_accuracy", "105", ["100"], 100),
        ("relaxed_accuracy", "105.1", ["100"], 0),
        ("relaxed_accuracy", "-96", ["-100"], 100),
        ("relaxed_accuracy", "2019", ["2020"], 100),
        ("relaxed_accuracy", "50%", ["50"], 0),
        ("relaxed_accuracy", "50%", ["0.5"], 100),
        ("relaxed_accuracy", "0.0", ["0"], 0),
        ("relaxed_accuracy", "1,000", ["1000"], 0),
        ("relaxed_accuracy", "YES", ["Yes"], 100),
        ("exact_match", " Paris ", ["london", "paris"], 100),
        ("exact_match", "paris.", ["paris"], 0),
        ("counting_accuracy", "Twelve", ["12"], 100),
        ("counting_accuracy", "none", ["0"], 100),
        ("counting_accuracy", "twelve", ["2"], 0),
        ("top1", "Tabby cat", ["tabby cat"], 100),
        ("top1", "tabby", ["tabby cat"], 0),
        ("cer", "kitten", ["sitting"], 300 / 7),
        ("wer", "a big  red dog", ["a cat", "a red dog"], 100 / 3),
    ],
)
def test_one_answer(name, prediction, references, expected):
    assert score(name, prediction, references) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The two dogs.", "2 dogs"),
        ("eleven", "eleven"),
        ("black/white", "black white"),
        ("t-shirt - red", "tshirt red"),
        ("1,000 t-shirts", "1000 tshirts"),
        ("3.5 in.", "3.5 in"),
        ("10:30", "10:30"),
        ("dont shouldnt've im", "don't shouldn't've im"),
    ],
)
def test_vqa_normalisation(answer, expected):
    assert normalise(answer) == expected


@pytest.mark.parametrize(("prediction", "expected"), [("Russian.", 100), ("greek", 60), ("dutch", 0)])
def test_vqa_accuracy_from_listed_credits(prediction, expected):
    assert score("vqa_accuracy", prediction, [], answer_scores={"russian": 1, "greek": 0.6}) == expected


def test_real_accuracy_leaves_out_images_without_labels():
    predictions = [
        Prediction("1", "cat", ("dog", "cat")),
        Prediction("2", "cat", ("dog",)),
        Prediction("3", "cat"),
    ]
    real = metrics.create("real_accuracy")
    assert real.score(predictions) == {"real_accuracy": 50}
    assert metrics.intervals(real, predictions) == {"real_accuracy": (0, 100)}
    assert real.describe(predictions).endswith(": 1")


@pytest.mark.parametrize("name", ["cer", "wer"])
def test_error_rates_equal_jiwers(name):
    jiwer = pytest.importorskip("jiwer")
    rng = random.Random(0)
    lines = [
        " ".join(rng.choices(["total", "Total", "9.50", "tax", "税"], k=rng.randrange(1, 9)))
        for _ in range(80)
    ]
    answers, truths = lines[:40], lines[40:]
    predictions = [Prediction(str(n), answers[n], (truths[n],)) for n in range(40)]
    metric = metrics.create(name)
    assert metric.score(predictions)[name] == pytest.approx(100 * getattr(jiwer, name)(truths, answers))
    assert metric.higher_is_better is False


def with_accuracy(data_split, right, examples=10_000):
    details = {"data_split": data_split, "question_type": "String", "answer_eval": ["The Eiffel Tower"]}
    return [
        Prediction(
            f"{data_split}{n}",
            "eiffel tower!" if n < right else "big ben",
            ("Eiffel Tower",),
            details=details,
        )
        for n in range(examples)
    ]


def test_oven_gives_the_official_scorers_worked_example():
    right = {
        "query_val_seen": 2463,
        "query_val_unseen": 1768,
        "entity_val_seen": 855,
        "entity_val_unseen": 340,
    }
    predictions = [example for split, count in right.items() for example in with_accuracy(split, count)]
    assert round(metrics.create("oven").score(predictions)["oven"], 2) == 7.87


def test_oven_prefers_linked_entities_to_names():
    assert (
        score("oven", "Paris", ["Paris"], data_split="human_seen", entity_id="Q90", pred_entity_id="Q1") == 0
    )
    assert (
        score("oven", "Lutetia", ["Paris"], data_split="human_seen", entity_id="Q90", pred_entity_id="Q90")
        == 100
    )


def test_infoseek_is_the_harmonic_mean_of_its_splits():
    predictions = with_accuracy("val_unseen_question", 6, 10) + with_accuracy("val_unseen_entity", 4, 20)
    expected = {"infoseek": 30, "unseen_question": 60, "unseen_entity": 20}
    assert metrics.create("infoseek").score(predictions) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("prediction", "right"),
    [
        ("1,100 metres", True),
        ("1101", False),
        ("1e3", True),
        ("-1000", False),
        ("950-1050", True),
        ("900 to 1300", True),
        ("900 to 1301", False),
        ("1000 or 5", True),
        ("tall", False),
    ],
)
def test_infoseek_numbers(prediction, right):
    details = {"question_type": "Numerical", "answer_eval": [{"wikidata": 1000, "range": [900, 1100]}]}
    assert score("infoseek", prediction, [], data_split="val_unseen_entity", **details) == 100 * right


def test_wups_gives_near_words_credit_except_in_counts(wordnet):
    assert score("wups", "the dogs", ["cat"], type="CW") == pytest.approx(600 / 7)
    assert score("wups", "the dogs", ["cat", "a dog"], type="CW") == 100
    assert score("wups", "two", ["three"], type="DC") == 0


def test_published_wups(data_dir, wordnet):
    folder = data_dir / "scorer_next_oe"
    answers = json.loads((folder / "HGA-same-att-qns23ans7-val.json").read_text())
    predictions = [
        Prediction(str(n), answers[row["video"]][row["qid"]], (row["answer"],), details={"type": row["type"]})
        for n, row in enumerate(csv.DictReader((folder / "val.csv").read_text().splitlines()))
    ]
    assert set((folder / "stopwords.txt").read_text().split()) == STOP_WORDS
    published = json.loads((folder / "expected.json").read_text())["WUPS"]
    assert round(metrics.create("wups").score(predictions)["wups"], 2) == published


def test_wups_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "nltk", None)
    lexicon._nltk.cache_clear()
    with pytest.raises(PalixError, match="pip install nltk"):
        score("wups", "words that no other test has cached", ["cat"], type="CW")
