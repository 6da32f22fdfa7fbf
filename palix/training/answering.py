"""Asks a model a task's evaluation examples, and turns what it writes into predictions."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import lightning as L

from palix.data.mixture import Mixture
from palix.data.order import keyed
from palix.data.steps import ROW, Step, describe
from palix.data.task import Task
from palix.errors import BadRow, PalixError
from palix.model.generation import Hypothesis
from palix.model.palix import PaLIX
from palix.records import Batch, Example, Prediction
from palix.tokenizer import Decoded
from palix.training.module import PaLIXModule
from palix.training.progress import watch
from palix.training.ranks import any_rank, gather
from palix.training.saving import stop_if_signalled

log = logging.getLogger(__name__)

T = TypeVar("T")

Examples = Callable[[int], list[Example]]
"""A row's evaluation examples."""

Answer = tuple[Example, T | Exception]
"""An example with what the model made of it, or with why it could not be read."""

INPUT_LOSSES = {
    "prompt cut": "Raise data.max_prompt_tokens to keep it whole.",
    "shot cut": "Raise data.max_prompt_tokens to keep them all.",
    "too few shots": "The pool or the group is too small.",
}
"""The notes that mean that the model saw less than it was to be scored on."""


def predict(
    trainer: L.Trainer, name: str, examples: Examples | None = None, limit: int | None = None
) -> list[Prediction]:
    """For an evaluation task, in row order, on every rank. `examples` can stand in for the task's own."""
    task = Mixture.of(trainer).eval[name]
    examples = as_asked(task, examples or task.held_out)
    agree = any_rank if module_of(trainer).sharded else bool
    return conclude(task, ask_each(trainer, name, examples, partial(answer, task, any_rank=agree), limit))


def blank_predictions(task: Task, count: int) -> list[Prediction]:
    """What a model that says nothing would predict for the first `count` rows that make examples."""
    answers: list[Answer[Decoded]] = []
    faults: list[str] = []
    for index in range(task.size):
        if index - len(faults) == count:
            break
        try:
            examples = task.held_out(index)
        except BadRow as error:
            faults.append(describe(task, index, error))
        else:
            answers += [(replace(each, details={**each.details, ROW: index}), Decoded()) for each in examples]
    if not answers:
        raise PalixError(f"None of its rows can be read. {faults[0]}")
    return conclude(task, answers)


def ask_each(
    trainer: L.Trainer,
    name: str,
    examples: Examples,
    ask: Callable[[PaLIX, Batch, Sequence[Example]], Sequence[T]],
    limit: int | None = None,
) -> list[Answer[T]]:
    """Divides the task's rows among the ranks, and gives all their answers to each."""
    module = module_of(trainer)
    if not isinstance(module.net, PaLIX):
        raise PalixError(f"data.eval.{name}: a vision encoder alone cannot answer. Set `evaluation: loss`.")
    answers: list[Answer[T]] = []
    errors: list[str] = []
    notes: Counter[str] = Counter()
    for step in watch(trainer, name, Mixture.of(trainer).evaluation_loader(name, examples, limit)):
        stop_if_signalled(trainer)
        # Raised only once all ranks are through, since the others would wait for this one.
        errors += [step.error] if step.error else []
        notes.update(note for _, note in step.notes if note in INPUT_LOSSES)
        with trainer.precision_plugin.val_step_context():
            batches = module.in_step(step.to(module.device).batches)
            answers += results_of(step, batches, partial(ask, module.net))
    all_answers, all_errors, all_notes = zip(*gather((answers, errors, notes)), strict=True)
    if error := next((error for errors in all_errors for error in errors), None):
        raise PalixError(error)
    for note, times in sum(all_notes, Counter()).items() if trainer.is_global_zero else ():
        log.warning(f"{name}: {note}, {times:,} times in this evaluation. {INPUT_LOSSES[note]}")
    return [answer for answers in all_answers for answer in answers]


def module_of(trainer: L.Trainer) -> PaLIXModule:
    if not isinstance(trainer.lightning_module, PaLIXModule):
        raise PalixError("The palix callbacks work with a PaLIXModule.")
    return trainer.lightning_module


def results_of(
    step: Step, batches: Iterable[tuple[Batch, bool]], ask: Callable[[Batch, Sequence[Example]], Sequence[T]]
) -> Iterator[Answer[T]]:
    """A batch that is not real only keeps this rank in step with those that share its weights."""
    for index, (batch, is_real) in enumerate(batches):
        examples = step.examples[index] if is_real else [Example(prompt="", choices=[""])]
        results = ask(batch, examples)
        if is_real:
            yield from zip(examples, results, strict=True)
    yield from ((example, PalixError(reason)) for example, reason in step.unread)


def as_asked(task: Task, examples: Examples) -> Examples:
    """To be ranked, an example's choices take the place of its targets."""
    return partial(choices_as_targets, examples) if task.evaluation == "rank" else examples


def choices_as_targets(examples: Examples, index: int) -> list[Example]:
    return [replace(example, targets=example.choices) for example in examples(index)]


def answer(
    task: Task, net: PaLIX, batch: Batch, examples: Sequence[Example], any_rank: Callable[[bool], bool] = bool
) -> list[Decoded]:
    if task.evaluation == "rank":
        ranked = zip(examples, net.score(batch), strict=True)
        return [Decoded(example.choices[scores.index(max(scores))]) for example, scores in ranked]
    return [task.tokenizer.decode(*hypothesis) for hypothesis in write(task, net, batch, any_rank)]


def write(task: Task, net: PaLIX, batch: Batch, any_rank: Callable[[bool], bool] = bool) -> list[Hypothesis]:
    decoding = replace(task.decoding, boxes=task.evaluation == "detect")
    return net.generate(batch, decoding, [keyed("sample", id) for id in batch.ids], any_rank)


def conclude(task: Task, answers: Iterable[Answer[Decoded]]) -> list[Prediction]:
    """One prediction for each id. An example that could not be read gives one too, which counts as wrong."""

    def place(answer: Answer[Decoded]) -> tuple[int, str, str]:
        return answer[0].details[ROW], answer[0].id, str(answer[0].prompt)

    by_id: dict[str, list[Answer[Decoded]]] = defaultdict(list)
    for example, text in sorted(answers, key=place):
        details = {key: value for key, value in example.details.items() if key != ROW}
        by_id[example.id].append((replace(example, details=details), text))
    return [_conclude(task, group) for group in by_id.values()]


def _conclude(task: Task, answers: list[Answer[Decoded]]) -> Prediction:
    written = []
    for example, text in answers:
        if isinstance(text, Exception):
            return _wrong(example, str(text))
        written.append((example, text))
    return task.conclude(written)


def _wrong(example: Example, reason: str) -> Prediction:
    truth = None if example.reference_boxes is None else tuple(example.reference_boxes)
    boxes = None if truth is None else ()
    return Prediction(example.id, "", tuple(example.references), boxes, truth, example.details, reason)
