"""The backbone's own tokenizer, made lossless and deaf to control tokens."""

from __future__ import annotations

import json
import re
import string
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

from palix.errors import BadRow, PalixError
from palix.records import END, LOCATION_BINS, Given, Spare, Text, Token

SPACE = "▁"
UNKNOWN = 2
SENTINELS = 100
MAX_CHARACTERS = 1_000_000
SENTINEL_PIECE = re.compile(rf"{SPACE}?<extra_id_(\d+)>")
SPELLINGS = {
    "sentinel": "<extra_id_{}>",
    "separator": "<sep>",
    "noise": "<noise>",
    "code": "<img{}>",
    "location": "<loc{:04}>",
}


class Span(NamedTuple):
    """A run of decoded text, or one control token, and how likely the model found it."""

    value: str | Token
    log_prob: float


class Decoded(str):
    """Generated text. Its `spans` tell real control tokens from text that only looks like one."""

    spans: Sequence[Span] = ()


class Tokenizer:
    """Ids run: the backbone's rows, 256 bytes, separator, noise, image codes, location bins.

    Text is never normalised, and a character that the vocabulary lacks is spelled in bytes,
    so `decode(encode(text)) == text` for any text.
    """

    def __init__(self, pieces: Sequence[tuple[str, float]], *, rows: int, image_codes: int) -> None:
        self.pieces = [(text, score) for text, score in pieces]
        self.rows, self.image_codes = rows, image_codes
        if len(pieces) > rows:
            raise PalixError(
                f"The tokenizer has {len(pieces)} pieces, but the backbone only {rows} embeddings."
            )
        added = [
            Token("separator"),
            Token("noise"),
            *(Token("code", code) for code in range(image_codes)),
            *(Token("location", bin) for bin in range(LOCATION_BINS)),
        ]
        self._controls = dict(enumerate(added, start=rows + 256))
        for id, (piece, _) in enumerate(pieces):
            if match := SENTINEL_PIECE.fullmatch(piece):
                self._controls[id] = Token("sentinel", int(match[1]))
        self._control_ids = {token: id for id, token in self._controls.items()}
        self.size = rows + 256 + len(added)

        # Spaces never reach the model, so a piece that holds one can never match.
        matchable = [
            (f" {id}" if id <= UNKNOWN or id in self._controls else piece, score)
            for id, (piece, score) in enumerate(pieces)
        ]
        self._unigram = tokenizers.Tokenizer(tokenizers.models.Unigram(matchable, UNKNOWN, False))
        self._unigram.pre_tokenizer = tokenizers.pre_tokenizers.Split(SPACE, "merged_with_next")

    @classmethod
    def pretrained(cls, name: str, *, rows: int, image_codes: int) -> Tokenizer:
        from transformers import AutoTokenizer

        try:
            own = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise PalixError(
                f"model.backbone: cannot get the tokenizer of {name!r}. {str(error).splitlines()[0]}"
            ) from None
        model = json.loads(own.backend_tokenizer.to_str())["model"]
        pieces = model["vocab"]
        if model["type"] != "Unigram" or not any(SENTINEL_PIECE.fullmatch(piece) for piece, _ in pieces):
            raise PalixError(f"The tokenizer of {name} has no sentinel tokens, so it is not a T5 tokenizer.")
        return cls(pieces, rows=rows or len(pieces), image_codes=image_codes)

    @classmethod
    def builtin(cls, *, rows: int = 0, image_codes: int) -> Tokenizer:
        """ASCII and a few whole words, for a backbone that starts from random weights."""
        words = files("palix").joinpath("words.txt").read_text(encoding="utf-8").split()
        characters = string.ascii_letters + string.digits + string.punctuation
        texts = dict.fromkeys(
            ["<pad>", "</s>", "<unk>", SPACE, *characters, *(SPACE + word for word in words)]
        )
        pieces = [(text, -1.0) for text in [*texts, *(f"<extra_id_{n}>" for n in range(SENTINELS))]]
        return cls(pieces, rows=rows or len(pieces), image_codes=image_codes)

    def state(self) -> dict[str, Any]:
        """JSON values from which `Tokenizer(**state)` is the same tokenizer."""
        return {"pieces": self.pieces, "rows": self.rows, "image_codes": self.image_codes}

    def save_for_transformers(self, folder: Path) -> None:
        """The backbone's own pieces as a stock T5 tokenizer, which has no bytes and no added tokens."""
        from transformers import T5Tokenizer

        sentinels = sum(piece.startswith("<extra_id_") for piece, _ in self.pieces)
        T5Tokenizer(vocab=self.pieces, extra_ids=sentinels).save_pretrained(folder)

    def encode(self, text: Text) -> list[int]:
        match text:
            case str():
                return list(self._encode_string(text))
            case Token("piece", id):
                return [id]
            case Token() if text in self._control_ids:
                return [self._control_ids[text]]
            case Token():
                raise PalixError(f"The model has no {text}. For image codes, raise model.image_codes.")
            case Spare() | Given():
                return self.encode(text.text)
            case _:
                return [id for part in text for id in self.encode(part)]

    def decode(self, ids: Sequence[int], log_probs: Sequence[float] | None = None) -> Decoded:
        """The text of these ids, up to the end token, with control tokens spelled out."""
        end = ids.index(END) if END in ids else len(ids)
        scored = zip(ids[:end], log_probs or [0.0] * end, strict=False)
        spans: list[Span] = []
        written = ""
        for is_control, group in groupby(scored, lambda pair: pair[0] in self._controls):
            run = list(group)
            if is_control:
                spans += [Span(self._controls[id], log_prob) for id, log_prob in run]
                tokens = [self._controls[id] for id, _ in run]
                words = "".join(SPELLINGS[token.kind].format(token.index) for token in tokens)
            else:
                words = b"".join(self._bytes(id) for id, _ in run).decode(errors="replace").removeprefix(" ")
                spans.append(Span(words, sum(log_prob for _, log_prob in run)))
            written = f"{written} {words}" if written else words
        decoded = Decoded(written)
        decoded.spans = spans
        return decoded

    def render(self, text: Text) -> str:
        return str(self.decode(self.encode(text)))

    def _encode_string(self, text: str) -> Iterator[int]:
        if len(text) > MAX_CHARACTERS:
            raise BadRow(f"it has a text of {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
        if not text:
            return
        # The vocabulary's mark for a space can occur in text too. It goes as bytes, like an unknown.
        for index, stretch in enumerate(f" {text}".split(SPACE)):
            if index:
                yield from self._byte_ids(SPACE)
            try:
                encoding = self._unigram.encode(stretch.replace(" ", SPACE))
            except TypeError:
                raise BadRow(f"{text[:60]!a} is not valid Unicode text.") from None
            for id, (start, stop) in zip(encoding.ids, encoding.offsets, strict=True):
                yield from self._byte_ids(stretch[start:stop]) if id == UNKNOWN else [id]

    def _byte_ids(self, text: str) -> list[int]:
        return [self.rows + byte for byte in text.encode()]

    def _bytes(self, id: int) -> bytes:
        if id >= self.rows:
            return bytes([id - self.rows])
        return self.pieces[id][0].replace(SPACE, " ").encode() if UNKNOWN < id < len(self.pieces) else b""
