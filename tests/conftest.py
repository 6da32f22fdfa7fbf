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


@pytest.fixture(scope="session", autouse=True)
def private_feature_cache(tmp_path_factory):
    os.environ["PALIX_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def tiny():
    """The tiny model's blueprint."""
    from palix import recipe
    from palix.experiment import Experiment

    return Experiment.of(recipe.load("stage1.yaml", ["data.train=null", "data.eval=null"])).blueprint()


@pytest.fixture
def plain_trainer(tmp_path):
    """Makes quiet Lightning trainers that know nothing of palix."""
    import lightning as L

    def make(**options):
        quiet = {
            "accelerator": "cpu",
            "default_root_dir": tmp_path,
            "logger": False,
            "enable_checkpointing": False,
            "enable_progress_bar": False,
            "enable_model_summary": False,
            "num_sanity_val_steps": 0,
        }
        return L.Trainer(**quiet | options)

    return make


@pytest.fixture
def wordnet():
    from palix import metrics
    from palix.errors import PalixError
    from palix.records import Prediction

    try:
        metrics.create("wups").score([Prediction("0", "dog", ("cat",), details={"type": "CW"})])
    except PalixError as error:
        pytest.skip(str(error))
