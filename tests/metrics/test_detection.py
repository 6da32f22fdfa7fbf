import json
import random
import re
import sys
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from palix import metrics
from palix.errors import PalixError
from palix.records import Box, Prediction

CAT = Box("cat", (10, 10, 60, 60))
ELSEWHERE = (100, 100, 150, 150)


def as_predictions(truth, detections):
    def boxes(records, image):
        for record in records:
            if record["image_id"] == image["id"]:
                x, y, width, height = record["bbox"]
                extras = record.get("score", 1.0), bool(record.get("iscrowd")), record.get("area")
                yield Box(str(record["category_id"]), (x, y, x + width, y + height), *extras)

    rare = [str(category["id"]) for category in truth["categories"] if category.get("frequency") == "r"]
    return [
        Prediction(
            str(image["id"]),
            "",
            boxes=tuple(boxes(detections, image)),
            reference_boxes=tuple(boxes(truth["annotations"], image)),
            details={
                "negative_labels": list(map(str, image.get("neg_category_ids", []))),
                "not_exhaustive_labels": list(map(str, image.get("not_exhaustive_category_ids", []))),
                "rare_labels": rare,
            },
        )
        for image in sorted(truth["images"], key=lambda image: image["id"])
    ]


def seeded_detections(truth, seed, strays):
    """Jittered copies of the objects, and boxes of any label anywhere."""
    rng = random.Random(seed)
    near = [
        (
            record["image_id"],
            record["category_id"],
            [v + rng.gauss(0, 0.05) * min(record["bbox"][2:]) for v in record["bbox"]],
        )
        for record in truth["annotations"]
        for _ in range(rng.randrange(4))
    ]
    stray = [
        (image["id"], rng.choice(truth["categories"])["id"], [rng.uniform(1, 200) for _ in range(4)])
        for image in truth["images"]
        for _ in range(strays)
    ]
    return [
        {"image_id": image, "category_id": label, "bbox": box, "score": round(rng.random(), 2)}
        for image, label, box in near + stray
    ]


def average_precision(*boxes, **fields):
    return metrics.create("map").score([Prediction("1", "", boxes=boxes, reference_boxes=(CAT,), **fields)])


@pytest.fixture(scope="module")
def published_run(data_dir):
    folder = data_dir / "scorer_coco_detection"
    names = "instances_val2014_100.json", "instances_val2014_fakebbox100_results.json"
    return as_predictions(*(json.loads((folder / name).read_text()) for name in names))


def test_published_coco_numbers(data_dir, published_run):
    report = (data_dir / "scorer_coco_detection/val2014_fake_eval_res.txt").read_text().split("type=bbox")[1]
    published = [100 * float(value) for value in re.findall(r"\] = (\S+)", report)[:12]]
    assert list(metrics.create("map").score(published_run).values())[:12] == pytest.approx(
        published, abs=0.05
    )


def test_a_resample_equals_scoring_its_images_afresh(published_run):
    metric = metrics.create("map")
    positions = np.sort(np.random.default_rng(0).integers(100, size=100))
    afresh = metric.score([published_run[position] for position in positions])
    assert metric.resampler(published_run)(positions) == pytest.approx(afresh)


def test_map_equals_pycocotools_with_crowds_and_ties(data_dir):
    coco = pytest.importorskip("pycocotools.coco")
    from pycocotools.cocoeval import COCOeval

    path = data_dir / "coco_mini/annotations/instances_val2017.json"
    truth = json.loads(path.read_text())
    detections = seeded_detections(truth, seed=0, strays=20)
    scores = metrics.create("map").score(as_predictions(truth, detections))

    dataset = coco.COCO(path)
    official = COCOeval(dataset, dataset.loadRes(detections), "bbox")
    official.evaluate()
    official.accumulate()
    official.summarize()
    assert list(scores.values())[:12] == pytest.approx(100 * official.stats)


