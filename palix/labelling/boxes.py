"""Objects found by an open-vocabulary detector, as the paper labels its web images with OWL-ViT."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from PIL import Image
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from palix.console import say
from palix.data.boxes import without_duplicates
from palix.data.images import image_size, open_image
from palix.data.pictures import one_image
from palix.data.rows import Row
from palix.data.sources.text import filled_lines
from palix.errors import PalixError
from palix.hardware import has_bfloat16
from palix.labelling.base import Fields, RegionLabeller
from palix.labelling.inputs import Inputs
from palix.labelling.models import device_named, loading, pretrained
from palix.records import Box

COCO_LABELS = [
    name for name in FasterRCNN_ResNet50_FPN_Weights.DEFAULT.meta["categories"][1:] if name != "N/A"
]
DETECTOR_PIXELS = 1024
"""No detector looks at more along a side, so larger photos are scaled down as they are read."""
QUERIES_AT_ONCE = 256


@dataclass(kw_only=True)
class BoxLabeller(RegionLabeller):
    kind = "boxes"
    column = "boxes"

    labels: list[str]
    query: str
    device: str | None

    def inputs(self, source: str, columns: Mapping[str, str], split: str | None, limit: int | None) -> Inputs:
        if "{label}" not in self.query:
            raise PalixError("--query must hold {label}, as in 'a photo of a {label}'.")
        if len(self.labels) == 1 and self.labels[0].lower().endswith(".txt"):
            file = Path(self.labels[0]).expanduser()
            self.labels = list(dict.fromkeys(line for _, line in filled_lines(file)))
            if not self.labels:
                raise PalixError(f"--labels: {file} is empty. Write a label on each line.")
        inputs = super().inputs(source, columns, split, limit)
        self.source_labels = list(inputs.rows.source.labels)
        return inputs

    def load(self, stack: ExitStack) -> str:
        device = device_named(self.device)
        with loading(self.model):
            config = transformers.AutoConfig.from_pretrained(self.model, trust_remote_code=False)
            self.detector: Owl | PipelineDetector
            if type(config) not in transformers.MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING:
                self.detector = PipelineDetector(self.model, device, None, self.labels)
            elif config.model_type in ("owlvit", "owlv2"):
                self.detector = Owl(self.model, device, self._queries())
            else:
                self.detector = PipelineDetector(self.model, device, self._queries())
        return self.model

    def read(self, rows: Sequence[Row]) -> tuple[Image.Image, tuple[int, int]]:
        picture = one_image(rows[0], "detection")
        image = open_image(picture, at_least=DETECTOR_PIXELS)
        image.thumbnail((2 * DETECTOR_PIXELS, 2 * DETECTOR_PIXELS))
        return image, image_size(picture)

    def label(self, batch: Sequence[tuple[Image.Image, tuple[int, int]]]) -> list[list[Fields]]:
        found = self.detector([image for image, _ in batch], self.threshold)
        return [
            self.fields(without_duplicates(rescaled(boxes, image.size, size)))
            for boxes, (image, size) in zip(found, batch, strict=True)
        ]

    def _queries(self) -> dict[str, str]:
        """From the text that the model is given to the label that it stands for."""
        labels = self.labels or self.source_labels or COCO_LABELS
        if not self.labels:
            whose = "the source's" if self.source_labels else "COCO's"
            say(f"Looking for {whose} {len(labels)} classes. Name your own in --labels.")
        return {self.query.replace("{label}", label.replace("_", " ")): label for label in labels}


def rescaled(boxes: Sequence[Box], seen: tuple[int, int], size: tuple[int, int]) -> list[Box]:
    """In the file's own pixels, cut to its edges."""
    kept = []
    for box in boxes:
        sides = zip(box.box, seen * 2, size * 2, strict=True)
        x0, y0, x1, y1 = (min(max(corner / small, 0.0), 1.0) * full for corner, small, full in sides)
        if min(x1 - x0, y1 - y0) >= 1:
            kept.append(Box(box.label, (x0, y0, x1, y1), box.score))
    return kept


class Owl:
    """OWL-ViT or OWLv2. The labels are encoded once, where the model's own `forward` does it per image."""

    def __init__(self, name: str, device: torch.device, queries: Mapping[str, str]) -> None:
        self.model = pretrained(transformers.AutoModelForZeroShotObjectDetection, name, device)
        self.processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
        self.labels, texts = list(queries.values()), list(queries)
        starts = range(0, len(texts), QUERIES_AT_ONCE)
        self.queries = torch.cat([self._encode(texts[start : start + QUERIES_AT_ONCE]) for start in starts])

    @torch.inference_mode()
    def _encode(self, texts: list[str]) -> torch.Tensor:
        length = self.model.config.text_config.max_position_embeddings
        tokens = self.processor.tokenizer(
            texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        clip = getattr(self.model, self.model.config.model_type)
        return clip.text_projection(clip.text_model(**tokens.to(self.model.device)).pooler_output)

    @torch.inference_mode()
    def __call__(self, images: list[Image.Image], threshold: float) -> list[list[Box]]:
        device = self.model.device
        pixels = self.processor.image_processor(images, return_tensors="pt")["pixel_values"].to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device.type)):
            grid = self.model.image_embedder(pixels)[0].float()
        # The heads stay in float32: bfloat16 would move a box's edges by whole pixels.
        features = grid.flatten(1, 2)
        outputs = SimpleNamespace(
            logits=self.model.class_predictor(features, self.queries[None])[0],
            pred_boxes=self.model.box_predictor(features, grid),
        )
        sizes = [(image.height, image.width) for image in images]
        boxes = []
        for found in self.processor.post_process_grounded_object_detection(outputs, threshold, sizes):
            parts = zip(*(found[key].tolist() for key in ("labels", "boxes", "scores")), strict=True)
            boxes.append([Box(self.labels[label], tuple(box), score) for label, box, score in parts])
        return boxes


class PipelineDetector:
    """Any other detector. Without `queries` it has fixed classes, of which `only` picks some."""

    def __init__(
        self, name: str, device: torch.device, queries: Mapping[str, str] | None, only: Sequence[str] = ()
    ) -> None:
        task = "zero-shot-object-detection" if queries else "object-detection"
        auto_class = "AutoModelForZeroShotObjectDetection" if queries else "AutoModelForObjectDetection"
        model = pretrained(getattr(transformers, auto_class), name, device)
        parts: dict[str, Any] = {"image_processor": name} | ({"tokenizer": name} if queries else {})
        self.pipeline = transformers.pipeline(task, model, device=device, trust_remote_code=False, **parts)  # type: ignore[call-overload]
        self.asking = {"candidate_labels": list(queries)} if queries else {}
        classes = list(model.config.id2label.values())
        if unknown := [label for label in only if label not in classes]:
            raise PalixError(f"--labels: {name} cannot find {unknown[0]!r}, only: {', '.join(classes):.500}.")
        self.labels = queries or {label: label for label in only or classes if label != "N/A"}

    def __call__(self, images: list[Image.Image], threshold: float) -> list[list[Box]]:
        return [
            [
                Box(self.labels[found["label"]], tuple(found["box"].values()), found["score"])
                for found in self.pipeline(image, threshold=threshold, **self.asking)
                if found["label"] in self.labels
            ]
            for image in images
        ]
