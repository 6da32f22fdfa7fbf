"""Published layouts, on small files written here."""

import pytest
from PIL import ExifTags, Image

from palix.data import sources
from palix.data.sources import open_source
from palix.errors import BadRow, PalixError
from palix.records import Box

PHOTO = Image.new("RGB", (40, 20))


def coco(**changes):
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 40, "height": 20}],
        "annotations": [{"id": 5, "image_id": 1, "category_id": 3, "bbox": [0, 0, 10, 5], "iscrowd": 1}],
        "categories": [{"id": 3, "name": "cat"}, {"id": 8, "name": "dog"}],
        **changes,
    }


@pytest.mark.parametrize(
    ("annotations", "image"),
    [
        ("annotations/instances_val2017.json", "val2017/a.jpg"),
        ("annotations/instances_val2017.json", "images/val2017/a.jpg"),
        ("annotations/instances_default.json", "images/a.jpg"),
        ("train/_annotations.coco.json", "train/a.jpg"),
        ("labels.json", "data/a.jpg"),
    ],
)
def test_coco_finds_its_images(write, annotations, image):
    path = write(image, PHOTO)
    source = open_source(write(annotations, coco()))
    assert (source[0]["image"], source[0]["boxes"]) == (path, [Box("cat", (0, 0, 10, 5), crowd=True)])
    assert source.labels == ("cat", "dog")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": [{"id": 1, "file_name": "elsewhere.jpg"}]}, "elsewhere.jpg.*`images`"),
        ({"images": [{"id": 2, "file_name": "a.jpg"}]}, "annotation 5: there is no image with the id 1"),
        ({"categories": []}, "annotation 5: there is no category with the id 3"),
        ({"annotations": [{"image_id": 1, "category_id": 3}]}, "'bbox' is missing"),
    ],
)
def test_coco_faults(write, changes, message):
    write("a.jpg", PHOTO)
    with pytest.raises(PalixError, match=message):
        len(sources.CocoInstances(write("boxes.json", coco(**changes))))


def test_coco_test_files_have_no_answers(write):
    write("a.jpg", PHOTO)
    path = write("image_info.json", {key: coco()[key] for key in ("images", "categories")})
    assert "caption" not in sources.CocoCaptions(path).columns
    assert "boxes" not in sources.CocoInstances(path).columns


