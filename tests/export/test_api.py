import io
import json
import pickle
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torchvision.transforms.functional import pil_to_tensor, to_tensor

import palix
from palix import predict
from palix.api.inputs import picture_of
from palix.data.shots import Shots
from palix.errors import PalixError
from palix.records import IMAGE
from tests.export.squares import BOXES, COLOURS, QUESTION, square

SQUARES = [square(colour) for colour in COLOURS]
CAPTIONS = [f"a {colour} square" for colour in COLOURS]


@pytest.fixture
def shown(model, monkeypatch):
    """What the network is given: for each example, its text with # for each image."""
    examples, encode = [], model.predictor.net.encode

    def spy(batch):
        for tokens in batch.tokens.split(batch.lengths):
            text = model.predictor.blueprint.tokenizer.decode(tokens[tokens != IMAGE].tolist())
            examples.append("#" * (int((tokens == IMAGE).sum()) // 9) + text)
        return encode(batch)

    monkeypatch.setattr(model.predictor.net, "encode", spy)
    return examples


def test_importing_palix_loads_nothing_heavy():
    code = "import palix, sys; assert 'load' in dir(palix) and not {'torch', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_method_takes_one_input_or_a_list(model):
    for ask, expected in [
        (model.caption, CAPTIONS),
        (lambda inputs: model.answer(inputs, QUESTION), COLOURS),
        (lambda inputs: model.generate(inputs, "Generate caption in en"), CAPTIONS),
        (model.classify, COLOURS),
        (model.read_text, COLOURS),
    ]:
        assert ask(SQUARES) == expected
        assert ask(SQUARES[1]) == expected[1]
        assert ask(image for image in SQUARES[:1]) == expected[:1]
        assert ask([]) == []


def test_a_caption_is_a_string(model):
    caption = model.caption(square("red"))
    assert (caption.upper(), f"{caption}!", json.dumps(caption)) == (
        "A RED SQUARE",
        "a red square!",
        '"a red square"',
    )
    assert {caption: 1}["a red square"] == 1
    assert pickle.loads(pickle.dumps(caption)).draw() == caption.draw()


def test_python_and_the_command_agree_at_any_batch_size(shop, predicted):
    model = palix.load(shop / "run", batch_size=2)
    files = [shop / f"{colour}.png" for colour in COLOURS] * 3
    assert (
        model.caption(files)
        == [line["prediction"] for line in predicted(shop / "run", *files)]
        == CAPTIONS * 3
    )
    found = palix.load(shop / "run").detect(files, "red, blue")
    boxes = [[{**vars(box), "box": list(box.box)} for box in each] for each in found]
    for ours, line in zip(boxes, predicted(shop / "run", *files, "--detect", "red,blue"), strict=True):
        assert [{key: box[key] for key in ("label", "score", "box")} for box in ours] == line["boxes"]
    assert [Path(caption.input).stem for caption in model.caption(shop)] == COLOURS


def test_arrays_and_tensors_give_the_images_own_pixels():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8))
    array, tensor = np.asarray(image), to_tensor(image)
    forms = [array, array / 255, array.astype(int), array.astype(np.float32), array.transpose(2, 0, 1)]
    forms += [tensor, tensor.clone().requires_grad_(), tensor.permute(1, 2, 0), pil_to_tensor(image)]
    for form in forms:
        assert picture_of(form) == image
    for mode in ("L", "RGBA"):
        assert picture_of(to_tensor(image.convert(mode))) == picture_of(np.asarray(image.convert(mode)))
    assert picture_of(torch.ones(3, 4, 3, dtype=torch.bfloat16)).size == (3, 4)


def test_all_kinds_of_input_mix_in_one_list(model, shop):
    file = shop / "red.png"
    inputs = [
        file,
        str(file),
        file.read_bytes(),
        Image.open(file),
        np.asarray(SQUARES[2]),
        to_tensor(SQUARES[2]),
    ]
    assert model.caption(inputs) == ["a red square"] * 6


def test_videos_are_files_parts_of_files_or_frames(model, tmp_path, shown):
    with av.open(path := tmp_path / "clip.mp4", "w") as file:
        stream = file.add_stream("mpeg4", rate=1, width=120, height=60)
        for image in SQUARES:
            file.mux(stream.encode(av.VideoFrame.from_image(image)))
        file.mux(stream.encode())
    frames = np.stack([SQUARES[1]] * 3)
    videos = [
        palix.Video(path, start=2),
        palix.Video(frames),
        palix.Video(torch.tensor(frames).permute(0, 3, 1, 2)),
    ]
    assert model.answer(videos, QUESTION) == ["red", "green", "green"]
    assert model.caption(path).draw().width == 4 * 400
    assert all(example.startswith("#" * 8) for example in shown)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (np.zeros((2, 8, 8, 3)), "several images or one video"),
        (torch.linspace(-2, 2, 192).view(3, 8, 8), "do not normalise"),
        (np.full((8, 8), np.nan), "not an image"),
        (np.zeros((8, 8, 5)), "1, 3 or 4 channels"),
        ("https://example.invalid/a.jpg", "fetches nothing"),
        ("missing.jpg", r"^missing.jpg does not exist"),
        ([SQUARES[0], b"no image"], r"inputs\[1\]: .*strict=False"),
        (7, "not int"),
        (None, "image is empty"),
    ],
)
def test_a_wrong_input_is_refused_with_its_remedy(model, wrong, message):
    with pytest.raises(PalixError, match=message):
        model.caption(wrong)


