import math
import random
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from palix.data.augment import Augment
from palix.data.boxes import overlap
from palix.datamodules import Detection
from palix.errors import PalixError
from palix.records import END, Box, Token

CAT, DOG = Box("cat", (100, 50, 200, 100)), Box("dog", (0, 0, 50, 25))
CAT_TEXT, DOG_TEXT = "<loc0500><loc0500><loc0999><loc0999> cat", "<loc0000><loc0000><loc0250><loc0250> dog"
PLAIN = {"noise": 0.0, "drop_labels": 0.0}


def echoed(task, example):
    """The prediction of a model that writes exactly the target."""
    return task.conclude([(example, task.tokenizer.decode(task.tokenizer.encode(example.targets[0])))])


def red_corners(pixels):
    """Where the red is, in shares of the image's sides."""
    rows, columns = (pixels[..., 0].astype(int) - pixels[..., 1] > 127).nonzero()
    height, width, _ = pixels.shape
    return [
        columns.min() / width,
        rows.min() / height,
        (columns.max() + 1) / width,
        (rows.max() + 1) / height,
    ]


def box_and_object(tiny, task, example):
    """The target's box, and the red object in the pixels that the model gets."""
    encoded = replace(tiny.processor(), resolution=200).encode(example)
    [box], _ = task.parse(tiny.tokenizer.decode(encoded.targets[0].ids))
    return box.box, red_corners(encoded.frames[0].content)


def test_the_target_lists_the_boxes_of_the_labels_asked_for(taught, photo):
    task = Detection([{"image": photo, "boxes": [CAT, DOG]}], noise=0.0, drop_labels=0.5)
    assert taught(task) == {
        ("detect cat", CAT_TEXT),
        ("detect dog", DOG_TEXT),
        ("detect cat and dog", f"{DOG_TEXT} {CAT_TEXT}"),
        ("detect dog and cat", f"{DOG_TEXT} {CAT_TEXT}"),
    }


def test_prompts_name_absent_labels_too(taught, photo):
    made = taught(Detection([{"image": photo, "boxes": [CAT]}], labels=["cat", "owl"], **PLAIN))
    assert made == {(f"detect {labels}", CAT_TEXT) for labels in ("cat", "cat and owl", "owl and cat")}


def test_evaluation_asks_for_every_label_and_no_other(asked, photo):
    task = Detection([{"image": photo, "boxes": [CAT, DOG]}], labels=["owl", "ant", "cat"], max_labels=2)
    assert asked(task) == [("detect owl and ant", [""]), ("detect cat", [CAT_TEXT])]
    assert echoed(task, task.held_out(0)[1]).reference_boxes == (CAT,)
    assert task.unread(0).reference_boxes == [CAT]


def test_labels_that_the_training_data_never_has_are_refused(ready, photo):
    with pytest.raises(PalixError, match=r"None of `labels` occurs .* cat, dog"):
        ready(Detection([{"image": photo, "boxes": [CAT, DOG]}], labels=["Cat"]))


def test_a_noise_box_misses_every_object_and_only_its_verdict_is_taught(tiny, ready, photo):
    task = ready(Detection([{"image": photo, "boxes": [CAT]}], noise=1.0, drop_labels=0.0))
    [target] = tiny.processor().encode(task.training_example(0, random.Random(0))).targets
    noise = target.ids.index(*tiny.tokenizer.encode(Token("noise")))
    assert [place for place, taught in enumerate(target.taught) if not taught] == [*range(noise - 4, noise)]
    y0, x0, y1, x1 = (
        span.value.index / 999 for span in tiny.tokenizer.decode(target.ids[noise - 4 : noise]).spans
    )
    assert overlap((x0, y0, x1, y1), (0.5, 0.5, 1, 1)) < 0.4
    boxes, malformed = task.parse(tiny.tokenizer.decode(target.ids))
    assert ([box.label for box in boxes], malformed) == (["cat"], 0)


