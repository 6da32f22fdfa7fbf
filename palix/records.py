"""The plain values that pass between data, model and metrics."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from PIL import Image

if TYPE_CHECKING:
    from torch import Tensor

PAD, END = 0, 1
"""Token ids that every T5 shares. PAD also starts the decoder."""

IMAGE = -1
"""Holds an image token's place among a batch's token ids."""

LOCATION_BINS = 1000

Corners = tuple[float, float, float, float]
"""x0, y0, x1, y1 in the pixels of the upright image."""


@dataclass(frozen=True)
class Box:
    """A labelled region: an object, or a word or line of text."""

    label: str
    box: Corners
    score: float = 1.0
    crowd: bool = False
    area: float | None = None
    """The area of the object's mask, where known. COCO's size ranges go by it."""

    def __str__(self) -> str:
        return f"{self.label} {[round(corner) for corner in self.box]}"


@dataclass(frozen=True)
class Clip:
    """Evenly spaced frames of a video file, between two times in seconds."""

    path: Path | bytes
    """Or the file itself, if it comes from a URL, a shard or a table."""
    frames: int
    start: float | None = None
    end: float | None = None
    reader: Literal["pyav", "decord"] = "pyav"


Picture = Path | bytes | Image.Image | Clip
"""Files are read only when their pixels are needed, which a cached feature spares."""


@dataclass(frozen=True)
class Token:
    """One token, named by its meaning. Control tokens can be made this way only, never from a string."""

    kind: Literal["piece", "sentinel", "separator", "noise", "code", "location"]
    index: int = 0


@dataclass(frozen=True)
class Spare:
    """Text that is dropped whole when its prompt or target is over the length limit."""

    text: Text
    worth: int = 0
    """The least worth goes first, and among equals the last."""


@dataclass(frozen=True)
class Given:
    """Part of a target that the decoder reads but is not taught to write."""

    text: Text


Text = str | Token | Spare | Given | Sequence["Text"]
"""Strings in a sequence are separate words: a space stands between them."""


@dataclass(frozen=True, kw_only=True)
class Example:
    """Images and a prompt in, text out. All targets share one pass through the encoder."""

    prompt: Text
    targets: Sequence[Text] = ()
    images: Sequence[Picture] = ()
    id: str = ""
    references: Sequence[str] = ()
    """What evaluation accepts. Left empty, the targets serve."""
    reference_boxes: Sequence[Box] | None = None
    choices: Sequence[str] = ()
    """Texts to rank by likelihood, for evaluation that does not generate."""
    shots: Sequence[Example] = ()
    """Solved examples shown before this one, each with its first target."""
    decoder_shots: int = 0
    """How many of the last shots leave their answer for the decoder to write."""
    details: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    """What was left out in making this example. A run counts each kind."""

    def __post_init__(self) -> None:
        for name in ("targets", "references", "choices"):
            if isinstance(getattr(self, name), str):
                raise TypeError(f"Example.{name} is a list of texts, not one string")
        if isinstance(self.images, Picture | str):
            raise TypeError("Example.images is a list of pictures, such as a task's `pictures(row)` gives")


@dataclass
class Images:
    """A batch's images in order. Each comes as pixels or, if it was cached, as the ViT's output."""

    pixels: Tensor
    """(uncached, 3, resolution, resolution), uint8."""
    features: Tensor | None = None
    """(cached, tokens, width)."""
    cached: Sequence[bool] = ()
    remember: Callable[[Tensor], None] | None = None
    """Takes the features of `pixels`, to cache them."""


@dataclass
class Batch:
    """Examples laid end to end, with no padding."""

    tokens: Tensor
    """(sum of lengths,) encoder ids, with IMAGE wherever an image token goes."""
    image_places: Tensor
    """Where `tokens` is IMAGE."""
    lengths: list[int]
    images: Images
    targets: Tensor
    """(sum of target lengths,) ids."""
    taught: Tensor
    """Beside `targets`: whether each token counts in the loss."""
    taught_places: Tensor
    """Where `taught` is true. Finding that out on a GPU would make the host wait for it."""
    target_lengths: list[list[int]]
    """For each example, the length of each of its targets."""
    emphasis: Tensor | None = None
    """Beside `tokens`: a bias on the decoder's attention logits, which re-weights shots."""
    ids: Sequence[str] = ()
    tasks: Sequence[str] = ()

    def map(self, move: Callable[[Tensor], Tensor]) -> Batch:
        """The same batch with every tensor moved, say to a device."""
        from torch import Tensor  # Here, so that scoring a file does not wait for torch to load.

        def moved(record: Any) -> Any:
            tensors = {name: move(value) for name, value in vars(record).items() if isinstance(value, Tensor)}
            return replace(record, **tensors)

        return replace(moved(self), images=moved(self.images))


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How to generate: greedy by default, by beam search with `beams`, or sampled with `temperature`."""

    max_tokens: int = 64
    beams: int = 1
    length_penalty: float = 1.0
    temperature: float = 0.0
    top_p: float = 1.0
    boxes: bool = False
    """Whether boxes are expected. The location bins then compete with other tokens as one."""

    def __post_init__(self) -> None:
        if self.max_tokens < 1 or self.beams < 1 or self.temperature < 0 or not 0 < self.top_p <= 1:
            raise ValueError("max_tokens and beams are 1 or more, temperature 0 or more, and top_p in (0, 1]")
        if self.temperature and self.beams > 1:
            raise ValueError("choose either beams or a temperature")


@dataclass(frozen=True)
class Prediction:
    """What the model made of one example, beside the truth."""

    id: str
    prediction: str
    references: tuple[str, ...] = ()
    boxes: tuple[Box, ...] | None = None
    reference_boxes: tuple[Box, ...] | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that a metric needs or a score is split by, such as a question's type."""
    error: str | None = None
    """Why the example could not be read. It then counts as wrong."""
