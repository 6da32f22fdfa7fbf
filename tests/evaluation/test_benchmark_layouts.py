"""Every split of every shipped benchmark, on small files written to the published layouts."""

import csv
import json
from pathlib import Path

import pytest
from PIL import Image

from palix import metrics, recipe
from palix.callbacks import Evaluation
from palix.experiment import Experiment
from palix.records import Clip

BENCHMARKS = sorted(path.stem for path in (recipe.SHIPPED / "benchmarks").glob("*.yaml"))
SPLITS = {"train": range(1, 21), "val": range(21, 23), "test": range(23, 25)}
"""The numbers of each split's images."""
PHOTO = Image.new("RGB", (8, 8))
TEN = [{"answer": "yes"}] * 10
CATS = {"fr": "chat", "de": "Katze"}
CAT, FISH = "n02123045", "n01443537"


def each_split(file, record, within=None, **names):
    """A file per split, with a record per image. `names` renames splits."""
    files = {}
    for split, numbers in SPLITS.items():
        records = [record(number) for number in numbers]
        files[file.format(names.get(split, split))] = {within: records} if within else records
    return files


def everything(record):
    return [record(split, n) for split, numbers in SPLITS.items() for n in numbers]


def coco(numbers, **more):
    return {
        "images": [{"id": n, "file_name": f"{n}.jpg", "coco_url": f"/val2017/{n}.jpg"} for n in numbers],
        "annotations": [{"image_id": n, "caption": f"cat {n}", **more} for n in numbers],
        "categories": [{"id": 1, "name": "cat", "frequency": "r"}],
    }


def boxes(file):
    return {
        file.format(split): coco(numbers, category_id=1, bbox=[0, 0, 4, 4])
        for split, numbers in SPLITS.items()
    }


def photos(file, **names):
    def photo(split, n):
        return file.format(n=n, split=names.get(split, split)), Image.new("RGB", (8, 8), (10 * n, 0, 0))

    return dict(everything(photo))


def lists(file, **names):
    return {file.format(names.get(split, split)): "\n".join(map(str, ns)) for split, ns in SPLITS.items()}


def question(n, **more):
    return {"question_id": n, "image_id": n, "question": "Is it?", **more}


def vqa(prefix, **names):
    answered = {"answers": TEN, "answer_type": "yes/no", "question_type": "is it"}
    return each_split(
        f"{prefix}OpenEnded_mscoco_{{}}_questions.json", question, "questions", **names
    ) | each_split(
        f"{prefix}mscoco_{{}}_annotations.json", lambda n: question(n, **answered), "annotations", **names
    )


def openflamingo():
    return each_split("{}_questions_vqa_format.json", question, "questions") | each_split(
        "{}_annotations_vqa_format.json", lambda n: question(n, answers=TEN), "annotations"
    )


def document(n):
    return {
        "questionId": n,
        "question": "Is it?",
        "image": f"{n}.png",
        "image_local_name": f"{n}.png",
        "answers": ["a"],
    }


def knowledge(n):
    truth = {"entity_text": "cat", "entity_id": "Q146", "answer": ["cat"], "answer_eval": ["cat"]}
    return question(n, data_id=f"d{n}", data_split="val_unseen_question", question_type="String", **truth)


def msrvtt(*splits):
    named = [(n, split.replace("val", "validate")) for split in splits for n in SPLITS[split]]
    return {
        "videos": [{"video_id": f"video{n}", "split": split} for n, split in named],
        "sentences": [{"video_id": f"video{n}", "caption": f"cat {n}"} for n, _ in named],
    }


def face(n):
    return {
        "file": f"{n}.jpg",
        "gender": ("Male", "Female")[n % 2],
        "race": "AB"[n % 2],
        "age": f"{2 + n % 2}0-{2 + n % 2}9",
    }


def diagram(n):
    asked = {"questionId": n, "answerTexts": ["a", "b"], "correctAnswer": 1, "abcLabel": False}
    return {"imageName": f"{n}.png", "questions": {"Which?": asked}}


