"""A row's captions in languages other than its own."""

import re

from palix.data.rows import Row
from palix.errors import BadRow

LANGUAGE_COLUMN = r"caption_(?!id$)[a-z]{2}(-\w+)?"


def translations_of(row: Row) -> dict[str, list[str]]:
    """From columns such as `caption_de`, and from `translations`, which maps a language to its captions."""
    translations = row.structure("translations") or {}
    if not isinstance(translations, dict):
        raise BadRow("its translations do not map languages to captions")
    columns = {
        name.removeprefix("caption_"): row[name] for name in row if re.fullmatch(LANGUAGE_COLUMN, name)
    }
    return {
        lang: row.changed(caption=value).texts("caption", required=False)
        for lang, value in (columns | translations).items()
    }
