"""From a user's file to examples."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from palix.callbacks import Generation
from palix.data.mixture import Mixture
from palix.data.sources import InMemory
from palix.datamodules import VQA, Captioning, Counting, SplitOCR
from palix.errors import BadRow, PalixError
from palix.experiment import Experiment
from palix.recipe import load
from palix.records import Decoding
from palix.training import PaLIXModule


@pytest.fixture
def examples(tiny, tmp_path):
    """The evaluation examples that a task makes of a file with this text."""

    def read(kind, text, name="rows.csv", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        task = kind(tmp_path / name, **options)
        task.prepare(tiny.tokenizer, training=False)
        return [example for index in range(task.size) for example in task.held_out(index)]

    return read


def test_a_row_per_caption_gives_an_example_per_image(examples, tmp_path):
    text = "id,Photo,text\n1,a.jpg,one\n2,b.jpg,two\n3,a.jpg,three\n4,a.jpg,\n"
    made = examples(Captioning, text, columns={"image": "photo", "caption": "text"})
    assert [(e.id, e.images, e.references, sorted(e.targets)) for e in made] == [
        ("a.jpg", [tmp_path / "a.jpg"], ["one", "three"], ["one", "three"]),
        ("b.jpg", [tmp_path / "b.jpg"], ["two"], ["two"]),
    ]


@pytest.mark.parametrize(
    ("column", "prompt"), [("lang", "{lang}"), ("start", "Describe"), ("style", "Be {style}")]
)
def test_captions_that_answer_different_prompts_stay_apart(examples, column, prompt):
    text = f"video,caption,{column}\na.mp4,one,1\na.mp4,two,2\na.mp4,three,1\n"
    made = examples(Captioning, text, prompt=prompt)
    assert [(e.id, e.references) for e in made] == [("a.mp4#0", ["one", "three"]), ("a.mp4#1", ["two"])]


def test_a_file_of_images_and_videos_gathers_each_by_its_own_name(examples):
    made = examples(Captioning, "image,video,caption\n,a.mp4,1\n,b.mp4,2\nc.jpg,,3\nc.jpg,,4\n,a.mp4,5\n")
    assert [(e.id, e.references) for e in made] == [
        ("a.mp4", ["1", "5"]),
        ("b.mp4", ["2"]),
        ("c.jpg", ["3", "4"]),
    ]


def test_a_file_name_that_is_not_unicode_is_an_id():
    assert Captioning([{"image": "caf\udce9.jpg", "caption": "A café"}]).rows.id(0) == "caf\udce9.jpg"


def test_answers_and_languages_are_kept_as_typed(examples):
    answers = ["007", "NA", "None", "1.10", "3", "2020-01-01", "null", "true"]
    made = examples(VQA, "image,question,answer,lang\n" + "".join(f"a.jpg,Q,{text},no\n" for text in answers))
    assert [example.targets for example in made] == [[text] for text in answers]
    assert {example.prompt for example in made} == {"Answer in no: Q"}
    assert len({example.id for example in made}) == len(answers)

    values = ["1.10", "3", "0", "false", '"007"']
    lines = "".join(f'{{"image": "a.jpg", "question": "Q", "answer": {value}}}\n' for value in values)
    assert [e.targets for e in examples(VQA, lines, "rows.jsonl")] == [[value.strip('"')] for value in values]


def test_norwegian_in_a_recipe_is_not_false():
    assert Experiment.of(load("stage1.yaml", ["data.train.vqa.lang=no"])).mixture.train["vqa"].lang == "no"


def test_a_missing_column_is_named_with_the_remedy(examples):
    with pytest.raises(
        PalixError, match=r"no column 'answer'. It has: image, question, reply.*answer: YOURS"
    ):
        examples(VQA, "image,question,reply\na.jpg,Q,A\n")


@pytest.mark.parametrize("kind", [VQA, Counting, Captioning, SplitOCR])
def test_a_test_split_needs_no_answers(examples, kind):
    [example] = examples(kind, "image,question\na.jpg,Q\n", split="test")
    assert not any(example.references)


def test_long_ocr_text_is_cut_by_whole_words_and_the_question_stays(tiny, examples, photos):
    row = f"{photos[0]['image']},How much?,5,invoice number 12345678 total 5"
    [example] = examples(VQA, f"image,question,answer,ocr\n{row}\n", with_ocr=True)
    question = "Answer in en: How much? OCR:"
    fitting = len(tiny.tokenizer.encode(f"{question} invoice number 1234"))
    for limit, kept in ((fitting, f"{question} invoice number"), (3, question)):
        encoded = replace(tiny.processor(), max_prompt_tokens=limit).encode(example)
        assert tiny.tokenizer.decode(encoded.tokens[36:]) == kept
        assert encoded.notes == ["prompt cut"]


def test_unusual_images_reach_the_model_looking_right(tiny, tmp_path):
    images = {
        "cmyk.jpg": (Image.new("CMYK", (9, 9), (0, 255, 255, 0)), (255, 0, 0)),
        "deep.png": (Image.fromarray(np.full((9, 9), 32768, np.uint16)), (128, 128, 128)),
        "grey.png": (Image.new("L", (9, 9), 70), (70, 70, 70)),
        "clear.png": (Image.new("RGBA", (9, 9), (0, 0, 255, 0)), (255, 255, 255)),
    }
    task = Captioning([{"image": tmp_path / name, "caption": name} for name in images])
    task.prepare(tiny.tokenizer, training=False)
    for index, (name, (image, colour)) in enumerate(images.items()):
        image.save(tmp_path / name)
        [frame] = tiny.processor().encode(task.held_out(index)[0]).frames
        assert frame.content.shape == (48, 48, 3)
        assert np.abs(frame.content - np.array(colour)).max() <= 2


@pytest.fixture
def damaged(photos):
    """The photos, of which red is truncated, green empty and blue missing."""
    red, green, blue = (row["image"] for row in photos[:3])
    red.write_bytes(red.read_bytes()[:300])
    green.write_bytes(b"")
    blue.unlink()
    return photos


def test_training_replaces_names_and_counts_unreadable_rows(tiny, plain_trainer, damaged):
    mixture = Mixture(train={"photos": Captioning(damaged)}, global_batch_size=6)
    trainer = plain_trainer(max_steps=1)
    trainer.fit(PaLIXModule(tiny), mixture)

    assert mixture.audit.examples == {"photos": 6}
    assert trainer.callback_metrics["train/skipped/photos"] == mixture.audit.skipped["photos"] >= 3
    for row, reason in zip(damaged[:3], sorted(mixture.audit.reasons), strict=True):
        assert row["image"].name in reason
    once, again = (
        [id for batch in mixture.training_steps()[0].batches for id in batch.ids] for _ in range(2)
    )
    assert once == again
    assert set(once) == {"yellow", "purple", "white"}


def test_training_stops_when_too_many_rows_are_unreadable(tiny, plain_trainer, damaged):
    with pytest.raises(PalixError, match=r"rows could not be read.*max_bad_share=0\.2"):
        plain_trainer(max_steps=20).fit(PaLIXModule(tiny), Captioning(damaged, batch_size=6))


def test_evaluation_keeps_unreadable_rows_in_its_denominator(tiny, plain_trainer, damaged):
    scoring = Generation()
    trainer = plain_trainer(callbacks=[scoring])
    trainer.validate(PaLIXModule(tiny), Captioning(damaged, decoding=Decoding(max_tokens=2)), verbose=False)
    made = scoring.predictions["captioning"]
    assert [(p.id, p.references) for p in made] == [(row["id"], (row["caption"],)) for row in damaged]
    assert [bool(prediction.error) for prediction in made] == [True] * 3 + [False] * 3
    assert trainer.callback_metrics["eval/captioning/unread"] == 3


def test_a_source_that_refuses_its_first_row_still_gives_the_others(tiny, photos):
    class Picky(InMemory):
        def __getitem__(self, index):
            if not index:
                raise BadRow("it is smudged")
            return super().__getitem__(index)

        def _column(self, name):
            return [row[name] for row in self.rows]

    task = Captioning(Picky(photos))
    mixture = Mixture(train={"photos": task}, eval={"photos": task})
    mixture.prepare(tiny.processor(), None)
    mixture.try_tasks()
    step = mixture.evaluation_steps("photos", task.held_out, range(6))[0]
    assert [(example.id, "smudged" in reason) for example, reason in step.unread] == [("red", True)]
    assert sum(len(batch.ids) for batch in step.batches) == 5
    assert task.usage()["lang"] == "en"
