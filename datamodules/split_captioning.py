"""Given the first words of a caption, write the rest."""

import random
import re

from palix.data.rows import Row
from palix.data.task import Task
from palix.records import Example, Text, Token

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"
WORD = re.compile(rf"[{UNSPACED}][\u0e31\u0e34-\u0e3a\u0e47-\u0e4e]*|[^\s{UNSPACED}]+")
"""Thai, Japanese and Chinese have no spaces, so there each character, with its marks, counts as a word."""


class SplitCaptioning(Task):
    truth = ("caption",)
    gather = "caption"
    prompt_fields = ("position",)

    prompt: str = "Complete the caption in {lang} at {position}:"

    def example(self, row: Row, rng: random.Random) -> Example:
        caption = rng.choice(row.texts("caption") or [""])
        starts = [word.start() for word in WORD.finditer(caption)] or [0]
        position = rng.randrange(len(starts))
        given, rest = caption[: starts[position]].rstrip(), caption[starts[position] :]
        prompt: Text = [self.ask(row, position=position), given, Token("sentinel", 0)]
        return Example(images=self.pictures(row), prompt=prompt, targets=[rest])
