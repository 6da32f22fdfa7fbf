"""Captions or questions in other languages, as the paper spreads its English data over 35."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from palix.console import say
from palix.data.languages import translations_of
from palix.data.rows import Row
from palix.errors import BadRow, PalixError
from palix.labelling.base import Fields, Labeller
from palix.labelling.captions import CLIP, check_media, texts_in
from palix.labelling.inputs import Inputs, open_rows
from palix.labelling.models import Writer, device_named


class Original(NamedTuple):
    lang: str
    texts: list[str]
    answers: list[list[str]]
    """Of each text, if the texts are questions."""
    translations: Sequence[tuple[str, list[str]]] = ()
    """Languages that the captions have already."""


@dataclass(kw_only=True)
class TranslationLabeller(Labeller):
    kind = "translate"

    to: list[str]
    lang: str
    text: str
    codes: dict[str, str]
    beams: int
    device: str | None

    def inputs(self, source: str, columns: Mapping[str, str], split: str | None, limit: int | None) -> Inputs:
        needs = ["question", "answer"] if self.text == "question" else ["caption"]
        return Inputs(open_rows(source, columns, split), "image", needs, ["lang", *CLIP], limit=limit)

    def load(self, stack: ExitStack) -> str:
        self.translator = Translator(Writer(self.model, device_named(self.device)), self.codes)
        if problem := self._problem(self.lang):
            raise PalixError(f"{problem}. Check --lang and --to, give its own --codes, or change --model.")
        return self.model

    def read(self, rows: Sequence[Row]) -> Original:
        check_media(rows[0])
        lang = (rows[0].texts("lang", required=False) or [self.lang])[0]
        if problem := self._problem(lang):
            raise BadRow(problem)
        if self.text == "question":
            original = Original(
                lang, [row.text("question") for row in rows], [r.texts("answer") for r in rows]
            )
        else:
            earlier = [pair for row in rows for pair in translations_of(row).items()]
            original = Original(lang, texts_in(rows, "caption"), [], earlier)
        self.translator.writer.check_length(original.texts)
        return original

    def label(self, batch: Sequence[Original]) -> list[list[Fields]]:
        translated: dict[tuple[str, str, str], str] = {}
        for source in dict.fromkeys(original.lang for original in batch):
            texts = [text for original in batch if original.lang == source for text in original.texts]
            for target in self._targets(source):
                for text, new in zip(texts, self.translator(texts, source, target, self.beams), strict=True):
                    translated[source, target, text] = new
                    if not new:
                        say(f"Left out {text[:60]!r} in {target}: the model could not write it.", "yellow")
        return [
            self._rows(each, {to: [translated[each.lang, to, t] for t in each.texts] for to in targets})
            for each in batch
            for targets in [self._targets(each.lang)]
        ]

    def _rows(self, original: Original, translations: dict[str, list[str]]) -> list[Fields]:
        if self.text == "caption":
            written: dict[str, list[str]] = {}
            for lang, texts in (*original.translations, *translations.items()):
                known = written.get(lang, [])
                written[lang] = known + [text for text in texts if text and text not in known]
            return [{"caption": original.texts, "lang": original.lang, "translations": written}]
        return [  # As in the paper, the answers stay as they are.
            {"question": question, "answer": answer, "lang": lang}
            for lang, questions in {original.lang: original.texts, **translations}.items()
            for question, answer in zip(questions, original.answers, strict=True)
            if question
        ]

    def _targets(self, source: str) -> list[str]:
        return [target for target in self.to if target != source]

    def _problem(self, source: str) -> str | None:
        for target in self._targets(source):
            if self.translator.request(source, target) is None:
                return f"{self.model} does not translate from {source} to {target}"
        return None


class Request(NamedTuple):
    prefix: str = ""
    first_token: int | None = None


class Translator:
    """Each family of models has its own way to be told the languages."""

    def __init__(self, writer: Writer, codes: Mapping[str, str]) -> None:
        self.writer, self.tokenizer, self.codes = writer, writer.tokenizer, codes

    def __call__(self, texts: Sequence[str], source: str, target: str, beams: int) -> list[str]:
        prefix, first_token = self.request(source, target) or Request()
        decoding: dict[str, Any] = {"num_beams": beams}
        if first_token is not None:
            self.tokenizer.src_lang = self.codes.get(source, source)
            decoding["forced_bos_token_id"] = first_token
        return self.writer.write([prefix + text for text in texts], **decoding)

    def request(self, source: str, target: str) -> Request | None:
        """None if the model cannot do it. Asked anyway, it would write some other language."""
        source, target = (self.codes.get(lang, lang) for lang in (source, target))
        if hasattr(self.tokenizer, "src_lang"):  # M2M100, NLLB and mBART start with the language's token.
            known = source in self._language_tokens and target in self._language_tokens
            return Request(first_token=self._language_tokens[target]) if known else None
        if hasattr(self.tokenizer, "source_lang"):  # OPUS-MT has a model for each pair, or group.
            if self.tokenizer.source_lang not in (source, None):
                return None
            if f">>{target}<<" in self._vocabulary:
                return Request(f">>{target}<< ")
            return Request() if self.tokenizer.target_lang == target else None
        if f"<2{target}>" in self._vocabulary:  # MADLAD-400
            return Request(f"<2{target}> ")
        tasks = getattr(self.writer.model.config, "task_specific_params", None) or {}  # T5
        task = tasks.get(f"translation_{source}_to_{target}")
        return Request(task["prefix"]) if task else None

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        return self.tokenizer.get_vocab()

    @cached_property
    def _language_tokens(self) -> dict[str, int]:
        special = dict(zip(self.tokenizer.all_special_tokens, self.tokenizer.all_special_ids, strict=True))
        return getattr(self.tokenizer, "lang_code_to_id", None) or special
