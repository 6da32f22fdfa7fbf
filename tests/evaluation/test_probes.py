"""FewShotCurve, ShuffledImages and Gallery, under a plain Trainer."""

import io
import statistics

import numpy as np
import pytest
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from palix import callbacks, datamodules
from palix.errors import PalixError
from palix.records import Box


def test_the_curve_shows_what_shots_add(validate, scripted, swatches):
    rows = swatches("red", "blue", "green", "green", "green", "green")
    module = scripted(lambda seen: seen.colour if len(seen.colours) > 3 else "red")
    task = datamodules.VQA({"eval": rows[:2], "train": rows[2:]})
    scores = validate(module, task, callbacks.FewShotCurve(shots=[0, 1, 3], seeds=[0]))
    assert [scores[f"{count}_shots/exact_match"] for count in (0, 1, 3)] == [50, 50, 100]
    assert {colour for seen in module.seen for colour in seen.colours[:-1]} == {"green"}


def test_seeds_draw_other_shots_and_give_a_spread(validate, scripted, swatches):
    rows = swatches("red", "red", "red", "blue")
    module = scripted(lambda seen: seen.colours[0])
    task = datamodules.VQA({"eval": rows[:1], "train": rows[1:]})
    scores = validate(module, task, callbacks.FewShotCurve(shots=[1], seeds=range(8)))
    runs = [100 * (seen.colours[0] == "red") for seen in module.seen]
    assert set(runs) == {0, 100}
    assert scores["1_shots/exact_match"] == statistics.mean(runs)
    assert scores["1_shots/exact_match_std"] == statistics.stdev(runs)


def test_the_papers_zero_shots_are_two_of_text_alone(validate, scripted, swatches):
    rows, module = swatches("red", "blue", "blue"), scripted(lambda seen: "")
    task = datamodules.VQA({"eval": rows[:1], "train": rows[1:]})
    validate(module, task, callbacks.FewShotCurve(shots=[0], seeds=[0], text_shots_at_zero=2))
    [seen] = module.seen
    assert (seen.colours, seen.text.count("blue")) == (["red"], 2)


def test_a_missing_pool_is_noticed_before_weights_load(validate, scripted, swatches, tmp_path):
    task, module = datamodules.VQA({"eval": swatches("red"), "train": tmp_path / "gone.csv"}), scripted()
    with pytest.raises(PalixError, match=r"gone\.csv"):
        validate(module, task, callbacks.FewShotCurve())
    assert not hasattr(module, "net")


@pytest.mark.parametrize(("looks", "shuffled"), [(True, 0), (False, 100)])
def test_shuffled_images_tell_looking_from_guessing(validate, scripted, swatches, looks, shuffled):
    # Each image has two questions, and neither may be given the other's copy of it.
    rows = [
        row | {"id": f"{row['answer']}-{n}"} for row in swatches("red", "green", "blue") for n in range(2)
    ]
    module = scripted(lambda seen: seen.colour if looks else seen.id.partition("-")[0])
    scores = validate(module, datamodules.VQA(rows), callbacks.Generation(), callbacks.ShuffledImages())
    assert (scores["exact_match"], scores["shuffled/exact_match"]) == (100, shuffled)


def test_the_gallery_draws_true_and_predicted_boxes(validate, scripted, swatches, written_box, tmp_path):
    rows = [row | {"boxes": [Box("red", (10, 10, 40, 40))]} for row in swatches("blue", "blue", "blue")]
    rows[1]["image"].unlink()
    logger = TensorBoardLogger(tmp_path)
    module = scripted(lambda seen: written_box("red", 200, 600, 800, 900))
    validate(module, datamodules.Detection(rows), callbacks.Gallery(examples=2), logger=logger)

    events = EventAccumulator(logger.log_dir).Reload()
    assert events.Tags()["images"] == ["t/0"]
    picture = np.array(Image.open(io.BytesIO(events.Images("t/0")[0].encoded_image_string)))
    for colour, corners in {(0, 255, 0): (10, 10, 40, 40), (255, 0, 255): (60, 10, 90, 40)}.items():
        ys, xs = (picture == colour).all(axis=2).nonzero()
        assert np.array([xs.min(), ys.min(), xs.max(), ys.max()]) / 3.2 == pytest.approx(corners, abs=1)


def test_the_gallery_reuses_predictions(validate, scripted, swatches, tmp_path):
    module, logger = scripted(lambda seen: seen.colour), TensorBoardLogger(tmp_path)
    task = datamodules.Captioning(swatches("red", "blue"))
    validate(module, task, callbacks.Generation(), callbacks.Gallery(), logger=logger)
    assert (len(module.seen), EventAccumulator(logger.log_dir).Reload().Tags()["images"]) == (
        2,
        ["t/0", "t/1"],
    )
