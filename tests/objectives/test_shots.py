import random
from dataclasses import replace
from itertools import groupby

import pytest
from PIL import Image

from palix.data.augment import Augment
from palix.data.shots import Shots
from palix.datamodules import VQA, Captioning, MaskedImage, SpanCorruption
from palix.errors import PalixError
from palix.records import IMAGE

COLOURS = {"red": "#f00", "brick": "#c22", "wine": "#804", "blue": "#00f", "green": "#0f0", "white": "#fff"}
ROWS = [
    {"id": name, "image": Image.new("RGB", (8, 8), colour), "question": f"{number}?", "answer": name}
    for number, (name, colour) in enumerate(COLOURS.items())
]


def asking(source=ROWS, augment=None, **shots):
    return VQA(source, prompt="{question}", shots=Shots(**shots), augment=augment)


def layout(processor, example):
    """The encoder's input, with [] for each image, and the decoder's target."""
    encoded, decode = processor.encode(example), processor.tokenizer.decode
    parts = [
        "[]" * (len(list(ids)) // processor.tokens_per_image) if is_image else decode(list(ids))
        for is_image, ids in groupby(encoded.tokens, lambda id: id == IMAGE)
    ]
    return " ".join(parts), decode(encoded.targets[0].ids)


def answers(example):
    return [shot.targets[0] for shot in example.shots]


ENCODER = ("[] 2? wine <sep> [] 1? brick <sep> [] 0?", "red")


@pytest.mark.parametrize(
    ("side", "layouts"),
    [
        ("encoder", {ENCODER}),
        ("decoder", {("[] 2? <sep> [] 1? <sep> [] 0?", "wine <sep> brick <sep> red")}),
        ("both", {ENCODER, ("[] 2? wine <sep> [] 1? <sep> [] 0?", "brick <sep> red")}),
    ],
)
def test_the_nearest_shot_comes_last_with_its_answer_on_the_chosen_side(tiny, ready, side, layouts):
    task = ready(asking(count=2, choose="nearest", side=side))
    assert {
        layout(tiny.processor(), task.training_example(0, random.Random(n))) for n in range(10)
    } == layouts
    assert layout(tiny.processor(), task.held_out(0)[0]) == ENCODER


def test_text_only_shots_have_no_images(tiny, ready):
    [example] = ready(asking(count=2, choose="nearest", text_only=True)).held_out(0)
    assert layout(tiny.processor(), example) == ("2? wine <sep> 1? brick <sep> [] 0?", "red")


def test_shots_show_their_ocr_text_like_the_example(tiny, ready):
    rows = [{**row, "ocr": row["answer"].upper()} for row in ROWS[:2]]
    [example] = ready(VQA(rows, prompt="{question}", with_ocr=True, shots=Shots(count=1))).held_out(0)
    assert layout(tiny.processor(), example)[0] == "[] 1? OCR: BRICK brick <sep> [] 0? OCR: RED"


def test_the_number_of_shots_varies_in_training_only(ready):
    task = ready(asking(count=3, at_least=0))
    assert {len(task.training_example(0, random.Random(seed)).shots) for seed in range(30)} == {0, 1, 2, 3}
    assert {len(task.held_out(index)[0].shots) for index in range(6)} == {3}


def test_an_episode_over_the_limit_loses_its_farthest_shots_whole(tiny, ready):
    [example] = ready(asking(count=4, choose="nearest")).held_out(0)
    room = len(tiny.tokenizer.encode("2? wine 1? brick 0?")) + 2
    for limit, shown, cuts in (
        (room, ENCODER[0], 2),
        (room - 1, "[] 1? brick <sep> [] 0?", 3),
        (1, "[] 0?", 4),
    ):
        processor = replace(tiny.processor(), max_prompt_tokens=limit)
        assert layout(processor, example) == (shown, "red")
        assert processor.encode(example).notes == ["shot cut"] * cuts


@pytest.mark.parametrize("choose", ["random", "nearest"])
@pytest.mark.parametrize("augment", [None, Augment(zoom=(0.5, 0.8))])
def test_an_image_is_never_its_own_shot_under_any_name(ready, tmp_path, choose, augment):
    for name, row in zip(("query", "copy", "other"), (ROWS[0], ROWS[0], ROWS[3]), strict=True):
        row["image"].save(tmp_path / f"{name}.png")
    rows = [
        {"image": tmp_path / f"{name}.png", "question": name, "answer": name}
        for name in ("query", "copy", "other")
    ]
    task = ready(asking(rows[:1], augment, count=3, pool=rows, choose=choose))
    for example in (task.training_example(0, random.Random(0)), *task.held_out(0)):
        assert answers(example) == ["other"]
        assert example.notes == ["too few shots"]


def test_a_row_is_not_its_own_shot_when_the_objective_alters_it(ready):
    texts = [{"text": "a red circle and a blue square above a cross"}]
    for task in (SpanCorruption(texts, shots=Shots()), MaskedImage(ROWS[:1], shots=Shots())):
        assert ready(task).held_out(0)[0].shots == []


def test_shots_depend_only_on_the_seed_and_the_examples_id(ready):
    def chosen(rows, seed):
        task = ready(asking(rows, count=3, pool=ROWS, seed=seed), training=False)
        return {row["id"]: answers(task.held_out(index)[0]) for index, row in enumerate(rows)}

    assert chosen(ROWS[:2:-1], seed=1).items() <= chosen(ROWS, seed=1).items()
    assert chosen(ROWS, seed=1) != chosen(ROWS, seed=2)


def test_evaluation_takes_its_shots_from_the_training_split(ready):
    task = ready(asking({"train": ROWS[:3], "eval": ROWS[3:]}, count=3), training=False)
    assert sorted(answers(task.held_out(0)[0])) == ["brick", "red", "wine"]


def test_pool_rows_that_cannot_be_shown_are_passed_over(ready, tmp_path):
    pool = [{**ROWS[1], "answer": ""}, {**ROWS[2], "image": tmp_path / "gone.png"}, ROWS[3]]
    assert answers(ready(asking(count=3, pool=pool)).held_out(0)[0]) == ["blue"]


def test_a_pool_without_answers_is_refused(ready):
    with pytest.raises(PalixError, match=r"shots\.pool: .* no column 'caption'"):
        ready(Captioning(ROWS, metrics=(), shots=Shots()), training=False)
