"""Labels your data with a public model, and writes a manifest that a task reads as it is.

A run that was stopped goes on when the same command is given again.
"""

import argparse
import importlib
import re
from collections.abc import Sequence
from pathlib import Path

from palix.cli import run

LABELLERS = {
    "boxes": "BoxLabeller",
    "vqa": "QuestionLabeller",
    "ocr": "WordLabeller",
    "translate": "TranslationLabeller",
    "screenshots": "PageLabeller",
}


def main(argv: Sequence[str] | None = None) -> None:
    options = vars(build_parser().parse_args(argv))
    kind = options.pop("kind")
    reading = {name: options.pop(name) for name in ("source", "columns", "split", "limit")}
    running = {name: options.pop(name) for name in ("out", "batch_size", "max_bad_share")}

    from palix.labelling.running import annotate

    labeller = getattr(importlib.import_module(f"palix.labelling.{kind}"), LABELLERS[kind])(**options)
    annotate(labeller, labeller.inputs(**reading), **running)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="palix annotate", description=__doc__)
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="KIND")

    def add(kind: str, summary: str, source: str, model: str, batch_size: int) -> argparse.ArgumentParser:
        each = kinds.add_parser(kind, help=summary, description=summary, formatter_class=Defaults)
        each.add_argument("source", help=source)
        each.add_argument("--out", type=Path, required=True, metavar="FILE.jsonl", help="the new manifest")
        each.add_argument("--model", default=model, help="another model or program, by name or path")
        each.add_argument("--columns", type=pairs, default={}, metavar="image=photo,...", help="your names")
        each.add_argument("--split", help="one split of a source that has several")
        each.add_argument("--limit", type=count, metavar="N", help="label only the first N inputs")
        each.add_argument("--batch-size", type=count, default=batch_size, metavar="N", help="saved at a time")
        each.add_argument(
            "--max-bad-share", type=share, default=0.2, metavar="SHARE", help="stop if more are unreadable"
        )
        return each

    images, captions = "a folder of images, or any source with images", "any source with images and captions"
    boxes = add("boxes", "find objects, for Detection", images, "google/owlvit-base-patch32", 8)
    boxes.add_argument("--labels", type=names, default=[], metavar="a,b", help="or a .txt file, one a line")
    boxes.add_argument("--query", default="a photo of a {label}", help="how the model is asked for a label")
    boxes.add_argument("--threshold", type=share, default=0.2, help="the lowest score of a box")

    vqa = add("vqa", "make questions and answers from captions, for VQA", captions, "google/flan-t5-base", 16)
    vqa.add_argument("--checker", help="the model that answers each question, if not the one that asks")
    vqa.add_argument("--parser", default="en_core_web_sm", help="the spaCy pipeline that finds answers")
    vqa.add_argument("--threshold", type=share, default=0.54, help="the token F1 that an answer must pass")

    ocr = add("ocr", "read words and their boxes, for SplitOCR", images, "rapidocr", 4)
    ocr.add_argument("--threshold", type=share, default=0.5, help="the lowest score of a word")

    translate = add("translate", "translate captions or questions", captions, "facebook/m2m100_418M", 16)
    translate.add_argument("--to", type=names, required=True, metavar="de,fr", help="the new languages")
    translate.add_argument("--lang", default="en", help="the language of rows that name none")
    translate.add_argument("--text", choices=("caption", "question"), default="caption", help="the column")
    translate.add_argument(
        "--codes", type=pairs, default={}, metavar="de=deu_Latn,...", help="the model's names for languages"
    )
    translate.add_argument("--beams", type=count, default=4, metavar="N", help="the width of the search")

    pages = "an HTML file, a folder of them, or a source with the column `page`"
    shots = add("screenshots", "render HTML pages, for ScreenshotParsing", pages, "chromium", 1)
    shots.add_argument("--size", type=size, default="1024x1024", metavar="WxH", help="the window, in pixels")
    shots.add_argument("--root", help="let pages load files from this folder, not only from their own")
    shots.add_argument("--scripts", action="store_true", help="run the pages' JavaScript")
    shots.add_argument("--timeout", type=count, default=30, metavar="SECONDS", help="for each page")

    for each in (boxes, ocr):
        each.add_argument("--keep", type=names, default=[], metavar="a,b", help="copy these columns")
    for each in (boxes, vqa, translate):
        each.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    return parser


class Defaults(argparse.HelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str | None:
        is_worth_showing = action.default and action.default != argparse.SUPPRESS
        return f"{action.help} (default: %(default)s)" if is_worth_showing else action.help


def names(text: str) -> list[str]:
    if found := list(dict.fromkeys(filter(None, map(str.strip, text.split(","))))):
        return found
    raise argparse.ArgumentTypeError("give one name or more, separated by commas")


def pairs(text: str) -> dict[str, str]:
    parts = [name.partition("=") for name in names(text)]
    if not all(key and value for key, _, value in parts):
        raise argparse.ArgumentTypeError("write NAME=VALUE, with commas between several")
    return {key.strip(): value.strip() for key, _, value in parts}


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give 1 or more")
    return int(text)


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError("give a number from 0 to 1")
    return float(text)


def size(text: str) -> tuple[int, int]:
    sides = re.fullmatch(r"(\d+)x(\d+)", text)
    if not sides or not all(16 <= int(side) <= 8192 for side in sides.groups()):
        raise argparse.ArgumentTypeError("give a width and a height from 16 to 8192, such as 1024x768")
    return int(sides[1]), int(sides[2])


if __name__ == "__main__":
    run(main)
