"""Caption an image in the language that the prompt names."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace

from palix.data.rows import Row
from palix.datamodules.captioning import Captioning
from palix.errors import BadRow
from palix.records import Example

LANGUAGE_COLUMN = r"caption_(?!id$)[a-z]{2}(-\w+)?"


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
        translations = row.structure("translations") or {}
        if not isinstance(translations, dict):
            raise BadRow("its translations do not map languages to captions")
        columns = {
            name.removeprefix("caption_"): row[name] for name in row if re.fullmatch(LANGUAGE_COLUMN, name)
        }
        found = {
            lang: row.changed(caption=value).texts("caption", required=False)
            for lang, value in {self.language(row): row.get("caption"), **columns, **translations}.items()
            if lang in self.languages or not self.languages
        }
        if not any(found.values()):
            raise BadRow("it has no caption in a wanted language")
        return {lang: captions for lang, captions in found.items() if captions}
