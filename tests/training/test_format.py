"""Format 1 stays readable.

format_1/run was written by two FSDP ranks and stopped at step 2 of 4. unbroken/ holds that recipe's losses.
"""

import shutil

from pytest import approx

from tests.training.launching import logged, palix
from tests.training.runs import HERE

FORMAT_1 = HERE / "format_1"


def test_a_run_of_format_1_resumes(tmp_path):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    job = palix("fit", run / "recipe.yaml", f"run_dir={run}")
    job.results()
    assert "Resuming from step 2" in job.output
    assert logged(run) == approx(logged(FORMAT_1 / "unbroken"), abs=1e-4)
