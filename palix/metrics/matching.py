"""Matches boxes with faster-coco-eval, a label at a time.

Given a whole set, the library visits every pair of an image and a label: 24 million for LVIS, nearly all
empty. Given one label, it needs only the images where that label occurs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from palix.records import Box

_LABEL_ID = 1


@dataclass
class Scene:
    """The boxes of one label in one image."""

    truths: list[Box] = field(default_factory=list)
    detections: list[Box] = field(default_factory=list)
    exhaustive: bool = True


class LabelMatches(COCOeval_faster):
    """One label's matches, made once and then summed over any resample of the images."""

    _evalImgs_cpp: list[Any]

    def __init__(self, scenes: Mapping[int, Scene], caps: Sequence[int]) -> None:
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
        super().__init__(truths, detections, "bbox", lvis_style=True, separate_eval=True)
        self.params.maxDets = list(caps)
        self.evaluate()
        self.by_size_and_image = np.array(self._evalImgs_cpp, np.object_).reshape(-1, len(images))

    def table(self, repeats: NDArray[np.int64]) -> NDArray[np.float64]:
        """[AP or recall, IoUs, sizes, caps], given how often each image counts. -1 if there is no object."""
        chosen = np.repeat(self.by_size_and_image, repeats[self.positions], axis=1)
        self._evalImgs_cpp = chosen.ravel().tolist()
        self._paramsEval.imgIds = list(range(chosen.shape[1]))
        self.accumulate()
        return np.stack([np.mean(self.eval["precision"], axis=1), self.eval["recall"]])[:, :, 0]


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
