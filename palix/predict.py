"""Asks a trained model about images and videos. With no question, it does what it was trained for."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from palix.cli import run
from palix.errors import PalixError
from palix.files import numbered

if TYPE_CHECKING:
    from PIL import Image

    from palix.records import Prediction

DECODING = {"max_tokens": int, "beams": int, "temperature": float, "top_p": float}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="palix predict", description=__doc__)
    parser.add_argument("model", help="a run's folder, a checkpoint, an export or a Hub id")
    parser.add_argument("files", nargs="+", metavar="file", help="images, videos, or folders of them")
    asking = parser.add_mutually_exclusive_group()
    asking.add_argument("--prompt", help="the whole prompt, as it stands")
    asking.add_argument("--question", help="a question, put as the model's training put them")
    asking.add_argument(
        "--detect", nargs="?", const="", metavar="a,b", help="find these labels (default: all it knows)"
    )
    asking.add_argument("--task", choices=("caption", "classify", "read"), help="another of the model's uses")
    parser.add_argument("--lang", help="the language to caption or answer in")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each file")
    parser.add_argument(
        "--draw",
        nargs="?",
        const="drawn",
        type=Path,
        metavar="FOLDER",
        help="save each picture with its boxes or its answer (default: in drawn/)",
    )
    decoding = parser.add_argument_group("decoding (default: as in the recipe)")
    for name, kind in DECODING.items():
        decoding.add_argument(f"--{name.replace('_', '-')}", type=kind)
    return parser.parse_intermixed_args(argv)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse(argv)

    from palix.api.inputs import media_in

    paths = [path for name in arguments.files for path in media_in(name)]
    if arguments.draw and arguments.draw.is_file():
        raise PalixError(f"--draw takes a folder, and {arguments.draw} is a file. Write --draw FOLDER.")

    from palix.api.results import result_of
    from palix.predictor import Predictor

    labels = arguments.detect and [name.strip() for name in arguments.detect.split(",") if name.strip()]
    asking = {name: getattr(arguments, name) for name in ("prompt", "question", "task", "lang", *DECODING)}
    predictions = Predictor(arguments.model).ask(
        paths, detect=labels, **{name: value for name, value in asking.items() if value is not None}
    )
    failures = 0
    for path, made in zip(paths, predictions, strict=True):
        failures, drawing = failures + bool(made.error), None
        if arguments.draw and not made.error:
            row = {"image": Path(path), "question": arguments.prompt or arguments.question}
            drawing = _save(result_of(made, path, row).draw(), arguments.draw, Path(path).stem)
        _print(path, made, drawing, as_json=arguments.json)
    if failures:
        raise PalixError(f"{failures} of {len(paths)} files could not be read.")


def _print(path: str, made: Prediction, drawing: Path | None, *, as_json: bool) -> None:
    from palix.console import printable, say

    line: dict[str, object] = {"id": path, "prediction": made.prediction}
    shown = made.prediction
    if made.boxes is not None:
        line["boxes"] = [{"label": box.label, "score": box.score, "box": box.box} for box in made.boxes]
        shown = "; ".join(f"{box} {box.score:.2f}" for box in made.boxes)
    if drawing:
        line["drawing"] = str(drawing)
        say(f"Drew {drawing}", "dim")
    if made.error:
        line["error"] = made.error
        say(made.error, "yellow")
    if as_json:
        print(json.dumps(line), flush=True)
    elif not made.error:
        print(printable(f"{path}\t{shown}").replace("\n", "\\n"), flush=True)


def _save(picture: Image.Image, folder: Path, stem: str) -> Path:
    """Under the first name that is free, so that no picture is replaced."""
    names = numbered(folder, stem, ".jpg")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        picture.save(path := next(name for name in names if not name.exists()), quality=92, subsampling=0)
    except OSError as error:
        raise PalixError(f"Cannot draw in {folder}: {error.strerror or error}.") from None
    return path


if __name__ == "__main__":
    run(main)