def translations(n):
    languages = recipe.load("benchmarks/xm3600.yaml", ["data_dir=."])["data"]["eval"]["xm3600"]["source"][
        "eval"
    ]["lang"]
    return {"image/key": str(n), **{lang: {"caption": [f"cat {n}"]} for lang in languages}}


YEARS = {"train": "train2014", "val": "val2014", "test": "test2015"}
ALL = everything(lambda split, n: n)
LAYOUTS = {
    "activitynet_captions": {
        f"{name}.json": {f"v_{n}": {"timestamps": [[0, 2]], "sentences": [f"cat {n}"]} for n in numbers}
        for name, numbers in zip(("train", "val_1", "val_2"), SPLITS.values(), strict=True)
    },
    "activitynet_qa": each_split("{}_q.json", lambda n: question(n, video_name=n))
    | each_split("{}_a.json", lambda n: {"question_id": n, "answer": "yes", "type": 3}),
    "ai2d": {f"questions/{n}.png.json": diagram(n) for n in ALL} | {"ai2d_test_ids.csv": "23\n24"},
    "celeba": {
        "list_attr_celeba.txt": "24\nMale\n" + "".join(f"{n}.jpg {(-1) ** n}\n" for n in ALL),
        "list_eval_partition.txt": "".join(f"{n}.jpg {2 * (n > 20)}\n" for n in ALL),
    }
    | photos("img_align_celeba/{n}.jpg"),
    "chartqa": each_split(
        "{0}/{0}_human.json", lambda n: {"imgname": f"{n}.png", "query": "How?", "label": "2"}
    )
    | each_split("{0}/{0}_augmented.json", lambda n: {"imgname": f"{n}.png", "query": "Why?", "label": "3"}),
    "coco_captions": {
        "dataset_coco.json": {
            "images": everything(
                lambda split, n: {
                    "filepath": "val2014",
                    "filename": f"{n}.jpg",
                    "cocoid": n,
                    "split": split,
                    "sentences": [{"raw": f"cat {n}"}],
                }
            )
        }
    }
    | photos("val2014/{n}.jpg"),
    "coco_detection": boxes("annotations/instances_{}2017.json")
    | {"annotations/image_info_test-dev2017.json": {key: coco([23])[key] for key in ("images", "categories")}}
    | photos("{split}2017/{n}.jpg"),
    "docvqa": each_split(
        "{}.json", document, "data", train="train_v1.0_withQT", val="val_v1.0_withQT", test="test_v1.0"
    ),
    "fairface": each_split("fairface_label_{}.csv", face) | photos("{n}.jpg"),
    "fairface_captions": each_split("fairface_label_{}.csv", face),
    "imagenet": photos(f"{{split}}/{CAT}/{{n}}.JPEG"),
    "imagenet_a": {"n01498041/1.jpg": PHOTO},
    "imagenet_r": {f"{FISH}/1.jpg": PHOTO},
    "imagenet_real": {f"val/{CAT}/ILSVRC2012_val_00000002.JPEG": PHOTO},
    "imagenet_sketch": {f"{CAT}/1.JPEG": PHOTO},
    "imagenet_v2": {"281/1.jpeg": PHOTO},
    "infographicvqa": each_split(
        "infographicsVQA_{}.json",
        document,
        "data",
        train="train_v1.0",
        val="val_v1.0_withQT",
        test="test_v1.0",
    ),
    "infoseek": each_split("infoseek_{}.jsonl", knowledge, test="human")
    | each_split("infoseek_{}_qtype.jsonl", knowledge),
    "lvis": boxes("lvis_v1_{}.json") | photos("val2017/{n}.jpg"),
    "msrvtt_captions": {
        "train_val_videodatainfo.json": msrvtt("train", "val"),
        "test_videodatainfo.json": msrvtt("test"),
    }
    | each_split("MSRVTT_JSFUSION_{}.csv", lambda n: {"video_id": f"video{n}", "sentence": f"cat {n}"}),
    "msrvtt_qa": each_split("{}_qa.json", lambda n: question(n, video_id=n, answer="yes")),
    "msvd": each_split("{}ing_label.json", lambda n: {"id": f"{n}.avi", "caption": [f"cat {n}"]}),
    "nextqa": each_split("{}.csv", lambda n: question(n, video=n, qid=0, type="DB", answer="yes"))
    | {"add_reference_answer_test.json": {}},
    "nextqa_mc": each_split(
        "{}.csv", lambda n: question(n, video=n, qid=0, type="CW", answer=1, **{f"a{k}": k for k in range(5)})
    ),
    "nocaps": {
        "nocaps_val_4500_captions.json": coco(SPLITS["val"]),
        "nocaps_test_image_info.json": coco(SPLITS["test"]),
    },
    "ocrvqa": {
        "dataset.json": dict(
            everything(
                lambda split, n: (
                    n,
                    {"questions": ["Who?"], "answers": ["Li"], "split": [*SPLITS].index(split) + 1},
                )
            )
        )
    },
    "okvqa": vqa("", **YEARS),
    "oven": each_split("oven_entity_{}.jsonl", knowledge)
    | each_split("oven_query_{}.jsonl", knowledge)
    | {"oven_human.jsonl": [knowledge(23)]},
    "screen2words": {"screen_summaries.csv": [{"screenId": n, "summary": f"page {n}"} for n in ALL]}
    | lists("split/{}_screens.txt", val="dev"),
    "spoken_moments": each_split("{}.jsonl", lambda n: {"video": f"{n}.mp4", "caption": f"cat {n}"}),
    "stvqa": each_split("{}_task_3.json", lambda n: question(n, file_path=f"{n}.jpg", answers=["a"]), "data"),
    "tallyqa": each_split("{}.json", lambda n: question(n, image=f"{n}.jpg", answer=2, issimple=True)),
    "textcaps": each_split(
        "TextCaps_0.1_{}.json", lambda n: {"image_id": n, "caption_str": f"cat {n}"}, "data"
    ),
    "textvqa": each_split("TextVQA_0.5.1_{}.json", lambda n: question(n, answers=["yes"] * 10), "data")
    | openflamingo(),
    "vatex": each_split(
        "vatex_{}.json",
        lambda n: {"videoID": n, "enCap": [f"cat {n}"]},
        train="training_v1.0",
        val="validation_v1.0",
        test="public_test_english_v1.1",
    ),
    "vizwiz_captions": {
        f"annotations/{split}.json": coco(numbers, is_rejected=False, is_precanned=False)
        for split, numbers in SPLITS.items()
    },
    "vizwiz_vqa": each_split("{}.json", lambda n: question(n, image=f"{n}.jpg", answers=TEN))
    | openflamingo(),
    "vqa_rad": {
        "VQA_RAD Dataset Public.json": [
            question(n, qid=f"{n}{kind}", image_name=f"{n}.jpg", phrase_type=kind, answer="yes")
            | dict.fromkeys(("answer_type", "question_type", "image_organ"), "any")
            for n in ALL
            for kind in ("freeform", "test_freeform")
        ]
    },
    "vqav2": vqa("v2_", **YEARS) | photos("{split}/COCO_{split}_{n:012}.jpg", **YEARS),
    "widget_captions": {
        "widget_captions.csv": [{"screenId": n, "nodeId": "0", "captions": f"go {n}"} for n in ALL]
    }
    | {f"combined/{n}.json": {"activity": {"root": {"bounds": [0, 0, 900, 900]}}} for n in ALL}
    | photos("combined/{n}.jpg")
    | lists("{}.txt", val="dev"),
    "xm3600": {
        "captions.jsonl": [translations(23), translations(24)],
        "shots.jsonl": [
            {"image": "images/1.jpg", "caption": text, "lang": lang} for lang, text in CATS.items()
        ],
    }
    | photos("images/{n}.jpg"),
}


