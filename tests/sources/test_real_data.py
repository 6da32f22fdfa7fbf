"""The readers on samples of public data sets."""

import pickle
from collections import Counter

import pytest

from palix.data import sources
from palix.data.sources import Records, open_source
from palix.data.sources.views import Splits
from palix.errors import PalixError
from palix.records import Box

VQA_FORMAT = {
    "file": "val_questions_vqa_format.json",
    "records": "questions",
    "join": "val_annotations_vqa_format.json",
    "join_records": "annotations",
    "join_on": "question_id",
    "columns": {"id": "question_id", "question": "question", "answer": "answers.answer"},
}


@pytest.mark.parametrize(
    ("path", "reader", "rows", "column", "items"),
    [
        ("flickr8k", "Flickr8k", 4200, "caption", 21_000),
        ("flickr8k/Flickr8k.token.txt", "Flickr8k", 4200, "caption", 21_000),
        ("flickr8k/flickr8kzhc.caption.txt", "Flickr8k", 4200, "caption", 21_000),
        ("flickr8k/Flickr_8k.devImages.txt", "Flickr8k", 500, "caption", 2500),
        ("coco_mini/annotations/captions_train2017.json", "CocoCaptions", 80, "caption", 400),
        ("coco_mini/annotations/instances_val2017.json", "CocoInstances", 50, "boxes", 382),
        ("bccd", "PascalVoc", 292, "boxes", 3943),
        ("bccd/ImageSets/Main/val.txt", "PascalVoc", 87, None, None),
        ("funsd", "Funsd", 30, None, None),
        ("sroie", "Sroie", 20, "words", 824),
        ("msvd", "Msvd", 24, "caption", 399),
        ("vqa_rad", "VqaRad", 1796, None, None),
        ("chartqa/test", "ChartQa", 249, None, None),
        ("chartqa/test/test_human.json", "ChartQa", 198, None, None),
    ],
)
def test_paths_open_with_every_row_and_file(data_dir, path, reader, rows, column, items):
    source = open_source(data_dir / path)
    source = source.of_split("all") if isinstance(source, Splits) else source
    assert (type(source).__name__, len(source)) == (reader, rows)
    assert all(file.is_file() for file in source.column("video" if reader == "Msvd" else "image"))
    assert column is None or sum(map(len, source.column(column))) == items
    assert pickle.loads(pickle.dumps(source))[0] == source[0]


@pytest.mark.parametrize("folder", ["flickr8k", "bccd", "vqa_rad"])
def test_a_published_folder_keeps_its_evaluation_rows_out_of_training(data_dir, folder):
    source = open_source(data_dir / folder)
    train, held_out = (set(map(str, source.for_role(role).column("id"))) for role in ("train", "eval"))
    assert len(train) > len(held_out) > 0
    assert len(train) + len(held_out) == len(train | held_out) == len(source.of_split("all"))


@pytest.mark.parametrize("folder", ["coco_mini", "okvqa"])
def test_a_folder_of_several_splits_is_not_taken_for_classes(data_dir, folder):
    with pytest.raises(PalixError, match="does not say what to read"):
        open_source(data_dir / folder)


def test_flickr8k(data_dir):
    train = sources.Flickr8k(data_dir / "flickr8k", split="train")
    dev = sources.Flickr8k(data_dir / "flickr8k", split="dev", lang="zh")
    assert len(train) == 3700
    assert set(train.column("id")).isdisjoint(dev.column("id"))
    assert (dev[0]["id"], dev[0]["lang"]) == ("2090545563_a4e66ec76b.jpg", "zh")
    assert dev[0]["caption"][0].endswith("。")


def test_coco_boxes_equal_pycocotools(data_dir):
    path = data_dir / "coco_mini/annotations/instances_train2017.json"
    official = pytest.importorskip("pycocotools.coco").COCO(path)
    source = sources.CocoInstances(path)
    assert len(source.labels) == len(official.cats)
    for row in source:
        for box, annotation in zip(row["boxes"], official.imgToAnns[row["image_id"]], strict=True):
            x0, y0, x1, y1 = box.box
            assert [x0, y0, x1 - x0, y1 - y0] == pytest.approx(annotation["bbox"])
            assert source.category_ids[box.label] == annotation["category_id"]
            assert (box.crowd, box.area) == (annotation["iscrowd"], annotation["area"])


