"""Matches boxes with faster-coco-eval, a label at a time.

Given a whole set, the library visits every pair of an image and a label: 24 million for LVIS, nearly all
empty. Given one label, it needs only the images where that label occurs. The matches are summed here,
as arrays, which makes a resample many times cheaper than the library's own summing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from palix.records import Box

_LABEL_ID = 1
_IOUS, _RECALLS = 10, np.linspace(0, 1, 101)


@dataclass
class Scene:
    """The boxes of one label in one image."""

    truths: list[Box] = field(default_factory=list)
    detections: list[Box] = field(default_factory=list)
    exhaustive: bool = True


class LabelMatches:
    """One label's matches, made once and then summed over any resample of the images."""

    def __init__(self, scenes: Mapping[int, Scene], cap: int) -> None:
        self.positions = np.array(sorted(scenes))
        ordered = [scenes[position] for position in self.positions]
        # LVIS's rules are COCO's once every image counts as searched for the label.
        images = [
            {
                "id": number,
                "neg_category_ids": [_LABEL_ID],
                "not_exhaustive_category_ids": [] if scene.exhaustive else [_LABEL_ID],
            }
            for number, scene in enumerate(ordered)
        ]
        truths = _dataset(images, [scene.truths for scene in ordered])
        detections = _dataset(images, [scene.detections for scene in ordered])
        matcher = COCOeval_faster(truths, detections, "bbox", lvis_style=True, separate_eval=True)
        matcher.params.maxDets = [cap]
        matcher.evaluate()
        self._by_size = np.array(matcher._evalImgs_cpp, np.object_).reshape(-1, len(images))
        self._rankings: dict[int, Ranking] = {}

    def ranking(self, size: int) -> Ranking:
        """Among the objects in one of COCO's ranges of size."""
        if size not in self._rankings:
            self._rankings[size] = Ranking(self._by_size[size], self.positions)
        return self._rankings[size]


class Ranking:
    """A label's detections, the most confident first. `repeats` says how often each image counts."""

    def __init__(self, images: Sequence[Any], positions: NDArray[np.int64]) -> None:
        # The library's matches have no other accessor.
        matched, _, scores, ignored_truths, ignored, *_ = zip(
            *(i.__getstate__() for i in images), strict=True
        )
        counts = np.array([len(each) for each in scores])
        confidence = np.fromiter(chain.from_iterable(scores), float)
        order = np.argsort(-confidence, kind="stable")
        owner = np.repeat(np.arange(len(counts)), counts)[order]
        self.place_in_image = order - (np.cumsum(counts) - counts)[owner]
        self.image, self.positions = positions[owner], positions
        self.objects = np.array([each.count(False) for each in ignored_truths])
        # An image's detections of equal confidence stay together when the image is repeated.
        self.ties = np.flatnonzero(
            (np.diff(confidence[order], prepend=np.inf) < 0) | (np.diff(owner, prepend=-1) != 0)
        )
        self.tie_lengths = np.diff(self.ties, append=len(order))
        # Each image's lists run by IoU, and then by detection.
        cells = _IOUS * (order - self.place_in_image) + np.arange(_IOUS)[:, None] * counts[owner]
        cells += self.place_in_image
        self.judged = ~np.fromiter(chain.from_iterable(ignored), bool)[cells]
        self.hit = self.judged & np.fromiter(chain.from_iterable(matched), bool)[cells]

    def total(self, repeats: NDArray[np.int64]) -> int:
        """The objects to be found."""
        return int(repeats[self.positions] @ self.objects)

    def recall(self, repeats: NDArray[np.int64], cap: int) -> NDArray[np.float64]:
        """[IoUs], with at most `cap` detections in an image."""
        return self.hit @ (repeats[self.image] * (self.place_in_image < cap)) / self.total(repeats)

    def precision(self, repeats: NDArray[np.int64]) -> NDArray[np.float64]:
        """[IoUs]: the mean, over COCO's levels of recall, of the best precision at that level or beyond."""
        times = repeats[self.image[self.ties]]
        starts, lengths = self.ties.repeat(times), self.tie_lengths.repeat(times)
        drawn = (starts + lengths - lengths.cumsum()).repeat(lengths) + np.arange(lengths.sum())
        hits, judged = (
            flags.take(drawn, axis=1).cumsum(axis=1, dtype=np.int32) for flags in (self.hit, self.judged)
        )
        best = np.zeros((_IOUS, len(drawn) + 1))  # The last is for levels that are never reached.
        best[:, :-1] = np.maximum.accumulate((hits / np.maximum(judged, 1))[:, ::-1], axis=1)[:, ::-1]
        reached = [recall.searchsorted(_RECALLS) for recall in hits / self.total(repeats)]
        return best[np.arange(_IOUS)[:, None], reached].mean(axis=1)


def _dataset(images: list[dict[str, Any]], boxes_by_image: Sequence[Sequence[Box]]) -> COCO:
    annotations: list[dict[str, Any]] = []
    for image, boxes in enumerate(boxes_by_image):
        for box in boxes:
            x0, y0, x1, y1 = map(float, box.box)
            width, height = max(x1 - x0, 0.0), max(y1 - y0, 0.0)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image,
                    "category_id": _LABEL_ID,
                    "bbox": [x0, y0, width, height],
                    "area": width * height if box.area is None else float(box.area),
                    "score": float(box.score),
                    "iscrowd": int(box.crowd),
                }
            )
    categories = [{"id": _LABEL_ID, "frequency": "f"}]
    return COCO({"images": images, "annotations": annotations, "categories": categories})
