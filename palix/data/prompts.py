"""Prompt templates. Only `{name}` is special in them, and nothing is special in the values put there."""

import re
from collections.abc import Callable

from palix.records import Text

FIELD = re.compile(r"\{(\w+)\}")

CAPTION = "Generate caption in {lang}"
ANSWER = "Answer in {lang}: {question}"
DETECT = "detect {labels}"


def fields(template: str) -> list[str]:
    return FIELD.findall(template)


def fill(template: str, value: Callable[[str], str]) -> str:
    return FIELD.sub(lambda match: value(match[1]), template)


def join(parts: list[Text], between: str) -> list[Text]:
    return [item for part in parts for item in (between, part)][1:]
