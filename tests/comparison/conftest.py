import json

import pytest
import yaml

from palix import metrics
from palix.compare import main
from palix.training.metrics_file import MetricsFile


@pytest.fixture
def write_run(tmp_path, monkeypatch):
    """Makes the folder of a finished run that gave these predictions, and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write(
        name, predictions, metric="exact_match", *, task="t", logged=(), finished=True, step=20, **recipe
    ):
        folder = tmp_path / name
        metrics.write_predictions(folder / f"predictions/{task}.jsonl", predictions)
        (folder / "recipe.yaml").write_text(yaml.safe_dump({"run_dir": name, **recipe}))
        (folder / "run.json").write_text(json.dumps({"format": 1, "finished": finished}))
        scores = metrics.measure(metric).score(predictions) | dict(logged)
        log = MetricsFile(folder / "metrics.csv")
        log.log_metrics({"train/loss": 3.0}, 1)
        log.log_metrics({"train/loss": 1.0, **{f"eval/{task}/{k}": v for k, v in scores.items()}}, step)
        return name

    return write


@pytest.fixture
def compared(capsys):
    """What `palix compare --json` prints."""

    def compare(*arguments):
        capsys.readouterr()
        main([*map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    return compare