def test_without_strict_the_other_inputs_are_still_answered(model):
    missing, good = model.caption(["missing.jpg", SQUARES[0]], strict=False)
    assert (missing, good, good.error) == ("", CAPTIONS[0], None)
    assert "missing.jpg does not exist" in missing.error
    assert model.detect("missing.jpg", strict=False) == []


def test_questions_pair_with_inputs(model, shown):
    assert len(model.answer(SQUARES[0], ["a", "b {lang}"])) == 2
    assert len(model.answer(SQUARES[:2], ["c", "d"], lang="de")) == 2
    model.generate(None, "only text")
    model.generate([SQUARES[:2]], "two at once")
    asked = ["#Answer in en: a", "#Answer in en: b {lang}", "#Answer in de: c", "#Answer in de: d"]
    assert shown == [*asked, "only text", "##two at once"]
    with pytest.raises(PalixError, match="3 inputs and 2 texts"):
        model.answer(SQUARES, ["a", "b"])
    with pytest.raises(PalixError, match=r"no key beam\. Did you mean beams"):
        model.caption(SQUARES, beam=2)


def test_boxes_are_in_the_upright_files_pixels(model, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    square("red", scale=5).rotate(90, expand=True).save(path := tmp_path / "sideways.jpg", exif=exif)
    for input in (path, Image.open(path)):
        [box] = found = model.detect(input, ["RED", "blue"])
        assert (box.label, box.box) == ("red", pytest.approx([5 * corner for corner in BOXES["red"]], abs=40))
        assert found.draw().size == (600, 300)
        assert found.draw().getpixel((450, int(box.box[1]) + 1)) == (255, 0, 255)
    assert model.detect(path, min_score=1.0) == []


def test_given_labels_are_ranked(model):
    label = model.classify(square("green"), ["red", "green", "purple"])
    assert label == next(iter(label.scores)) == "green"
    assert sum(label.scores.values()) == pytest.approx(1)
    assert model.classify(square("green"), ["red", "blue"]) in ("red", "blue")


def test_shots_come_first_in_their_order(model, shop, shown):
    a, b, c = SQUARES
    model.caption(c, shots=[(a, "one"), (np.asarray(b), "two")])
    model.answer(c, "why", shots=[(a, "what", "this")])
    model.classify(c, ["x", "y"], shots=[(a, "x")])
    model.read_text(c, shots=[(a, "two words")])
    model.generate(None, "b", shots=[(None, "a", "1")])
    model.detect(c, ["x"], shots=[(a, [{"label": "x", "box": [0, 0, 120, 60]}])])
    model.caption(shop / "red.png", shots=Shots(count=1, pool=shop / "squares.jsonl", choose="nearest"))
    caption = "Generate caption in en"
    assert shown[:-1] == [
        f"###{caption} one <sep> {caption} two <sep> {caption}",
        "##Answer in en: what this <sep> Answer in en: why",
        "##Classify this image x <sep> Classify this image",
        "##Generate ocr_text in en: two words <sep> Generate ocr_text in en:",
        "a 1 <sep> b",
        "##detect x <loc0000><loc0000><loc0999><loc0999> x <sep> detect x",
    ]
    assert shown[-1] in [f"##{caption} {other} <sep> {caption}" for other in CAPTIONS[:2]]


@pytest.mark.parametrize(
    ("shots", "message"),
    [
        ((SQUARES[0], "a"), r"list of \(input, caption\)"),
        ([(SQUARES[0], "a"), ("missing.jpg", "b")], r"shots\[1\]: missing.jpg"),
        ([(SQUARES[0], " ")], r"shots\[0\]: its caption is empty"),
        ([(SQUARES[0], "a")] * 33, "limit is 32"),
    ],
)
def test_wrong_shots_are_refused(model, shots, message):
    with pytest.raises(PalixError, match=message):
        model.caption(SQUARES[1], shots=shots)


def test_sampling_follows_the_seed(model):
    first, again, other = (model.caption(SQUARES, temperature=5.0, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_in_a_notebook_text_stays_text(model):
    class Page(HTMLParser):
        def __init__(self):
            super().__init__()
            self.tags, self.text = [], ""

        def handle_starttag(self, tag, attributes):
            self.tags.append(tag)

        def handle_data(self, data):
            self.text += data

    question, page = "</pre><b>bold</b> &amp; $x$ {text}", Page()
    page.feed(model.answer([SQUARES[0], "<i>.jpg"], question, strict=False)._repr_html_())
    page.feed(model.detect(SQUARES[2])._repr_html_())
    assert page.tags == ["div", "figure", "img", "pre", "figure", "pre", "figure", "img", "pre"]
    assert question in page.text
    assert "<i>.jpg does not exist" in page.text
    assert "red [" in page.text


def test_predict_draws_and_replaces_no_picture(shop, tmp_path, predicted):
    square("red", scale=5).save(photo := tmp_path / "red.jpg")
    before = photo.read_bytes()
    lines = predicted(shop / "export", photo, photo, "--detect", "--draw", tmp_path)
    assert [Path(line["drawing"]).name for line in lines] == ["red-2.jpg", "red-3.jpg"]
    assert Image.open(io.BytesIO(before)) == Image.open(photo)
    drawn = Image.open(lines[0]["drawing"])
    assert drawn.size == (600, 300)
    assert drawn.getpixel((450, int(lines[0]["boxes"][0]["box"][1]) + 1)) == pytest.approx(
        (255, 0, 255), abs=40
    )

    [line] = predicted(shop / "export", photo, "--draw", tmp_path / "captions")
    assert Image.open(line["drawing"]).height > 300
    with pytest.raises(PalixError, match="--draw takes a folder"):
        predict.main([str(shop / "export"), "--draw", str(photo), str(photo)])
