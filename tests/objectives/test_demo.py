"""The demo corpus must reward looking, and nothing else."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from palix.data.demo import Clips, Names, Scenes
from palix.data.demo.drawing import COLOURS


def blind_accuracy(train, test, clue, answer):
    """Of giving each clue the answer that most often went with it."""
    seen = defaultdict(Counter)
    for row in train:
        seen[clue(row)][answer(row)] += 1
    best = {key: answers.most_common(1)[0][0] for key, answers in seen.items()}
    return np.mean([best.get(clue(row)) == answer(row) for row in test])


@pytest.fixture(scope="module")
def scenes():
    return list(Scenes(size=1000)), list(Scenes(split="eval", size=500))


def test_questions_give_no_hint_of_their_answers(scenes):
    chance = np.mean([1 / len(row["choices"]) for row in scenes[1]])
    assert blind_accuracy(*scenes, lambda row: row["question"], lambda row: row["answer"]) < chance + 0.08


@pytest.mark.parametrize(("column", "most"), [("caption", 0.05), ("label", 0.33), ("words", 0.02)])
def test_no_answer_is_common_enough_to_guess(scenes, column, most):
    assert blind_accuracy(*scenes, lambda row: None, lambda row: str(row[column])) < most


def test_captions_and_boxes_describe_the_pixels(scenes):
    for row in scenes[1][:50]:
        for phrase, box in zip(row["caption"][0].split(" and "), row["boxes"], strict=True):
            _, colour, shape = phrase.split()
            rows, columns = (np.asarray(row["image"]) == COLOURS[colour]).all(2).nonzero()
            assert (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) == pytest.approx(
                box.box, abs=2
            )
            assert box.label == shape


def test_a_clips_frames_out_of_order_fit_the_opposite_direction_as_well():
    def positions(row):
        """Of the shape in each frame."""
        frames = (np.asarray(frame).max(2) > 128 for frame in row["video"])
        return tuple(tuple(int(axis.min()) // 16 for axis in frame.nonzero()) for frame in frames)

    train, test = (
        [(positions(row), row["answer"]) for row in Clips(split=split, size=size)]
        for split, size in (("train", 500), ("eval", 200))
    )
    assert blind_accuracy(train, test, lambda pair: pair[0], lambda pair: pair[1]) > 0.98
    assert blind_accuracy(train, test, lambda pair: frozenset(pair[0]), lambda pair: pair[1]) < 0.6


def test_a_name_is_known_only_within_its_episode():
    def colour(row):
        return max(colour for _, colour in row["image"].getcolors() if max(colour) > 128)

    def name(row):
        return row["answer"]

    train, test = (list(Names(split=split, size=1600)) for split in ("train", "eval"))
    assert blind_accuracy(train, test, colour, name) < 0.2
    assert blind_accuracy(test, test, lambda row: (row["episode"], colour(row)), name) == 1
