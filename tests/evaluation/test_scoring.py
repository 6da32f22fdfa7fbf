"""Generation, LabelScoring and Detection, under a plain Trainer."""

import json
import math
import sys
from itertools import chain

import pytest
from PIL import ExifTags, Image

from palix import callbacks, datamodules, metrics
from palix.data.mixture import Mixture
from palix.data.sources import CocoInstances
from palix.errors import PalixError
from palix.metrics import lexicon
from palix.records import Box, Decoding, Token
from palix.training import PaLIXModule

LEFT = (0, 0, 50, 50)
LEFT_BINS, RIGHT_BINS = (0, 0, 999, 500), (0, 500, 999, 999)


def name_the_colour(seen):
    return seen.colour


def favour_the_colour(seen, target):
    return float(target == seen.colour) - 2


def test_a_task_alone_is_scored_and_its_predictions_kept(plain_trainer, scripted, swatches, tmp_path):
    trainer = plain_trainer(callbacks=[callbacks.Generation()])
    task = datamodules.VQA(swatches("red", "green", "red", "blue"))
    trainer.validate(scripted(lambda seen: "red"), task, verbose=False)
    assert trainer.callback_metrics["eval/vqa/exact_match"] == 50
    kept = metrics.read_predictions(tmp_path / "predictions/vqa.jsonl")
    assert [(each.id, each.prediction, each.references) for each in kept[:2]] == [
        ("0", "red", ("red",)),
        ("1", "red", ("green",)),
    ]


def test_the_batch_size_changes_nothing(plain_trainer, tiny, swatches):
    rows, module, results = swatches(*["red", "green", "blue"] * 2, "red"), PaLIXModule(tiny), []
    for size in (1, 4):
        tasks = {
            "caption": datamodules.Captioning(rows, decoding=Decoding(max_tokens=4)),
            "rank": datamodules.Classification(rows, evaluation="rank"),
        }
        evaluation = callbacks.Evaluation()
        plain_trainer(callbacks=[evaluation]).validate(
            module, Mixture(eval=tasks, eval_batch_size=size), verbose=False
        )
        results.append(evaluation.predictions)
    assert results[0] == results[1]
    assert [len(made) for made in results[0].values()] == [7, 7]


def test_label_scoring_takes_the_likeliest_label(validate, scripted, swatches):
    task = datamodules.Classification(swatches("red", "green", "blue"), evaluation="rank")
    assert validate(scripted(rate=favour_the_colour), task, callbacks.LabelScoring())["top1"] == 100
    assert "top1" not in validate(scripted(), task, callbacks.Generation(), callbacks.Detection())


def test_split_by_scores_each_value_and_their_mean(validate, scripted, swatches):
    kinds = ["warm", "cold", "cold", "cold", None]
    rows = [
        row | {"kind": kind}
        for row, kind in zip(swatches("red", "blue", "green", "red", "red"), kinds, strict=True)
    ]
    scores = validate(
        scripted(lambda seen: "red"), datamodules.VQA(rows, split_by=["kind"]), callbacks.Generation()
    )
    del scores["loss"]
    assert scores == pytest.approx(
        {
            "exact_match": 60,
            "exact_match/kind=warm": 100,
            "exact_match/kind=cold": 100 / 3,
            "exact_match/kind=None": 100,
            "exact_match/mean_by_kind": 700 / 9,
        }
    )


def test_a_group_too_small_for_cider_gives_no_score_and_no_mean(validate, scripted, swatches):
    rows = [
        row | {"lang": lang}
        for row, lang in zip(swatches("red", "blue", "red"), ["en", "en", "de"], strict=True)
    ]
    task = datamodules.Captioning(rows, metrics=["cider"], split_by=["lang"])
    scores = validate(scripted(lambda seen: f"a {seen.colour} card"), task, callbacks.Generation())
    assert set(scores) == {"loss", "cider", "cider/lang=en"}


