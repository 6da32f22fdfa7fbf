"""Words and their boxes, from PP-OCR or Tesseract."""

import csv
import io
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from palix.data.images import open_image
from palix.data.pictures import one_image
from palix.data.rows import Row
from palix.data.words import reading_order
from palix.errors import BadRow, PalixError
from palix.labelling.base import Fields, RegionLabeller, from_extra
from palix.records import Box

TESSERACT_SECONDS = 300
MAX_ASPECT = 100
"""PP-OCR scales an image until its shorter side is 736 pixels, which for a sliver takes gigabytes."""


@dataclass(kw_only=True)
class WordLabeller(RegionLabeller):
    kind = "ocr"
    column = "words"

    def load(self, stack: ExitStack) -> str:
        engine, _, variant = self.model.partition(":")
        if engine not in ENGINES:
            raise PalixError(
                f"--model: there is no OCR engine {engine!r}. Give rapidocr, rapidocr:CONFIG.yaml, "
                "tesseract, or tesseract with its languages, as in tesseract:eng+deu."
            )
        self.engine = ENGINES[engine](variant)
        return self.engine.name

    def read(self, rows: Sequence[Row]) -> list[Box]:
        """The engines take one image at a time, and an image that they fail on is a bad row."""
        return list(self.engine(open_image(one_image(rows[0], "OCR"))))

    def label(self, batch: Sequence[list[Box]]) -> list[list[Fields]]:
        return [self.fields(reading_order(words)) for words in batch]


class RapidOcr:
    """PaddleOCR's models on ONNX Runtime. They read text in photos as well as in scans."""

    def __init__(self, config: str) -> None:
        from_extra("onnxruntime", "ocr")
        rapidocr = from_extra("rapidocr", "ocr")
        if config and not Path(config).is_file():  # RapidOCR would quietly use its own.
            raise PalixError(f"--model: {config} does not exist. Give the path of a RapidOCR config file.")
        options: dict[str, Any] = {"Global.log_level": "critical", "Global.text_score": 0.0}
        if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
            options["EngineConfig.onnxruntime.intra_op_num_threads"] = int(threads)
        self.engine = rapidocr.RapidOCR(config or None, options)
        reader = self.engine.cfg.Rec
        model = reader.model_path or f"{reader.ocr_version.value} {reader.model_type.value}"
        self.name = f"rapidocr {version('rapidocr')} ({Path(model).name})"

    def __call__(self, image: Image.Image) -> Iterator[Box]:
        if max(image.size) > MAX_ASPECT * min(image.size):
            raise BadRow(f"its image is over {MAX_ASPECT} times as long as it is wide. Cut it into parts")
        found = self.engine(image, return_word_box=True)
        if getattr(found, "txts", None):
            for line, score, corners, pieces in zip(
                found.txts, found.scores, found.boxes, found.word_results, strict=False
            ):
                yield from words_in(line, pieces) or [around(line.strip(), [corners], score)]


def words_in(line: str, pieces: Sequence[tuple[str, float, Any]]) -> list[Box]:
    """RapidOCR cuts a line that holds any Chinese into single letters, so words are put together again."""
    letters = [
        (letter, score, corners) for text, score, corners in pieces for letter in "".join(text.split())
    ]
    if [letter for letter, *_ in letters] != list("".join(line.split())):
        return []
    words = []
    for word in line.split():
        own, letters = letters[: len(word)], letters[len(word) :]
        _, scores, corners = zip(*own, strict=True)
        words.append(around(word, corners, np.mean(scores)))
    return words


def around(text: str, quadrilaterals: Sequence[Any], score: Any) -> Box:
    points = np.array(quadrilaterals, float).reshape(-1, 2)
    (x0, y0), (x1, y1) = points.min(0).tolist(), points.max(0).tolist()
    return Box(text, (x0, y0, x1, y1), float(score))


class Tesseract:
    """For clean scans, in any language that it has data for."""

    def __init__(self, languages: str) -> None:
        if not shutil.which("tesseract"):
            raise PalixError("tesseract is not on the PATH. Install it, as with: apt install tesseract-ocr")
        self.languages = languages or "eng"
        installed = self._run("--list-langs").splitlines()[1:]
        if missing := [name for name in self.languages.split("+") if name not in installed]:
            raise PalixError(f"--model: tesseract lacks {missing[0]!r}. It has: {', '.join(installed)}.")
        self.name = f"{self._run('--version').splitlines()[0]} ({self.languages})"

    def __call__(self, image: Image.Image) -> Iterator[Box]:
        image.save(pixels := io.BytesIO(), "PPM")
        try:
            table = self._run("stdin", "stdout", "-l", self.languages, "tsv", image=pixels.getvalue())
        except subprocess.SubprocessError as error:
            raise BadRow(f"tesseract failed on its image: {error}") from None
        for word in csv.DictReader(io.StringIO(table), delimiter="\t", quoting=csv.QUOTE_NONE):
            if text := (word["text"] or "").strip():
                x, y, width, height = (float(word[key]) for key in ("left", "top", "width", "height"))
                yield Box(text, (x, y, x + width, y + height), float(word["conf"]) / 100)

    @staticmethod
    def _run(*arguments: str, image: bytes = b"") -> str:
        command = ["tesseract", *arguments]
        done = subprocess.run(
            command, input=image, capture_output=True, check=True, timeout=TESSERACT_SECONDS
        )
        return done.stdout.decode()


ENGINES: dict[str, type[RapidOcr | Tesseract]] = {"rapidocr": RapidOcr, "tesseract": Tesseract}
