"""Fill in a hidden part of an image, as the tokens of an image tokenizer."""

import random
from collections.abc import Sequence
from typing import Any

from palix.data.image_tokens import PatchCodebook
from palix.data.pictures import decode
from palix.data.rows import Row
from palix.data.task import Task
from palix.errors import PalixError
from palix.records import Decoding, Example, Token
from palix.tokenizer import Decoded, Tokenizer


class MaskedImage(Task):
    """A random rectangle of grid cells is greyed out. The target is their tokens, row by row."""

    prompt: str = "Fill in the masked image"
    image_tokenizer: Any = None
    """Has a number of `codes`, and turns an image into a grid of them. Unset, a `PatchCodebook`."""
    mask: float = 0.25
    """The share of the cells to hide."""
    metrics: Sequence[str] = ("wer",)
    decoding: Decoding = Decoding(max_tokens=256)

    def prepare(self, tokenizer: Tokenizer, *, training: bool) -> None:
        super().prepare(tokenizer, training=training)
        self.image_tokenizer = coder = self.image_tokenizer or PatchCodebook()
        if coder.codes > tokenizer.image_codes:
            raise PalixError(
                f"The image tokenizer has {coder.codes} codes. Set model.image_codes to at least that."
            )
        if isinstance(coder, PatchCodebook) and coder.centres is None:
            if coder.source is not None:
                coder.fit(self.open(coder.source))
            elif rows := self.rows if training else self.training_rows:
                coder.fit(rows)
            else:
                raise PalixError(
                    "Set image_tokenizer.source to the training images, so that codes mean the same."
                )

    def example(self, row: Row, rng: random.Random) -> Example:
        image = decode(self.pictures(row)[0])[0].copy()
        codes = self.image_tokenizer(image)
        rows, columns = codes.shape
        height = min(rows, max(1, round(rows * self.mask**0.5 * 2 ** rng.uniform(-0.5, 0.5))))
        width = min(columns, max(1, round(self.mask * codes.size / height)))
        top, left = rng.randint(0, rows - height), rng.randint(0, columns - width)

        x, y = image.width / columns, image.height / rows
        hole = (round(left * x), round(top * y), round((left + width) * x), round((top + height) * y))
        image.paste("grey", hole)
        hidden = [Token("code", int(code)) for code in codes[top : top + height, left : left + width].flat]
        references = [" ".join(map(self.tokenizer.render, hidden))]
        return Example(images=[image], prompt=self.ask(row), targets=[hidden], references=references)

    def parse(self, text: Decoded) -> str:
        """A word per token, so that the word error rate counts wrong cells."""
        return " ".join(self.tokenizer.render(span.value) for span in text.spans)
