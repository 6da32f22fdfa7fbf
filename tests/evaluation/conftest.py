from dataclasses import dataclass

import pytest
from PIL import Image

from palix import recipe
from palix.data.mixture import Mixture
from palix.experiment import Experiment
from palix.model.generation import Hypothesis
from palix.records import END, IMAGE, Token
from palix.training import PaLIXModule

COLOURS = ("red", "green", "blue")


@dataclass
class Seen:
    """What reached the model of one example."""

    id: str
    colours: list[str]
    """The strongest channel of each image. The last is the example's own."""
    text: str
    step: int

    @property
    def colour(self):
        return self.colours[-1]


class Scripted(PaLIXModule):
    """The tiny model, but `write(seen)` gives its text, and `rate(seen, target)` its log-probabilities."""

    def __init__(self, blueprint, write=None, rate=None):
        super().__init__(blueprint)
        self.write, self.rate = write, rate
        self.seen = []

    def configure_model(self):
        super().configure_model()
        self.net.generate, self.net.score = self._generate, self._score

    def frozen_vision(self):
        return None  # Nothing is cached, so the script always gets pixels.

    def _see(self, batch):
        colours = iter(COLOURS[channel] for channel in batch.images.pixels.float().mean((2, 3)).argmax(1))
        for id, tokens in zip(batch.ids, batch.tokens.split(batch.lengths), strict=True):
            images = int((tokens == IMAGE).sum()) // self.blueprint.processor().tokens_per_image
            text = self.blueprint.tokenizer.decode(tokens[tokens != IMAGE].tolist())
            self.seen.append(Seen(id, [next(colours) for _ in range(images)], text, self.global_step))
            yield self.seen[-1]

    def _generate(self, batch, *_):
        """A script may give a list of (text, log-probability of each of its tokens)."""
        hypotheses = []
        for seen in self._see(batch):
            written = self.write(seen)
            parts = [(written, 0.0)] if isinstance(written, str) else written
            scored = [
                (id, log_prob) for text, log_prob in parts for id in self.blueprint.tokenizer.encode(text)
            ]
            hypotheses.append(Hypothesis(*map(list, zip(*scored, (END, 0.0), strict=True))))
        return hypotheses

    def _score(self, batch):
        targets = iter(batch.targets.split([n for lengths in batch.target_lengths for n in lengths]))
        return [
            [self.rate(seen, self.blueprint.tokenizer.decode(next(targets).tolist())) for _ in lengths]
            for seen, lengths in zip(self._see(batch), batch.target_lengths, strict=True)
        ]


@pytest.fixture
def scripted(tiny):
    return lambda write=None, rate=None: Scripted(tiny, write, rate)


@pytest.fixture
def validate(plain_trainer):
    """Validates on one task, named `t`, and gives what was logged under `eval/t/`."""

    def run(module, task, *callbacks, **options):
        trainer = plain_trainer(callbacks=list(callbacks), **options)
        trainer.validate(module, Mixture(eval={"t": task}), verbose=False)
        return {
            name.removeprefix("eval/t/"): float(value) for name, value in trainer.callback_metrics.items()
        }

    return run


@pytest.fixture
def swatches(tmp_path):
    """Rows about plain images, no two alike, whose caption, answer and label are their colour."""

    def rows(*colours, size=(100, 50)):
        made = []
        for index, colour in enumerate(colours):
            path = tmp_path / f"{index}-{colour}.png"
            Image.new("RGB", size, tuple(255 - index if each == colour else 0 for each in COLOURS)).save(path)
            truth = {"caption": f"a {colour} card", "answer": colour, "label": colour}
            made.append({"id": str(index), "image": path, "question": "Which colour?", **truth})
        return made

    return rows


@pytest.fixture
def written_box():
    """A box as a script writes it: corners in thousandths, top and left first, then the label."""

    def write(label, *bins, log_prob=0.0):
        return [([Token("location", bin) for bin in bins], 0.0), (label, log_prob)]

    return write


@pytest.fixture
def benchmark(tiny):
    """A shipped benchmark's task, for one split, as a recipe that extends its file gets it."""

    def build(name, folder, split="eval", *changes):
        overrides = [
            f"data_dir={folder}",
            *(f"data.eval.{name}.{each}" for each in (f"split={split}", *changes)),
        ]
        task = Experiment.of(recipe.load(f"benchmarks/{name}.yaml", overrides)).mixture.eval[name]
        task.prepare(tiny.tokenizer, training=False)
        return task

    return build


@pytest.fixture
def perfect_predictions():
    """What a model that writes each example's target would predict."""

    def predict(task):
        def target(example):
            text = example.targets[0] if example.targets else "unknown"
            return task.tokenizer.decode(task.tokenizer.encode(text))

        return [
            task.conclude([(each, target(each)) for each in task.held_out(row)]) for row in range(task.size)
        ]

    return predict
