"""Asks a model a task's evaluation examples, and turns what it writes into predictions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import lightning as L

from palix.data.mixture import Mixture
from palix.data.order import keyed
from palix.data.steps import ROW, Step
from palix.data.task import Task
from palix.errors import PalixError
from palix.model.palix import PaLIX
from palix.records import Batch, Example, Prediction
from palix.tokenizer import Decoded
from palix.training.module import PaLIXModule
from palix.training.progress import watch
from palix.training.ranks import any_rank, gather

Examples = Callable[[int], list[Example]]
"""A row's evaluation examples."""

Answer = tuple[Example, Decoded | Exception]


def predictions(
    trainer: L.Trainer, name: str, examples: Examples | None = None, limit: int | None = None
) -> list[Prediction]:
    """For an evaluation task, in row order, on every rank. `examples` can stand in for the task's own."""
    task = Mixture.of(trainer).eval[name]
    examples = examples or task.held_out
    if task.evaluation == "rank":
        examples = partial(choices_as_targets, examples)
    module = trainer.lightning_module
    assert isinstance(module, PaLIXModule)
    agree = any_rank if module.sharded else bool
    return conclude(task, run(trainer, name, examples, partial(answer, task, any_rank=agree), limit))


def run(
    trainer: L.Trainer, name: str, examples: Examples, ask: Callable, limit: int | None = None
) -> list[tuple]:
    """Each example with what `ask(net, batch, examples)` gives for it, or with why it could not be read."""
    module = trainer.lightning_module
    assert isinstance(module, PaLIXModule)
    results: list[tuple] = []
    errors = []
    for step in watch(trainer, name, Mixture.of(trainer).evaluation_loader(name, examples, limit)):
        errors.append(step.error)
        with trainer.precision_plugin.val_step_context():
            batches = module.in_step(step.to(module.device).batches)
            results += results_of(step, batches, partial(ask, module.net))
    parts = gather((results, errors))
    if error := next((error for _, errors in parts for error in errors if error), None):
        raise PalixError(error)
    return [result for results, _ in parts for result in results]


def results_of(step: Step, batches: Iterable[tuple[Batch, bool]], ask: Callable) -> Iterator[tuple]:
    for index, (batch, is_real) in enumerate(batches):
        examples = step.examples[index] if is_real else [Example(prompt="", choices=[""])]
        results = ask(batch, examples)
        if is_real:
            yield from zip(examples, results, strict=True)
    yield from ((example, PalixError(reason)) for example, reason in step.unread)


def choices_as_targets(examples: Examples, index: int) -> list[Example]:
    return [replace(example, targets=example.choices) for example in examples(index)]


def answer(
    task: Task, net: PaLIX, batch: Batch, examples: Sequence[Example], any_rank: Callable[[bool], bool] = bool
) -> list[Decoded]:
    if task.evaluation == "rank":
        ranked = zip(examples, net.score(batch), strict=True)
        return [Decoded(example.choices[scores.index(max(scores))]) for example, scores in ranked]
    seeds = [keyed("sample", id) for id in batch.ids]
    return [
        task.tokenizer.decode(*written) for written in net.generate(batch, task.decoding, seeds, any_rank)
    ]


def conclude(task: Task, answers: Iterable[Answer]) -> list[Prediction]:
    """One prediction for each id. An example that could not be read gives one too, which counts as wrong."""
    by_id: dict[str, list[Answer]] = defaultdict(list)
    for example, text in sorted(
        answers, key=lambda pair: (pair[0].details[ROW], pair[0].id, str(pair[0].prompt))
    ):
        details = {key: value for key, value in example.details.items() if key != ROW}
        by_id[example.id].append((replace(example, details=details), text))
    return [_conclude(task, group) for group in by_id.values()]


def _conclude(task: Task, answers: list[Answer]) -> Prediction:
    for example, text in answers:
        if isinstance(text, Exception):
            truth = None if example.reference_boxes is None else tuple(example.reference_boxes)
            boxes = None if truth is None else ()
            return Prediction(
                example.id, "", tuple(example.references), boxes, truth, example.details, str(text)
            )
    return task.conclude(answers)  # type: ignore[arg-type]
