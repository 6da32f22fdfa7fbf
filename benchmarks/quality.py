"""Time to quality: dev CIDEr on Flickr8k, for palix and for the baseline, one after another.

    python benchmarks/quality.py FLICKR8K_DIR [RUN ...] [--baseline stock.py]

The runs are `stock` (ten minutes), `recipe` (the baseline with the settings of finetune/flickr8k.yaml, for
200 seconds), and the seeds `0`, `1` and `2` of palix (200 seconds each, from a cold feature cache).
"""

import argparse
import csv
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from speed import apart
from stock import Stock

from palix import metrics
from palix.data.sources import Flickr8k
from palix.records import Example, Prediction

Result = tuple[dict[str, str], float]
"""Captions by file name, and targets per second in training."""


@dataclass(frozen=True)
class Settings:
    seconds: float = 600
    images: int = 20
    captions: int = 1
    pool: int = 1
    beams: int = 1
    tuned: bool = False
    """Frozen embeddings, a projector at their scale, and the recipe's learning rates."""


RECIPE = Settings(seconds=200, images=24, captions=2, pool=2, beams=3, tuned=True)


def endless(folder: Path, settings: Settings) -> Iterator[Example]:
    source, rng = Flickr8k(folder, split="train"), random.Random(0)
    while True:
        for row in map(source.__getitem__, rng.sample(range(len(source)), len(source))):
            yield Example(
                images=[row["image"]], prompt="", targets=rng.sample(row["caption"], settings.captions)
            )


def stock_run(folder: Path, settings: Settings) -> Result:
    torch.manual_seed(0)
    model, rates = Stock(pool=settings.pool), (5e-4, 5e-4)
    if settings.tuned:
        model.scale, rates = model.t5.shared.weight.square().mean().sqrt().item(), (7e-4, 2e-3)
        torch.nn.init.normal_(model.projector.weight, std=0.5 * model.projector.in_features**-0.5)
        torch.nn.init.zeros_(model.projector.bias)
        for table in (model.t5.shared, model.t5.lm_head):
            table.requires_grad_(False)
    groups = [{"params": list(part.parameters())} for part in (model.t5, model.projector)]
    betas = (0.9, 0.98 if settings.tuned else 0.999)
    model.optimizer = torch.optim.AdamW(groups, betas=betas, weight_decay=0.0, fused=True)

    examples, start, steps = endless(folder, settings), time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < settings.seconds:
        steps += 1
        for group, rate in zip(model.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * min(1, steps / 20) * (1 - spent / settings.seconds)
        model.learn([next(examples) for _ in range(settings.images)])

    paths, captions = [row["image"] for row in dev_rows(folder)], []
    for first in range(0, len(paths), 32):
        captions += model.write(paths[first : first + 32], num_beams=settings.beams, max_new_tokens=32)
    names = [path.name for path in paths]
    return dict(zip(names, captions, strict=True)), steps * settings.images * settings.captions / spent


def script_run(folder: Path, script: Path, scratch: Path) -> Result:
    command = [sys.executable, script, "--data", folder, "--predictions", scratch / "stock.jsonl"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return read(scratch / "stock.jsonl"), json.loads(printed.splitlines()[-1])["train_examples_per_s"]


def palix_run(folder: Path, seed: int, scratch: Path) -> Result:
    overrides = [
        f"data_dir={folder}",
        f"run_dir={scratch}/run",
        f"seed={seed}",
        "trainer.max_time=00:00:03:20",
    ]
    command = [sys.executable, "-m", "palix.fit", "finetune/flickr8k.yaml", *overrides]
    subprocess.run(command, check=True, env=os.environ | {"PALIX_CACHE": str(scratch / "cache")})
    with (scratch / "run/metrics.csv").open() as file:
        rates = [float(rate) for row in csv.DictReader(file) if (rate := row["train/targets_per_s"])]
    return read(scratch / "run/predictions/flickr8k.jsonl"), statistics.median(rates)


def read(path: Path) -> dict[str, str]:
    return {Path(row["id"]).name: row["prediction"] for row in map(json.loads, path.read_text().splitlines())}


def dev_rows(folder: Path) -> list[dict]:
    source = Flickr8k(folder, split="dev")
    return [source[index] for index in range(len(source))]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("flickr8k", type=Path)
    parser.add_argument("runs", nargs="*", default=["stock", "recipe", "0", "1", "2"])
    parser.add_argument(
        "--baseline", type=Path, help="a script to run as `stock`, in place of our own baseline"
    )
    arguments = parser.parse_args()
    folder = arguments.flickr8k
    references = {row["image"].name: tuple(row["caption"]) for row in dev_rows(folder)}

    print("| Run | In all, s | Targets/s | CIDEr |\n|---|---|---|---|")
    for run in arguments.runs:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as scratch:
            if run == "stock" and arguments.baseline:
                captions, rate = script_run(folder, arguments.baseline, Path(scratch))
            elif run in ("stock", "recipe"):
                captions, rate = apart(stock_run, folder, RECIPE if run == "recipe" else Settings())
            else:
                captions, rate = palix_run(folder, int(run), Path(scratch))
            seconds = time.perf_counter() - start
        predictions = [Prediction(name, captions[name], own) for name, own in references.items()]
        cider = metrics.create("cider").score(predictions)["cider"]
        print(f"| {run} | {seconds:.0f} | {rate:.1f} | {cider:.1f} |", flush=True)


if __name__ == "__main__":
    main()