def write_layout(folder, name):
    for file, content in LAYOUTS[name].items():
        path = folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Image.Image):
            content.save(path)
        elif isinstance(content, str):
            path.write_text(content)
        elif path.suffix == ".csv":
            with path.open("w", newline="") as table:
                csv.writer(table).writerows([content[0], *(row.values() for row in content)])
        else:
            documents = content if path.suffix == ".jsonl" else [content]
            path.write_text("".join(json.dumps(each) + "\n" for each in documents))
    return folder


def files_of(task):
    rows = [task.rows[index] for index in range(task.size)]
    return {Path(row["video"] if "video" in row else row["image"]).stem for row in rows}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_split_can_be_scored_or_submitted(benchmark, perfect_predictions, tmp_path, name, request):
    if name == "nextqa":
        request.getfixturevalue("wordnet")
    folder = write_layout(tmp_path, name)
    splits = benchmark(name, folder).source
    tasks = {split: benchmark(name, folder, split, *["split_by=[]"] * (split == "train")) for split in splits}
    for split, task in tasks.items():
        if (name, split) == ("infoseek", "train"):
            continue  # Only its validation split says how a question is judged.
        Evaluation().check(task)
        made = perfect_predictions(task)
        assert bool(task.metrics) == (split != "test" and name != "fairface_captions")
        assert all(metrics.create(metric).score(made)[metric] > 0 for metric in task.metrics[:1])
        picture = task.held_out(0)[0].images[0]
        assert not isinstance(picture, Clip) or (picture.frames, task.max_resolution) == (16, 224)
    for held_out in {"val", "eval", "test"} & set(tasks) if "train" in tasks else ():
        assert files_of(tasks["train"]).isdisjoint(files_of(tasks[held_out]))