@pytest.mark.parametrize(("seed", "strays"), [(0, 30), (1, 30), (2, 400)])
def test_lvis_ap_equals_the_lvis_package(data_dir, tmp_path, monkeypatch, seed, strays):
    # Its last release uses an alias that NumPy has dropped, and needs OpenCV only to draw.
    monkeypatch.setattr(np, "float", float, raising=False)
    monkeypatch.setitem(sys.modules, "lvis.vis", Mock())
    lvis = pytest.importorskip("lvis", exc_type=ImportError)  # Its OpenCV needs system libraries.

    truth = json.loads((data_dir / "annotation_samples/lvis/lvis_val_sample.json").read_text())
    if seed:
        # The sample has no rare object, so the later seeds make some, and more partly boxed labels.
        for category in truth["categories"][::3]:
            category["frequency"] = "r"
        images = {image["id"]: image for image in truth["images"]}
        for record in truth["annotations"][::4]:
            images[record["image_id"]]["not_exhaustive_category_ids"].append(record["category_id"])
    detections = seeded_detections(truth, seed, strays)
    scores = metrics.create("lvis_ap").score(as_predictions(truth, detections))

    (tmp_path / "truth.json").write_text(json.dumps(truth))
    official = lvis.LVISEval(str(tmp_path / "truth.json"), detections, "bbox")
    official.run()
    names = {"AP": "lvis_ap", "APr": "ap_rare", "AP50": "ap50", "AP75": "ap75", "AR@300": "ar300"}
    names |= {"APs": "ap_small", "APm": "ap_medium", "APl": "ap_large"}
    expected = {
        ours: 100 * official.results[key] for key, ours in names.items() if official.results[key] >= 0
    }
    assert scores == pytest.approx(expected | {"parse_failures": 0})
    assert ("ap_rare" in scores) == bool(seed)


def test_no_boxes_score_zero():
    assert average_precision()["map"] == 0


def test_an_unknown_label_neither_helps_nor_harms():
    assert average_precision(replace(CAT, label="unicorn"))["map"] == 0
    assert average_precision(replace(CAT, label="unicorn"), CAT)["map"] == pytest.approx(100)


def test_confidence_orders_the_boxes():
    assert average_precision(Box("cat", ELSEWHERE, 0.2), replace(CAT, score=0.9))["map"] == pytest.approx(100)
    assert average_precision(Box("cat", ELSEWHERE, 0.9), replace(CAT, score=0.2))["map"] == pytest.approx(50)


def test_a_repeated_box_is_a_mistake_across_the_whole_set():
    predictions = [
        Prediction("1", "", boxes=(CAT, CAT), reference_boxes=(CAT,)),
        Prediction("2", "", boxes=(replace(CAT, score=0.5),), reference_boxes=(CAT,)),
    ]
    # Precision is 1 at the 51 recall points up to a half, and 2/3 at the other 50. Either image alone has 1.
    assert metrics.create("map").score(predictions)["map"] == pytest.approx(100 * (51 + 50 * 2 / 3) / 101)


def test_parse_failures_are_a_share_of_images():
    predictions = [
        Prediction(str(n), "", boxes=(CAT,), reference_boxes=(CAT,), details={"malformed": malformed})
        for n, malformed in enumerate([0, 3, 0, 0])
    ]
    assert metrics.create("map").score(predictions)["parse_failures"] == 25


@pytest.mark.parametrize(("distractors", "expected"), [(299, 100), (300, 0)])
def test_lvis_keeps_300_boxes_of_any_label(distractors, expected):
    boxes = (replace(CAT, score=0.1), *[Box("dog", ELSEWHERE, 0.9)] * distractors)
    details = {"negative_labels": [], "not_exhaustive_labels": []}
    example = Prediction("1", "", boxes=boxes, reference_boxes=(CAT,), details=details)
    assert metrics.create("lvis_ap").score([example])["lvis_ap"] == pytest.approx(expected)


def test_a_sub_score_without_objects_says_what_there_is():
    with pytest.raises(PalixError, match=r"no ap_large, only .*ap_medium"):
        metrics.create("ap_large").score([Prediction("1", "", boxes=(), reference_boxes=(CAT,))])
