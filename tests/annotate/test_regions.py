import shutil

import pytest
import torch
import transformers
from PIL import Image, ImageDraw, ImageFont

from palix.data.boxes import overlap
from palix.data.images import open_image
from palix.data.sources import open_source
from palix.errors import PalixError
from palix.labelling import boxes, ocr

OWL = "google/owlvit-base-patch32"
QUERIES = {"a photo of a cat": "cat", "a photo of a dog": "dog"}


def save_sideways(image, path):
    """As a phone does: the pixels turned, and a tag that turns them back."""
    (exif := Image.Exif())[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=95)


@pytest.mark.parametrize("engine", ["rapidocr", "tesseract"])
def test_an_engine_reads_words_where_they_are_in_the_upright_image(label, examples, tmp_path, engine):
    if engine == "rapidocr":
        pytest.importorskip("rapidocr")
    elif not shutil.which(engine):
        pytest.skip("needs tesseract")
    image, font = Image.new("RGB", (500, 400), "white"), ImageFont.load_default(48)
    draw, places = ImageDraw.Draw(image), {"Total": (30, 60), "12.50": (300, 60), "Thanks": (30, 200)}
    for word, place in places.items():
        draw.text(place, word, "black", font)
    save_sideways(image, tmp_path / "bill.jpg")

    (row,) = label("ocr", tmp_path / "bill.jpg", "--model", engine)
    assert examples("SplitOCR")[0].references == ["Total 12.50 Thanks"]
    assert row["labelled_by"][0].startswith(engine)
    for word in row["words"]:
        assert overlap(word["box"], draw.textbbox(places[word["label"]], word["label"], font)) > 0.5


def test_letters_of_a_mixed_line_become_words_again():
    pieces = [(letter, 1.0, [[10 * at, 0], [10 * at + 9, 9]]) for at, letter in enumerate("Tea绿茶")]
    found = [(word.label, word.box) for word in ocr.words_in("Tea 绿茶", pieces)]
    assert found == [("Tea", (0, 0, 29, 9)), ("绿茶", (30, 0, 49, 9))]


def test_owl_vit_finds_a_real_object_in_a_large_sideways_photo(label, examples, data_dir, tmp_path):
    photo = open_image(data_dir / "coco_mini/train2017/000000493652.jpg")
    save_sideways(photo.resize((photo.width * 5, photo.height * 5)), tmp_path / "room.jpg")
    (tmp_path / "labels.txt").write_text("couch\n\ngiraffe\n", "utf-8-sig")
    (row,) = label("boxes", tmp_path / "room.jpg", "--labels", tmp_path / "labels.txt")
    assert {box["label"] for box in row["boxes"]} == {"couch"} and row["labelled_by"] == [OWL]

    truths = open_source(data_dir / "coco_mini/annotations/instances_train2017.json")
    couches = [b.box for r in truths if "493652" in r["id"] for b in r["boxes"] if b.label == "couch"]
    found = examples("Detection")[0].reference_boxes[0].box
    assert max(overlap([corner / 5 for corner in found], couch) for couch in couches) > 0.7


@pytest.mark.parametrize("family", ["OwlViT", "Owlv2"])
def test_encoding_labels_once_gives_the_boxes_of_transformers_pipeline(tmp_path, monkeypatch, family):
    def named(name):
        return getattr(transformers, family + name)

    torch.manual_seed(0)
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = small | {"image_size": 32, "patch_size": 16}
    model = named("ForObjectDetection")(
        named("Config")(text_config=small, vision_config=vision, projection_dim=16)
    )
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    model.save_pretrained(tmp_path)
    pictures = named("ImageProcessor")(size={"height": 32, "width": 32})
    named("Processor")(pictures, transformers.AutoTokenizer.from_pretrained(OWL)).save_pretrained(tmp_path)
    monkeypatch.setattr(boxes, "has_bfloat16", lambda device: False)

    image, cpu = Image.effect_noise((600, 300), 80).convert("RGB"), torch.device("cpu")
    (ours,) = boxes.Owl(str(tmp_path), cpu, QUERIES)([image], 0.0)
    (stock,) = boxes.PipelineDetector(str(tmp_path), cpu, QUERIES)([image], 0.0)
    assert len(ours) == 4
    for box in ours:  # The pipeline gives a box once for each label, and we only for its likeliest.
        best = max((b for b in stock if b.box == pytest.approx(box.box, abs=1.01)), key=lambda b: b.score)
        assert (box.label, box.score) == (best.label, pytest.approx(best.score, abs=1e-4))


def test_a_model_that_is_no_detector_is_refused(label, tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    transformers.T5Config().save_pretrained(tmp_path / "t5")
    with pytest.raises(PalixError, match="cannot be loaded"):
        label("boxes", tmp_path / "a.png", "--model", tmp_path / "t5")
