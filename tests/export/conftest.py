import json

import pytest
from huggingface_hub import constants

import palix
from palix import export, fit, predict
from tests.export import squares


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The squares, the run trained on them, and its export."""
    folder = tmp_path_factory.mktemp("private_shop")
    squares.write(folder)
    fit.main([str(folder / "squares.yaml"), f"run_dir={folder}/run"])
    export.main([str(folder / "run"), str(folder / "export")])
    return folder


@pytest.fixture(scope="session")
def model(shop):
    return palix.load(shop / "export")


@pytest.fixture
def empty_hub(tmp_path, monkeypatch):
    """The folder of an empty Hub cache, with the Hub itself switched off."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "hub"


@pytest.fixture
def predicted(capsys):
    """The lines of `palix predict --json`."""

    def lines(*arguments):
        capsys.readouterr()
        predict.main([*map(str, arguments), "--json"])
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return lines
