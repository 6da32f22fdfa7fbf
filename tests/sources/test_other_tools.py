"""What other tools write: YOLO, PaliGemma's JSON Lines, LLaVA's conversations, sidecar files."""

import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from palix.data.augment import Augment
from palix.data.shots import Shots
from palix.data.sources import JsonLines, Llava, PaliGemma, Yolo, open_source
from palix.datamodules import VQA, Captioning
from palix.errors import BadRow, PalixError
from tests.sources.test_images import marked_photo
from tests.sources.test_same_examples import png

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


@pytest.fixture
def yolo(write, tmp_path):
    def boxes(labels, **options):
        write("images/a.png", Image.new("RGB", (200, 100))), write("labels/a.txt", labels)
        return [box.box for box in Yolo(tmp_path, **{"names": ["cat"]} | options)[0]["boxes"]]

    return boxes


def test_yolo_outlines_confidences_and_keypoints_give_boxes(yolo, write):
    box = [(80, 40, 120, 60)]
    assert yolo("0 0.5 0.5 0.2 0.2 0.93") == yolo("0 0.4 0.4 0.6 0.5 0.5 0.6") == box
    assert yolo("0 0.5 0.5 0.2 0.2 0.1 0.1 2 0.9 0.9 2", keypoints=True) == box
    write("data.yaml", "kpt_shape: [2, 3]\rnames: [cat]")
    assert yolo("0 0.5 0.5 0.2 0.2 0.1 0.1 2 0.9 0.9 2", names=()) == box


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 0.5 0.5 0.2 0.2", "no class 1"),
        ("-1 0.5 0.5 0.2 0.2", "no class -1"),
        ("0 50 50 20 20", "from 0 to 1"),
        ("0 nan 0.5 0.2 0.2", "from 0 to 1"),
        ("0 0,5 0,5 0,2 0,2", "0,5"),
        ("0 0.5 0.5", "a class number, then"),
    ],
)
def test_yolo_faults_name_the_line(yolo, line, message):
    with pytest.raises(PalixError, match=rf"a\.txt, line 2.*{message}"):
        yolo(f"\n{line}")


def test_yolo_labels_with_no_names_are_not_taken_for_captions(write, tmp_path):
    write("set/x/a.png", png("red")), write("set/x/a.txt", "0 0.5 0.5 0.2 0.2")
    with pytest.raises(PalixError, match="no names for their classes"):
        len(open_source(tmp_path / "set/x"))


def test_yolo_shares_are_of_the_upright_photo(write, tmp_path):
    marked_photo(tmp_path / "a.jpg", orientation=6), write("a.txt", "0 0.5 0.5 1 1")
    assert Yolo(tmp_path, names=["all"])[0]["boxes"][0].box == (0, 0, 32, 64)


def test_a_yolo_split_may_be_a_list_of_images(write, tmp_path):
    for name in "ab":
        write(f"images/{name}.png", png("red")), write(f"labels/{name}.txt", "0 0.5 0.5 1 1")
    write("train.txt", "./images/b.png\n")
    source = open_source(write("data.yaml", "train: train.txt\nnames: [007]\ndownload: exit(1)"))
    assert [(row["id"], row["boxes"][0].label) for row in source] == [("images/b.png", "007")]


def test_real_voc_boxes_survive_yolo(data_dir, write, tmp_path):
    voc, rows = open_source(data_dir / "bccd"), {}
    for row in (voc[index] for index in range(20)):
        (tmp_path / row["id"]).symlink_to(row["image"])
        w, h, lines = row["width"], row["height"], []
        for box in row["boxes"]:
            x0, y0, x1, y1 = box.box
            shares = ((x0 + x1) / 2 / w, (y0 + y1) / 2 / h, (x1 - x0) / w, (y1 - y0) / h)
            lines.append(" ".join([str(voc.labels.index(box.label)), *(f"{n:.6f}" for n in shares)]))
        write(row["image"].with_suffix(".txt").name, "\n".join(lines))
        rows[row["id"]] = [replace(box, crowd=False) for box in row["boxes"]]
    write("classes.txt", "\n".join(voc.labels))
    assert {row["id"]: row["boxes"] for row in open_source(tmp_path)} == rows


@seeded
@given(
    objects=st.lists(
        st.tuples(st.text("ab ;ñ1", max_size=6).map("x{}x".format), *[st.integers(0, 1023)] * 4), max_size=3
    ),
    mask=st.sampled_from(["", "<seg001>" * 16]),
)
def test_any_boxes_survive_paligemma(tmp_path_factory, objects, mask):
    folder = tmp_path_factory.mktemp("paligemma")
    Image.new("1", (2048, 1024)).save(folder / "a.png")
    suffix = " ; ".join(
        "<loc{1:04}><loc{2:04}><loc{3:04}><loc{4:04}>{5} {0}".format(*o, mask) for o in objects
    )
    (folder / "a.jsonl").write_bytes(
        f'{{"image": "a.png", "prefix": "detect x", "suffix": "{suffix}"}}'.encode()
    )
    assert [(box.label, box.box) for box in PaliGemma(folder / "a.jsonl")[0]["boxes"]] == [
        (label, (2 * x0, y0, 2 * x1, y1)) for label, y0, x0, y1, x1 in objects
    ]


