"""Times what users call, on small and large inputs: commands, Python, loading, saving and metrics.

python benchmarks/interfaces.py FLICKR8K_DIR [PART ...]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import lightning as L

import palix
from palix import metrics, recipe
from palix.cli import COMMANDS
from palix.data.sources import Flickr8k
from palix.datamodules import Captioning
from palix.errors import PalixError
from palix.experiment import Experiment
from palix.records import Box, Prediction
from palix.training import Blueprint, PaLIXModule
from palix.training.saving import save

Figure = tuple[str, str]


def seconds(work: Callable, *arguments: object, **options: object) -> str:
    start = time.perf_counter()
    work(*arguments, **options)
    return f"{time.perf_counter() - start:.2f} s"


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "palix", *map(str, arguments)], check=True, capture_output=True)


def commands(flickr8k: Path, scratch: Path) -> Iterator[Figure]:
    yield "`--help`, the slowest command's", max(seconds(command, name, "--help") for name in COMMANDS)
    data, run, source = (
        ("finetune/flickr8k.yaml", f"data_dir={flickr8k}"),
        scratch / "run",
        Flickr8k(flickr8k),
    )
    yield "`preview` of Flickr8k", seconds(command, "preview", *data)
    yield "`plan` of Flickr8k", seconds(command, "plan", *data)
    brief = (*data, f"run_dir={run}", "data.eval=null")
    yield "`fit`, one step and its checkpoint", seconds(command, "fit", *brief, "trainer.max_steps=1")
    command(
        "fit", *brief[:2], f"run_dir={(run := scratch / 'taught')}", "data.eval=null", "trainer.max_steps=30"
    )
    yield "`evaluate` on its dev photos, 3 beams", seconds(command, "evaluate", run, *data)
    yield "`score cider` of those", seconds(command, "score", "cider", next(run.rglob("flickr8k.jsonl")))
    yield "`export`", seconds(command, "export", run, scratch / "export")
    photos = [source[index]["image"] for index in range(256)]
    for count in (1, 256):
        yield f"`predict`, {count} of the photos", seconds(command, "predict", run, *photos[:count], "--json")
    model = palix.load(scratch / "export")
    model.caption(photos[-1])
    for count in (1, 256):
        yield f"`caption` in Python, {count} of the photos", seconds(model.caption, photos[:count])


def loading(*_: Path) -> Iterator[Figure]:
    """On one core, with the demo's images drawn as they are asked for, at `small`'s resolution."""
    experiment = Experiment.of(recipe.load("stage1.yaml", ["model=small", "data.eval=null"]))
    experiment.mixture.prepare(experiment.blueprint().processor(), 2000)
    steps = experiment.mixture.training_steps()
    for name, processor in steps.processors[0].items():
        start = time.perf_counter()
        for draw in range(200):
            steps.draw(name, draw, processor, [])
        yield f"Loading `{name}`", f"{200 / (time.perf_counter() - start):,.0f} examples/s"


def saving(flickr8k: Path, scratch: Path) -> Iterator[Figure]:
    for model in ("small", "base"):
        module = PaLIXModule(Blueprint.from_config(recipe.model(model)))
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = L.Trainer(max_steps=1, devices=1, enable_model_summary=False, limit_val_batches=0, **quiet)
        trainer.fit(module, Captioning(Flickr8k(flickr8k), batch_size=1))
        yield (
            f"A checkpoint of `{model}`, with AdamW's state",
            seconds(save, trainer, module, scratch / model),
        )


def scoring(flickr8k: Path, _: Path) -> Iterator[Figure]:
    source, rng = Flickr8k(flickr8k), random.Random(0)

    def boxes() -> tuple[Box, ...]:
        corners = ((rng.uniform(0, 400), rng.uniform(0, 400)) for _ in range(8))
        return tuple(Box(rng.choice("abcde"), (x, y, x + 150, y + 150), rng.random()) for x, y in corners)

    def prediction(number: int) -> Prediction:
        first, *others = (f"{caption} {number}" for caption in source[number % len(source)]["caption"])
        return Prediction(str(number), first, tuple(others), boxes(), boxes(), {"type": "CW"})

    predictions = list(map(prediction, range(20_000)))
    for name in (name for name in metrics.NAMES if metrics.measure(name).family == name):
        score = partial(seconds, metrics.measure(name).score)
        given = (
            predictions
            if name != "vqa_accuracy"
            else [replace(p, references=p.references * 3) for p in predictions]
        )
        try:
            yield f"`{name}`, 1,000 and 20,000 examples", f"{score(given[:1000])}, {score(given)}"
        except PalixError as error:
            print(f"{name} is left out: {error}", file=sys.stderr)


def main() -> None:
    parts = {part.__name__: part for part in (commands, loading, saving, scoring)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("flickr8k", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    arguments = parser.parse_args()
    print("| Work | Measured |\n|---|---|")
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["PALIX_CACHE"] = scratch
            for title, figure in parts[name](arguments.flickr8k.resolve(), Path(scratch)):
                print(f"| {title} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
