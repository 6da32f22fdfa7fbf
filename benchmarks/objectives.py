"""Trains the tiny model on each objective alone, and scores it on held-out demo data beside a control.

python benchmarks/objectives.py [NAME ...] [key=value ...]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import lightning as L

from palix import metrics, recipe
from palix.callbacks import TaskCallback
from palix.callbacks.shuffled_images import WithOtherImages
from palix.cli import run
from palix.data.order import generator
from palix.data.task import Task
from palix.experiment import Experiment
from palix.records import Example
from palix.training.answering import predict

Control = Callable[[Task, int], list[Example]]


def shuffled_images(task: Task, index: int) -> list[Example]:
    return WithOtherImages(task)(index)


def shuffled_frames(task: Task, index: int) -> list[Example]:
    rng = generator("frames", index)
    return [replace(e, images=rng.sample(list(e.images), len(e.images))) for e in task.held_out(index)]


def shuffled_text(task: Task, index: int) -> list[Example]:
    """Chance: the answer to another row's text."""
    [other] = task.held_out((index + 1) % task.size)
    return [replace(example, prompt=other.prompt) for example in task.held_out(index)]


def no_shots(task: Task, index: int) -> list[Example]:
    return [replace(example, shots=()) for example in task.held_out(index)]


def mismatched_shots(task: Task, index: int) -> list[Example]:
    [other] = task.held_out((index + task.size // 2) % task.size)
    return [replace(example, shots=other.shots) for example in task.held_out(index)]


class Case(NamedTuple):
    steps: int
    metric: str = "exact_match"
    controls: tuple[Control, ...] = (shuffled_images,)
    overrides: tuple[str, ...] = ()


EPISODES = Case(
    700, controls=(shuffled_images, no_shots, mismatched_shots), overrides=("model.vision.pool=3",)
)
CASES = {
    "span_corruption": Case(800, controls=(shuffled_text,)),
    "split_captioning": Case(500),
    "multilingual_captioning": Case(700, "cider"),
    "split_ocr": Case(400),
    "vqa": Case(500),
    "question_generation": Case(500),
    "object_vqa": Case(500),
    "episodic_captioning": EPISODES,
    "episodic_vqa": EPISODES,
    "screenshot_parsing": Case(400),
    "video_split_captioning": Case(300, controls=(shuffled_frames,)),
    "detection": Case(600, "ap50"),
    "masked_image": Case(500, "wer"),
}


class Scores(TaskCallback):
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.case = case
        self.found: dict[str, float] = {}

    def evaluate(self, trainer: L.Trainer, name: str, task: Task) -> dict[str, float]:
        metric = metrics.create(self.case.metric)
        variants = {control.__name__: partial(control, task) for control in self.case.controls}
        for label, examples in {"held_out": task.held_out, **variants}.items():
            self.found[label] = metric.score(predict(trainer, name, examples))[self.case.metric]
        return self.found


def measure(name: str, case: Case, overrides: list[str]) -> dict[str, float]:
    task = f"{{task: {{extends: demo/{name}.yaml}}}}"
    fresh = ["data=null", "callbacks=null", f"data.train={task}", f"data.eval={task}"]
    settings = [
        f"trainer.max_steps={case.steps}",
        "trainer.enable_progress_bar=false",
        *case.overrides,
        *overrides,
    ]
    experiment = Experiment.of(recipe.load("stage1.yaml", fresh + settings))
    scores = Scores(case)
    with tempfile.TemporaryDirectory() as folder:
        trainer = experiment.make_trainer(Path(folder), [], [scores])
        trainer.fit(experiment.module(experiment.blueprint()), experiment.mixture)
    return {"steps": trainer.global_step, **scores.found}


def main() -> None:
    overrides = [argument for argument in sys.argv[1:] if "=" in argument]
    names = [argument for argument in sys.argv[1:] if "=" not in argument] or list(CASES)
    print("| Objective | Steps | Seconds | Metric | Held out | Control |\n|---|---|---|---|---|---|")
    for name in names:
        start = time.perf_counter()
        found = measure(name, CASES[name], overrides)
        cells = [name, found.pop("steps"), f"{time.perf_counter() - start:.0f}", CASES[name].metric]
        cells.append(f"{found.pop('held_out'):.1f}")
        cells.append(", ".join(f"{score:.1f} {label.replace('_', ' ')}" for label, score in found.items()))
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    run(main)
