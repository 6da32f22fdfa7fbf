"""Runs each kind of `palix annotate` on real input, scores its labels, and trains the small model on them.

python benchmarks/annotate.py DATA_DIR OUT_DIR [STEP ...] [--pages FOLDER]

Manifests stay in OUT_DIR, and are not made twice.
"""

import argparse
import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from real_sets import STEPS, held_out, losses, reader

from palix import annotate, metrics
from palix.cli import run
from palix.data.boxes import overlap
from palix.data.rows import Row, Rows
from palix.data.sources import open_source
from palix.data.words import words_of
from palix.records import Box, Prediction

COCO, FLICKR = "coco_mini/annotations/instances_val2017.json", "flickr8k/Flickr_8k.trainImages.txt"
TRAINED = {
    "boxes": "Detection",
    "ocr": "SplitOCR",
    "vqa": "VQA",
    "translate": "MultilingualCaptioning",
    "screenshots": "ScreenshotParsing",
}


def commands(data: Path, pages: Path | None) -> dict[str, list[object]]:
    translator = ["--to", "de,fr", "--model", "google-t5/t5-small"]
    return {
        "boxes": ["boxes", data / COCO],
        "boxes-all": ["boxes", data / COCO, "--threshold", 0.01],
        "ocr": ["ocr", data / "funsd"],
        "ocr-tesseract": ["ocr", data / "funsd", "--model", "tesseract"],
        "vqa": ["vqa", data / FLICKR, "--limit", 24],
        "translate": ["translate", data / FLICKR, "--limit", 32, *translator],
        **({"screenshots": ["screenshots", pages, "--limit", 40]} if pages else {}),
    }


def rows_in(source: Path) -> Rows:
    return Rows(open_source(source), {})


def beside_truth(manifest: Path, truth: Path) -> Iterator[tuple[Row, Row]]:
    """Every image of the data set. One that the manifest lacks counts as having nothing found in it."""
    made = {row["image"].name: row for row in rows_in(manifest)}
    for row in rows_in(truth):
        yield made.get(row["image"].name, row.changed(boxes=[], words=[])), row


def matched(pairs: list[tuple[list[Box], list[Box]]]) -> dict[str, float]:
    """A box is right if an unclaimed true one has its label, and an IoU of 0.5 with it."""
    hits = 0
    for found, true in pairs:
        left = list(true)
        for box in found:
            if hit := next(
                (t for t in left if t.label == box.label and overlap(t.box, box.box) >= 0.5), None
            ):
                left.remove(hit)
                hits += 1
    found_count, true_count = (sum(map(len, side)) for side in zip(*pairs, strict=True))
    return {"precision": 100 * hits / found_count, "recall": 100 * hits / true_count}


def box_scores(manifest: Path, truth: Path) -> dict[str, float]:
    predictions, pairs = [], []
    for made, true in beside_truth(manifest, truth):
        boxes = [Box(box["label"], tuple(box["box"]), box["score"]) for box in made["boxes"]]
        predictions.append(Prediction(true.id, "", boxes=tuple(boxes), reference_boxes=tuple(true.boxes())))
        pairs.append((boxes, [box for box in true.boxes() if not box.crowd]))
    scores = metrics.create("map").score(predictions)
    return {"map": scores["map"], "ap50": scores["ap50"], **matched(pairs)}


def word_scores(manifest: Path, truth: Path) -> dict[str, float]:
    rows = list(beside_truth(manifest, truth))
    texts = [
        Prediction(true.id, " ".join(words_of(made)), (" ".join(words_of(true)),)) for made, true in rows
    ]
    rates = {name: metrics.create(name).score(texts)[name] for name in ("wer", "cer")}
    return rates | matched([(made.boxes("words"), true.boxes("words")) for made, true in rows])


def answer_kinds(manifest: Path) -> dict[str, float]:
    answers = (row.text("answer") for row in rows_in(manifest))
    return dict(Counter(answer if answer in ("yes", "no", "zero") else "open" for answer in answers))


def report(name: str, command: list[object], manifest: Path) -> dict[str, float]:
    before = sum(os.times()[:4])
    annotate.main([*map(str, command), "--out", str(manifest)])
    figures = {"cpu seconds": sum(os.times()[:4]) - before}
    record = json.loads(manifest.with_suffix(".annotate.json").read_bytes())
    figures |= {key: record[key] for key in ("inputs", "rows")}
    if scorer := {"boxes": box_scores, "ocr": word_scores}.get(str(command[0])):
        figures |= scorer(manifest, Path(str(command[1])))
    return figures | (answer_kinds(manifest) if name == "vqa" else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("steps", nargs="*", help="such as boxes, ocr-tesseract or train-boxes (default: all)")
    parser.add_argument("--pages", type=Path, help="a folder of HTML files")
    arguments = parser.parse_intermixed_args()
    known = commands(arguments.data_dir, arguments.pages)
    for step in arguments.steps or [*known, *(f"train-{kind}" for kind in TRAINED if kind in known)]:
        name = step.removeprefix("train-")
        manifest = arguments.out_dir / f"{name}.jsonl"
        if step == name:
            figures = report(name, known[name], manifest)
        else:
            source = held_out(reader("JsonLines", path=str(manifest)))
            before, after = losses(source, {TRAINED[name]: {}})[TRAINED[name]]
            figures = {"held-out loss": before, f"after {STEPS} steps": after}
        print(f"{step}:", ", ".join(f"{key} {value:.4g}" for key, value in figures.items()), flush=True)


if __name__ == "__main__":
    run(main)
