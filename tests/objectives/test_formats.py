"""What each objective makes of a row, to the letter."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from palix.data.image_tokens import PatchCodebook, PretrainedVQ
from palix.datamodules import (
    VQA,
    Captioning,
    Classification,
    Counting,
    EpisodicCaptioning,
    EpisodicVQA,
    ImageTags,
    MaskedImage,
    MultilingualCaptioning,
    MultipleChoice,
    ObjectVQA,
    QuestionGeneration,
    ScreenshotParsing,
    SpanCorruption,
    SplitCaptioning,
    SplitOCR,
    VideoSplitCaptioning,
)
from palix.errors import BadRow, PalixError
from palix.records import END, Clip, Token

GREY = (128, 128, 128)
WORDS = [
    {"text": "5.00", "box": [120, 52, 160, 68]},
    {"text": "Total", "box": [10, 50, 60, 70]},
    {"text": "Corner shop", "box": [10, 5, 150, 25]},
]


def test_span_corruption(taught):
    assert taught(SpanCorruption([{"text": "a red circle"}], denoisers="t5")) == {
        ("<extra_id_0> red circle", "<extra_id_0> a"),
        ("a <extra_id_0> circle", "<extra_id_0> red"),
        ("a red <extra_id_0>", "<extra_id_0> circle"),
    }


def test_span_corruption_mixes_ul2s_denoisers(taught):
    made = taught(SpanCorruption([{"text": "a red circle and a blue square above"}]))
    assert {prompt.split()[0] for prompt, _ in made} == {"[NLU]", "[NLG]", "[S2S]"}
    assert {pair for pair in made if "[S2S]" in pair[0]} == {
        ("[S2S] a red circle and a blue <extra_id_0>", "<extra_id_0> square above")
    }


def test_a_text_that_needs_more_spans_than_there_are_sentinels_can_be_rebuilt(tiny, ready):
    text = " ".join(random.Random(0).choices(["red", "blue", "circle", "square"], k=2400))
    task = ready(SpanCorruption([{"text": text}], denoisers="t5", length=2400))
    processor = replace(tiny.processor(), max_prompt_tokens=2400)
    encoded = processor.encode(task.training_example(0, random.Random(0)))

    prompt, target = (tiny.tokenizer.decode(ids).spans for ids in (encoded.tokens, encoded.targets[0].ids))
    hidden = {sentinel.value: span.value for sentinel, span in zip(target[::2], target[1::2], strict=True)}
    assert len(hidden) == 100
    assert len(" ".join(hidden.values()).split()) == 0.15 * 2400
    assert " ".join(hidden.get(span.value, span.value) for span in prompt) == text


def test_split_captioning(taught, photo):
    assert taught(SplitCaptioning([{"image": photo, "caption": "A dog runs."}])) == {
        ("Complete the caption in en at 0: <extra_id_0>", "A dog runs."),
        ("Complete the caption in en at 1: A <extra_id_0>", "dog runs."),
        ("Complete the caption in en at 2: A dog <extra_id_0>", "runs."),
    }


def test_split_captioning_cuts_chinese_between_characters(taught, photo):
    assert taught(SplitCaptioning([{"image": photo, "caption": "小狗", "lang": "zh"}])) == {
        ("Complete the caption in zh at 0: <extra_id_0>", "小狗"),
        ("Complete the caption in zh at 1: 小 <extra_id_0>", "狗"),
    }


def test_video_split_captioning(taught, tmp_path):
    task = VideoSplitCaptioning(
        [{"video": tmp_path / "a.mp4", "caption": "It rolls", "start": 1, "end": "2.5"}]
    )
    assert taught(task) == {
        ("Complete the video caption in en at 0: <extra_id_0>", "It rolls"),
        ("Complete the video caption in en at 1: It <extra_id_0>", "rolls"),
    }
    assert task.held_out(0)[0].images == [Clip(tmp_path / "a.mp4", 4, 1.0, 2.5)]


def test_captioning_shares_an_image_among_its_captions(taught, asked, photo):
    task = Captioning([{"image": photo, "caption": ["a", "b", "c"]}], targets_per_image=2)
    assert taught(task) == {("Generate caption in en", x, y) for x in "abc" for y in "abc" if x != y}
    assert asked(task) == [("Generate caption in en", ["a", "b", "c"])]


def test_multilingual_captioning(taught, asked, photo):
    row = {"image": photo, "caption": "a dog", "caption_de": "ein Hund", "translations": {"zh": ["狗"]}}
    pairs = [
        (f"Generate caption in {lang}", text)
        for lang, text in (("en", "a dog"), ("de", "ein Hund"), ("zh", "狗"))
    ]
    assert taught(MultilingualCaptioning([row])) == set(pairs)
    assert asked(MultilingualCaptioning([row])) == [(prompt, [text]) for prompt, text in pairs]
    assert taught(MultilingualCaptioning([row], languages=["de"])) == {pairs[1]}


def test_multilingual_captioning_gathers_each_languages_column(asked, photo):
    rows = [
        {"image": photo, "caption_de": de, "caption_es": es} for de, es in (("Hund", "perro"), ("Tier", ""))
    ]
    assert asked(MultilingualCaptioning(rows)) == [
        ("Generate caption in de", ["Hund", "Tier"]),
        ("Generate caption in es", ["perro"]),
    ]


def test_split_ocr(taught, asked, photo):
    task = SplitOCR([{"image": photo, "words": WORDS}])
    assert taught(task) == {
        ("Generate ocr_text in en:", "Corner shop Total 5.00"),
        ("Generate ocr_text in en: Corner", "shop Total 5.00"),
        ("Generate ocr_text in en: Corner shop", "Total 5.00"),
        ("Generate ocr_text in en: Corner shop Total", "5.00"),
    }
    assert asked(task) == [("Generate ocr_text in en:", ["Corner shop Total 5.00"])]
    assert task.unread(0).references == ["Corner shop Total 5.00"]


def test_vqa(taught, asked, photo):
    task = VQA([{"image": photo, "question": "Wer {lang}?", "answer": ["ich", "du", "ich"], "lang": "de"}])
    assert taught(task) == {("Answer in de: Wer {lang}?", "ich"), ("Answer in de: Wer {lang}?", "du")}
    assert asked(task) == [("Answer in de: Wer {lang}?", ["ich", "du", "ich"])]


def test_ocr_text_in_the_prompt(taught, photo):
    task = VQA([{"image": photo, "question": "How much?", "answer": "5.00", "words": WORDS}], with_ocr=True)
    assert taught(task) == {("Answer in en: How much? OCR: Corner shop Total 5.00", "5.00")}


def test_question_generation(taught, photo):
    task = QuestionGeneration([{"image": photo, "question": "Who runs?", "answer": "a dog"}])
    assert taught(task) == {("Generate a question in en for a dog", "Who runs?")}


@pytest.mark.parametrize(
    "truth",
    [
        {"labels": ["cat"]},
        {"labels": '["cat"]'},
        {"label": "cat"},
        {"boxes": [{"label": "cat", "box": [0, 0, 9, 9]}]},
    ],
)
def test_object_vqa(taught, photo, truth):
    made = taught(ObjectVQA([{"image": photo, **truth}], labels=["cat", "dog"]))
    assert {(prompt.removeprefix("Answer in en: "), answer) for prompt, answer in made} == {
        ("List the objects present", "cat"),
        ("Is cat in the image?", "yes"),
        ("Is dog in the image?", "no"),
        ("Which of cat, dog are in the image?", "cat"),
        ("Which of dog, cat are in the image?", "cat"),
        ("Which of dog are in the image?", "none"),
    }


def test_object_vqa_denies_only_what_is_known_to_be_absent(taught, photo):
    row = {"image": photo, "labels": ["cat"], "negative_labels": ["dog"]}
    prompts = " ".join(prompt for prompt, _ in taught(ObjectVQA([row], labels=["cat", "dog", "owl"])))
    assert "dog" in prompts
    assert "owl" not in prompts


@pytest.mark.parametrize(
    ("kind", "prompt"), [(EpisodicCaptioning, "Generate caption in en"), (EpisodicVQA, "Answer in en: Who?")]
)
def test_episodic_objectives_take_shots_from_the_same_episode(tiny, ready, kind, prompt):
    rows = [
        {
            "image": Image.new("RGB", (4, 4), n),
            "caption": name,
            "question": "Who?",
            "answer": name,
            "episode": url,
        }
        for n, (name, url) in enumerate([("dax", "a.html"), ("fep", "b.html"), ("wug", "a.html")])
    ]
    encoded = tiny.processor().encode(ready(kind(rows)).training_example(0, random.Random(0)))
    assert tiny.tokenizer.decode([id for id in encoded.tokens if id >= 0]) == f"{prompt} wug <sep> {prompt}"
    assert len(encoded.frames) == 2
    assert encoded.targets[0].ids == [*tiny.tokenizer.encode("dax"), END]


TREE = {
    "children": [
        {
            "children": [
                {"children": [{"text": "Tea", "box": [0, 0, 40, 20]}]},
                {"src": "img/cup.png", "alt": "cup", "box": [50, 0, 90, 40]},
            ]
        },
        {"text": "Buy", "box": [0, 60, 40, 80]},
    ]
}


def test_screenshot_parsing_hides_half_of_the_words_and_asks_for_all(taught, photo):
    task = ScreenshotParsing([{"image": photo, "tree": TREE}])
    assert taught(task) == {("Parse the screenshot", "<<<Tea> <img_src=cup.png img_alt=cup>> <Buy>>")}
    images = [task.training_example(0, random.Random(seed)).images[0] for seed in range(10)]
    hidden = {
        tuple(image.getpixel(middle) == GREY for middle in [(20, 10), (20, 70), (70, 20)]) for image in images
    }
    assert hidden == {(True, False, False), (False, True, False)}


def test_screenshot_parsing_outlines_the_largest_part_that_fits(ready, photo):
    [example] = ready(ScreenshotParsing([{"image": photo, "tree": TREE}], max_characters=40)).held_out(0)
    assert example.targets == ["<<Tea> <img_src=cup.png img_alt=cup>>"]
    rows, columns = (np.asarray(example.images[0]) == (255, 0, 0)).all(2).nonzero()
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (0, 0, 90, 40)


class CellNumbers:
    codes = 16

    def __call__(self, image):
        return np.arange(16).reshape(4, 4)


def test_masked_image_asks_for_the_codes_of_the_hidden_cells(taught, photo):
    task = MaskedImage([{"image": photo}], image_tokenizer=CellNumbers())
    assert ("Fill in the masked image", "<img5><img6><img9><img10>") in taught(task)
    for seed in range(20):
        example = task.training_example(0, random.Random(seed))
        cells = (np.asarray(example.images[0]) == GREY).all(2).reshape(4, 25, 4, 50).mean((1, 3))
        assert set(cells.flat) == {0, 1}
        assert example.targets == [[Token("code", code) for code in np.flatnonzero(cells)]]


def test_image_codes_mean_the_same_in_training_and_evaluation(ready):
    def rows(*colours):
        return [{"image": Image.new("RGB", (8, 8), colour)} for colour in colours]

    def task(source):
        return MaskedImage(source, image_tokenizer=PatchCodebook(codes=3, grid=2))

    splits = {"train": rows("red", "blue", "black"), "eval": rows("white", "blue")}
    trained, scored = (ready(task(splits), training).image_tokenizer for training in (True, False))
    images = [row["image"] for row in splits["train"]]
    assert sorted(trained(image)[0, 0] for image in images) == [0, 1, 2]
    assert all((trained(image) == scored(image)).all() for image in images)
    with pytest.raises(PalixError, match=r"image_tokenizer\.source"):
        ready(task(splits["eval"]), training=False)


def test_a_pretrained_vq_model_gives_each_cells_nearest_code(ready, tmp_path):
    diffusers = pytest.importorskip("diffusers")
    torch.manual_seed(0)
    model = diffusers.VQModel(
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        block_out_channels=[8, 8],
        norm_num_groups=4,
        num_vq_embeddings=20,
    ).eval()
    torch.nn.init.normal_(model.quantize.embedding.weight, std=0.3)
    model.save_pretrained(tmp_path)
    array = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    latents = model.encode(torch.tensor(array).permute(2, 0, 1)[None] / 127.5 - 1).latents[0]
    nearest = torch.cdist(latents.permute(1, 2, 0), model.quantize.embedding.weight[None]).argmin(2)
    assert len(nearest.unique()) > 2

    coder = PretrainedVQ(str(tmp_path), resolution=8)
    task = ready(MaskedImage([{"image": Image.fromarray(array)}], image_tokenizer=coder, mask=0.25))
    assert coder.codes == 20
    assert coder(Image.fromarray(array)).tolist() == nearest.tolist()
    assert {token.index for token in task.held_out(0)[0].targets[0]} <= set(nearest.flatten().tolist())


def test_classification(taught, ready, photo):
    rows = [{"image": photo, "label": "cat"}, {"image": photo, "label": "bird"}]
    assert taught(Classification(rows)) == {("Classify this image", "cat")}
    assert ready(Classification(rows, evaluation="rank")).held_out(0)[0].choices == ["bird", "cat"]


def test_multiple_choice(taught, photo):
    row = {"image": photo, "question": "Which?", "choices": '["sun", "moon"]', "answer": "moon"}
    task = MultipleChoice([row, {**row, "answer": "B"}])
    assert taught(task) == {("Answer in en: Which? Choose from: sun ; moon", "moon")}
    assert task.held_out(0)[0].choices == ["sun", "moon"]
    with pytest.raises(BadRow, match="'B' is not the text of one of its choices"):
        task.held_out(1)


def test_counting(taught, photo):
    row = {"image": photo, "question": "How many dogs?", "answer": 0}
    assert taught(Counting([row])) == {("Answer in en: How many dogs?", "0")}


def test_counting_from_boxes_leaves_crowds_alone(taught, photo):
    boxes = [
        {"label": label, "box": [0, 0, 9, 9], "crowd": label == "ant"} for label in ("cat", "cat", "ant")
    ]
    assert taught(
        Counting([{"image": photo, "boxes": boxes}], from_boxes=True, labels=["ant", "cat", "dog"])
    ) == {
        ("Answer in en: How many cat are there?", "2"),
        ("Answer in en: How many dog are there?", "0"),
    }


@pytest.mark.parametrize(
    ("kind", "prompt"), [(Captioning, "Generate caption in en"), (VQA, "Answer in en: Who?")]
)
def test_videos_are_captioned_and_asked_about_like_images(taught, tmp_path, kind, prompt):
    frames = [tmp_path / f"{number}.png" for number in range(6)]
    texts = {"caption": "a cat", "question": "Who?", "answer": "a cat"}
    task = kind([{"video": tmp_path / "a.mp4", **texts}, {"video": frames, **texts}], frames=3)
    assert taught(task) == {(prompt, "a cat")}
    assert task.held_out(0)[0].images == [Clip(tmp_path / "a.mp4", 3)]
    assert task.held_out(1)[0].images == frames[1::2]


def test_image_tags(taught, photo):
    task = ImageTags([{"image": photo, "label": "receipt", "ocr": "tea 2 tea"}])
    assert taught(task) == {("", "receipt", "<sep> tea 2")}
