"""The long forms of the checks in tests/training, on stage1.yaml, with real processes on loopback.

Run it from the repository's root, as `python -m benchmarks.robustness [CHECK ...]`. It prints what it
measures, and fails if a figure is out of bounds.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.training.launching import Job, kill_repeatedly, logged
from tests.training.probes import seen
from tests.training.runs import probe, start

STEPS, KILLS = 60, 20
SETTINGS = (
    f"trainer.max_steps={STEPS}",
    "trainer.accelerator=cpu",
    "trainer.precision=32-true",
    "trainer.log_every_n_steps=1",
    "data.eval=null",
)
VARIANTS = {
    "AdamW": (),
    "ViT trained": ("parts.vision.frozen=false",),
    "Adafactor": ("optimizer.name=adafactor", "optimizer.lr=2e-2"),
}
MEMORY_CASES = {
    "small, bf16": ("model=small", "trainer.precision=bf16-mixed"),
    "small, fp32": ("model=small",),
    "small, ViT trained": ("model=small", "trainer.precision=bf16-mixed", "parts.vision.frozen=false"),
    "small, LoRA": ("model=small", "trainer.precision=bf16-mixed", "lora.rank=16"),
    "small, Adafactor, recomputed": (
        "model=small",
        "optimizer.name=adafactor",
        "activation_checkpointing=true",
    ),
    "small, batch of 48": ("model=small", "trainer.precision=bf16-mixed", "data.global_batch_size=48"),
    "small, 384 px": ("model=small", "model.vision.resolution=384", "data.global_batch_size=6"),
    "small, 2 DDP ranks": ("model=small", "trainer.devices=2"),
    "small, 2 FSDP ranks": ("model=small", "trainer.devices=2", "trainer.strategy=fsdp"),
    "base, bf16": ("model=base", "trainer.precision=bf16-mixed"),
    "base, fp32, micro-batches": ("model=base", "data.micro_batch_tokens=1000"),
}

Figure = tuple[str, float, float]
"""What was measured, its value, and its bound."""


def stage1(run: Path, *overrides: str, on: str = "one") -> Job:
    return start(run, *SETTINGS, *overrides, recipe="stage1.yaml", on=on)


def trained(run: Path, *overrides: str, on: str = "one") -> Path:
    stage1(run, *overrides, on=on).results()
    return run


def loss_gap(run: Path, reference: Path) -> float:
    losses, expected = logged(run), logged(reference)
    assert list(losses) == list(expected) == list(range(1, STEPS + 1)), "Steps are missing from metrics.csv."
    return max(abs(losses[step] - expected[step]) for step in expected)


def layouts(folder: Path) -> Iterator[Figure]:
    for name, variant in VARIANTS.items():
        alone = trained(folder / name, *variant)
        for on in ("ddp", "fsdp", "hybrid"):
            run = trained(folder / f"{name} {on}", *variant, on=on)
            yield f"{name}, {on}: largest difference in loss", loss_gap(run, alone), 1e-3


def kills(folder: Path) -> Iterator[Figure]:
    unbroken, run = trained(folder / "unbroken", on="fsdp"), folder / "killed"
    restart = partial(stage1, run, "checkpoint.every_n_steps=2", on="fsdp")
    mid_save = kill_repeatedly(restart, run, kills=KILLS, steps=STEPS, rng=random.Random(0))
    yield f"{KILLS} kills, {mid_save} in a save: largest difference in loss", loss_gap(run, unbroken), 1e-5

    stage1(folder / "half", probe("Signal", step=STEPS // 2), on="fsdp").wait()
    for on in ("one", "fsdp3"):
        run = trained(shutil.copytree(folder / "half", folder / on), on=on)
        yield f"fsdp continued on {on}: largest difference in loss", loss_gap(run, unbroken), 1e-3


def shards(folder: Path) -> Iterator[Figure]:
    for name, variant in VARIANTS.items():
        overrides = (*variant, "trainer.max_steps=2", probe("Spy"))
        alone, shared = (trained(folder / f"{name} {on}", *overrides, on=on) for on in ("one", "fsdp"))
        share = max(seen(shared, 2, rank)["bytes"] for rank in (0, 1)) / seen(alone, 2)["bytes"]
        yield f"{name}: share of one process's bytes on each of two ranks", share, 0.55


def memory(folder: Path) -> Iterator[Figure]:
    """In fresh processes, since a forked one is not charged for all that its parent imported."""
    palix, run = (sys.executable, "-m", "palix"), folder / "run"
    for name, case in MEMORY_CASES.items():
        recipe = ("finetune/caption.yaml", *SETTINGS, "trainer.max_steps=3", f"run_dir={run}", *case)
        plan = subprocess.run([*palix, "plan", *recipe, "--json"], check=True, capture_output=True)
        planned = json.loads(plan.stdout)["memory_gb"]["total"]
        with subprocess.Popen([*palix, "fit", *recipe], stderr=subprocess.DEVNULL) as fit:
            _, status, usage = os.wait4(fit.pid, 0)
        assert status == 0, f"This failed: palix fit {' '.join(recipe)}"
        measured = usage.ru_maxrss * 1024 / 1e9  # Over its whole life, loading and saving included.
        shutil.rmtree(run)
        yield f"{name}: {planned:.2f} GB planned, {measured:.2f} measured", abs(planned / measured - 1), 0.15


def main() -> None:
    checks = {check.__name__: check for check in (layouts, kills, shards, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"of {', '.join(checks)} (default: all)")
    failed = False
    for name in parser.parse_args().checks or checks:
        with tempfile.TemporaryDirectory() as folder:
            for what, value, bound in checks[name](Path(folder)):
                print(f"{what}: {value:.3g} ({'within' if value <= bound else 'OVER'} {bound:g})", flush=True)
                failed |= not value <= bound
    sys.exit(failed)


if __name__ == "__main__":
    main()