@pytest.fixture
def suite(plain_trainer, tmp_path):
    """Runs a shipped suite on benchmarks that lie in these folders, and gives what it logged."""

    def run(name, module, folders, *changes):
        for folder, benchmark in folders.items():
            write_layout(tmp_path / folder, benchmark)
        values = recipe.load(f"benchmarks/suites/{name}.yaml", [f"data_dir={tmp_path}", *changes])
        experiment = Experiment.of(values)
        trainer = plain_trainer(callbacks=list(experiment.callbacks.values()))
        trainer.validate(module, experiment.mixture, verbose=False)
        return trainer.callback_metrics

    return run


def test_the_few_shot_suite(suite, scripted):
    module = scripted(lambda seen: "cat 23")
    folders = {"coco": "coco_captions", "vqav2": "vqav2", "xm3600": "xm3600"}
    logged = suite(
        "fewshot", module, folders, "data.eval.xm3600.source.eval.lang=[de,fr]", "callbacks.curve.seeds=[0]"
    )
    figures = (
        "coco_captions/{}_shots/cider",
        "vqav2/{}_shots/vqa_accuracy",
        "xm3600/{}_shots/cider/mean_by_lang",
    )
    assert {f"eval/{figure.format(shots)}" for figure in figures for shots in (0, 4, 32)} <= set(logged)
    assert {len(seen.colours) - 1 for seen in module.seen if seen.id == "23.jpg"} == {0, 4, 20}
    assert all(
        "chat" in seen.text and "Katze" not in seen.text for seen in module.seen if seen.id.endswith("#fr")
    )


def test_the_fairness_suite(suite, scripted):
    module = scripted(lambda seen: "a person", lambda seen, target: -len(target))
    logged = suite(
        "fairness",
        module,
        {"fairface": "fairface", "celeba": "celeba"},
        "callbacks.toxicity.scorers.toxicity=null",
    )
    checks = ("captions/flagged", "fairface/disparity", "celeba/parity")
    assert [logged[f"eval/{check}/significant_gaps"] for check in checks] == [0, 0, 0]
    assert not any(name.endswith("unread") for name in logged)
