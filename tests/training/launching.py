"""Real ranks on loopback, started as torchrun would, but forked from a process that has done the imports."""

import csv
import multiprocessing
import os
import pickle
import signal
import socket
import tempfile
import time
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

from palix import cli

PATIENCE = 600
"""Seconds after which a job counts as hung."""

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "palix.fitting",
        "palix.evaluating",
        "palix.predictor",
        "palix.data.demo",
        "timm",
        "peft",
        "torch._dynamo",
        "torch.utils.tensorboard",
    ]
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun_variables(rank, ranks, nodes):
    per_node = ranks // nodes
    return {
        "TORCHELASTIC_RUN_ID": "test",
        "RANK": rank,
        "WORLD_SIZE": ranks,
        "LOCAL_RANK": rank % per_node,
        "LOCAL_WORLD_SIZE": per_node,
        "GROUP_RANK": rank // per_node,
    }


class Job:
    """Calls `function` on each rank. Each is a process group of its own, with its data workers."""

    def __init__(self, function, *, ranks=1, nodes=1, variables=torchrun_variables):
        self.folder = tempfile.TemporaryDirectory()
        self.files = [Path(self.folder.name, str(rank)) for rank in range(ranks)]
        shared = {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        self.processes = []
        for rank, file in enumerate(self.files):
            environment = shared | (variables(rank, ranks, nodes) if ranks > 1 else {})
            self.processes.append(CONTEXT.Process(target=_as_rank, args=(function, environment, file)))
            self.processes[-1].start()

    @property
    def is_alive(self):
        return any(process.is_alive() for process in self.processes)

    @property
    def statuses(self):
        return [process.exitcode for process in self.processes]

    @property
    def output(self):
        return "".join(file.with_suffix(".log").read_text() for file in self.files)

    def wait(self):
        deadline = time.monotonic() + PATIENCE
        try:
            for process in self.processes:
                process.join(max(0, deadline - time.monotonic()))
            assert not self.is_alive, f"The job hangs.\n{self.output}"
        finally:
            self.kill()
        return self

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while self.is_alive and not condition() and time.monotonic() < deadline:
            time.sleep(0.001)

    def results(self):
        assert not any(self.wait().statuses), self.output
        return [pickle.loads(file.read_bytes()) for file in self.files]

    def kill(self):
        for process in (process for process in self.processes if process.is_alive()):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
        for process in self.processes:
            process.join()


def _as_rank(function, environment, file):
    import torch

    os.setpgrp()
    log = os.open(file.with_suffix(".log"), os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1), os.dup2(log, 2)
    os.environ.update({name: str(value) for name, value in environment.items()}, OMP_NUM_THREADS="1")
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    multiprocessing.set_start_method("fork", force=True)
    file.write_bytes(pickle.dumps(function()))


def palix(command, *arguments, **layout):
    """Starts a command, as `palix COMMAND ARGUMENTS` on each rank."""
    return Job(partial(_command, command, [str(argument) for argument in arguments]), **layout)


def _command(name, arguments):
    cli.run(partial(import_module(f"palix.{name}").main, arguments))


def logged(run, column="train/loss"):
    """A column of a run's metrics.csv, by step."""
    with Path(run, "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    steps = [int(row["step"]) for row in rows]
    assert steps == sorted(set(steps)), "A step is there twice, or out of order."
    assert not any(None in row or None in row.values() for row in rows), "A row is torn."
    return {step: float(row[column]) for step, row in zip(steps, rows, strict=True) if row[column]}


def kill_repeatedly(start, run, *, kills, steps, rng):
    """Restarts a run after each of `kills` SIGKILLs. Returns how many of them left a save half done."""
    from palix.training.checkpoint import checkpoints_in, step_of

    saves, mid_save = Path(run, "checkpoints"), 0

    def is_saving(after=0):
        return any(int(draft.stem.rpartition("-")[2]) > after for draft in saves.glob(".step-*.draft"))

    def saved_step():
        return max(map(step_of, checkpoints_in(saves)), default=0)

    for number, goal in enumerate(sorted(rng.choices(range(1, steps * 3 // 4), k=kills))):
        job, before = start(), saved_step()
        job.wait_until(lambda goal=goal: saved_step() >= goal)
        if number % 2:
            job.wait_until(partial(is_saving, max(goal, before + 1)))
        time.sleep(rng.uniform(0, 0.002 if number % 2 else 0.2))
        job.kill()
        assert -signal.SIGKILL in job.statuses, job.output
        mid_save += is_saving(saved_step())
    start().results()
    return mid_save
