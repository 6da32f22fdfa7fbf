"""The base of every objective: rows in, examples out."""

from __future__ import annotations

import copy
import dataclasses
import json
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, dataclass_transform

import lightning as L

from palix.data import prompts
from palix.data.augment import Augment
from palix.data.mixture import Mixture
from palix.data.order import generator
from palix.data.pictures import pictures_of
from palix.data.rows import Row, Rows
from palix.data.shots import Episodes, Shots
from palix.data.sources import open_source
from palix.data.steps import Loader, SizedLoader
from palix.data.words import words_of
from palix.errors import BadRow, PalixError
from palix.records import Decoding, Example, Picture, Prediction, Spare
from palix.tokenizer import Decoded, Tokenizer

CONTENT = frozenset(
    ["id", "image", "video", "text", "caption", "translations", "question", "answer", "choices", "label", "labels", "boxes", "words", "ocr", "tree", "highlight", "overlays"]
)
"""Columns that objectives read. An evaluation copies all others into each prediction's details."""


@dataclass_transform(kw_only_default=True, eq_default=False)
class _Options(L.LightningDataModule):
    """A subclass's annotated attributes are its keyword arguments, and so its keys in a recipe."""

    def __init_subclass__(cls) -> None:
        inherited = getattr(cls, "__dataclass_fields__", {})
        new_defaults = {name: inherited[name].type for name in vars(cls) if name in inherited}
        cls.__annotations__ = new_defaults | cls.__annotations__
        dataclasses.dataclass(kw_only=True, eq=False, repr=False)(cls)

    def __post_init__(self) -> None:
        super().__init__()


