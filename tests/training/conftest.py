from functools import cache

import pytest

from palix.data.demo import Scenes
from tests.training.runs import probe, start


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """The folder of an unbroken run under a spy. Each is made once, so copy it before changing it."""

    @cache
    def run(*overrides, **options):
        folder = tmp_path_factory.mktemp("run")
        start(folder, probe("Spy"), *overrides, **options).results()
        return folder

    return run


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """The override that trains on six image files, one step's worth, with an empty feature cache."""
    monkeypatch.setenv("PALIX_CACHE", str(tmp_path / "cache"))
    for index in range(6):
        Scenes()[index]["image"].save(tmp_path / f"{index}.png")
    (tmp_path / "rows.csv").write_text("image,caption\n" + "".join(f"{n}.png,red {n}\n" for n in range(6)))
    return f"data.train={{text: null, video: null, episodes: {{source: {tmp_path}/rows.csv, shots: null}}}}"
