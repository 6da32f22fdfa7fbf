"""What a model was shown. Predictions do not keep it, so it is made again from the run's recipe."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from palix import recipe
from palix.building import convert
from palix.comparison.runs import Run
from palix.data.mixture import Mixture
from palix.data.pictures import decode
from palix.data.task import Task
from palix.errors import BadRow, PalixError
from palix.pages import data_uri
from palix.records import Example, Prediction
from palix.tokenizer import Tokenizer

OUR_CLASS = re.compile(r"palix\.(datamodules|data\.sources|data\.demo)\.[A-Z]\w*")
MAX_FRAMES, SIDE = 4, 320
ANY_CODES = 2**14


@dataclass
class Input:
    prompt: str
    frames: list[tuple[str, tuple[int, int]]]
    """Each as a data URI, with the size that its boxes go by."""


class Inputs:
    """Those of one evaluation task."""

    def __init__(self, run: Run, name: str, *, trusted: bool) -> None:
        if not run.task(name):
            raise PalixError(f"{run.folder} does not say where its data is.")
        train = run.recipe["data"].get("train") or {}
        # Only tasks of its own class can lend it shots and class names, so no other is built.
        teachers = {
            k: v for k, v in train.items() if v and v.get("_target_") == run.task(name).get("_target_")
        }
        values = {"train": teachers, "eval": {name: run.task(name)}}
        if trusted:
            recipe.allow_own_modules(run.folder / "recipe.yaml")
        elif theirs := next((name for name in _targets(values) if not OUR_CLASS.fullmatch(name)), None):
            raise PalixError(f"Its recipe names {theirs}. To run that code, add --trust-recipe.")
        elif "${" in repr(values):
            raise PalixError("Its recipe reads the environment. To allow that, add --trust-recipe.")
        self.task: Task = Mixture(**convert(recipe.resolve(values), Any, "data")).eval[name]
        # Prompts are only spelled out, which any tokenizer does alike.
        self.task.prepare(Tokenizer.builtin(image_codes=ANY_CODES), training=False)
        self.places = {self.task.rows.id(index): index for index in range(self.task.size)}

    def of(self, answer: Prediction) -> Input | None:
        """None if the example is gone, or its truth is no longer the one that it was scored by."""
        place = self.places.get(answer.id, self.places.get(answer.id.rpartition("/")[0]))
        with suppress(BadRow):
            for example in self.task.held_out(place) if place is not None else ():
                if example.id == answer.id and _has_truth_of(example, answer):
                    frames = [frame for picture in example.images for frame in decode(picture)]
                    frames = frames[:: -(-len(frames) // MAX_FRAMES) or 1]
                    shown = [(data_uri(frame, SIDE), frame.size) for frame in frames]
                    return Input(self.task.tokenizer.render(example.prompt), shown)
        return None


def _has_truth_of(example: Example, answer: Prediction) -> bool:
    if answer.reference_boxes is None:
        return tuple(example.references) == answer.references
    return tuple(example.reference_boxes or ()) == answer.reference_boxes


def _targets(node: Any) -> list[str]:
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    own = [str(node["_target_"])] if isinstance(node, dict) and "_target_" in node else []
    return own + [target for child in children for target in _targets(child)]
