"""Answers lmms-eval's requests: `lmms-eval --model palix --model_args pretrained=MODEL`."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lmms_eval.api.instance import GenerationResult, Instance
from lmms_eval.api.model import lmms
from rich.progress import track

from palix.api.inputs import row_of
from palix.console import console
from palix.data import prompts
from palix.errors import PalixError
from palix.predictor import BATCH_SIZE, TASKS, Predictor
from palix.records import Prediction

DECODING = {"max_new_tokens": "max_tokens", "num_beams": "beams", "length_penalty": "length_penalty"}
BATCHES_AT_ONCE = 8
"""A task hands over decoded images, so only this many batches' are asked for at a time."""


class Query(NamedTuple):
    text: str
    visuals: Any
    """The task's function from a document to its images or video."""
    document: int
    task: str
    split: str


class Palix(lmms):
    """A task's text goes into the model's own question prompt, unless it is one of its prompts already.

    `use=prompt` passes it as it stands. `use=caption`, `read` or `classify` puts that prompt in its place.
    """

    def __init__(
        self,
        pretrained: str | None = None,
        use: str | None = None,
        device: str | None = None,
        precision: str = "auto",
        batch_size: int | str = BATCH_SIZE,
        max_batch_size: int | None = None,
    ) -> None:
        super().__init__()
        if pretrained is None or use not in (None, *TASKS):
            raise PalixError(
                f"Give --model_args pretrained=MODEL, and perhaps use= one of {', '.join(TASKS)}."
            )
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise PalixError("Run lmms-eval on palix in one process. `palix evaluate` can use several.")
        # lmms-eval passes 1 when no size is asked for, which would be many times slower.
        size = int(batch_size) if str(batch_size).isdigit() and int(batch_size) > 1 else BATCH_SIZE
        self.use, self.batch_size = use, min(size, max_batch_size or size)
        self.predictor = Predictor(
            str(pretrained), device=device, precision=precision, batch_size=self.batch_size
        )
        self.device = self.predictor.device

    def generate_until(self, requests: Sequence[Instance]) -> list[str]:
        groups: dict[tuple, list[int]] = defaultdict(list)
        queries = [Query(request.args[0], *request.args[2:]) for request in requests]
        for number, (request, query) in enumerate(zip(requests, queries, strict=True)):
            groups[self._put(query.text)[0], *_decoding(request.args[1]).items()].append(number)
        texts = [""] * len(requests)
        for (use, *decoding), numbers in groups.items():
            made = self._predict(use, [(queries[number], {}) for number in numbers], **dict(decoding))
            for number, prediction in zip(numbers, made, strict=True):
                texts[number] = _until(prediction.prediction, requests[number].args[1].get("until"))
        return texts

    def loglikelihood(self, requests: Sequence[Instance]) -> list[GenerationResult]:
        """Each continuation's summed loss, as lmms-eval takes the least, and whether it is the greedy one."""
        asked = [self._continuation(request) for request in requests]
        choices: dict[Query, dict[str, None]] = defaultdict(dict)
        for query, text in asked:
            choices[query][text] = None
        results = {}
        for use in dict.fromkeys(self._put(query.text)[0] for query in choices):
            own = [query for query in choices if self._put(query.text)[0] == use]
            longest = max(len(self.predictor.blueprint.tokenizer.encode(t)) for q in own for t in choices[q])
            ranked = list(self._predict(use, [(query, {"choices": [*choices[query]]}) for query in own]))
            greedy = self._predict(
                use, [(q, {}) for q in own], max_tokens=longest + 1, beams=1, temperature=0
            )
            for query, scored, written in zip(own, ranked, greedy, strict=True):
                for text, log_prob in zip(choices[query], scored.details["log_probs"], strict=True):
                    results[query, text] = (-log_prob, written.prediction == text)
        # lmms-eval 0.7 would turn a bare pair into a string, and then fail to read it.
        return [GenerationResult(results[pair]) for pair in asked]

    def generate_until_multi_round(self, requests: Sequence[Instance]) -> list[str]:
        raise PalixError("A palix model answers one prompt, and holds no conversation. Choose another task.")

    def _put(self, text: str) -> tuple[str, str]:
        """The use that a task's text calls for, and its question."""
        uses = self.predictor.blueprint.uses
        if self.use:
            return self.use, text
        for use in [use for use in uses if use in TASKS]:
            known = {"lang": uses[use].get("lang", "en"), "question": "\0"}
            template = prompts.fill(uses[use].get("prompt", ""), defaultdict(str, known).__getitem__)
            before, slot, after = template.partition("\0")
            if slot and text.startswith(before) and text.endswith(after):
                return use, text.removeprefix(before).removesuffix(after)
            if text.strip() == template:
                return use, text
        return "answer" if "answer" in uses else "prompt", text

    def _continuation(self, request: Instance) -> tuple[Query, str]:
        text, continuation, *about = request.args
        if not about:
            raise PalixError("acc_mutual_info scores answers with no prompt, which a palix model cannot do.")
        query = Query(text, *about)
        return query, str(
            continuation(self._document(query)) if callable(continuation) else continuation
        ).strip()

    def _predict(
        self, use: str, asked: Sequence[tuple[Query, dict]], **decoding: Any
    ) -> Iterator[Prediction]:
        size = self.batch_size * BATCHES_AT_ONCE
        for start in track(range(0, len(asked), size), "Answering", console=console, transient=True):
            chunk = asked[start : start + size]
            rows = [self._row(query) | columns for query, columns in chunk]
            for (query, _), made in zip(
                chunk, self.predictor.predict(use, rows, seed=start, **decoding), strict=True
            ):
                if made.error:
                    raise PalixError(f"{query.task}, document {query.document}: {made.error}")
                yield made

    def _row(self, query: Query) -> dict[str, Any]:
        found = query.visuals(self._document(query)) if query.visuals else None
        visuals = [
            each for each in (found if isinstance(found, list | tuple) else [found]) if each is not None
        ]
        return row_of(visuals[0] if len(visuals) == 1 else visuals or None) | {
            "question": self._put(query.text)[1]
        }

    def _document(self, query: Query) -> Any:
        return self.task_dict[query.task][query.split][query.document]


def _decoding(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What a task leaves unsaid stays as the model was evaluated."""
    decoding = {
        ours: settings[theirs] for theirs, ours in DECODING.items() if settings.get(theirs) is not None
    }
    if settings.get("temperature") and settings.get("do_sample", True):
        decoding |= {
            "temperature": settings["temperature"],
            "top_p": settings.get("top_p") or 1.0,
            "beams": 1,
        }
    return decoding


def _until(text: str, stops: str | Sequence[str] | None) -> str:
    for stop in filter(None, [stops] if isinstance(stops, str) else stops or ()):
        text = text.partition(stop)[0]
    return text
