"""`palix.load` and `palix.trainable`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from palix import recipe
from palix.api.attention import watch
from palix.api.inputs import listed, row_of
from palix.api.results import Result, Results, boxes_or_text
from palix.data.shots import Shots
from palix.errors import PalixError
from palix.exporting import export
from palix.model.config import ModelConfig
from palix.predictor import Predictor, Values
from palix.records import Prediction
from palix.trained import Trained
from palix.training import Blueprint, PaLIXModule

SHOT_COLUMNS = {
    "caption": ("caption",),
    "answer": ("question", "answer"),
    "prompt": ("question", "answer"),
    "detect": ("boxes",),
    "read": ("ocr",),
    "classify": ("label",),
}
"""What follows the input in a shot."""
WITHOUT_TEXT = ("caption", "detect", "read", "classify")

Outcomes = Iterator[tuple[Prediction, Result]]


class Model:
    """Each method takes one input and gives one result, or takes a list or a folder and gives a list.

    An input is an image's or a video's path, a PIL image, an array, a tensor, bytes or a `palix.Video`.
    All methods take these options:

    shots       solved examples to show first, as tuples of an input and its answer; or a `Shots` with a pool
    lang        the language to answer in
    max_tokens, beams, length_penalty, temperature, top_p, seed
                in place of the decoding that the model was evaluated with
    strict      False gives an empty result with an `error` for a file that cannot be read, and raises nothing
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def caption(self, inputs: Any, **options: Any) -> Any:
        """A `Text`, which is a string. A shot is `(input, caption)`."""
        return self._ask("caption", inputs, **options)

    def answer(self, inputs: Any, question: str | Iterable[str], **options: Any) -> Any:
        """One question for all, one for each, or many about one. A shot is `(input, question, answer)`."""
        return self._ask("answer", inputs, texts=question, **options)

    def generate(self, inputs: Any, prompt: str | Iterable[str], **options: Any) -> Any:
        """As `answer`, with a whole prompt as it stands. An input of None leaves only text."""
        return self._ask("prompt", inputs, texts=prompt, **options)

    def detect(
        self,
        inputs: Any,
        labels: str | Iterable[str] | None = None,
        *,
        min_score: float = 0.0,
        **options: Any,
    ) -> Any:
        """`Boxes`, a list, of these labels or of all that it was trained on. A shot is `(input, boxes)`."""
        found = self._ask("detect", inputs, labels=_labels(labels), **options)
        for boxes in found if isinstance(found, Results) else [found]:
            boxes[:] = [box for box in boxes if box.score >= min_score]
        return found

    def read_text(self, inputs: Any, **options: Any) -> Any:
        """The words in the image. A shot is `(input, text)`."""
        return self._ask("read", inputs, **options)

    def classify(self, inputs: Any, labels: str | Iterable[str] | None = None, **options: Any) -> Any:
        """The class's name: of given labels the likeliest, with `scores`. A shot is `(input, label)`."""
        return self._ask("classify", inputs, labels=_labels(labels), **options)

    def attention(
        self,
        inputs: Any,
        question: str | Iterable[str] | None = None,
        *,
        prompt: str | Iterable[str] | None = None,
        use: str | None = None,
        layers: Sequence[int] | None = None,
        **options: Any,
    ) -> Any:
        """An `Attention`: the words that it writes, and for each its `weights` over the input's patches.

        It answers the `question` or the whole `prompt`. With neither, `use` is caption, detect, read or
        classify, by default as in `palix predict`. `layers` are the decoder's to average, by default all.
        """
        texts = question if prompt is None else prompt
        if sum(each is not None for each in (question, prompt, use)) > 1 or use not in (None, *WITHOUT_TEXT):
            raise PalixError(f"Give one of a question, a prompt and a use: {', '.join(WITHOUT_TEXT)}.")
        use = use or self.predictor.implied_use(prompt=prompt, answer=question)

        def run(use: str, rows: Sequence[Values], **options: Any) -> Outcomes:
            if any(row.get("image") is None and "video" not in row for row in rows):
                raise PalixError("Attention is over an image or a video, and an input is None.")
            return watch(self.predictor, *self.predictor.posed(use, rows, **options), layers)

        labels = _labels(options.pop("labels", None))
        return self._ask(use, inputs, run, texts=texts, labels=labels, **options)

    def export(self, folder: str | Path) -> Path:
        """Does what `palix export` does."""
        trained, state = self.predictor.trained, self.predictor.net.state_dict()
        blueprint = replace(trained.blueprint, weights=lambda name, _: state[name])
        return export(replace(trained, blueprint=blueprint), folder)

    def __repr__(self) -> str:
        predictor = self.predictor
        parameters = sum(parameter.numel() for parameter in predictor.net.parameters())
        uses = ", ".join(predictor.blueprint.uses) or "none recorded"
        return f"<palix.Model: {parameters:,} parameters on {predictor.device}; uses: {uses}>"

    def _predict(self, use: str, rows: Sequence[Values], **options: Any) -> Outcomes:
        return ((made, boxes_or_text(made)) for made in self.predictor.predict(use, rows, **options))

    def _ask(
        self,
        use: str,
        inputs: Any,
        run: Callable[..., Outcomes] | None = None,
        /,
        *,
        texts: str | Iterable[str] | None = None,
        shots: Sequence[Sequence[Any]] | Shots | None = None,
        strict: bool = True,
        **options: Any,
    ) -> Any:
        items, single = listed(inputs)
        rows = [row_of(item) for item in items]
        if use in ("answer", "prompt"):
            asked = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else None
            if asked is not None and single:
                items, rows, single = items * len(asked), rows * len(asked), False
            if asked is not None and len(asked) != len(rows):
                raise PalixError(
                    f"There are {len(rows)} inputs and {len(asked)} texts. Give one, or one each."
                )
            rows = [row | {"question": asked[n] if asked else texts} for n, row in enumerate(rows)]
        solved = shots if isinstance(shots, Shots) else _shot_rows(use, shots)

        results: Results = Results()
        outcomes = (run or self._predict)(use, rows, shots=solved, **options) if rows else ()
        for number, (item, row, (made, result)) in enumerate(zip(items, rows, outcomes, strict=True)):
            if made.error and strict:
                place = "" if single else f"inputs[{number}]: "
                remedy = "" if single else " To go on past such inputs, pass strict=False."
                raise PalixError(place + made.error.removeprefix("Skipped: ") + remedy)
            results.append(result.about(item, row, made.error))
        return results[0] if single else results


