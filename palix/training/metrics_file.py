"""metrics.csv: a row per logged step, whole across resumes and kills."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from palix.console import cell


class MetricsFile(Logger):
    """Rows past `resumed_at` are dropped, since those steps are about to run again."""

    name, version = "metrics", ""

    def __init__(self, path: Path, resumed_at: int = 0) -> None:
        super().__init__()
        self.path, self.resumed_at = path, resumed_at
        self.columns: list[str] = []
        self.last: dict[str, Any] = {}
        self.last_offset = 0

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        same_step = self.last.get("step") == step
        named = {
            cell(name): value for name, value in metrics.items()
        }  # A subgroup's name is the user's text.
        row = {"step": step, **(self.last if same_step else {}), **named}
        if set(row) - set(self.columns):
            self._rewrite(row)
        else:
            with self.path.open("r+b") as file:
                self.last_offset = file.seek(self.last_offset) if same_step else file.seek(0, io.SEEK_END)
                file.write(self._lines([row]))
                file.truncate()
        self.last = row

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """They are in recipe.yaml."""

    def _rewrite(self, row: dict[str, Any]) -> None:
        # A kill can leave the last line unfinished.
        text = self.path.read_text(encoding="utf-8").rpartition("\n")[0] if self.path.exists() else ""
        reader = csv.DictReader(io.StringIO(text))
        rows = [old for old in reader if self.columns or int(old["step"]) <= self.resumed_at]
        if rows and int(rows[-1]["step"]) == row["step"]:
            row.update({**rows.pop(), **row})
        self.columns = list(dict.fromkeys([*(reader.fieldnames or ()), *row]))
        earlier = self._lines([{column: column for column in self.columns}, *rows])
        draft = self.path.with_suffix(".draft")
        draft.write_bytes(earlier + self._lines([row]))
        draft.replace(self.path)
        self.last_offset = len(earlier)

    def _lines(self, rows: list[dict[str, Any]]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self.columns, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()
