"""Counts what training drew, cut and skipped, and stops a run whose data is mostly unreadable."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from palix.errors import PalixError

MIN_DRAWS = 100
"""Before this many, a share of bad rows says little."""


class Audit:
    def __init__(self, max_bad_share: float) -> None:
        self.max_bad_share = max_bad_share
        self.examples: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self.notes: Counter[tuple[str, str]] = Counter()
        self.reasons: dict[str, None] = {}
        """Each bad row's reason, once, in the order met."""

    def add(
        self, tasks: Iterable[str], notes: Iterable[tuple[str, str]], bad_rows: Iterable[tuple[str, str]]
    ) -> None:
        self.examples.update(tasks)
        self.notes.update(notes)
        for task, reason in bad_rows:
            self.skipped[task] += 1
            self.reasons[reason] = None
            tried = self.skipped[task] + self.examples[task]
            if self.skipped[task] > self.max_bad_share * max(tried, MIN_DRAWS):
                raise PalixError(
                    f"data.train.{task}: {self.skipped[task]} of {tried} rows could not be read, which is "
                    f"more than data.max_bad_share={self.max_bad_share:g} allows. The last: {reason}"
                )

    def state_dict(self) -> dict[str, Any]:
        return {name: dict(getattr(self, name)) for name in ("examples", "skipped", "notes", "reasons")}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, values in state.items():
            getattr(self, name).update(values)
