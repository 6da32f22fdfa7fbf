"""Each objective on a real set in its native layout."""

import random

import pytest

from palix.data.shots import Shots
from palix.data.sources import Flickr8k
from palix.datamodules import (
    VQA,
    Captioning,
    Counting,
    Detection,
    MultilingualCaptioning,
    ObjectVQA,
    QuestionGeneration,
    SplitOCR,
    VideoSplitCaptioning,
)

COCO = "coco_mini/annotations/instances_train2017.json"


@pytest.mark.parametrize(
    ("kind", "path", "options", "frames"),
    [
        (SplitOCR, "funsd", {}, 1),
        (SplitOCR, "sroie", {}, 1),
        (Detection, "bccd", {}, 1),
        (Detection, COCO, {}, 1),
        (ObjectVQA, COCO, {}, 1),
        (Counting, "bccd", {"from_boxes": True}, 1),
        (VideoSplitCaptioning, "msvd/testing_label.json", {}, 4),
        (Captioning, "msvd/testing_label.json", {"frames": 2}, 2),
        (VQA, "vqa_rad", {"shots": Shots(count=2)}, 3),
        (QuestionGeneration, "vqa_rad", {}, 1),
    ],
)
def test_real_rows_become_examples(tiny, ready, data_dir, kind, path, options, frames):
    task = ready(kind(data_dir / path, **options))
    for index in (0, task.size - 1):
        for example in (task.training_example(index, random.Random(0)), task.held_out(index)[0]):
            encoded = tiny.processor().encode(example)
            assert len(encoded.frames) == frames
            assert all(any(target.taught) for target in encoded.targets)


def test_chinese_captions_are_asked_for_in_chinese_and_survive(tiny, ready, data_dir):
    source = Flickr8k(data_dir / "flickr8k", split="dev", lang="zh")
    [example] = ready(MultilingualCaptioning(source), training=False).held_out(0)
    targets = tiny.processor().encode(example).targets
    assert example.prompt == "Generate caption in zh"
    assert sorted(tiny.tokenizer.decode(target.ids) for target in targets) == sorted(source[0]["caption"])