@pytest.mark.parametrize("evaluation", ["generate", "rank"])
def test_unreadable_examples_are_wrong_and_reported(
    validate, scripted, swatches, tmp_path, caplog, evaluation
):
    rows = [row | {"kind": "a"} for row in swatches("red", "green", "blue", "red", "green")]
    rows[0]["image"].unlink()
    rows[1]["image"].write_bytes(b"not an image")
    rows[2]["label"] = " "
    task = datamodules.Classification(rows, evaluation=evaluation, split_by=["kind"])
    scores = validate(scripted(name_the_colour, favour_the_colour), task, callbacks.Evaluation())
    assert (scores["top1"], scores["top1/kind=a"], scores["unread"]) == (40, 40, 3)
    assert "3 of 5 examples could not be read" in caplog.text
    kept = metrics.read_predictions(tmp_path / "predictions/t.jsonl")
    assert [bool(each.error) for each in kept] == [True, True, True, False, False]
    assert "0-red.png" in kept[0].error


@pytest.mark.parametrize("damage", ["missing", "truncated", "sideways", "missing and stored"])
def test_the_boxes_of_an_unreadable_image_are_missed(validate, scripted, written_box, tmp_path, damage):
    for name in ("0.jpg", "1.jpg"):
        Image.effect_noise((100, 50), 50).save(tmp_path / name)
    bad = tmp_path / "0.jpg"
    if damage == "sideways":
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        Image.new("RGB", (100, 50)).save(bad, exif=exif)
    elif damage == "truncated":
        bad.write_bytes(bad.read_bytes()[:1000])
    else:
        bad.unlink()
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 100, "height": 50} for n in range(2)],
        "annotations": [{"id": n, "image_id": n, "category_id": 1, "bbox": LEFT} for n in range(2)],
        "categories": [{"id": 1, "name": "red"}],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(document))
    source = CocoInstances(tmp_path / "boxes.json", boxes_on="stored" if "stored" in damage else "upright")
    module = scripted(lambda seen: written_box("red", *LEFT_BINS))
    scores = validate(module, datamodules.Detection(source), callbacks.Detection())
    assert (scores["ar100"], scores["unread"]) == (50, 1)
    assert scores["map"] == pytest.approx(100 * 51 / 101)


def test_untidy_detections_give_a_whole_set_map_and_a_failure_rate(validate, scripted, swatches, written_box):
    def box(bins, probability, label="red"):
        return written_box(label, *bins, log_prob=math.log(probability))

    written = {
        "0": [],
        "1": box(LEFT_BINS[:3], 0.9),
        "2": box(LEFT_BINS, 0.8) * 2,
        "3": box(LEFT_BINS, 0.9, "yellow") + box(LEFT_BINS, 0.6),
        "4": [*box(RIGHT_BINS, 0.7), ([Token("location", 5)] * 4 + [Token("noise")], 0.0)],
    }
    rows = [row | {"boxes": [Box("red", LEFT)]} for row in swatches(*["red"] * 5)]
    detection = callbacks.Detection()
    scores = validate(scripted(lambda seen: written[seen.id]), datamodules.Detection(rows), detection)

    confidences = [[box.score for box in each.boxes] for each in detection.predictions["t"]]
    assert confidences == [[], [], *([pytest.approx(score)] for score in (0.8, 0.6, 0.7))]
    # By confidence the boxes are right, wrong, right: precision is 1 up to recall 0.2, and 2/3 up to 0.4.
    assert scores["map"] == pytest.approx(100 * (21 + 20 * 2 / 3) / 101)
    assert scores["parse_failures"] == 40


@pytest.mark.parametrize(("wrong_boxes", "recall"), [(299, 100), (300, 0)])
def test_lvis_judges_an_images_best_300_boxes(validate, scripted, swatches, written_box, wrong_boxes, recall):
    specks = [written_box("blue", 0, 3 * n, 3, 3 * n + 3, log_prob=-1) for n in range(wrong_boxes)]
    written = {"detect blue": list(chain(*specks)), "detect red": written_box("red", *LEFT_BINS, log_prob=-2)}
    row = swatches("red")[0] | {
        "boxes": [Box("red", LEFT)],
        "negative_labels": ["blue"],
        "not_exhaustive_labels": [],
    }
    task = datamodules.Detection([row], labels=["red", "blue"], max_labels=1, metrics=["lvis_ap"])
    assert validate(scripted(lambda seen: written[seen.text]), task, callbacks.Detection())["ar300"] == recall