def test_a_broken_paligemma_box_is_named(write):
    rows = [{"image": "a.png", "prefix": "detect cat", "suffix": "<loc0001><loc0002><loc0003> cat"}]
    with pytest.raises(PalixError, match=r"a\.jsonl, line 1: .*not four"):
        len(open_source(write("a.jsonl", rows)))


def test_a_table_with_columns_of_its_own_stays_a_table(write):
    rows = [{"image": "a.png", "prefix": "Dr", "suffix": "Jr", "caption": "A doctor"}]
    assert isinstance(open_source(write("a.jsonl", rows)), JsonLines)


def talk(*said):
    return [{"from": "gpt" if number % 2 else "human", "value": text} for number, text in enumerate(said)]


def test_each_answer_of_a_conversation_sees_the_turns_before_it(write, tiny):
    write("a.png", png("red"))
    said = talk("What is it?\n<image>", "A square", "Its colour?", "Red", "Sure?", "Yes")
    path = write("a.jsonl", [{"id": "x", "image": "a.png", "conversations": said}])

    def examples(source):
        task = VQA(source, prompt="Q: {question}")
        task.prepare(tiny.tokenizer, training=False)
        return [task.held_out(index)[0] for index in range(task.size)]

    assert [(e.id, tiny.tokenizer.render(e.prompt), *e.targets) for e in examples(path)] == [
        ("x-1", "Q: What is it?", "A square"),
        ("x-2", "Q: What is it? A square Q: Its colour?", "Red"),
        ("x-3", "Q: What is it? A square Q: Its colour? Red Q: Sure?", "Yes"),
    ]
    assert examples(Llava(path, history=False))[2].prompt == "Q: Sure?"
    recent = "Q: Its colour? Red Q: Sure?"
    short = replace(tiny.processor(), max_prompt_tokens=len(tiny.tokenizer.encode(recent)) + 1)
    assert tiny.tokenizer.decode(short.encode(examples(path)[2]).tokens[36:]) == recent


def test_a_conversation_with_an_unknown_speaker_is_named(write):
    records = [{"conversations": talk("Q", "A")}, {"conversations": [{"from": "tool", "value": "1"}]}]
    with pytest.raises(PalixError, match=r"a\.json, row 2 is not a LLaVA conversation: .*'tool'"):
        len(open_source(write("a.json", records)))


def test_an_image_without_its_sidecar_is_a_bad_row(write, tmp_path):
    write("cats/a.png", b""), write("cats/a.png.txt", "A cat"), write("dogs/b.png", b"")
    cat, dog = Captioning(tmp_path).rows
    assert (cat["label"], cat.texts("caption"), dog["label"]) == ("cats", ["A cat"], "dogs")
    with pytest.raises(BadRow, match="its caption is empty"):
        dog.texts("caption")


def test_limits_on_a_row():
    task = Captioning([{"image": ["a.png"] * 1025, "caption": "x" * 1_000_001}])
    with pytest.raises(BadRow, match="over 1,000,000 characters"):
        task.rows[0].texts("caption")
    with pytest.raises(BadRow, match="1,025 images"):
        task.pictures(task.rows[0])
    with pytest.raises(ValueError, match="frames is 1,024 at most"):
        Captioning([], frames=1025)


@pytest.mark.parametrize("shots", [None, Shots(count=1), Shots(count=1, choose="nearest")])
def test_conversations_without_an_image_are_learned_as_text(write, tiny, shots):
    write("a.png", png("red")), write("b.png", png("blue"))
    records = [{"conversations": talk(f"What is {n} + 1?", str(n + 1))} for n in range(2)]
    records += [{"image": f"{name}.png", "conversations": talk("<image>\nWhat?", name)} for name in "ab"]
    records += [{"conversations": talk("<image>\nWhat?", "Lost")}]
    task = VQA(write("mix.json", records), shots=shots, augment=Augment(flip=True))
    task.prepare(tiny.tokenizer, training=True)
    examples = [task.training_example(index, random.Random(0)) for index in range(4)]
    assert [(len(e.images), *e.targets) for e in examples] == [(0, "1"), (0, "2"), (1, "a"), (1, "b")]
    assert all(len(example.shots) == bool(shots) for example in examples)
    with pytest.raises(BadRow, match="its image is empty"):
        task.training_example(4, random.Random(0))
    with pytest.raises(BadRow, match="only a question can do without"):
        Captioning(task.source).pictures(task.rows[0])