class Task(_Options):
    """One objective on one source. Define `example`, and name the columns that it reads."""

    needs: ClassVar[Sequence[str]] = ("image",)
    """The columns that the input is made from. A `video` column can stand in for `image`."""
    truth: ClassVar[Sequence[str]] = ()
    """The columns that the targets are made from, which a test split may lack."""
    gather: ClassVar[str | None] = None
    """The column to collect when several rows are about one image."""
    prompt_fields: ClassVar[Sequence[str]] = ()
    """Names that the objective itself fills into the prompt. Any column can be named there too."""
    use: ClassVar[str | None] = None
    """Which of the trained model's uses takes its prompt from this task: caption, answer, detect..."""

    source: Any = field(kw_only=False)
    """A path, a Source or a list of rows; or several of these, each under the name of its split."""
    split: str | None = None
    """Which of several sources to use. Unset, it is `train` in training and `eval` in evaluation."""
    data_dir: str | None = None
    """Only for a benchmark's file to refer to, so that two benchmarks in a recipe can lie in different folders."""
    columns: dict[str, str] = field(default_factory=dict)
    """From the names that the objective reads to the source's own."""
    prompt: str = ""
    lang: str = "en"
    """For rows with no `lang` of their own."""
    weight: float = 1.0
    max_resolution: int | None = None
    frames: int = 8
    video_reader: Literal["pyav", "decord"] = "pyav"
    with_ocr: bool = False
    """Add the row's `ocr` or `words` to the prompt."""
    augment: Augment | None = None
    shots: Shots | None = None

    evaluation: Literal["generate", "rank", "detect", "loss"] = "generate"
    metrics: Sequence[str] = ("exact_match",)
    split_by: Sequence[str] = ()
    decoding: Decoding = Decoding()
    limit: int | None = None
    """Use only the first rows."""
    submission: str | None = None
    """The test server whose file format to write beside the predictions."""
    batch_size: int = 32
    """When it trains alone. In a mixture, the mixture's counts."""

    def example(self, row: Row, rng: random.Random) -> Example:
        """A training example. All randomness must come from `rng`."""
        raise PalixError(f"{type(self).__name__} must define example(self, row, rng).")

    def queries(self, row: Row, rng: random.Random) -> list[Example]:
        """What evaluation asks about a row."""
        return [self.example(row, rng)]

    def parse(self, text: Decoded) -> Any:
        """The answer to score, from what the model wrote."""
        return text.strip()

    def conclude(self, answers: Sequence[tuple[Example, Decoded]]) -> Prediction:
        """The prediction for the queries that share an id, from what the model wrote for each."""
        example, text = answers[0]
        return Prediction(example.id, self.parse(text), tuple(example.references), details=example.details)

    def usage(self) -> dict[str, Any]:
        """What a checkpoint keeps so that the trained model can be asked the way it was taught."""
        decoding = dataclasses.asdict(self.decoding)
        lang = self.language(self.rows[0])
        return dict(
            prompt=self.prompt,
            lang=lang,
            frames=self.frames,
            max_resolution=self.max_resolution,
            decoding=decoding,
        )

    def prepare(self, tokenizer: Tokenizer, *, training: bool) -> None:
        """Opens the source and checks its columns. An objective can extend this with its own set-up."""
        self.tokenizer = tokenizer
        self.split = self.split or ("train" if training else "eval")
        if self.split == "test" and not all(map(self.rows.has, self.truth)):
            self.metrics, self.split_by = (), ()  # The test server keeps the answers.
        for name in self.required_columns(labelled=training or bool(self.metrics)):
            if not self.rows.has(name):
                raise PalixError(
                    f"{self.rows.source} has no column {name!r}. It has: {self.rows.listing}. "
                    f"Say which to use, as in `columns: {{{name}: YOURS}}`."
                )
        if self.with_ocr and not (self.rows.has("ocr") or self.rows.has("words")):
            raise PalixError(
                f"with_ocr needs a column 'ocr' or 'words'. {self.rows.source} has: {self.rows.listing}."
            )
        # Computed before workers start, so that they share the work.
        self.rows.id(0), self.episodes

    def required_columns(self, *, labelled: bool) -> list[str]:
        in_prompt = [
            name for name in prompts.fields(self.prompt) if name not in ("lang", *self.prompt_fields)
        ]
        splits = [name for name in self.split_by if name != "lang"]
        return [*self.needs, *(self.truth if labelled else ()), *in_prompt, *splits]

    def pictures(self, row: Row) -> list[Picture]:
        return pictures_of(row, self.frames, self.video_reader)

    def language(self, row: Row) -> str:
        return (row.texts("lang", required=False) or [self.lang])[0]

    def ask(self, row: Row, **values: object) -> str:
        """The prompt, filled from these values and the row."""
        values = {"lang": self.language(row), **values}
        return prompts.fill(self.prompt, lambda name: str(values[name]) if name in values else row.text(name))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weight < 0 or self.frames < 1 or (self.limit is not None and self.limit < 1):
            raise ValueError("weight is 0 or more, and frames and limit are 1 or more")

    @cached_property
    def rows(self) -> Rows:
        source = self.source
        if isinstance(source, Mapping):
            if self.split not in source:
                raise PalixError(
                    f"Its source has no split {self.split!r}. Set `split` to one of: {', '.join(source)}."
                )
            source = source[self.split]
        return Rows(open_source(source), self.columns, self.gather)

    @property
    def size(self) -> int:
        return min(len(self.rows), self.limit or len(self.rows))

    @cached_property
    def episodes(self) -> Episodes | None:
        if not self.shots or not self.shots.count:
            return None
        pool = self.shots.pool
        if pool is None and isinstance(self.source, Mapping) and not self.shots.group:
            pool = self.source.get("train")
        return Episodes(
            self,
            self.shots,
            self.rows if pool is None else Rows(open_source(pool), self.columns, self.gather),
        )

    def with_shots(self, shots: Shots) -> Task:
        twin = copy.copy(self)
        twin.shots = shots
        vars(twin).pop("episodes", None)
        return twin

    def training_example(self, index: int, rng: random.Random) -> Example:
        row = self.rows[index]
        row = self.augment(row, rng) if self.augment else row
        example = self._complete(self.example(row, rng), row)
        return self.episodes.add(example, row, rng, training=True) if self.episodes else example

    def held_out(self, index: int) -> list[Example]:
        """A row's evaluation examples. They depend on its id alone, so every run is asked the same."""
        row = self.rows[index]
        details, examples = self._details(row), []
        for query in self.queries(row, generator("query", self.rows.id(index))):
            references = query.references or [self.tokenizer.render(target) for target in query.targets]
            example = self._complete(
                replace(query, references=references, details={**details, **query.details}), row
            )
            if self.episodes:
                example = self.episodes.add(example, row, generator("shots", example.id), training=False)
            examples.append(example)
        return examples

    def labelled(self, index: int) -> list[Example]:
        return [example for example in self.held_out(index) if example.targets]

    def unread(self, index: int) -> Example:
        """As much of the truth as a row still has when no example can be made of it. It counts as wrong."""
        example = Example(id=self.rows.id(index), prompt="")
        with suppress(BadRow):
            row = self.rows[index]
            example = replace(example, details=self._details(row))
            if self.evaluation == "detect":
                return replace(example, reference_boxes=row.boxes())
            example = replace(example, references=[text for name in self.truth for text in row.texts(name)])
        return example

    def _details(self, row: Row) -> dict[str, Any]:
        details = {name: row[name] for name in row if name not in CONTENT}
        details |= {name: self.language(row) if name == "lang" else row[name] for name in self.split_by}
        return {name: value for name, value in details.items() if _is_plain(value)}

    def _complete(self, example: Example, row: Row) -> Example:
        prompt = [example.prompt, "OCR:", *map(Spare, words_of(row))] if self.with_ocr else example.prompt
        return replace(example, prompt=prompt, id=example.id or self.rows.id(row.index))

    @cached_property
    def alone(self) -> Mixture:
        tasks = {type(self).__name__.lower(): self}
        fitting = self.trainer is not None and self.trainer.state.fn == "fit"
        return Mixture(
            train=tasks if fitting else {}, eval={} if fitting else tasks, global_batch_size=self.batch_size
        )

    def setup(self, stage: str) -> None:
        vars(self).pop("alone", None)
        self.alone.trainer = self.trainer
        self.alone.setup(stage)

    def train_dataloader(self) -> Loader:
        return self.alone.train_dataloader()

    def val_dataloader(self) -> list[SizedLoader]:
        return self.alone.val_dataloader()


def _is_plain(value: object) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return value is not None
