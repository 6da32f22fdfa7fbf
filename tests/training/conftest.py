from functools import cache

import pytest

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
