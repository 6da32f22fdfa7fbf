"""Trains the small model briefly on real data sets in their native layouts, and gives the held-out loss.

python benchmarks/real_sets.py DATA_DIR [SET ...]
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from palix import recipe
from palix.cli import run
from palix.experiment import Experiment

STEPS = 25
Values = dict[str, Any]


def reader(name: str, **options: Any) -> Values:
    return {"_target_": f"palix.data.sources.{name}", **options}


def held_out(source: Values, by: str = "image") -> Values:
    return {
        part: reader("Holdout", source=source, part=part, share=0.25, by=by) for part in ("train", "eval")
    }


def sets(folder: Path) -> dict[str, tuple[Values, dict[str, Values]]]:
    """Each set's splits, and the objectives to train on it."""

    def splits(name: str, eval_split: str, **options: Any) -> Values:
        named = {"train": "train", "eval": eval_split}
        return {part: reader(name, split=split, **options) for part, split in named.items()}

    coco = str(folder / "coco_mini/annotations/instances_{}2017.json")
    objects: dict[str, Values] = {"Detection": {}, "ObjectVQA": {}}
    episodes = {"shots": {"count": 3, "group": "image_organ", "side": "both"}}
    return {
        "funsd": (held_out(reader("Funsd", folder=str(folder / "funsd"))), {"SplitOCR": {}}),
        "sroie": (held_out(reader("Sroie", folder=str(folder / "sroie"))), {"SplitOCR": {}}),
        "coco_mini": ({"train": coco.format("train"), "eval": coco.format("val")}, objects),
        "bccd": (splits("PascalVoc", "val", folder=str(folder / "bccd")), objects),
        "msvd": (
            held_out(reader("Msvd", folder=str(folder / "msvd")), "video"),
            {"VideoSplitCaptioning": {}},
        ),
        "vqa_rad": (
            held_out(reader("VqaRad", folder=str(folder / "vqa_rad"))),
            {"VQA": {}, "QuestionGeneration": {}, "EpisodicVQA": episodes},
        ),
        "flickr8k_zh": (
            splits("Flickr8k", "dev", folder=str(folder / "flickr8k"), lang="zh"),
            {"MultilingualCaptioning": {"targets_per_image": 2}},
        ),
    }


def losses(source: Values, objectives: dict[str, Values]) -> dict[str, tuple[float, float]]:
    """Each objective's held-out loss before and after."""
    tasks = {
        name: {"_target_": f"palix.datamodules.{name}", "source": source, **options}
        for name, options in objectives.items()
    }
    overrides = ["model.vision.pool=2", "callbacks=null", "optimizer.warmup_steps=3", "optimizer.lr=2e-4"]
    overrides += [f"trainer.max_steps={STEPS}", "trainer.enable_progress_bar=false"]
    values = recipe.load("finetune/base.yaml", overrides)
    evaluated = {name: {**task, "limit": 32} for name, task in tasks.items()}
    values["data"] = {"global_batch_size": 6, "max_target_tokens": 160, "train": tasks, "eval": evaluated}
    experiment = Experiment.of(values)
    module = experiment.module(experiment.blueprint())

    with tempfile.TemporaryDirectory() as folder:
        trainer = experiment.make_trainer(Path(folder), [], [])
        trainer.validate(module, experiment.mixture, verbose=False)
        before = dict(trainer.callback_metrics)
        trainer.fit(module, experiment.mixture)
    keys = {name: f"eval/{name}/loss" for name in tasks}
    return {name: (float(before[key]), float(trainer.callback_metrics[key])) for name, key in keys.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("sets", nargs="*")
    arguments = parser.parse_args()
    known = sets(arguments.data_dir)
    print(f"| Set | Objective | Loss at the start | After {STEPS} steps |\n|---|---|---|---|")
    for name in arguments.sets or known:
        for objective, (before, after) in losses(*known[name]).items():
            print(f"| {name} | `{objective}` | {before:.2f} | {after:.2f} |", flush=True)


if __name__ == "__main__":
    run(main)
