"""A trained model, asked the way that its tasks taught it."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from palix.building import construct
from palix.data.sources import InMemory
from palix.data.steps import EvaluationSteps
from palix.data.task import Task
from palix.datamodules import VQA, Captioning, Classification, Detection, SplitOCR
from palix.errors import PalixError
from palix.hardware import has_bfloat16
from palix.records import Prediction
from palix.training.answering import answer, conclude, results_of
from palix.training.blueprint import Blueprint
from palix.training.checkpoint import Checkpoint

TASKS: dict[str, type[Task]] = {
    "caption": Captioning,
    "classify": Classification,
    "read": SplitOCR,
    "detect": Detection,
    "answer": VQA,
}
"""In the order in which one is chosen when nothing is asked."""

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
        lang: str | None = None,
        **decoding: Any,
    ) -> Iterator[Prediction]:
        """A prediction for each file, in order. `decoding` changes the settings that the model was saved with."""
        uses = self.blueprint.uses
        if prompt is not None:
            use, options = "answer", {**uses.get("caption", uses.get("answer", {})), "prompt": "{question}"}
            options["decoding"] = options.get("decoding", {}) | {"max_tokens": 256}
        else:
            use = "detect" if detect is not None else "answer" if question is not None else self._main_use()
            options = dict(uses.get(use, {}))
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

        asked = {"question": prompt or question} if use == "answer" else {}
        rows = Files([{"id": str(index), "image": Path(file), **asked} for index, file in enumerate(files)])
        return self._predictions(construct(TASKS[use], options, use, source=rows, metrics=()))

    def _predictions(self, task: Task) -> Iterator[Prediction]:
        try:
            task.prepare(self.blueprint.tokenizer, training=False)
        except PalixError:
            raise PalixError(
                f"The model's prompt, {task.prompt!r}, needs values from a row. Give it whole: --prompt"
            ) from None
        steps = EvaluationSteps(
            name="predict",
            task=task,
            processor=self.blueprint.processor().suited_to(images=0, max_resolution=task.max_resolution),
            examples=task.held_out,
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
        use = next((use for use in TASKS if use in self.blueprint.uses), "caption")
        if use == "answer":
            raise PalixError('This model answers questions. Ask one: --question "What is this?"')
        return use

    @staticmethod
    def _as_trained(labels: Sequence[str], known: Sequence[str]) -> list[str]:
        """Spelled and ordered as in the model's evaluation, whatever the case and order that they came in."""
        spellings = {name.casefold(): name for name in known}
        wanted = dict.fromkeys(
            name if name in known else spellings.get(name.casefold(), name) for name in labels
        )
        return [name for name in known if name in wanted] + [name for name in wanted if name not in known]
