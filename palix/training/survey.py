"""How large a recipe's examples are: sampled from its data, or assumed where that is not there."""

import io
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np
from PIL import Image

from palix.data.collation import divide
from palix.data.mixture import Mixture
from palix.data.order import draws
from palix.data.processor import Encoded, Frame, Processor
from palix.data.task import Task
from palix.errors import PalixError
from palix.records import Example, Token

SAMPLES = 32
"""Examples that are read of each task."""
STEPS_TRIED, RANKS_TRIED = 16, 8
EXAMPLES_IF_ENDLESS = 1_000_000


@dataclass(frozen=True)
class Assumptions:
    rows: Mapping[str, int] = field(default_factory=dict)
    """By task. Under the empty name, for all others."""
    prompt_tokens: int = 32
    target_tokens: int = 32


class StandIn(Task):
    """Takes the place of a task whose data cannot be read, with examples of an assumed size."""

    needs = ()
    original: Task
    assumed: Assumptions
    count: int
    reason: str

    @property
    def size(self) -> int:
        return self.count

    def training_example(self, index: int, rng: random.Random) -> Example:
        task, piece = self.original, Token("piece", 3)
        blank, file = Image.new("RGB", (8, 8)), io.BytesIO()
        blank.save(file, "PNG")
        images = task.frames if "video" in task.needs else int("image" in task.needs)
        example = Example(
            prompt=[piece] * (self.assumed.prompt_tokens - 1),
            targets=[[piece] * (self.assumed.target_tokens - 1)],
            images=[blank if task.augment else file.getvalue()] * images,
        )
        return replace(example, shots=[example] * (task.shots.count if task.shots else 0))


class Survey:
    def __init__(
        self, mixture: Mixture, processor: Processor, steps: int | None, assumed: Assumptions
    ) -> None:
        """Leaves `mixture` prepared, with stand-ins for the tasks that could not be."""
        if unknown := set(assumed.rows) - {"", *mixture.train}:
            raise PalixError(
                f"--rows: there is no task {min(unknown)}. There are: {', '.join(mixture.train)}."
            )
        examples = steps * mixture.global_batch_size if steps else EXAMPLES_IF_ENDLESS
        tasks = dict(mixture.train)
        for name, task in tasks.items():
            try:
                task.prepare(processor.tokenizer, training=True)
            except PalixError as error:
                tasks[name] = StandIn(
                    source=[{"id": name}],
                    weight=task.weight,
                    by_size=task.by_size,
                    max_epochs=task.max_epochs,
                    max_resolution=task.max_resolution,
                    original=task,
                    assumed=assumed,
                    count=assumed.rows.get(name) or assumed.rows.get("") or -(-examples // len(tasks)),
                    reason=str(error),
                )
        mixture.train, mixture.eval = tasks, {}
        mixture.prepare(processor, steps)

        self.mixture, self.steps = mixture, mixture.training_steps()
        self.files: dict[str, float] = {}
        """For each task, the images of an example that come straight from a file, and so can be cached."""
        self.stages = [
            {name: self._sample(name, processors[name]) for name in self.steps.weights}
            for processors in self.steps.processors
        ]
        """For each of the run's resolutions, each task's first examples."""

    def loads(self, ranks: int) -> Iterator[list[list[Encoded]]]:
        """The micro-batches of several ranks in several steps, which should include a heavy one."""
        size = self.mixture.training_steps(ranks=ranks).batch_size
        for step in range(min(STEPS_TRIED, self.mixture.steps or STEPS_TRIED)):
            slots = list(draws(self.steps.weights, step * size, (step + 1) * size))
            for samples in self.stages:
                for rank in range(min(ranks, RANKS_TRIED)):
                    mine = [samples[name][draw % SAMPLES] for name, draw in slots[rank::ranks]]
                    yield [[mine[i] for i in group] for group in divide(mine, self.steps.token_budget)]

    def _sample(self, name: str, processor: Processor) -> list[Encoded]:
        samples, files = [], []
        for draw in range(SAMPLES):
            example, encoded = self.steps.draw(name, draw, processor, [])
            pictures = [picture for picture in example.images if not isinstance(picture, Image.Image)]
            files.append(sum(getattr(picture, "frames", 1) for picture in pictures))
            samples.append(replace(encoded, frames=[Frame(np.empty(0))] * len(encoded.frames)))
        self.files[name] = fmean(files)
        return samples
