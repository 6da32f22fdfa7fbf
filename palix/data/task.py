"""The base of every objective: rows in, examples out."""

import copy
import dataclasses
import json
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

from palix.data import prompts
from palix.data.augment import Augment
from palix.data.copies.exclusion import Exclusion
from palix.data.files import locate
from palix.data.mixture import Mixture
from palix.data.options import Options
from palix.data.order import generator
from palix.data.pictures import MAX_PICTURES, is_text_only, pictures_of
from palix.data.rows import Row, Rows
from palix.data.shots import Episodes, Shots
from palix.data.sources import Holdout, Source, open_source
from palix.data.sources.marked_splits import with_marked_splits
from palix.data.sources.views import Splits
from palix.data.steps import Loader, SizedLoader
from palix.data.words import words_of
from palix.errors import BadRow, PalixError
from palix.records import Decoding, Example, Picture, Prediction, Spare
from palix.tokenizer import Decoded, Tokenizer

CONTENT = frozenset(
    {"id", "image", "video", "text", "caption", "translations", "question", "answer", "choices"}
    | {"label", "labels", "boxes", "words", "ocr", "tree", "highlight", "overlays", "earlier_turns"}
)
"""Columns that objectives read. An evaluation copies all others into each prediction's details."""


class Task(Options):
    """One objective on one source. Define `example`, and name the columns that it reads."""

    needs: ClassVar[Sequence[str]] = ("image",)
    """The columns that the input is made from. A `video` column can stand in for `image`."""
    truth: ClassVar[Sequence[str]] = ()
    """The columns that the targets are made from, which a test split may lack."""
    gather: ClassVar[str | None] = None
    """The column, or a pattern of columns, to collect when several rows are about one image."""
    prompt_fields: ClassVar[Sequence[str]] = ()
    """Names that the objective itself fills into the prompt. Any column can be named there too."""
    use: ClassVar[str | None] = None
    """Which of the trained model's uses takes its prompt from this task: caption, answer, detect..."""

    source: Any = field(kw_only=False)
    """A path, glob, URL, data set's name, Source or list of rows; or several, each under its split's name."""
    split: str | None = None
    """Which split to use. Among several sources, the default is `train` or `eval`, by the task's role."""
    root: str | None = None
    """The folder that the rows' file names start from, if not the source's own."""
    holdout: float | None = None
    """The share of the images whose rows are for evaluation, and never trained on."""
    data_dir: str | None = None
    """Only for a benchmark's file to refer to, so that each benchmark can lie in its own folder."""
    columns: dict[str, str] = field(default_factory=dict)
    """From the names that the objective reads to the source's own."""
    prompt: str = ""
    lang: str = "en"
    """For rows with no `lang` of their own."""
    weight: float = 1.0
    by_size: bool = False
    """Tasks with this pool their weights, and share them out by weight times number of rows."""
    max_epochs: float | None = None
    """In a run of known length it is drawn no more often than this; the other tasks make up for it."""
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
    """When it runs alone. In a mixture, the mixture's counts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weight < 0 or self.frames < 1 or (self.limit is not None and self.limit < 1):
            raise ValueError("weight is 0 or more, and frames and limit are 1 or more")
        if self.frames > MAX_PICTURES:
            raise ValueError(f"frames is {MAX_PICTURES:,} at most")
        if self.max_epochs is not None and self.max_epochs <= 0:
            raise ValueError("max_epochs is more than 0")
        if (self.evaluation == "detect") != (self.use == "detect") and self.evaluation != "loss":
            raise ValueError("`evaluation: detect` is for Detection, which has no other kind but `loss`")
        if self.holdout is not None and (not 0 < self.holdout < 1 or isinstance(self.source, Mapping)):
            raise ValueError("holdout is a share between 0 and 1, such as 0.1, of a source with no splits")
        self._role: Literal["train", "eval"] = "train"
        self.taught_by: Task | None = None
        """For an evaluation task, the training task that it examines."""
        self.exclusion: Exclusion | None = None
        """The images that its mixture keeps out of training and of shots."""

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
        return {
            "prompt": self.prompt,
            "lang": next(map(self.language, self.rows.readable()), self.lang),
            "frames": self.frames,
            "max_resolution": self.max_resolution,
            "with_ocr": self.with_ocr,
            "decoding": dataclasses.asdict(self.decoding),
        }

    def prepare(self, tokenizer: Tokenizer, *, training: bool) -> None:
        """Opens the source and checks its columns. An objective can extend this with its own set-up."""
        self.tokenizer = tokenizer
        self.take_role(training=training)
        if self._split == "test" and self._missing(labelled=True):
            self.metrics, self.split_by = (), ()  # The test server keeps the answers.
        if missing := self._missing(labelled=training or bool(self.metrics)):
            raise PalixError(self.rows.lacks(missing[0]))
        if self.with_ocr and not (self.rows.has("ocr") or self.rows.has("words")):
            raise PalixError(
                f"with_ocr needs a column 'ocr' or 'words'. {self.rows.source} has: {self.rows.listing}."
            )
        # Computed before workers start, so that they share the work.
        _ = self.rows.id(0), self.episodes

    def take_role(self, *, training: bool) -> None:
        """Chooses the split. All that was worked out from another split's rows is forgotten."""
        before = self._split, self.holdout and self._role
        self._role = "train" if training else "eval"
        if before != (self._split, self.holdout and self._role):
            for name in list(vars(self)):
                if isinstance(getattr(type(self), name, None), cached_property):
                    delattr(self, name)

    @property
    def _split(self) -> str:
        return self.split or ("train" if self.holdout else self._role)

    def required_columns(self, *, labelled: bool) -> list[str]:
        splits = [name for name in self.split_by if name != "lang"]
        return [*self.needs, *(self.truth if labelled else ()), *self._prompt_columns, *splits]

    def pictures(self, row: Row) -> list[Picture]:
        pictures = pictures_of(row, self.frames, self.video_reader)
        if not pictures and "question" not in self.needs:
            raise BadRow("it has no image, and only a question can do without one")
        return pictures

    def language(self, row: Row) -> str:
        return (row.texts("lang", required=False) or [self.lang])[0]

    def ask(self, row: Row, **values: object) -> str:
        """The prompt, filled from these values and the row."""
        values = {"lang": self.language(row), **values}
        return prompts.fill(self.prompt, lambda name: str(values[name]) if name in values else row.text(name))

    def __getstate__(self) -> dict[str, Any]:
        """A copy, or a worker that is spawned, must not take the trainer and its model along."""
        return {**vars(self), "trainer": None, "alone": None}

    def open(self, source: Any) -> Rows:
        """Any source's rows, read as this task reads its own. Of one with splits, the training rows."""
        return self._rows_of(_opened(source))

    def _rows_of(self, source: Source) -> Rows:
        if self.root:
            source = copy.copy(source)
            source.root = locate(self.root)
        return Rows(source, self.columns, self.gather, [*self._prompt_columns, *self.split_by])

    @cached_property
    def rows(self) -> Rows:
        if not isinstance(self.source, Mapping):
            source = _opened(self.source)
            source = source.of_split(self.split) if self.split else source.for_role(self._split)
            if self.holdout:
                names = Rows(source, self.columns).names
                by = names.get("image") or names.get("video", "image")
                source = Holdout(source, part=self._role, share=self.holdout, by=by)
            return self._rows_of(source)
        if self._split not in self.source:
            raise PalixError(
                f"Its source has no split {self._split!r}, only: {', '.join(self.source)}. "
                "Set `split` to one of these or, if they are a reader's arguments, add its `_target_`."
            )
        return self._rows_of(_opened(self.source[self._split]).for_role(self._split))

    @cached_property
    def training_rows(self) -> Rows | None:
        """Those given as `train`, else the examined training task's, else the data set's training split."""
        if self._has_split("train"):
            return self.rows if self._split == "train" else self.open(self.source["train"])
        if self.taught_by:
            return self.taught_by.rows
        if self._split == "train" or isinstance(self.source, Mapping):
            return None
        source = _opened(self.source)
        return self.open(source) if isinstance(source, Splits) and source.has("train") else None

    @property
    def size(self) -> int:
        return min(len(self.rows), self.limit or len(self.rows))

    @cached_property
    def episodes(self) -> Episodes | None:
        return Episodes(self, self.shots) if self.shots and self.shots.count else None

    def with_shots(self, shots: Shots) -> Self:
        twin = copy.copy(self)
        twin.shots = shots
        vars(twin).pop("episodes", None)
        return twin

    def training_example(self, index: int, rng: random.Random) -> Example:
        row = self.rows[index]
        seen = self.augment(row, rng) if self.augment and not is_text_only(row) else row
        example = self.complete(self.example(seen, rng), seen)
        return self.episodes.add(example, row, rng, training=True) if self.episodes else example

    def held_out(self, index: int) -> list[Example]:
        """A row's evaluation examples. They depend on its id alone, so every run is asked the same."""
        row = self.rows[index]
        details, examples = self._details(row), []
        for query in self.queries(row, generator("query", row.id)):
            if self.evaluation == "rank" and not query.choices:
                raise PalixError(f"{type(self).__name__} has no choices to rank. Set `evaluation: generate`.")
            references = query.references or [self.tokenizer.render(target) for target in query.targets]
            example = replace(query, references=references, details={**details, **query.details})
            example = self.complete(example, row)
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
            example = replace(example, references=[text for name in self.truth for text in row.texts(name)])
        return example

    def complete(self, example: Example, row: Row) -> Example:
        """Adds what every objective's examples get alike: an id, a conversation so far, the row's words."""
        prompt = [example.prompt, "OCR:", *map(Spare, words_of(row))] if self.with_ocr else example.prompt
        if "question" in self.needs and row.get("earlier_turns"):
            prompt = [*self._earlier_turns(row), prompt]
        return replace(example, prompt=prompt, id=example.id or row.id)

    def _earlier_turns(self, row: Row) -> list[Spare]:
        """In a prompt that is too long, the oldest go first."""
        try:
            turns = [(str(question), str(answer)) for question, answer in row.structure("earlier_turns")]
        except (TypeError, ValueError):
            raise BadRow("its earlier_turns are not a list of [question, answer]") from None
        return [
            Spare([self.ask(row, question=question), answer], worth=number - len(turns))
            for number, (question, answer) in enumerate(turns)
        ]

    def _details(self, row: Row) -> dict[str, Any]:
        details = {name: row[name] for name in row if name not in CONTENT}
        details |= {name: self.language(row) if name == "lang" else row[name] for name in self.split_by}
        return {name: value for name, value in details.items() if _is_plain(value)}

    @property
    def _prompt_columns(self) -> list[str]:
        return [name for name in prompts.fields(self.prompt) if name not in ("lang", *self.prompt_fields)]

    def _missing(self, *, labelled: bool) -> list[str]:
        return [name for name in self.required_columns(labelled=labelled) if not self.rows.has(name)]

    def _has_split(self, name: str) -> bool:
        return isinstance(self.source, Mapping) and name in self.source

    def setup(self, stage: str) -> None:
        """Alone, a task is a mixture of one. While it trains, it is validated on its `eval` split, if any."""
        tasks = {type(self).__name__.lower(): self}
        validates = stage != "fit" or self.holdout or (self.split is None and self._has_split("eval"))
        self.alone = Mixture(
            train=tasks if stage == "fit" else {},
            eval=tasks if validates else {},
            global_batch_size=self.batch_size,
            eval_batch_size=self.batch_size,
        )
        self.alone.trainer = self.trainer
        self.alone.setup(stage)

    def train_dataloader(self) -> Loader:
        return self.alone.train_dataloader()

    def val_dataloader(self) -> list[SizedLoader]:
        return self.alone.val_dataloader()


def _opened(source: Any) -> Source:
    return with_marked_splits(open_source(source))


def _is_plain(value: object) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return value is not None
