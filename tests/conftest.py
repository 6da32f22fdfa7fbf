import os
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--data-dir",
        default=os.environ.get("PALIX_DATA"),
        help="folder of real data samples (default: $PALIX_DATA); tests that need it skip without it",
    )


@pytest.fixture(scope="session")
def data_dir(request):
    folder = request.config.getoption("--data-dir")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set PALIX_DATA or --data-dir")
    return Path(folder).resolve()
