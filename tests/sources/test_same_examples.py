"""One small data set, saved in each format that can hold it, gives the same examples."""

import csv
import io
import json
import pickle
import shutil

import pytest
from PIL import Image

from palix.data.images import open_image
from palix.datamodules import VQA, Captioning, Classification, Detection

SIZE = (64, 32)
"""Corners that are whole pixels of this are also whole bins of PaliGemma's 1,024."""
FACTS = [
    ("a", "red", "007", "cat", [("cat", (2, 4, 30, 20))]),
    ("b", "green", 'Ñu; 猫, "so"', "cat", [("cat", (0, 0, 8, 8)), ("no", (33, 1, 63, 31))]),
    ("c", "blue", "NA", "no", [("no", (10, 10, 20, 30))]),
    ("d", "white", "1.10", "no", []),
]
CLASSES = ["cat", "no"]


def png(colour):
    Image.new("RGB", SIZE, colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


ROWS = [
    {
        "image": f"{name}.png",
        "caption": text,
        "question": f"Is it {colour}?",
        "answer": text,
        "label": label,
        "boxes": [{"label": label, "box": list(box)} for label, box in boxes],
    }
    for name, colour, text, label, boxes in FACTS
]
IMAGES = {f"{name}.png": png(colour) for name, colour, *_ in FACTS}
WRITERS = {}


def holds(*tasks):
    return lambda writer: WRITERS.setdefault(writer.__name__, (writer, tasks))


holds_all = holds(Captioning, VQA, Classification, Detection)


class Saver:
    def __init__(self, request):
        self.request = request

    def __getattr__(self, fixture):
        return self.request.getfixturevalue(fixture)

    def images(self, folder="."):
        for name, data in IMAGES.items():
            self.write(f"{folder}/{name}", data)
        return self.tmp_path / folder

    def table(self, name, rows=ROWS, **dialect):
        self.images()
        writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(row | {"boxes": json.dumps(row["boxes"])} for row in rows)
        return self.write(name, text.getvalue())

    def dataset(self):
        rows = [row | {"image": {"bytes": IMAGES[row["image"]], "path": row["image"]}} for row in ROWS]
        dataset = self.datasets.Dataset.from_list(rows).cast_column("image", self.datasets.Image())
        return dataset.class_encode_column("label")

    def shard(self, name, rows):
        files = {}
        for row in rows:
            stem = row["image"][0]
            rest = {key: value for key, value in row.items() if key not in ("image", "caption", "label")}
            files |= {row["image"]: IMAGES[row["image"]], f"{stem}.json": rest}
            files |= {f"{stem}.txt": row["caption"] + "\n", f"{stem}.cls": row["label"]}
        return self.pack(self.tmp_path / name, files)


@holds_all
def comma_separated(save):
    return save.table("all.csv")


@holds_all
def tab_separated(save):
    return save.table("all.tsv", delimiter="\t")


@holds_all
def json_list(save):
    save.images()
    return save.write("all.json", ROWS)


@holds_all
def json_lines(save):
    save.images()
    return save.write("all.jsonl", ROWS)


@holds_all
def paths_from_windows(save):
    save.images("photos")
    folders = ["photos", ".\\photos", "C:\\Users\\Ann\\set\\photos", "D:/photos"]
    rows = [row | {"image": f"{folder}\\{row['image']}"} for folder, row in zip(folders, ROWS, strict=True)]
    return save.write("all.jsonl", rows)


@holds_all
def glob_over_folders(save):
    """Each part has a 1.png of its own, and spells its header in its own way."""
    for number, row in enumerate(ROWS):
        save.write(f"part{number}/1.png", IMAGES[row["image"]])
        spelled = str.title if number % 2 else str
        save.write(
            f"part{number}/rows.jsonl", [{spelled(k): v for k, v in (row | {"image": "1.png"}).items()}]
        )
    return f"{save.tmp_path}/part*/rows.jsonl"


@holds_all
def list_of_files(save):
    return [str(save.table("first.csv", ROWS[:1])), save.write("rest.jsonl", ROWS[1:])]


@holds_all
def parquet(save):
    save.dataset().to_parquet(save.tmp_path / "all.parquet")
    return save.tmp_path / "all.parquet"


@holds_all
def parquet_shards_too_large_for_memory(save):
    save.monkeypatch.setattr("palix.data.sources.tables.MAX_BYTES_IN_MEMORY", 0)
    save.monkeypatch.setattr("palix.data.sources.tables._BYTES_AT_ONCE", 0)
    for number in range(2):
        save.dataset().shard(2, number).to_parquet(save.tmp_path / f"{number}.parquet")
    return save.tmp_path


@holds_all
def dataset_object(save):
    return save.dataset()


@holds_all
def saved_dataset(save):
    save.datasets.DatasetDict(test=save.dataset(), train=save.dataset().take(1)).save_to_disk(save.tmp_path)
    return save.tmp_path


@holds_all
def metadata_file(save):
    rows = [{"file_name" if key == "image" else key: value for key, value in row.items()} for row in ROWS]
    return save.table("metadata.csv", rows).parent


@holds_all
def json_sidecars(save):
    for row in ROWS:
        save.write(row["image"].replace(".png", ".json"), row)
    return save.images()


@holds(Captioning)
def text_sidecars(save):
    for row in ROWS:
        save.write(row["image"].replace(".png", ".txt"), f"\ufeff{row['caption']}\r\n")
    return save.images()


@holds(Captioning)
def glob_of_images(save):
    save.write("other.jpg", b"")
    return f"{text_sidecars[0](save)}/*.png"


@holds(Classification)
def class_folders(save):
    for row in ROWS:
        save.write(f"{row['label']}/{row['image']}", IMAGES[row["image"]])
    return save.tmp_path


@holds_all
def webdataset(save):
    save.shard("09.tar", ROWS[:3]), save.shard("10.tar", ROWS[3:])
    return f"{save.tmp_path}/{{09..10}}.tar"


@holds_all
def compressed_webdataset(save):
    return save.shard("all.tar.gz", ROWS).parent


@holds_all
def manifest_on_the_web(save):
    save.table("all.csv")
    return f"{save.server.url}/all.csv?signature=a/b"


@holds_all
def images_on_the_web(save):
    save.images("my photos")
    rows = [row | {"image": f"{save.server.url}/my photos/{row['image']}?size=big"} for row in ROWS]
    return save.write("all.jsonl", rows)


@holds_all
def webdataset_on_the_web(save):
    webdataset[0](save)
    return f"{save.server.url}/{{09..10}}.tar"


@holds(Captioning)
def webdataset_on_a_server_without_ranges(save):
    save.server.ranges = False
    return webdataset_on_the_web[0](save)


@holds(Captioning)
def signed_url(save):
    save.shard("all.tar", ROWS)
    return f"{save.server.url}/all.tar?signature=a/b.c"


@holds(Captioning)
def folder_on_the_web(save):
    text_sidecars[0](save)
    return f"{save.server.url}/"


@holds(Captioning)
def manifest_in_a_zip(save):
    folder = save.table("all.csv").parent
    return f"zip://all.csv::{shutil.make_archive(folder.parent / folder.name, 'zip', folder)}"


def coco_images():
    return [{"id": n, "file_name": name, "width": 64, "height": 32} for n, name in enumerate(IMAGES)]


@holds(Captioning)
def coco_captions(save):
    save.images("images")
    captions = [{"image_id": n, "caption": row["caption"]} for n, row in enumerate(ROWS)]
    return save.write("captions.json", {"images": coco_images(), "annotations": captions})


@holds(Detection)
def coco_as_roboflow_exports_it(save):
    save.images("valid"), save.images("train")
    annotations = [
        {"image_id": n, "category_id": CLASSES.index(label), "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for n, (*_, boxes) in enumerate(FACTS)
        for label, (x0, y0, x1, y1) in boxes
    ]
    categories = [{"id": n, "name": name} for n, name in enumerate(CLASSES)]
    document = {"images": coco_images(), "annotations": annotations, "categories": categories}
    return save.write("valid/_annotations.coco.json", document).parents[1]


@holds(Detection)
def pascal_voc(save):
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    for name, *_, boxes in FACTS:
        objects = [f"<object><name>{n}</name><bndbox>{edges.format(*b)}</bndbox></object>" for n, b in boxes]
        save.write(f"Annotations/{name}.xml", f"<annotation>{''.join(objects)}</annotation>")
    return save.images("JPEGImages").parent


def yolo_labels(save, folder):
    for name, *_, boxes in FACTS[:3]:  # An image with no objects needs no file.
        lines = [
            f"{CLASSES.index(label)} {(x0 + x1) / 128:.6f} {(y0 + y1) / 64:.6f} "
            f"{(x1 - x0) / 64:.6f} {(y1 - y0) / 32:.6f}\n"
            for label, (x0, y0, x1, y1) in boxes
        ]
        save.write(f"{folder}/{name}.txt", "".join(lines))


@holds(Detection)
def yolo_as_ultralytics_has_it(save):
    save.images("images/val"), yolo_labels(save, "labels/val")
    text = "path: /home/ann/set\ntrain: images/train\nval: images/val\ntest:\nnames:\n  0: cat\n  1: no\n"
    return save.write("data.yaml", text)


@holds(Detection)
def yolo_as_roboflow_exports_it(save):
    save.images("valid/images"), yolo_labels(save, "valid/labels")
    return save.write("data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [cat, no]\n").parent


@holds(Detection)
def one_split_of_yolo(save):
    return yolo_as_ultralytics_has_it[0](save).parent / "images" / "val"


@holds(Detection)
def yolo_as_darknet_has_it(save):
    yolo_labels(save, "."), save.write("classes.txt", "cat\r\nno\r\n")
    return save.images()


@holds(Detection)
def paligemma_boxes(save):
    spelled = "<loc{1:04}><loc{0:04}><loc{3:04}><loc{2:04}> {4}"
    rows = [
        {
            "image": f"{name}.png",
            "prefix": "detect cat ; no",
            "suffix": " ; ".join(
                spelled.format(b[0] * 16, b[1] * 32, b[2] * 16, b[3] * 32, n) for n, b in boxes
            ),
        }
        for name, *_, boxes in FACTS
    ]
    save.write("_annotations.train.jsonl", rows[:1]), save.write("_annotations.valid.jsonl", rows)
    return save.images()


@holds(Captioning, VQA)
def paligemma_text(save):
    save.images()
    rows = [
        {"image": r["image"], "prefix": f"answer en {r['question']}", "suffix": r["answer"]} for r in ROWS
    ]
    return save.write("rows.jsonl", rows)


@holds(VQA)
def llava(save):
    save.images("images")
    turns = [[("human", f"<image>\n{row['question']}"), ("gpt", row["answer"])] for row in ROWS]
    records = [
        {"id": 1, "image": name, "conversations": [{"from": who, "value": said} for who, said in talk]}
        for name, talk in zip(IMAGES, turns, strict=True)
    ]
    return save.write("llava.json", records)


def examples(kind, source, tokenizer):
    task = kind(source)
    task.prepare(tokenizer, training=False)
    task = pickle.loads(pickle.dumps(task))  # As a spawned worker gets it.
    made = [example for index in range(task.size) for example in task.held_out(index)]
    assert len({example.id for example in made}) == len(made)
    return [
        (e.prompt, e.targets, e.references, e.reference_boxes, [open_image(i).tobytes() for i in e.images])
        for e in made
    ]


@pytest.fixture(scope="module")
def expected(tiny):
    rows = [row | {"image": IMAGES[row["image"]]} for row in ROWS]
    made = {
        kind: examples(kind, rows, tiny.tokenizer) for kind in (Captioning, VQA, Classification, Detection)
    }
    assert [example[:2] for example in made[VQA]] == [
        (f"Answer in en: Is it {colour}?", [text]) for _, colour, text, *_ in FACTS
    ]
    assert [[(b.label, b.box) for b in example[3]] for example in made[Detection]] == [f[4] for f in FACTS]
    return made


@pytest.mark.parametrize("form", WRITERS)
def test_every_format_gives_the_same_examples(request, tiny, expected, form):
    writer, kinds = WRITERS[form]
    source = writer(Saver(request))
    for kind in kinds:
        assert examples(kind, source, tiny.tokenizer) == expected[kind]


@pytest.mark.parametrize(
    "form",
    [
        *("comma_separated", "glob_over_folders", "parquet", "webdataset", "compressed_webdataset"),
        *("text_sidecars", "glob_of_images", "class_folders", "metadata_file", "coco_captions", "llava"),
        *("coco_as_roboflow_exports_it", "pascal_voc", "yolo_as_roboflow_exports_it", "paligemma_boxes"),
    ],
)
def test_and_so_it_does_behind_a_url(request, tiny, expected, tmp_path, in_memory, form):
    writer, kinds = WRITERS[form]
    url = str(writer(Saver(request))).replace(str(tmp_path), in_memory())
    for file in [path for path in tmp_path.rglob("*") if path.is_file()]:
        file.unlink()
    assert examples(kinds[-1], url, tiny.tokenizer) == expected[kinds[-1]]
