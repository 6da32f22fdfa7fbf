"""Detection as a sequence: four location tokens and a label for each object that the prompt asks for."""

import math
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from palix.data.boxes import corners_of, jittered, locations_of, without_duplicates
from palix.data.images import image_size
from palix.data.labels import Labelled
from palix.data.pictures import one_image
from palix.data.prompts import DETECT
from palix.data.rows import Row
from palix.errors import BadRow
from palix.records import Box, Decoding, Example, Given, Prediction, Spare, Text, Token
from palix.tokenizer import Decoded

NOISE = Token("noise")


class Detection(Labelled):
    truth = ("boxes",)
    prompt_fields = ("labels",)
    use = "detect"

    prompt: str = DETECT
    max_labels: int = 20
    """In one prompt. Evaluation asks for every label, in as many prompts as that takes."""
    drop_labels: float = 0.1
    """The chance that a label which is present goes unasked, so that the model learns to heed the prompt."""
    noise: float = 0.3
    """Wrong boxes per real one. Learning to call them noise makes the model's confidence mean something."""
    order: Literal["reading", "random"] = "reading"
    evaluation: Literal["generate", "rank", "detect", "loss"] = "detect"
    metrics: Sequence[str] = ("map", "ap50")
    decoding: Decoding = Decoding(max_tokens=384)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_labels < 1:
            raise ValueError("max_labels is 1 or more")

    def example(self, row: Row, rng: random.Random) -> Example:
        present = [
            name for name in self.present(row) if name in self.names and rng.random() >= self.drop_labels
        ]
        absent = self.absent(row)
        asked = rng.sample(present, min(len(present), self.max_labels))
        # Half of the prompts are as full as evaluation's.
        room = min(len(absent), self.max_labels - len(asked))
        fewest = 0 if asked else min(room, 1)
        asked += rng.sample(absent, room if rng.random() < 0.5 else rng.randint(fewest, room))
        rng.shuffle(asked)
        return self.ask_for(row, asked or self.names[: self.max_labels], rng, self.noise)

    def queries(self, row: Row, rng: random.Random) -> list[Example]:
        starts = range(0, len(self.names), self.max_labels)
        return [self.ask_for(row, self.names[start : start + self.max_labels], rng, 0.0) for start in starts]

    def ask_for(self, row: Row, labels: list[str], rng: random.Random, noise: float) -> Example:
        size, truth = image_size(one_image(row, "detection")), self.true_boxes(row)
        asked = [box for box in truth if box.label in labels and not box.crowd]
        objects = [(box.label, locations) for box in asked if (locations := locations_of(box.box, size))]
        objects.sort(key=lambda pair: [location.index for location in pair[1]])
        if self.order == "random":
            rng.shuffle(objects)

        target: list[Text] = [Spare([*locations, label]) for label, locations in objects]
        real = [locations for _, locations in objects]
        for place in reversed(range(len(real))):
            if rng.random() < noise and (wrong := jittered(place, real, rng)):
                target.insert(place + rng.randrange(2), Spare([Given(wrong), NOISE], worth=-1))
        return Example(
            images=self.pictures(row),
            prompt=self.ask(row, labels=" and ".join(labels)),
            targets=[target],
            reference_boxes=truth,
            choices=labels,
            details={"size": size},
            notes=["empty box dropped"] * (len(asked) - len(objects)),
        )

    def true_boxes(self, row: Row) -> list[Box]:
        """Without those of labels that are never asked for, which would count as missed."""
        names = set(self.names)
        return [box for box in row.boxes() if box.label in names]

    def unread(self, index: int) -> Example:
        example = super().unread(index)
        with suppress(BadRow):
            return replace(example, references=(), reference_boxes=self.true_boxes(self.rows[index]))
        return replace(example, reference_boxes=())

    def parse(self, text: Decoded) -> tuple[list[Box], int]:
        """Boxes, in shares of the image's sides, and the number of stretches of text that were not a box.

        A box's score is the probability of all its tokens: that the list goes on, and with this label.
        """
        boxes, malformed = [], 0
        locations: list[int] = []
        log_prob = 0.0
        for value, span_log_prob in text.spans:
            log_prob += span_log_prob
            if isinstance(value, Token) and value.kind == "location":
                locations.append(value.index)
                continue
            if isinstance(value, str) and len(locations) == 4 and (corners := corners_of(locations)):
                boxes.append(Box(value.strip(), corners, math.exp(min(log_prob, 0.0))))
            elif value != NOISE:
                malformed += 1
            locations, log_prob = [], 0.0
        return boxes, malformed + bool(locations)

    def conclude(self, answers: Sequence[tuple[Example, Decoded]]) -> Prediction:
        found, malformed = [], 0
        for example, text in answers:
            boxes, failures = self.parse(text)
            asked = [box for box in boxes if box.label in example.choices]
            found += asked
            malformed += failures + len(boxes) - len(asked)
        example = answers[0][0]
        width, height = example.details["size"]
        in_pixels = []
        for box in without_duplicates(found):
            x0, y0, x1, y1 = box.box
            in_pixels.append(replace(box, box=(x0 * width, y0 * height, x1 * width, y1 * height)))
        return Prediction(
            example.id,
            " ".join(text for _, text in answers if text),
            boxes=tuple(in_pixels),
            reference_boxes=tuple(example.reference_boxes or ()),
            details={**example.details, "malformed": malformed},
        )

    def usage(self) -> dict[str, Any]:
        return super().usage() | {"labels": self.names, "max_labels": self.max_labels}
