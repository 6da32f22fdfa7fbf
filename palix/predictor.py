"""A trained model, asked the way that its tasks taught it."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from palix.building import construct
from palix.data.prompts import fields
from palix.data.sources import InMemory
from palix.data.steps import EvaluationSteps
from palix.data.task import Task
from palix.datamodules import VQA, Captioning, Classification, Detection, SplitOCR
from palix.errors import PalixError
from palix.hardware import has_bfloat16
from palix.records import Prediction
from palix.training.answering import answer, as_asked, conclude, results_of
from palix.training.blueprint import Blueprint
from palix.training.checkpoint import Checkpoint

log = logging.getLogger(__name__)

TASKS: dict[str, type[Task]] = {
    "caption": Captioning,
    "classify": Classification,
    "read": SplitOCR,
    "detect": Detection,
    "answer": VQA,
}

BATCH_SIZE, TOKEN_BUDGET = 32, 16_384


class Files(InMemory):
    def where(self, index: int) -> str:
        return "Skipped"


class Predictor:
    def __init__(self, model: str | Path) -> None:
        self.blueprint = Blueprint.from_checkpoint(Checkpoint(model))
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.net = self.blueprint.build(self.device)

    def ask(
        self,
        files: Sequence[str | Path],
        *,
        prompt: str | None = None,
        question: str | None = None,
        detect: Sequence[str] | None = None,
        task: str | None = None,
        lang: str | None = None,
        **decoding: Any,
    ) -> Iterator[Prediction]:
        """A prediction for each file, in order. `decoding` changes the settings saved with the model."""
        uses, asked = self.blueprint.uses, question if prompt is None else prompt
        if asked is not None and not asked.strip():
            raise PalixError("The prompt or question is empty.")
        use = task or ("detect" if detect is not None else "answer" if asked else self._main_use())
        options = dict(uses.get(use, {}))
        if prompt is not None:  # Asked as a question with nothing around it.
            options = {**next(iter(uses.values()), {}), "prompt": "{question}"}
            options = {key: options[key] for key in options.keys() & {"prompt", "frames", "max_resolution"}}
            options["decoding"] = uses.get("caption", {}).get("decoding", {}) | {"max_tokens": 256}
        if options.pop("with_ocr", False):
            log.warning("This model was trained with OCR text in its prompts, and gets none here.")
        if detect:
            options["labels"] = self._as_trained(detect, options.get("labels", []))
        if use == "detect" and not options.get("labels"):
            raise PalixError("This model was not trained to detect. Name the labels to try: --detect a,b")
        if decoding.get("temperature"):
            decoding = {"beams": 1} | decoding
        options |= {
            "lang": lang or options.get("lang", "en"),
            "decoding": options.get("decoding", {}) | decoding,
        }

        if needed := set(fields(options.get("prompt", ""))) - {"lang", "question", "labels"}:
            raise PalixError(
                f"The model's prompt, {options['prompt']!r}, needs a {min(needed)}. Use --prompt."
            )
        rows = Files([{"id": str(n), "image": Path(file), "question": asked} for n, file in enumerate(files)])
        return self._predictions(construct(TASKS[use], options, use, source=rows, metrics=()))

    def _predictions(self, task: Task) -> Iterator[Prediction]:
        task.prepare(self.blueprint.tokenizer, training=False)
        steps = EvaluationSteps(
            name="predict",
            task=task,
            processor=self.blueprint.processor().suited_to(images=0, max_resolution=task.max_resolution),
            examples=as_asked(task, task.held_out),
            rows=range(task.size),
            batch_size=BATCH_SIZE,
            token_budget=TOKEN_BUDGET,
        )
        for number in range(-(-task.size // BATCH_SIZE)):
            step = steps[number].to(self.device)
            if step.error:
                raise PalixError(step.error)
            with torch.autocast(self.device.type, torch.bfloat16, enabled=has_bfloat16(self.device.type)):
                batches = [(batch, True) for batch in step.batches]
                answers = list(results_of(step, batches, partial(answer, task, self.net)))
            yield from conclude(task, answers)

    def _main_use(self) -> str:
        """The first that needs no question. The latest stage's come first."""
        uses = [use for use in self.blueprint.uses if use != "answer"]
        if self.blueprint.uses and not uses:
            raise PalixError('This model answers questions. Ask one: --question "What is this?"')
        return uses[0] if uses else "caption"

    @staticmethod
    def _as_trained(labels: Sequence[str], known: Sequence[str]) -> list[str]:
        """Spelled and ordered as in the model's evaluation, whatever the case and order that they came in."""
        spellings = {name.casefold(): name for name in known}
        wanted = dict.fromkeys(
            name if name in known else spellings.get(name.casefold(), name) for name in labels
        )
        return [name for name in known if name in wanted] + [name for name in wanted if name not in known]
