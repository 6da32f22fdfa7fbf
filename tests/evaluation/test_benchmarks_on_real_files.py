"""Shipped benchmarks, from samples of the published files to scores."""

import json
from dataclasses import replace

import pytest
from PIL import Image

from palix import metrics
from palix.callbacks.scoring import overall_scores, subgroup_scores
from palix.data.pictures import decode
from palix.metrics.submissions import write_submission

SAMPLES = "annotation_samples"


@pytest.mark.parametrize(
    ("name", "folder", "split", "changes", "examples", "least"),
    [
        ("activitynet_captions", f"{SAMPLES}/activitynet_captions", "train", [], 178, 900),
        ("coco_captions", f"{SAMPLES}/karpathy", "eval", ["metrics=[rouge_l]"], 1, 100),
        ("docvqa", f"{SAMPLES}/docvqa", "eval", ["source.eval.file=val_v1.0.json"], 12, 100),
        ("fairface", f"{SAMPLES}/fairface", "eval", [], 41, 100),
        ("msrvtt_captions", f"{SAMPLES}/msrvtt", "jsfusion", [], 50, 900),
        ("nextqa_mc", f"{SAMPLES}/nextqa_mc", "eval", [], 50, 100),
        ("tallyqa", f"{SAMPLES}/tallyqa", "eval", ["source.eval.file=sample.json"], 1, 100),
        # One person's answer earns full marks only where three others agree.
        ("textvqa", f"{SAMPLES}/textvqa", "openflamingo", [], 50, 50),
        ("vizwiz_vqa", f"{SAMPLES}/vizwiz", "openflamingo", [], 50, 50),
        ("okvqa", "okvqa", "train", [], 200, 50),
        ("okvqa", "okvqa", "eval", [], 51, 50),
        ("chartqa", "chartqa", "eval", [], 249, 100),
        ("vqa_rad", "vqa_rad", "official_train", [], 1438, 100),
        ("vqa_rad", "vqa_rad", "official_test", [], 358, 100),
        ("msvd", "msvd", "eval", [], 24, 100),
        ("coco_detection", "coco_mini", "eval", [], 50, 90),
    ],
)
def test_true_answers_score_high_and_none_score_nothing(
    benchmark, perfect_predictions, data_dir, name, folder, split, changes, examples, least
):
    task = benchmark(name, data_dir / folder, split, *changes)
    right = perfect_predictions(task)
    silent = [replace(each, prediction="", boxes=each.boxes and ()) for each in right]
    headline = task.metrics[0]
    assert len({each.id for each in right}) == examples
    assert overall_scores(task, right)[headline] >= least
    assert overall_scores(task, silent)[headline] == 0
    assert bool(subgroup_scores(task, right)) == bool(task.split_by)
    if not folder.startswith(SAMPLES):
        assert decode(task.held_out(0)[0].images[0])


def test_lvis(benchmark, perfect_predictions, data_dir, tmp_path):
    path = data_dir / SAMPLES / "lvis/lvis_val_sample.json"
    (tmp_path / "val2017").mkdir()
    for image in json.loads(path.read_bytes())["images"]:
        name = image["coco_url"].rpartition("/")[2]
        Image.new("L", (image["width"], image["height"])).save(tmp_path / "val2017" / name)
    task = benchmark("lvis", tmp_path, "eval", f"source.eval.path={path}", f"source.eval.images={tmp_path}")
    right = perfect_predictions(task)
    assert sum(len(each.reference_boxes) for each in right) == 24
    assert overall_scores(task, right)["ap50"] == 100


def test_vizwizs_test_split_gives_its_servers_file(benchmark, perfect_predictions, data_dir, tmp_path):
    folder = data_dir / SAMPLES / "vizwiz"
    task = benchmark("vizwiz_vqa", folder, "test")
    path = write_submission(task.submission, tmp_path / "vizwiz", perfect_predictions(task))
    asked = json.loads((folder / "test.json").read_bytes())
    assert json.loads(path.read_bytes()) == [{"image": each["image"], "answer": "unknown"} for each in asked]


def test_pycocotools_scores_a_box_submission_as_we_do(benchmark, perfect_predictions, data_dir, tmp_path):
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    task = benchmark("coco_detection", data_dir / "coco_mini")
    made = [replace(each, boxes=each.boxes[::2]) for each in perfect_predictions(task)]
    path = write_submission(task.submission, tmp_path / "coco", made, task.rows.source.category_ids)
    truth = coco.COCO(task.rows.source.path)
    official = cocoeval.COCOeval(truth, truth.loadRes(str(path)), "bbox")
    official.evaluate(), official.accumulate(), official.summarize()
    assert metrics.create("map").score(made)["ar100"] == pytest.approx(100 * official.stats[8])


def test_fairface_captions_cover_all_ages(benchmark, data_dir):
    task = benchmark("fairface_captions", data_dir / SAMPLES / "fairface")
    assert (task.size, task.held_out(0)[0].details) == (
        50,
        {"gender": "Male", "race": "East Asian", "age": "3-9"},
    )


def test_vqa_rad_is_split_by_image_unless_told_otherwise(benchmark, data_dir):
    images = {
        split: benchmark("vqa_rad", data_dir / "vqa_rad", split).rows.column("image")
        for split in ("train", "eval", "official_train", "official_test")
    }
    assert len(images["train"]) + len(images["eval"]) == 1796
    assert set(images["train"]).isdisjoint(images["eval"])
    assert not set(images["official_train"]).isdisjoint(images["official_test"])