def test_confidence_comes_from_token_probabilities_and_nonsense_is_counted(tiny, ready, photo):
    task = ready(Detection([{"image": photo, "boxes": [CAT]}], labels=["red"]), training=False)
    square = [Token("location", bin) for bin in (0, 0, 999, 999)]
    ids = tiny.tokenizer.encode(
        [square, "red", square, "red", square[:3], "red", square, "blue", square[::-1], "red"]
    )
    log_probs = [math.log(0.5)] * 5 + [math.log(0.9)] * (len(ids) - 5)
    prediction = task.conclude([(task.held_out(0)[0], tiny.tokenizer.decode(ids, log_probs))])
    assert prediction.boxes == (Box("red", (0, 0, 200, 100), pytest.approx(0.9**5)),)
    assert prediction.details["malformed"] == 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_covers_its_object_in_every_exif_orientation(tiny, ready, tmp_path, orientation):
    upright = np.full((400, 800, 3), 255, np.uint8)
    upright[:100, :320] = (255, 0, 0)
    # The EXIF standard's table: which edges of the upright image the first stored row and column are.
    stored = upright[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored.swapaxes(0, 1) if orientation > 4 else stored).save(tmp_path / "a.jpg", exif=exif)

    task = ready(Detection([{"image": tmp_path / "a.jpg", "boxes": [Box("red", (0, 0, 320, 100))]}]))
    box, found = box_and_object(tiny, task, task.held_out(0)[0])
    assert box == pytest.approx((0, 0, 0.4, 0.25), abs=0.001)
    assert found == pytest.approx(box, abs=0.011)


@pytest.fixture
def wide():
    image = Image.new("RGB", (1000, 200), "white")
    image.paste("red", (803, 41, 1000, 200))
    return {"image": image, "boxes": [Box("red", (803, 41, 1000, 200)), Box("red", (30, 30, 30, 90))]}


def test_a_box_on_the_far_edge_comes_back_within_one_bin_flipped_or_not(ready, wide):
    task = ready(Detection([wide], augment=Augment(flip=True), **PLAIN))
    examples = [task.training_example(0, random.Random(seed)) for seed in range(8)]
    found = sorted({box.box for example in examples for box in echoed(task, example).boxes})
    errors = np.abs(np.array(found) - [(0, 41, 197, 200), (803, 41, 1000, 200)])
    assert (errors <= np.array([1000, 200, 1000, 200]) / 999).all()


def test_a_box_of_no_area_is_dropped_and_counted(tiny, ready, wide):
    task = ready(Detection([wide], **PLAIN))
    encoded = tiny.processor().encode(task.training_example(0, random.Random(0)))
    assert len(task.parse(tiny.tokenizer.decode(encoded.targets[0].ids))[0]) == 1
    assert encoded.notes == ["empty box dropped"]


def test_augmentation_moves_boxes_with_the_pixels(tiny, ready):
    image = Image.new("RGB", (300, 200), "white")
    image.paste("red", (90, 80, 160, 130))
    augment = Augment(flip=True, flip_vertical=True, zoom=(0.5, 1.6))
    task = ready(
        Detection([{"image": image, "boxes": [Box("red", (90, 80, 160, 130))]}], augment=augment, **PLAIN)
    )
    pairs = [box_and_object(tiny, task, task.training_example(0, random.Random(seed))) for seed in range(20)]
    assert len({box for box, _ in pairs}) == 20
    for box, found in pairs:
        assert found == pytest.approx(box, abs=0.011)


def test_too_many_boxes_are_cut_whole_and_counted(tiny, ready, photo):
    boxes = [Box("red cell", (x, y, x + 9, y + 6)) for x in range(0, 200, 10) for y in range(0, 90, 6)]
    task = ready(Detection([{"image": photo, "boxes": boxes}], drop_labels=0.0))
    encoded = tiny.processor().encode(task.training_example(0, random.Random(0)))
    [target] = encoded.targets

    kept, malformed = task.parse(tiny.tokenizer.decode(target.ids))
    assert len(boxes) == 300
    assert len(kept) == 512 // (4 + len(tiny.tokenizer.encode("red cell")))
    assert ({box.label for box in kept}, malformed) == ({"red cell"}, 0)
    assert END not in target.ids, "the list does not really end here"
    assert encoded.notes == ["target cut"]