def test_voc_keeps_empty_boxes(data_dir):
    source = sources.PascalVoc(data_dir / "bccd")
    assert source.labels == ["Platelets", "RBC", "WBC"]
    with_empty = [row["id"] for row in source if any(box.box[:2] == box.box[2:] for box in row["boxes"])]
    assert with_empty == ["BloodImage_00338.jpg", "BloodImage_00343.jpg"]


def test_documents(data_dir):
    receipt = sources.Sroie(data_dir / "sroie")[0]
    assert (receipt["words"][0].box, receipt["fields"]["total"]) == ((119, 47, 367, 80), "33.90")
    assert sources.Funsd(data_dir / "funsd")[0]["words"][0] == Box("SECRET", (76, 67, 118, 82))


def test_questions(data_dir):
    radiology = [sources.VqaRad(data_dir / "vqa_rad", split=split) for split in ("train", "test")]
    assert [len(split) for split in radiology] == [1438, 358]
    assert {type(answer) for split in radiology for answer in split.column("answer")} == {str}
    assert {kind for split in radiology for kind in split.column("answer_type")} == {"OPEN", "CLOSED"}

    okvqa = sources.OkVqa(data_dir / "okvqa", split="val")
    assert (len(okvqa), okvqa[1]["answer_scores"]) == (51, {"english": 1, "french": 0.667})
    assert all(path.is_file() for path in okvqa.column("image"))

    charts = sources.ChartQa(data_dir / "chartqa", split="test")
    assert Counter(charts.column("subset")) == {"human": 198, "augmented": 51}
    assert len(sources.NextQaOpenEnded(data_dir / "scorer_next_oe", split="val")) == 5343


def test_lvis(data_dir):
    source = open_source(data_dir / "annotation_samples/lvis/lvis_val_sample.json")
    assert (len(source), len(source.labels), sum(map(len, source.column("boxes")))) == (5, 59, 24)
    assert source[0]["image"].parts[-2:] == ("val2017", "000000266409.jpg")
    assert len(source[0]["negative_labels"]) == 7


@pytest.mark.parametrize(
    ("folder", "arguments", "rows", "first"),
    [
        ("textvqa", VQA_FORMAT, 50, {"id": "34602"}),
        ("vizwiz", VQA_FORMAT, 50, {"id": "0"}),
        ("vizwiz", {"file": "test.json", "columns": {"question": "question"}}, 50, {"id": "0"}),
        (
            "docvqa",
            {
                "file": "val_v1.0.json",
                "records": "data",
                "columns": {"id": "questionId", "answer": "answers"},
            },
            12,
            {"id": "49153", "answer": ["0.28"]},
        ),
        (
            "tallyqa",
            {"file": "sample.json", "columns": {"answer": "answer", "issimple": "issimple"}},
            1,
            {"answer": "4", "issimple": False},
        ),
        (
            "karpathy",
            {
                "file": "dataset_coco.json",
                "records": "images",
                "keep": {"split": "test"},
                "columns": {"image": "{filepath}/{filename}", "caption": "sentences.raw"},
            },
            1,
            {"id": "COCO_val2014_000000391895.jpg"},
        ),
        (
            "activitynet_captions",
            {
                "file": "train.json",
                "unzip": ["timestamps", "sentences"],
                "columns": {
                    "video": "_key",
                    "end": "timestamps.1",
                    "start": "timestamps.0",
                    "caption": "sentences",
                },
            },
            178,
            {"start": 0.83, "end": 19.86},
        ),
        (
            "nextqa_mc",
            {
                "file": "val.csv",
                "columns": {"choices": ["a0", "a1", "a2", "a3", "a4"], "answer_index": "answer"},
            },
            50,
            {"answer": "roll the handle"},
        ),
        (
            "msrvtt",
            {
                "file": "MSRVTT_JSFUSION_test.csv",
                "columns": {"video": "{video_id}.mp4", "caption": "sentence"},
            },
            50,
            {"id": "video9770.mp4"},
        ),
        (
            "fairface",
            {"file": "fairface_label_val.csv", "columns": {"image": "file", "label": "gender", "age": "age"}},
            50,
            {"label": "Male", "age": "3-9"},
        ),
    ],
)
def test_benchmark_annotations(data_dir, folder, arguments, rows, first):
    source = Records(data_dir / "annotation_samples" / folder, **arguments)
    assert len(source) == rows
    assert {name: source[0][name] for name in first} == first
