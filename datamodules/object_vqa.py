"""Questions about which objects are there, made from a row's labels or boxes."""

import random

from palix.data.labels import Labelled
from palix.data.prompts import ANSWER
from palix.data.rows import Row
from palix.errors import BadRow
from palix.records import Example


class ObjectVQA(Labelled):
    """Yes and no are equally likely, whenever the row allows both."""

    prompt_fields = ("question",)

    prompt: str = ANSWER
    max_objects: int = 4
    """The most that one question names."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_objects < 2:
            raise ValueError("max_objects is 2 or more")

    def required_columns(self, *, labelled: bool) -> list[str]:
        column = next((name for name in ("labels", "label") if self.rows.has(name)), "boxes")
        return [*super().required_columns(labelled=labelled), column]

    def example(self, row: Row, rng: random.Random) -> Example:
        question, answer = self.question(self.present(row), self.absent(row), rng)
        return Example(images=self.pictures(row), prompt=self.ask(row, question=question), targets=[answer])

    def question(self, present: list[str], absent: list[str], rng: random.Random) -> tuple[str, str]:
        if not present and not absent:
            raise BadRow("it has no labels")
        kind = rng.choice(("list", "one", "all", "which"))
        if kind == "list":
            return "List the objects present", ", ".join(present) or "none"
        if kind == "which":
            named = rng.sample(
                present, min(len(present), rng.randint(0 if absent else 1, self.max_objects - 1))
            )
            named += rng.sample(absent, min(len(absent), rng.randint(1, self.max_objects - len(named))))
            rng.shuffle(named)
            found = ", ".join(name for name in named if name in present)
            return f"Which of {', '.join(named)} are in the image?", found or "none"

        # A "no" swaps one name of a "yes", so the number of names gives nothing away.
        named = rng.sample(
            present, min(len(present), 1 if kind == "one" else rng.randint(2, self.max_objects))
        )
        holds = bool(named) and (not absent or rng.random() < 0.5)
        if not holds:
            named[:1] = [rng.choice(absent)]
            rng.shuffle(named)
        return f"Is {', '.join(named)} in the image?", "yes" if holds else "no"
