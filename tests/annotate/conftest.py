import json

import pytest

from palix import annotate, datamodules
from palix.data.order import generator


@pytest.fixture
def label(tmp_path):
    """Runs the command, and gives the manifest's rows."""

    def run(*arguments, out="made/out.jsonl"):
        annotate.main([*map(str, arguments), "--out", str(tmp_path / out)])
        return [json.loads(line) for line in (tmp_path / out).read_bytes().splitlines()]

    return run


@pytest.fixture
def examples(tmp_path):
    """What a task makes of the manifest, with no option set for it."""

    def make(task_name, out="made/out.jsonl"):
        task = getattr(datamodules, task_name)(str(tmp_path / out))
        return [query for row in task.rows for query in task.queries(row, generator("test", row.id))]

    return make
