"""A trained model, asked the way that its tasks taught it. The command, Python and lmms-eval use it."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from palix.building import check_keys, construct
from palix.data.processor import MAX_WHOLE_PROMPT
from palix.data.prompts import fields
from palix.data.repeats import RecentFeatures, recent_pixels
from palix.data.rows import MEDIA, Row
from palix.data.shots import MAX_SHOTS, Shots
from palix.data.sources import InMemory
from palix.data.steps import EvaluationSteps, Step
from palix.data.task import Task
from palix.datamodules import VQA, Captioning, Classification, Detection, SplitOCR
from palix.errors import BadRow, PalixError
from palix.hardware import has_bfloat16
from palix.model.ragged import sent
from palix.records import Batch, Decoding, Example, Picture, Prediction
from palix.tokenizer import Decoded
from palix.trained import Trained
from palix.training import PaLIXModule
from palix.training.answering import (
    INPUT_LOSSES,
    Answer,
    Examples,
    answer,
    choices_as_targets,
    conclude,
    results_of,
)
from palix.training.trainer import check_precision

log = logging.getLogger(__name__)

BATCH_SIZE, TOKEN_BUDGET, MAX_READERS = 32, 16_384, 8

T = TypeVar("T")

Values = Mapping[str, Any]
Ask = Callable[[Batch, Sequence[Example]], Sequence[T]]


class Asked(VQA):
    """A question or a whole prompt. It needs no picture."""

    def pictures(self, row: Row) -> list[Picture]:
        return super().pictures(row) if any(row.get(name) is not None for name in MEDIA) else []


TASKS: dict[str, type[Task]] = {
    "caption": Captioning,
    "classify": Classification,
    "read": SplitOCR,
    "detect": Detection,
    "answer": Asked,
    "prompt": Asked,
}


class Inputs(InMemory):
    def where(self, index: int) -> str:
        return "Skipped"


class Predictor:
    def __init__(
        self,
        model: str | Path | PaLIXModule,
        *,
        device: str | torch.device | None = None,
        precision: str = "auto",
        batch_size: int = BATCH_SIZE,
    ) -> None:
        self.device, self.batch_size = _device(device), batch_size
        if precision != "auto":
            check_precision(precision)
        if batch_size < 1:
            raise PalixError("batch_size is 1 or more.")
        self.bfloat16 = has_bfloat16(self.device.type) if precision == "auto" else "bf16" in str(precision)
        self.trained = Trained.of(model)
        self.blueprint = self.trained.blueprint
        self.net = self.blueprint.build(self.device)
        self.net.vision.requires_grad_(False)  # Else it runs even for a batch whose features are known.

    def ask(
        self,
        files: Sequence[str | Path],
        *,
        prompt: str | None = None,
        question: str | None = None,
        detect: Sequence[str] | None = None,
        task: str | None = None,
        **options: Any,
    ) -> Iterator[Prediction]:
        """A prediction for each file, for the use that the command's options imply."""
        use = task or self.implied_use(prompt=prompt, answer=question, detect=detect)
        rows = [{"image": Path(file), "question": question if prompt is None else prompt} for file in files]
        return self.predict(use, rows, labels=detect, **options)

    def predict(self, use: str, rows: Sequence[Values], **options: Any) -> Iterator[Prediction]:
        """A prediction for each row, in order. The options are those of `posed`.

        Where labels or `choices` were ranked, a prediction's details hold their `log_probs` and `shares`.
        """
        if not rows:
            return iter(())
        task, examples = self.posed(use, rows, **options)
        return self._predictions(task, examples, ranked=task.evaluation == "rank" or "choices" in rows[0])

    def posed(
        self,
        use: str,
        rows: Sequence[Values],
        *,
        labels: Sequence[str] | None = None,
        lang: str | None = None,
        shots: Sequence[Values] | Shots = (),
        seed: int = 0,
        **decoding: Any,
    ) -> tuple[Task, Examples]:
        """Rows and shots have the columns of the use's task. `decoding` changes the model's own settings."""
        questions = [row["question"] for row in rows] if TASKS[use] is Asked else []
        if not all(isinstance(question, str) and question.strip() for question in questions):
            raise PalixError("The prompt or question is empty, or is not text.")
        options = self._options(use, labels, lang, decoding)
        # Sampling is seeded by an example's id.
        named = [
            {**row, "id": f"{seed}/{number}" if seed else str(number)} for number, row in enumerate(rows)
        ]
        if isinstance(shots, Shots):
            if shots.pool is None:
                raise PalixError('Say where the shots come from, as in Shots(pool="train.csv").')
            task = self._task(use, options, named, shots=shots)
            solved = []
        else:
            task, solved = self._task(use, options, named), self._solved(use, options, shots)

        def examples(index: int) -> list[Example]:
            own = rows[index].get("choices")
            return [
                replace(example, shots=given or example.shots, choices=own or example.choices)
                for example, *given in zip(task.held_out(index), *solved, strict=True)
            ]

        return task, examples

    def answered(self, task: Task, examples: Examples, ask: Ask[Decoded]) -> Iterator[Prediction]:
        for answers in self._results(task, examples, ask):
            yield from conclude(task, answers)

    def implied_use(self, **given: object) -> str:
        """The first that was given something, such as `answer` a question."""
        return next((use for use, value in given.items() if value is not None), None) or self.main_use()

    def main_use(self) -> str:
        """The first that needs no question. The latest stage's come first."""
        uses = [use for use in self.blueprint.uses if use in TASKS and TASKS[use] is not Asked]
        if "answer" in self.blueprint.uses and not uses:
            raise PalixError('This model answers questions. Ask one: --question "What is this?"')
        return uses[0] if uses else "caption"

    def _options(
        self, use: str, labels: Sequence[str] | None, lang: str | None, decoding: Values
    ) -> dict[str, Any]:
        """For the use's task: those saved with the model, and then the asker's."""
        check_keys(decoding, [name for name in vars(Decoding()) if name != "boxes"], "")
        uses = self.blueprint.uses
        options = dict(uses.get(use, {}))
        if use == "prompt":  # Asked as a question with nothing around it.
            first = next(iter(uses.values()), {})
            options = {key: first[key] for key in first.keys() & {"frames", "max_resolution"}}
            options["prompt"] = "{question}"
            options["decoding"] = uses.get("caption", {}).get("decoding", {}) | {"max_tokens": 256}
        if options.pop("with_ocr", False):
            log.warning("This model was trained with OCR text in its prompts, and gets none here.")
        if labels and use == "detect":
            options["labels"] = _as_trained(labels, options.get("labels", []))
        elif labels:
            options |= {"labels": list(labels), "evaluation": "rank"}
        if use == "detect" and not options.get("labels"):
            raise PalixError("This model was not trained to detect. Name the labels to try: --detect a,b")
        if needed := set(fields(options.get("prompt", ""))) - {"lang", "question", "labels"}:
            raise PalixError(
                f"The model's prompt, {options['prompt']!r}, needs a {min(needed)}. "
                "Use --prompt, or `generate` in Python."
            )
        greedy = {"beams": 1} if decoding.get("temperature") else {}
        decoding = {**options.get("decoding", {}), **greedy, **decoding}
        return options | {"lang": lang or options.get("lang", "en"), "decoding": decoding}

    def _task(self, use: str, options: Values, rows: Sequence[Values], **given: Any) -> Task:
        task = construct(TASKS[use], options, use, source=Inputs(rows), metrics=(), **given)
        task.prepare(self.blueprint.tokenizer, training=False)
        return task

    def _solved(self, use: str, options: Values, shots: Sequence[Values]) -> list[list[Example]]:
        """Each shot, put as the inputs will be: as several examples, if the labels fill several prompts."""
        if len(shots) > MAX_SHOTS:
            raise PalixError(f"There are {len(shots)} shots, and the limit is {MAX_SHOTS}.")
        solved = []
        for number, shot in enumerate(shots):
            try:
                solved.append(self._task(use, options, [shot]).held_out(0))
                self.blueprint.processor().encode(solved[-1][0])
                if not solved[-1][0].targets:
                    raise BadRow("it has no answer")
            except BadRow as error:
                raise PalixError(f"shots[{number}]: {str(error).rstrip('.')}.") from None
        return solved

    def _predictions(self, task: Task, examples: Examples, *, ranked: bool) -> Iterator[Prediction]:
        if not ranked:
            return self.answered(task, examples, partial(answer, task, self.net))
        scored = self._results(task, partial(choices_as_targets, examples), lambda b, _: self.net.score(b))
        return (made for step in scored for made in conclude(task, [_ranked(*pair) for pair in step]))

    def _results(self, task: Task, examples: Examples, ask: Ask[T]) -> Iterator[list[Answer[T]]]:
        """Step by step. `ask` gets each batch on the device, with features in place of its pixels."""
        processor = replace(
            self.blueprint.processor(), max_prompt_tokens=MAX_WHOLE_PROMPT, read=recent_pixels()
        )
        steps = EvaluationSteps(
            name="predict",
            task=task,
            processor=processor.suited_to(images=0, max_resolution=task.max_resolution),
            examples=examples,
            rows=range(task.size),
            batch_size=self.batch_size,
            token_budget=TOKEN_BUDGET,
        )
        with_features = RecentFeatures(lambda pixels: self.net.vision.features(self._sent(pixels)))
        lost: Counter[str] = Counter()
        for step in _prefetched(steps, -(-task.size // self.batch_size)):
            if step.error:
                raise PalixError(step.error.removeprefix("data.eval.predict: "))
            lost.update(note for _, note in step.notes if note in INPUT_LOSSES)
            batches = ((with_features(batch).map(self._sent), True) for batch in step.batches)
            with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
                results = list(results_of(step, batches, ask))
            yield results
        for note, times in lost.items():
            log.warning(f"The model saw less than it was given: {note}, {times:,} times.")

    def _sent(self, tensor: torch.Tensor) -> torch.Tensor:
        return sent(tensor, self.device)


def _device(name: str | torch.device | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise PalixError(f"Cannot use the device {name}. {str(error).splitlines()[0]}") from None


def _prefetched(steps: EvaluationSteps, count: int) -> Iterator[Step]:
    """Threads decode the next steps' files while the model works. Unlike processes, they start at once."""
    readers = min(MAX_READERS, torch.get_num_threads())
    with ThreadPoolExecutor(readers) as pool:
        ahead = deque(pool.submit(steps.__getitem__, number) for number in range(min(readers, count)))
        for number in range(count):
            step = ahead.popleft().result()
            if number + readers < count:
                ahead.append(pool.submit(steps.__getitem__, number + readers))
            yield step


def _ranked(example: Example, log_probs: Sequence[float] | Exception) -> Answer[Decoded]:
    if isinstance(log_probs, Exception):
        return example, log_probs
    shares = zip(example.choices, torch.tensor(log_probs).softmax(0).tolist(), strict=True)
    ranked = dict(sorted(shares, key=lambda pair: -pair[1]))
    details = {**example.details, "log_probs": log_probs, "shares": ranked}
    return replace(example, details=details), Decoded(next(iter(ranked)))


def _as_trained(labels: Sequence[str], known: Sequence[str]) -> list[str]:
    """Spelled and ordered as in the model's evaluation, whatever the case and order that they came in."""
    spellings = {name.casefold(): name for name in known}
    wanted = dict.fromkeys(name if name in known else spellings.get(name.casefold(), name) for name in labels)
    return [name for name in known if name in wanted] + [name for name in wanted if name not in known]
