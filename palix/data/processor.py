"""Turns an example into what the model reads: token ids within the length limits, and pixels or features."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from palix.data.feature_cache import FeatureCache
from palix.data.pictures import pixels
from palix.errors import BadRow, PalixError
from palix.records import END, IMAGE, Example, Given, Picture, Spare, Text, Token
from palix.tokenizer import Tokenizer

SEPARATOR = Token("separator")
MAX_WHOLE_PROMPT = 16_384
"""The tokens that cannot be dropped from a prompt may pass `max_prompt_tokens`, but not this."""


class Frame(NamedTuple):
    content: np.ndarray | Tensor
    """Pixels, or the features that the cache had for them."""
    key: str | None = None


class Target(NamedTuple):
    ids: list[int]
    taught: list[bool]


@dataclass
class Encoded:
    id: str
    resolution: int
    tokens: list[int] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    query_start: int = 0
    """Where the shots end in `tokens`."""
    shots: int = 0
    notes: list[str] = field(default_factory=list)
    task: str = ""

    @property
    def size(self) -> int:
        return len(self.tokens) + sum(len(target.ids) for target in self.targets)


@dataclass(frozen=True, kw_only=True)
class Processor:
    """Each shot, then the example itself, is laid out as its images followed by its text."""

    tokenizer: Tokenizer
    resolution: int
    stride: int
    """Pixels on a side of one image token."""
    feature_bytes: int = 0
    """Of one image token, in the cache."""
    max_prompt_tokens: int = 1024
    max_target_tokens: int = 512
    cache: FeatureCache | None = None
    read: Callable[[Picture, int], list[np.ndarray]] = field(default=pixels, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.resolution % self.stride or self.resolution < self.stride:
            below = self.resolution // self.stride * self.stride
            nearest = " or ".join(str(size) for size in (below, below + self.stride) if size > 0)
            raise PalixError(
                f"A resolution of {self.resolution} is not a multiple of {self.stride}, this model's "
                f"patch size times its pooling. Use {nearest}."
            )

    @property
    def tokens_per_image(self) -> int:
        return (self.resolution // self.stride) ** 2

    def suited_to(self, *, images: int, max_resolution: int | None) -> Self:
        """For one task. A set too large for the cache would be gone from it before it came round again."""
        most = max(self.stride, (max_resolution or self.resolution) // self.stride * self.stride)
        suited = replace(self, resolution=min(self.resolution, most))
        if self.cache and images * suited.tokens_per_image * self.feature_bytes > self.cache.budget:
            return replace(suited, cache=None)
        return suited

    def encode(self, example: Example) -> Encoded:
        encoded = Encoded(example.id, self.resolution, notes=list(example.notes))
        prompt = self._prompt(example.prompt, encoded.notes)
        room = self.max_prompt_tokens - len(prompt)

        # The last shots are the nearest to the example, so the first are the ones to go.
        shots: list[tuple[Example, list[int]]] = []
        earlier_answers: list[Text] = []
        for count, shot in enumerate(reversed(example.shots)):
            in_decoder = count < example.decoder_shots
            answer = () if in_decoder else shot.targets[0]
            text = self.tokenizer.encode([shot.prompt, answer, SEPARATOR])
            if (room := room - len(text)) < 0:
                encoded.notes += ["shot cut"] * (len(example.shots) - count)
                break
            shots.insert(0, (shot, text))
            if in_decoder:
                earlier_answers[:0] = [shot.targets[0], SEPARATOR]

        for shot, text in shots:
            self._append(encoded, shot.images, text)
        encoded.query_start, encoded.shots = len(encoded.tokens), len(shots)
        self._append(encoded, example.images, [*prompt, END])
        encoded.targets = [
            self._target([earlier_answers, target], encoded.notes) for target in example.targets
        ]
        return encoded

    def _append(self, encoded: Encoded, pictures: Sequence[Picture], text: list[int]) -> None:
        frames = [frame for picture in pictures for frame in self._frames(picture)]
        encoded.frames += frames
        encoded.tokens += [IMAGE] * (len(frames) * self.tokens_per_image) + text

    def _frames(self, picture: Picture) -> list[Frame]:
        keys = self.cache.keys(picture, self.resolution) if self.cache else None
        if self.cache and keys and (features := self.cache.load(keys)):
            return [Frame(entry) for entry in features]
        arrays = self.read(picture, self.resolution)
        return [Frame(array, keys[index] if keys else None) for index, array in enumerate(arrays)]

    def _prompt(self, text: Text, notes: list[str]) -> list[int]:
        (ids, _), dropped = self._fit(text, self.max_prompt_tokens)
        if len(ids) > max(MAX_WHOLE_PROMPT, self.max_prompt_tokens):
            raise BadRow(f"its prompt has {len(ids):,} tokens. Raise data.max_prompt_tokens if that is meant")
        notes += ["prompt cut"] if dropped else []
        return ids

    def _target(self, text: Text, notes: list[str]) -> Target:
        limit = self.max_target_tokens
        (ids, taught), dropped = self._fit(text, limit)
        if dropped or len(ids) >= limit:
            # The text does not really end here, so the model is not taught that it does.
            notes += ["target cut"] if dropped or len(ids) > limit else []
            return Target(ids[:limit], taught[:limit]) if ids else Target([END], [False])
        return Target([*ids, END], [*taught, True])

    def _fit(self, text: Text, limit: int) -> tuple[Target, int]:
        """The text without as many of its spare parts as must go, and how many went."""
        parts = [(part, list(self._tokens(part))) for part in _top_parts(text)]
        excess = sum(len(tokens) for _, tokens in parts) - limit
        spares = [(part.worth, -index) for index, (part, _) in enumerate(parts) if isinstance(part, Spare)]
        dropped = set()
        for _, index in sorted(spares) if excess > 0 else ():
            dropped.add(-index)
            if (excess := excess - len(parts[-index][1])) <= 0:
                break
        kept = [token for index, (_, tokens) in enumerate(parts) if index not in dropped for token in tokens]
        return Target([id for id, _ in kept], [taught for _, taught in kept]), len(dropped)

    def _tokens(self, text: Text) -> Iterator[tuple[int, bool]]:
        if isinstance(text, str | Token | Given):
            yield from ((id, not isinstance(text, Given)) for id in self.tokenizer.encode(text))
        else:
            for part in [text.text] if isinstance(text, Spare) else text:
                yield from self._tokens(part)


def _top_parts(text: Text) -> Iterator[Text]:
    if isinstance(text, str | Token | Spare | Given):
        yield text
    else:
        for part in text:
            yield from _top_parts(part)
