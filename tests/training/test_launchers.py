"""Runs started as on a cluster, by the real commands where there are any."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest
from pytest import approx

from palix.errors import PalixError
from palix.training.trainer import create_trainer
from tests.training.launching import PATIENCE, free_port, logged
from tests.training.runs import HERE, probe, saved, start

RECIPE = HERE / "evaluated.yaml"


def run_together(*commands):
    """Each command's exit status, and all that they printed."""
    with ExitStack() as stack:
        processes = [stack.enter_context(python(command)) for command in commands]
        for process in processes:
            stack.callback(kill_group, process)
        outputs = [process.communicate(timeout=PATIENCE)[0] for process in processes]
    return [process.returncode for process in processes], "".join(outputs)


def python(arguments):
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)],
        cwd=HERE.parents[1],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def assert_as_unbroken(run, finished):
    for column in ("train/loss", "eval/captions/loss", "eval/captions/cider"):
        assert logged(run, column) == approx(logged(finished(recipe="evaluated.yaml"), column), abs=1e-4)


def test_two_torchrun_nodes_train_evaluate_and_resume(finished, tmp_path):
    def two_nodes(*overrides):
        meeting = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        fit = ["-m", "palix.fit", RECIPE, f"run_dir={tmp_path}", "trainer.strategy=fsdp", "shard_size=2"]
        return run_together(
            *(["torch.distributed.run", *meeting, f"--node-rank={node}", *fit, *overrides] for node in (0, 1))
        )

    statuses, output = two_nodes(probe("Signal", step=4, rank=1))
    assert all(statuses), output
    assert saved(tmp_path) == ["step-00000004"]
    statuses, output = two_nodes()
    assert statuses == [0, 0], output
    assert "Resuming from step 4" in output
    assert_as_unbroken(tmp_path, finished)


def test_one_command_starts_its_own_processes_and_reports_a_signal(finished, tmp_path):
    overrides = (f"run_dir={tmp_path}", "trainer.devices=2", probe("Signal", step=4, rank=1))
    statuses, output = run_together(["palix", "fit", RECIPE, *overrides])
    assert statuses == [143], output
    assert "on 2 x cpu" in output
    assert "Traceback" not in output
    start(tmp_path, recipe="evaluated.yaml").results()
    assert_as_unbroken(tmp_path, finished)


def srun_variables(rank, ranks, nodes):
    per_node = ranks // nodes
    return {
        "SLURM_JOB_NAME": "palix",
        "SLURM_NTASKS": ranks,
        "SLURM_NTASKS_PER_NODE": per_node,
        "SLURM_NNODES": nodes,
        "SLURM_PROCID": rank,
        "SLURM_LOCALID": rank % per_node,
        "SLURM_NODEID": rank // per_node,
    }


def test_the_variables_that_srun_sets_give_the_layout(finished, tmp_path):
    job = start(tmp_path, "trainer.devices=8", recipe="evaluated.yaml", on="fsdp", variables=srun_variables)
    job.results()
    assert "on 2 x cpu" in job.output
    assert_as_unbroken(tmp_path, finished)


def test_several_processes_do_not_validate_by_the_clock():
    with pytest.raises(PalixError, match="must be a number of steps"):
        create_trainer(accelerator="cpu", devices=2, val_check_interval="00:00:10:00", logger=False)