def load(model: str | Path | PaLIXModule, **options: Any) -> Model:
    """From a run's folder, a checkpoint, an export, a Hub id, or a copy of a module's present weights.

    device      a GPU if there is one
    precision   "bf16-mixed" where the hardware has it, else "32-true"
    batch_size  32
    """
    return Model(Predictor(model, **options))


def trainable(
    model: str | ModelConfig | None = None,
    *,
    init_from: str | Path | None = None,
    seed: int = 0,
    **options: Any,
) -> PaLIXModule:
    """A LightningModule of a preset such as "small", or of a trained model. Options are `PaLIXModule`'s."""
    if model is not None:
        config = model if isinstance(model, ModelConfig) else recipe.model(model)
        blueprint = Blueprint.from_config(config, seed=seed, init_from=init_from)
    elif init_from is not None:
        blueprint = replace(Trained.of(init_from).blueprint, seed=seed)
        blueprint.empty_model()  # Refuses a vision encoder alone, which needs a preset around it.
    else:
        raise PalixError('Name a preset, as in palix.trainable("small"), or a trained model as init_from.')
    return PaLIXModule(blueprint, seed=seed, **options)


def _labels(labels: str | Iterable[str] | None) -> list[str] | None:
    """A string is split at its commas, as on the command line."""
    if labels is None:
        return None
    names = [str(name).strip() for name in (labels.split(",") if isinstance(labels, str) else labels)]
    if not any(names):
        raise PalixError("The list of labels is empty. Leave it out to use those of the model's training.")
    return [name for name in names if name]


def _shot_rows(use: str, shots: Any) -> list[dict[str, Any]]:
    columns, shots = SHOT_COLUMNS[use], [] if shots is None else shots
    shots = list(shots) if isinstance(shots, Iterable) else [shots]
    if not all(isinstance(shot, tuple | list) and len(shot) == 1 + len(columns) for shot in shots):
        raise PalixError(f"Here, shots is a list of (input, {', '.join(columns)}) tuples.")
    return [row_of(item) | dict(zip(columns, answer, strict=True)) for item, *answer in shots]