def test_a_cut_prompt_is_reported(plain_trainer, scripted, swatches, caplog):
    task = datamodules.VQA([row | {"ocr": ["word"] * 100} for row in swatches("red", "blue")], with_ocr=True)
    trainer = plain_trainer(callbacks=[callbacks.Generation()])
    trainer.validate(
        scripted(name_the_colour), Mixture(eval={"t": task}, max_prompt_tokens=60), verbose=False
    )
    assert "t: prompt cut, 2 times" in caplog.text


def test_a_test_split_gives_a_submission_and_no_score(validate, scripted, swatches, tmp_path):
    rows = [
        {"image": row["image"], "question": "Which?", "question_id": n}
        for n, row in enumerate(swatches("red", "blue"))
    ]
    rows[1]["image"].unlink()
    task = datamodules.VQA({"test": rows}, split="test", submission="docvqa")
    assert validate(scripted(name_the_colour), task, callbacks.Generation()) == {"unread": 1}
    submitted = json.loads((tmp_path / "predictions/t.submission.json").read_text())
    assert submitted == [{"questionId": 0, "answer": "red"}, {"questionId": 1, "answer": ""}]


@pytest.fixture
def refusal(plain_trainer, tiny, swatches):
    """The message with which a run that evaluates this task stops, before it has loaded any weights."""

    def fit(task):
        module, trainer = PaLIXModule(tiny), plain_trainer(max_steps=1, callbacks=[callbacks.Evaluation()])
        with pytest.raises(PalixError, match=r"data\.eval\.t: ") as raised:
            trainer.fit(module, Mixture(train={"t": datamodules.VQA(swatches("red"))}, eval={"t": task}))
        assert not hasattr(module, "net")
        return str(raised.value)

    return fit


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["cidr"]}, "no metric named 'cidr'"),
        ({"metrics": ["infoseek"]}, "needs 'data_split'"),
        ({"metrics": ["map"]}, "no reference_boxes"),
        ({"metrics": ["cider"], "limit": 1}, "at least two images"),
        ({"split_by": ["tags"]}, "several values"),
        ({"evaluation": "rank"}, "no choices to rank"),
        ({"submission": "vqa2"}, "no submission format 'vqa2'"),
        ({"submission": "vqa"}, "needs 'question_id'"),
    ],
)
def test_what_cannot_be_scored_stops_a_run_before_it_trains(refusal, swatches, options, message):
    rows = [row | {"tags": ["a", "b"]} for row in swatches("red", "blue")]
    assert message in refusal(datamodules.VQA(rows, **options))


def test_missing_wordnet_stops_a_run_before_it_trains(refusal, swatches, monkeypatch):
    monkeypatch.setitem(sys.modules, "nltk", None)
    lexicon._nltk.cache_clear()
    lexicon.lemmas.cache_clear()
    assert "nltk.downloader" in refusal(
        datamodules.VQA([swatches("red")[0] | {"type": "CW"}], metrics=["wups"])
    )


def test_a_score_needs_its_objects_somewhere_in_the_set(refusal, validate, scripted, swatches):
    rows = [row | {"boxes": []} for row in swatches(*["red"] * 6)]
    rows[-1]["boxes"] = [Box("red", LEFT)]
    assert "give no ap_small" in refusal(datamodules.Detection(rows, metrics=["ap_small"]))
    task = datamodules.Detection(rows, metrics=["ap_medium"])
    assert validate(scripted(lambda seen: ""), task, callbacks.Detection())["ap_medium"] == 0


def test_a_callback_names_only_tasks_that_it_suits(validate, scripted, swatches):
    with pytest.raises(PalixError, match="Detection cannot take the task 't'"):
        validate(scripted(), datamodules.VQA(swatches("red")), callbacks.Detection(tasks=["t"]))
