"""Caption an image in the language that the prompt names."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace

from palix.data.languages import LANGUAGE_COLUMN, translations_of
from palix.data.rows import Row
from palix.datamodules.captioning import Captioning
from palix.errors import BadRow
from palix.records import Example


class MultilingualCaptioning(Captioning):
    """Each of a row's languages is equally likely.

    They come from `caption` (in the row's `lang`), from columns such as `caption_de`, and from
    `translations`, which maps a language to its captions.
    """

    gather = f"caption|{LANGUAGE_COLUMN}"

    languages: Sequence[str] = ()
    """Use only these."""

    def required_columns(self, *, labelled: bool) -> list[str]:
        translated = any(re.fullmatch(f"translations|{LANGUAGE_COLUMN}", name) for name in self.rows.names)
        return super().required_columns(labelled=labelled and not translated)

    def example(self, row: Row, rng: random.Random) -> Example:
        lang, captions = rng.choice(list(self.captions(row).items()))
        return self.describe(row.changed(lang=lang), captions, rng)

    def queries(self, row: Row, rng: random.Random) -> list[Example]:
        queries = []
        for lang, captions in self.captions(row).items():
            example = self.describe(row.changed(lang=lang), captions, rng)
            queries.append(replace(example, id=f"{row.id}/{lang}", details={"lang": lang}))
        return queries

    def captions(self, row: Row) -> dict[str, list[str]]:
        found = {self.language(row): row.texts("caption", required=False), **translations_of(row)}
        wanted = {
            lang: captions
            for lang, captions in found.items()
            if captions and lang in (self.languages or found)
        }
        if not wanted:
            raise BadRow("it has no caption in a wanted language")
        return wanted
