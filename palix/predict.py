"""Asks a trained model about images and videos. With no question, it does what it was trained for."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from palix.cli import run
from palix.errors import PalixError


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="palix predict", description=__doc__)
    parser.add_argument("model", help="a run's folder or a checkpoint")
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
    decoding = parser.add_argument_group("decoding (default: as in the recipe)")
    for flag, kind in (("--max-tokens", int), ("--beams", int), ("--temperature", float), ("--top-p", float)):
        decoding.add_argument(flag, type=kind)
    arguments = parser.parse_intermixed_args(argv)
    paths = [path for name in arguments.files for path in media_in(name)]

    from palix.console import printable, say
    from palix.predictor import Predictor
    from palix.records import Decoding

    changes = {
        f.name: value for f in fields(Decoding) if (value := getattr(arguments, f.name, None)) is not None
    }
    labels = (
        None
        if arguments.detect is None
        else [name.strip() for name in arguments.detect.split(",") if name.strip()]
    )
    predictions = Predictor(arguments.model).ask(
        paths,
        prompt=arguments.prompt,
        question=arguments.question,
        detect=labels,
        task=arguments.task,
        lang=arguments.lang,
        **changes,
    )
    failures = 0
    for path, made in zip(paths, predictions, strict=True):
        line: dict[str, object] = {"id": path, "prediction": made.prediction}
        shown = made.prediction
        if made.boxes is not None:
            line["boxes"] = [{"label": box.label, "score": box.score, "box": box.box} for box in made.boxes]
            shown = "; ".join(f"{box} {box.score:.2f}" for box in made.boxes)
        if made.error:
            failures, line["error"] = failures + 1, made.error
            say(made.error, "yellow")
        if arguments.json:
            print(json.dumps(line), flush=True)
        elif not made.error:
            print(printable(f"{path}\t{shown}").replace("\n", "\\n"), flush=True)
    if failures:
        raise PalixError(f"{failures} of {len(paths)} files could not be read.")


def media_in(name: str) -> list[str]:
    """A file itself, or the images and videos at any depth in a folder."""
    from palix.data.images import IMAGE_SUFFIXES
    from palix.data.video import VIDEO_SUFFIXES

    if not Path(name).is_dir():
        return [name]
    suffixes = {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES}
    found = [
        str(path)
        for path in sorted(Path(name).rglob("*"))
        if path.suffix.lower() in suffixes
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(name).parts)
    ]
    if not found:
        raise PalixError(f"There are no images or videos in {name}.")
    return found


if __name__ == "__main__":
    run(main)
