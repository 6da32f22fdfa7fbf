"""palix and the baseline behind the same few calls, and the work that both are given."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import timm
from stock import DEVICE, PROMPT, Stock, autocast

from palix import recipe
from palix.data.blend import Blend
from palix.data.collation import collate, divide
from palix.data.feature_cache import FeatureCache
from palix.data.order import draws
from palix.data.processor import Encoded
from palix.data.sources import Flickr8k
from palix.experiment import Experiment
from palix.records import Batch, Decoding, Example
from palix.training import Blueprint, Optimizer
from palix.training.compiling import compile_blocks
from palix.training.costs import Workload
from palix.training.optimizers import clip, total_norm

NEW_TOKENS = 16
"""An untrained model ends at random, so both sides write exactly this many."""


@cache
def blueprint_of(model: str) -> Blueprint:
    return Blueprint.from_config(recipe.model(model))


class Theirs:
    def __init__(
        self, model: str, *, compiled: bool = False, generates: bool = False, added: bool = False
    ) -> None:
        """With `added`, its vocabulary has palix's added tokens too."""
        self.processor = blueprint_of(model).processor()
        self.net = Stock(model, vocabulary=self.processor.tokenizer.size if added else None)
        if compiled:
            self.net.compile_blocks(decoder=not generates)
        self.learn, self.learn_tokens, self.score = self.net.learn, self.net.learn_tokens, self.net.score

    def write(self, examples: Sequence[Example], beams: int = 1) -> None:
        options = {"num_beams": beams, "min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        if examples[0].shots:
            self.net.write_tokens(list(map(self.processor.encode, examples)), **options)
        else:
            self.net.write([example.images[0] for example in examples], **options)


class Ours:
    def __init__(self, model: str, *, compiled: bool = False) -> None:
        blueprint = blueprint_of(model)
        self.processor, self.net = blueprint.processor(), blueprint.build(DEVICE)
        self.net.vision.requires_grad_(False)
        if compiled:
            compile_blocks(self.net, DEVICE)
        self.optimizer = Optimizer(lr=0.0).create(self.net, {})
        self.folder = tempfile.TemporaryDirectory()
        self.cache = FeatureCache("speed", gigabytes=4, folder=Path(self.folder.name))
        self.workload, self.flops = Workload.of(self.net, blueprint.architecture), 0.0

    def batches(self, encoded: Sequence[Encoded], cache: FeatureCache | None = None) -> Iterator[Batch]:
        for group in divide(encoded, Blend.micro_batch_tokens):
            yield collate([encoded[index] for index in group], cache).map(lambda tensor: tensor.to(DEVICE))

    def encoded(self, examples: Sequence[Example], *, cached: bool = False) -> list[Encoded]:
        return list(map(replace(self.processor, cache=self.cache if cached else None).encode, examples))

    def remember(self, examples: Sequence[Example]) -> None:
        with autocast():
            for batch in self.batches(self.encoded(examples, cached=True), self.cache):
                self.net.vision(batch.images)

    def learn(self, examples: Sequence[Example]) -> None:
        self.learn_tokens(self.encoded(examples, cached=True))

    def learn_tokens(self, examples: Sequence[Encoded]) -> None:
        self.flops = 0.0
        for batch in self.batches(examples):
            with autocast():
                total, _ = self.net(batch)
            total.backward()
            self.flops += self.workload.flops(batch)
        gradients = [weight.grad for weight in self.net.parameters() if weight.grad is not None]
        clip(gradients, total_norm(gradients), 1.0, by_value=False)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def write(self, examples: Sequence[Example], beams: int = 1) -> None:
        with autocast(), mock.patch("palix.model.generation.END", -1):
            for batch in self.batches(self.encoded(examples, cached=bool(examples[0].shots))):
                self.net.generate(batch, Decoding(max_tokens=NEW_TOKENS, beams=beams))

    def score(self, examples: Sequence[Example]) -> None:
        with autocast():
            for batch in self.batches(self.encoded(examples)):
                self.net.score(batch)


def photos(folder: Path, count: int, targets: int | Sequence[str] = 0, shots: int = 0) -> list[Example]:
    """Flickr8k's photos, each with this many of its captions, or with these targets."""
    source = Flickr8k(folder, split="train")

    def example(index: int, targets: int | Sequence[str]) -> Example:
        row = source[index % len(source)]
        own = row["caption"][:targets] if isinstance(targets, int) else targets
        return Example(images=[row["image"]], prompt=PROMPT, targets=own)

    pool = [example(len(source) - 1 - index, 1) for index in range(shots)]
    return [replace(example(index, targets), shots=pool) for index in range(count)]


def imagenet_labels() -> list[str]:
    return [names.partition(",")[0] for names in timm.data.ImageNetInfo().label_descriptions(detailed=False)]


def mixture(model: str, count: int) -> list[Encoded]:
    """The first examples of stage 1, each with one target."""
    blend = Experiment.of(recipe.load("stage1.yaml", [f"model={model}", "data.eval=null"])).mixture
    blend.prepare(blueprint_of(model).processor(), 2000)
    steps = blend.training_steps()
    slots = draws(steps.weights, 0, count)
    drawn = [steps.draw(name, draw, steps.processors[0][name], [])[1] for name, draw in slots]
    return [replace(example, targets=example.targets[:1]) for example in drawn]


def long_example(folder: Path, model: str, images: int, resolution: int) -> Encoded:
    examples = photos(folder, images, 1)
    joined = replace(examples[0], images=[example.images[0] for example in examples])
    return replace(blueprint_of(model).processor(), resolution=resolution).encode(joined)
