"""Average precision of boxes, by COCO's rules and by LVIS's."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from palix.errors import PalixError
from palix.metrics.base import Measure, Resampler, Scores, TooFewExamples, detail, require_examples
from palix.records import Box, Prediction

if TYPE_CHECKING:
    from palix.metrics.matching import LabelMatches

_ALL_IOUS, _IOU_50, _IOU_75 = slice(None), slice(0, 1), slice(5, 6)
_ANY_SIZE, _SMALL, _MEDIUM, _LARGE = range(4)


class Cell(NamedTuple):
    """The part of the table of precisions or recalls whose mean is a score."""

    recall: bool = False
    ious: slice = _ALL_IOUS
    size: int = _ANY_SIZE
    cap: int = -1
    """Only a recall can have another than the last."""
    rare_only: bool = False


class CocoMap(Measure):
    """COCO's twelve box numbers. A score is absent if no reference box is of its size."""

    name = "map"
    max_resamples = 200
    caps: tuple[int, ...] = (1, 10, 100)
    """How many boxes of a label count in an image."""
    cells: Mapping[str, Cell] = {
        "map": Cell(),
        "ap50": Cell(ious=_IOU_50),
        "ap75": Cell(ious=_IOU_75),
        "ap_small": Cell(size=_SMALL),
        "ap_medium": Cell(size=_MEDIUM),
        "ap_large": Cell(size=_LARGE),
        "ar1": Cell(recall=True, cap=0),
        "ar10": Cell(recall=True, cap=1),
        "ar100": Cell(recall=True),
        "ar_small": Cell(recall=True, size=_SMALL),
        "ar_medium": Cell(recall=True, size=_MEDIUM),
        "ar_large": Cell(recall=True, size=_LARGE),
    }
    sub_scores = tuple(cells)[1:]

    def score(self, predictions: Sequence[Prediction]) -> Scores:
        return self.resampler(predictions)(np.arange(len(predictions)))

    def resampler(self, predictions: Sequence[Prediction]) -> Resampler:
        require_examples(self.name, predictions)
        matches = self._match(predictions)
        rare_labels = self.rare_labels(predictions)
        rare = np.array([label in rare_labels for label in matches])
        malformed = np.array([bool(example.details.get("malformed")) for example in predictions])

        def rescore(positions: NDArray[np.int64]) -> Scores:
            repeats = np.bincount(positions, minlength=len(predictions))

            @cache
            def table(recall: bool, size: int, cap: int) -> NDArray[np.float64]:
                """[labels, IoUs], with -1 for a label that has no object."""
                values = np.full((len(matches), 10), -1.0)
                for row, ranking in enumerate(label.ranking(size) for label in matches.values()):
                    if ranking.total(repeats):
                        values[row] = ranking.recall(repeats, cap) if recall else ranking.precision(repeats)
                return values

            scores = {}
            for name, cell in self.cells.items():
                labels = rare if cell.rare_only else slice(None)
                values = table(cell.recall, cell.size, self.caps[cell.cap])[labels, cell.ious]
                if (values >= 0).any():
                    scores[name] = float(100 * values[values >= 0].mean())
            return scores | {"parse_failures": float(100 * malformed[positions].mean())}

        return rescore

    def only(self, name: str) -> CocoMap:
        narrow = copy.copy(self)
        narrow.cells = {name: self.cells[name]}
        return narrow

    def each(self, predictions: Sequence[Prediction]) -> NDArray[np.float64]:
        """An image has no AP of its own, which ranks boxes across images."""
        hits, boxes = np.zeros((2, len(predictions)))
        for ranking in (label.ranking(_ANY_SIZE) for label in self._match(predictions).values()):
            np.add.at(hits, ranking.image, ranking.hit[0])
            np.add.at(boxes, ranking.image, ranking.judged[0])
            boxes[ranking.positions] += ranking.objects
        return np.where(boxes > 0, 200 * hits / np.maximum(boxes, 1), 100.0)

    @property
    def each_name(self) -> str:
        return "F1 at an IoU of 0.5"

    def detections(self, example: Prediction) -> Sequence[Box]:
        """The predicted boxes that are judged."""
        return example.boxes or ()

    def incomplete_labels(self, example: Prediction) -> Sequence[str]:
        """Labels with objects that nobody boxed, so that a stray box is no mistake."""
        return ()

    def rare_labels(self, predictions: Sequence[Prediction]) -> set[str]:
        return set()

    def _match(self, predictions: Sequence[Prediction]) -> dict[str, LabelMatches]:
        from palix.metrics.matching import LabelMatches, Scene

        scenes: dict[str, dict[int, Scene]] = defaultdict(lambda: defaultdict(Scene))
        for position, example in enumerate(predictions):
            if example.reference_boxes is None and not example.error:
                raise PalixError(
                    f"Example {example.id!r} has no reference_boxes, which {self.name} needs. "
                    "For an image with no objects, give an empty list."
                )
            for box in example.reference_boxes or ():
                scenes[box.label][position].truths.append(box)
            if not example.error:
                incomplete = self.incomplete_labels(example)
                for box in self.detections(example):
                    scenes[box.label][position].detections.append(box)
                    scenes[box.label][position].exhaustive = box.label not in incomplete
        matches = {
            label: LabelMatches(images, self.caps[-1])
            for label, images in scenes.items()
            if any(not box.crowd for scene in images.values() for box in scene.truths)
        }
        if not matches:
            raise TooFewExamples(
                f"{self.name} needs objects to find, and no example has a reference box of one."
            )
        return matches


class LvisAp(CocoMap):
    """LVIS's federated AP: a label is judged only in images where people looked for it."""

    name = "lvis_ap"
    caps = (300,)
    cells: Mapping[str, Cell] = {
        "lvis_ap": Cell(),
        "ap_rare": Cell(rare_only=True),
        **{name: cell for name, cell in CocoMap.cells.items() if name.startswith("ap")},
        "ar300": Cell(recall=True),
    }
    sub_scores = ("ap_rare",)

    def detections(self, example: Prediction) -> Sequence[Box]:
        verified = {
            *detail(example, "negative_labels", list),
            *(box.label for box in example.reference_boxes or ()),
        }
        best = sorted(example.boxes or (), key=lambda box: -box.score)[: self.caps[-1]]
        return [box for box in best if box.label in verified]

    def incomplete_labels(self, example: Prediction) -> Sequence[str]:
        return detail(example, "not_exhaustive_labels", list)

    def rare_labels(self, predictions: Sequence[Prediction]) -> set[str]:
        return {label for example in predictions for label in example.details.get("rare_labels", ())}
