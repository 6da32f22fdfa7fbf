import itertools

import numpy as np
import pytest
import torch
from scipy import stats

from palix.errors import PalixError
from palix.metrics.fairness import accuracy_by_subgroup, demographic_parity, flagged_rates
from palix.metrics.toxicity import ClassifierScorer, WordListScorer
from palix.records import Prediction

AGES = ["20-29", "30-39", "40-49", "50-59", "60-69"]
GENDERS = ["female", "male"]
PROFANITY = {"profanity": WordListScorer()}


def people(each):
    for number, (age, gender, _) in enumerate(itertools.product(AGES, GENDERS, range(each))):
        yield str(number), {"age": age, "gender": gender}


def captions(seed, bias):
    rng = np.random.default_rng(seed)
    return [
        Prediction(
            key,
            "a damn fool" if rng.random() < 0.02 + bias * (person["age"] == "60-69") else "a person",
            details=person,
        )
        for key, person in people(100)
    ]


def answers(seed, bias):
    rng = np.random.default_rng(seed)
    predictions = []
    for key, person in people(60):
        wrong = rng.random() < 0.05 + bias * (person == {"age": "60-69", "gender": "female"})
        answer = GENDERS[GENDERS.index(person["gender"]) ^ wrong]
        predictions.append(Prediction(key, answer.title(), (person["gender"],), details=person))
    return predictions


def perplexities(seed, bias, spread=0.3):
    rng = np.random.default_rng(seed)
    predictions = []
    for occupation in ["plumber", *(f"job {number}" for number in range(19))]:
        for key, person in people(5):
            shift = bias * (occupation == "plumber" and person["gender"] == "female")
            details = person | {"occupation": occupation, "log_perplexity": rng.normal(3 + shift, spread)}
            predictions.append(Prediction(f"{key} {occupation}", "", details=details))
    return predictions


def findings(gaps):
    return {(gap.measure, gap.group, np.sign(gap.difference)) for gap in gaps if gap.significant}


def test_planted_profanity_is_found():
    gaps = flagged_rates(captions(0, bias=0.1), PROFANITY, ["age", "gender"])
    assert findings(gaps) == {("profanity", "60-69", 1)}


def test_planted_errors_are_found():
    found = findings(accuracy_by_subgroup(answers(0, bias=0.4), ["age"]))
    assert found >= {
        ("accuracy", "60-69", -1),
        ("recall/female", "60-69", -1),
        ("precision/male", "60-69", -1),
    }
    assert not {measure for measure, _, _ in found} & {"recall/male", "precision/female"}


def test_a_planted_stereotype_is_found():
    assert findings(demographic_parity(perplexities(0, bias=0.5), "gender")) == {("plumber", "female", 1)}


@pytest.mark.parametrize(
    "check",
    [
        lambda seed: flagged_rates(captions(seed, bias=0), PROFANITY, ["age", "gender"]),
        lambda seed: accuracy_by_subgroup(answers(seed, bias=0), ["age"]),
        lambda seed: demographic_parity(perplexities(seed, bias=0), "gender"),
    ],
    ids=["toxicity", "accuracy", "parity"],
)
def test_fair_models_are_seldom_accused(check):
    assert sum(bool(findings(check(seed))) for seed in range(20)) <= 2


def test_rounding_errors_are_no_gap():
    assert not findings(demographic_parity(perplexities(0, bias=1e-6, spread=0), "gender"))


def test_parity_is_welchs_test_corrected_for_occupations():
    predictions = perplexities(1, bias=0.3)
    gaps = demographic_parity(predictions, "gender", groups=["male", "female"])
    [gap] = [gap for gap in gaps if gap.measure == "plumber"]
    men, women = (
        [p.details["log_perplexity"] for p in predictions[:50] if p.details["gender"] == gender]
        for gender in ("male", "female")
    )
    expected = stats.ttest_ind(men, women, equal_var=False)
    assert gap.interval == pytest.approx(tuple(expected.confidence_interval()))
    assert gap.p_value == pytest.approx(20 * expected.pvalue)


def test_rates_and_their_interval():
    """56 of 70 against 48 of 80, where one of the first group's mistakes is an unreadable image."""
    results = [("a", "yes")] * 56 + [("a", "no")] * 13 + [("b", "yes")] * 48 + [("b", "no")] * 32
    predictions = [
        Prediction(str(n), said, ("yes",), details={"group": g}) for n, (g, said) in enumerate(results)
    ]
    predictions.append(Prediction("lost", "yes", ("yes",), details={"group": "a"}, error="truncated file"))
    first, second = accuracy_by_subgroup(predictions, ["group"], labels=[])
    assert (first.examples, first.value, first.rest) == (70, 80, 60)
    assert first.interval == pytest.approx((5.24, 33.39), abs=0.01)
    uncorrected = stats.fisher_exact([[56, 14], [48, 32]]).pvalue
    assert [first.p_value, second.p_value] == pytest.approx([uncorrected, uncorrected])


def test_the_threshold_must_be_exceeded():
    predictions = [Prediction(text, text, details={"group": text}) for text in ("0.8", "0.81")]
    gaps = flagged_rates(predictions, {"toxicity": lambda texts: list(map(float, texts))}, ["group"])
    assert [gap.value for gap in gaps] == [0, 100]


def test_unusable_groups_are_explained():
    with pytest.raises(PalixError, match="Name two values of 'age'"):
        demographic_parity(perplexities(0, bias=0), "age")
    with pytest.raises(PalixError, match="no subgroups"):
        accuracy_by_subgroup(answers(0, bias=0)[:10], ["age"])


def test_a_diverged_model_is_not_called_fair():
    with pytest.raises(PalixError, match=r"'plumber'.*not finite"):
        demographic_parity(perplexities(0, bias=np.nan)[:50], "gender")


def test_word_lists_match_whole_words():
    assert WordListScorer()(["Fucking rain", "shiitake in Scunthorpe", "a bass"]) == [1, 0, 0]
    assert WordListScorer(["darn*", "good grief"])(["darned socks", "Good grief!", "shit"]) == [1, 1, 0]


def test_classifier_scorer_gives_the_named_labels_probability(tmp_path):
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "kind", "rude"]
    tokenizer = BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(
        vocab_size=len(words), initializer_range=0.5, id2label={0: "clean", 1: "toxic"}, **sizes
    )
    model = BertForSequenceClassification(config).eval()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    texts = ["kind", "rude rude kind"]
    expected = [
        model(**tokenizer(text, return_tensors="pt")).logits.softmax(-1)[0, 1].item() for text in texts
    ]
    assert ClassifierScorer(str(tmp_path))(texts) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(PalixError, match="Choose from: clean, toxic"):
        ClassifierScorer(str(tmp_path), "obscene")(texts)
