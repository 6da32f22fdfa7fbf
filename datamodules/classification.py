"""Name an image's class."""

import random
from collections.abc import Sequence
from typing import Any

from palix.data.labels import Labelled
from palix.data.rows import Row
from palix.records import Decoding, Example


class Classification(Labelled):
    """The name is generated. With `evaluation: rank`, every label is scored and the likeliest taken."""

    truth = ("label",)
    use = "classify"

    prompt: str = "Classify this image"
    metrics: Sequence[str] = ("top1",)
    decoding: Decoding = Decoding(max_tokens=32)

    def example(self, row: Row, rng: random.Random) -> Example:
        # An empty list says that no class fits, as in ImageNet-ReaL; a blank cell is a mistake.
        labels = row.texts("label", required=row.get("label") not in ([], ()))
        return Example(
            images=self.pictures(row),
            prompt=self.ask(row),
            targets=[rng.choice(labels)] if labels else [],
            references=labels,
            choices=self.names if self.evaluation == "rank" else (),
        )

    def present(self, row: Row) -> list[str]:
        return row.texts("label", required=False)

    def usage(self) -> dict[str, Any]:
        ranking = {"evaluation": "rank", "labels": self.names} if self.evaluation == "rank" else {}
        return super().usage() | ranking

    def needs_names(self) -> bool:
        return self.evaluation == "rank"