def test_boxes_drawn_on_a_sideways_photo(write, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    PHOTO.save(tmp_path / "a.jpg", exif=exif)
    path = write("boxes.json", coco())
    with pytest.raises(BadRow, match="boxes_on: stored"):
        open_source(path)[0]["image"]
    turned = sources.CocoInstances(path, boxes_on="stored")
    assert turned.column("boxes")[0][0].box == turned[0]["boxes"][0].box == (15, 0, 20, 10)


def test_lvis(write, tmp_path):
    frequencies = {3: ("tabby_cat", "r"), 8: ("dog", "f"), 9: ("yak", "r"), 10: ("emu", "r")}
    categories = [{"id": key, "name": name, "frequency": often} for key, (name, often) in frequencies.items()]
    image = {
        "id": 1,
        "coco_url": "http://coco/train2017/a.jpg",
        "neg_category_ids": [8, 9],
        "not_exhaustive_category_ids": [3],
    }
    row = open_source(write("annotations/lvis_v1_val.json", coco(images=[image], categories=categories)))[0]
    assert row["image"] == tmp_path / "train2017/a.jpg"
    assert (row["negative_labels"], row["not_exhaustive_labels"]) == (["dog", "yak"], ["tabby cat"])
    assert row["rare_labels"] == ["tabby cat", "yak"]


def test_voc_beside_its_images(write, tmp_path):
    corners = "<xmin>1</xmin><ymin>2.5</ymin><xmax>3</xmax><ymax>4</ymax>"
    part = f"<part><name>hand</name><bndbox>{corners}</bndbox></part>"
    person = f"<object><name>person</name><difficult>1</difficult>{part}<bndbox>{corners}</bndbox></object>"
    write("a.xml", f"<annotation><filename>stale.jpg</filename>{person}</annotation>")
    path = write("a.png", PHOTO)
    row = open_source(tmp_path)[0]
    assert (row["image"], row["boxes"]) == (path, [Box("person", (1, 2.5, 3, 4), crowd=True)])
    write("b.xml", "<annotation><object><name>cat</name></object></annotation>")
    with pytest.raises(PalixError, match=r"b\.xml.*xmin"):
        len(open_source(tmp_path))


def test_a_flickr8k_line_without_a_caption_number(write, tmp_path):
    write("Flickr8k.token.txt", "a.jpg A dog\nb.jpg#0\tA cat\n")
    with pytest.raises(PalixError, match=r"token\.txt, line 1"):
        len(open_source(tmp_path / "Flickr8k.token.txt"))


def test_sroie_text_may_hold_commas(write, tmp_path):
    write("box/a.csv", "1,2,9,3,8,7,0,6,LOT 1, JALAN\r\n")
    assert open_source(tmp_path)[0]["words"] == [Box("LOT 1, JALAN", (0, 2, 9, 7))]


def test_class_folders(write, tmp_path):
    for name in ("dog/1.JPG", "cat/old/1.png", "cat/._1.jpg", "cat/notes.txt", ".trash/1.jpg", "README"):
        write(name, b"")
    source = open_source(tmp_path)
    assert (source.column("id"), source.labels) == (["cat/old/1.png", "dog/1.JPG"], ["cat", "dog"])
    assert source[1] == {"id": "dog/1.JPG", "image": tmp_path / "dog/1.JPG", "label": "dog"}


def test_imagenet_names_are_distinct_and_in_class_order():
    names = sources.ImageNet(".").labels
    assert (names[0], names[999], len({name.lower() for name in names})) == ("tench", "toilet tissue", 1000)
    assert [len(sources.ImageNet(".", classes=each).labels) for each in "ra"] == [200, 200]


def test_imagenet_folders_by_synset_or_number(write, tmp_path):
    write("sketch/n01440764/a.JPEG", b"")
    write("v2/10/a.jpeg", b"")
    assert open_source(tmp_path / "sketch")[0]["label"] == "tench"
    assert sources.ImageNet(tmp_path / "v2")[0]["label"] == "brambling"
    with pytest.raises(PalixError, match="n01440764 is not among"):
        len(sources.ImageNet(tmp_path / "sketch", classes="r"))


def test_imagenet_real_leaves_out_images_with_no_label(write, tmp_path):
    rows = "ILSVRC2012_val_00000001,n01751748 1 2 3 4\nILSVRC2012_val_00000002,n09193705 1 2 3 4\n"
    solution = write("LOC_val_solution.csv", "ImageId,PredictionString\n" + rows)
    [row] = sources.ImageNet(tmp_path / "val", solution=solution, real=True)
    assert (row["id"], row["label"], row["real_labels"]) == (
        "ILSVRC2012_val_00000002.JPEG",
        "alp",
        ["alp", "ski"],
    )


def test_celeba(write, tmp_path):
    write("list_attr_celeba.txt", "2\nMale Smiling \n1.jpg  1 -1\n2.jpg -1  1\n")
    write("list_eval_partition.txt", "1.jpg 0\n2.jpg 2\n")
    [row] = sources.CelebA(tmp_path, split="test")
    assert (row["image"], row["gender"], row["smiling"]) == (
        tmp_path / "img_align_celeba/2.jpg",
        "Female",
        True,
    )


def test_xm3600(write, tmp_path):
    write(
        "captions.jsonl",
        [
            {
                "image/key": "0a",
                "image/locale": "no",
                "en": {"caption": ["A dog"]},
                "no": {"caption": ["En hund"]},
            }
        ],
    )
    assert sources.Xm3600(tmp_path).column("lang") == ["en", "no"]
    [row] = sources.Xm3600(tmp_path, lang="no")
    assert (row["image"], row["caption"]) == (tmp_path / "images/0a.jpg", ["En hund"])
    with pytest.raises(PalixError, match='write "no"'):
        sources.Xm3600(tmp_path, lang=False)
    with pytest.raises(PalixError, match="Choose from en, no"):
        len(sources.Xm3600(tmp_path, lang="he"))


def test_widget_boxes_are_scaled_to_the_screenshot(write, tmp_path):
    write("widget_captions.csv", "screenId,nodeId,captions\n7,0.1.0,go back|return\n8,0.0,menu\n")
    write("split/test.txt", "7\n")
    write("combined/7.jpg", Image.new("RGB", (144, 256)))
    write(
        "combined/7.json",
        {"activity": {"root": {"children": [{}, {"children": [{"bounds": [0, 100, 200, 400]}]}]}}},
    )
    [row] = sources.WidgetCaptions(tmp_path, split="test")
    assert (row["caption"], row["highlight"][0].box) == (["go back", "return"], (0, 10, 20, 40))


def test_ai2d(write, tmp_path):
    for number, lettered in enumerate([False, True]):
        details = {
            "questionId": f"{number}.png-0",
            "answerTexts": ["A", "B"],
            "correctAnswer": 1,
            "abcLabel": lettered,
        }
        write(
            f"questions/{number}.png.json", {"imageName": f"{number}.png", "questions": {"Which?": details}}
        )
    write("annotations/1.png.json", {"text": {"T0": {"rectangle": [[1, 2], [3, 4]], "replacementText": "B"}}})
    write("ai2d_test_ids.csv", "1\n")
    [train], [test] = (sources.Ai2d(tmp_path, split=split) for split in ("train", "test"))
    assert (train["id"], train["answer"], train["overlays"]) == ("0.png-0", "B", [])
    assert test["overlays"] == [Box("B", (1, 2, 3, 4))]


def test_okvqa_prefers_its_ten_answers_to_soft_scores(write, tmp_path):
    question = {"question_id": 5, "image_id": 9, "question": "What?"}
    write("OpenEnded_mscoco_val2014_questions.json", {"questions": [question]})
    write("testdev.json", [{"question_id": 5, "label": {"ram": 0.3, "goat": 1}}])
    assert sources.OkVqa(tmp_path, split="val")[0]["answer"] == ["goat", "ram"]
    annotation = {
        "question_id": 5,
        "answer_type": "other",
        "question_type": "one",
        "answers": [{"answer": "goat"}] * 10,
    }
    write("mscoco_val2014_annotations.json", {"annotations": [annotation]})
    assert sources.OkVqa(tmp_path, split="val")[0]["answer"] == ["goat"] * 10


def test_nextqa_test_split_has_second_references(write, tmp_path):
    write("test.csv", "video,question,answer,qid,type\n31,why,hungry,0,CW\n31,how,slowly,1,CH\n")
    write("add_reference_answer_test.json", {"31": {"1": "with care"}})
    video = write("videos/0001/31.mp4", b"")
    source = sources.NextQaOpenEnded(tmp_path, split="test")
    assert (source.column("answer"), source[0]["video"]) == ([["hungry"], ["slowly", "with care"]], video)
