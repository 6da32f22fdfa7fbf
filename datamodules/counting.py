"""Count objects: by a row's own question, or by one made from its boxes."""

import random
from collections.abc import Sequence

from palix.data.labels import Labelled
from palix.data.rows import Row
from palix.datamodules.vqa import VQA
from palix.errors import BadRow
from palix.records import Example


class Counting(Labelled, VQA):
    use = None

    metrics: Sequence[str] = ("counting_accuracy",)
    from_boxes: bool = False
    """Ask how many there are of a label, which half of the time is one that the image has."""

    def required_columns(self, *, labelled: bool) -> list[str]:
        if not self.from_boxes:
            return super().required_columns(labelled=labelled)
        needed = super().required_columns(labelled=False)
        return [*(name for name in needed if name != "question"), "boxes"]

    def example(self, row: Row, rng: random.Random) -> Example:
        if self.from_boxes:
            boxes = row.boxes()
            crowded = {box.label for box in boxes if box.crowd}
            countable = [name for name in self.names if name not in crowded]
            if not countable:
                raise BadRow("it has only crowds, which are not counted")
            present = sorted({box.label for box in boxes} - crowded)
            label = rng.choice(rng.choice([present or countable, countable]))
            count = sum(box.label == label for box in boxes)
            row = row.changed(question=f"How many {label} are there?", answer=count)
        return super().example(row, rng)

    def needs_names(self) -> bool:
        return self.from_boxes
