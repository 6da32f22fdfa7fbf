"""Manifests written for other vision-language models: LLaVA's conversations and PaliGemma's prompts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from palix.data.files import file_named
from palix.data.sources.base import Row
from palix.data.sources.detection import in_pixels
from palix.data.sources.manifests import Manifest
from palix.data.sources.native import expecting
from palix.errors import PalixError
from palix.records import Box

_PLACEHOLDER = re.compile(r"\s*<(?:image|video)>\s*")
_SPEAKERS = {"human": "asks", "user": "asks", "gpt": "answers", "assistant": "answers", "system": None}
_OBJECT = re.compile(r"((?:<loc\d{4}>\s*){4})(?:<seg\d+>)*\s*([^<]+?)\s*(?:;\s*(?=<loc)|;?\s*$)")
_COMMAND = re.compile(r"(?:answer|caption) ([a-z]{2})(?:\s+|$)")
_PALIGEMMA_BINS = 1024


class Llava(Manifest):
    """A row per answer in each conversation: question, answer, earlier_turns, and the record's other keys.

    The file is a JSON list or JSON Lines. With `history=False`, each question stands alone. A conversation
    that neither has a picture nor marks a place for one is `text_only`.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        root: str | Path | None = None,
        encoding: str = "utf-8",
        history: bool = True,
    ) -> None:
        super().__init__(path, root=root, encoding=encoding)
        self.history = history

    def _read(self) -> Iterator[tuple[int, Row]]:
        for place, record in self._records():
            with expecting("a LLaVA conversation", f"{self}, {self._unit} {place}"):
                turns = _exchanges(said := record.pop("conversations"))
            if "images" in record:
                record.setdefault("image", record.pop("images"))
            if not (record.get("image") or record.get("video") or _PLACEHOLDER.search(str(said))):
                record["text_only"] = True
            for number, (question, answer) in enumerate(turns):
                row = record | {"question": question, "answer": answer}
                if "id" in record and len(turns) > 1:
                    row["id"] = f"{record['id']}-{number + 1}"
                yield place, row | ({"earlier_turns": turns[:number]} if number and self.history else {})


def _exchanges(turns: Sequence[Row]) -> list[tuple[str, str | None]]:
    """Each question with its answer. A test set's last question has none."""
    exchanges: list[tuple[str, str | None]] = []
    asked: list[str] = []
    for turn in turns:
        speaker, text = (turn["from"], turn["value"]) if "from" in turn else (turn["role"], turn["content"])
        if (speaker := str(speaker).strip().lower()) not in _SPEAKERS:
            raise ValueError(f"a turn is from {speaker!r}, and not from {' or '.join(_SPEAKERS)}")
        if isinstance(text, list | dict):
            raise ValueError("a turn's value is not text")
        if _SPEAKERS[speaker] == "asks":
            asked.append(_PLACEHOLDER.sub(" ", str(text)).strip())
        elif _SPEAKERS[speaker] == "answers":
            exchanges.append((" ".join(asked).strip(), text))
            asked = []
    if asked or not exchanges:  # An empty conversation is then a bad row, and is counted.
        exchanges.append((" ".join(asked).strip(), None))
    return exchanges


class PaliGemma(Manifest):
    """Rows of `image`, `prefix` and `suffix`, as Roboflow exports them, with the columns that tasks read.

    A prefix of `detect ...` gives `boxes`. Any other is the `question`, less an `answer en` at its start,
    and the suffix is the `answer` and the `caption`.
    """

    @cached_property
    def labels(self) -> Sequence[str]:  # type: ignore[override]
        if "boxes" not in self.columns:
            return ()
        prefixes = dict.fromkeys(prefix for prefix in self.column("prefix") if _detects(prefix))
        asked = [name.strip() for prefix in prefixes for name in prefix.removeprefix("detect").split(";")]
        found = [label for boxes in self._table[1]["boxes"].values() for label, _ in boxes or ()]
        return tuple(filter(None, dict.fromkeys([*asked, *found])))

    def __getitem__(self, index: int) -> Row:
        row = dict(super().__getitem__(index))
        if row.get("boxes") and isinstance(row["image"], str):
            shares = [Box(label, tuple(corners)) for label, corners in row["boxes"]]
            row["boxes"] = in_pixels(shares, file_named(row["image"].strip(), self.root))
        return row

    def _column(self, name: str) -> Sequence[Any]:
        return [row[name] for row in self] if name == "boxes" else super()._column(name)

    def _read(self) -> Iterator[tuple[int, Row]]:
        for place, record in self._records():
            where = f"{self}, {self._unit} {place}"
            with expecting("a row of image, prefix and suffix", where):
                prefix, suffix = record["prefix"].strip(), record["suffix"]
                row = record | {"image": record["image"], "prefix": prefix}
                if _detects(prefix) and (not suffix.strip() or "<loc" in suffix):
                    yield place, row | {"boxes": _objects(suffix.strip(), where)}
                    continue
            if command := _COMMAND.match(prefix):
                row["lang"] = command[1]
            question = prefix[command.end() :] if command else prefix
            yield place, row | {"question": question or prefix, "answer": suffix, "caption": suffix}


def _detects(prefix: str) -> bool:
    return prefix.split()[:1] == ["detect"]


def _objects(suffix: str, where: str) -> list[tuple[str, list[float]]]:
    objects, position = [], 0
    while position < len(suffix):
        if not (found := _OBJECT.match(suffix, position)):
            raise PalixError(
                f"{where}: {suffix[position:]!r:.60} is not four <loc0000> tokens and a label. Correct it."
            )
        y0, x0, y1, x1 = (int(number) / _PALIGEMMA_BINS for number in re.findall(r"\d+", found[1]))
        objects.append((found[2], [x0, y0, x1, y1]))
        position = found.end()
    return objects
