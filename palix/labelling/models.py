"""transformers' models, loaded by name. No code that comes with a model is run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from palix.errors import BadRow, PalixError
from palix.hardware import has_bfloat16

TEXTS_AT_ONCE = 64
MAX_TOKENS = 400
"""In a caption. With a prompt around it, it stays within the 512 that these models were trained on."""


@contextmanager
def loading(name: str, option: str = "--model") -> Iterator[None]:
    transformers.utils.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise PalixError(
            f"{name} cannot be loaded: {reason} Check the name, or give another or a folder in {option}."
        ) from None


def pretrained(auto_class: Any, name: str, device: torch.device, dtype: torch.dtype = torch.float32) -> Any:
    model, report = auto_class.from_pretrained(
        name, dtype=dtype, trust_remote_code=False, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):  # They would be left random, and so would the labels.
        raise ValueError(f"it has no weights for {missing[0]}.")
    return model.to(device)


def device_named(name: str | None) -> torch.device:
    try:
        return torch.zeros(1, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError):
        raise PalixError(f"--device: this machine has no {name}. Try cpu.") from None


class Writer:
    """A model that turns text into text."""

    def __init__(self, name: str, device: torch.device, option: str = "--model") -> None:
        dtype = torch.bfloat16 if has_bfloat16(device.type) else torch.float32
        with loading(name, option):
            self.model = pretrained(transformers.AutoModelForSeq2SeqLM, name, device, dtype)
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)

    def check_length(self, texts: Sequence[str]) -> None:
        """Refused, not cut: half a caption would get a label that looks whole."""
        for text in texts:
            if len(text) > 20 * MAX_TOKENS or len(self.tokenizer.tokenize(text)) > MAX_TOKENS:
                raise BadRow(f"its text {text[:40]!r} has over {MAX_TOKENS} tokens. Shorten it")

    def write(self, prompts: Sequence[str], **decoding: Any) -> list[str]:
        """A text for each prompt. It is empty if the model did not finish, or lacked a character."""
        written: dict[str, str] = {}
        by_length = sorted(dict.fromkeys(prompts), key=len)
        for start in range(0, len(by_length), TEXTS_AT_ONCE):
            alike = by_length[start : start + TEXTS_AT_ONCE]
            written.update(zip(alike, self._generate(alike, decoding), strict=True))
        return [written[prompt] for prompt in prompts]

    @torch.inference_mode()
    def _generate(self, prompts: list[str], decoding: dict[str, Any]) -> Iterator[str]:
        batch = self.tokenizer(prompts, padding=True, split_special_tokens=True, return_tensors="pt")
        longest = min(3 * batch["input_ids"].shape[1] + 16, 500)
        settings = {
            "max_new_tokens": longest,
            "num_beams": 1,
            "do_sample": False,
            "forced_eos_token_id": None,
        }
        # The first token is the decoder's start, which for some models is their end token.
        for _, *ids in self.model.generate(**batch.to(self.model.device), **settings | decoding).tolist():
            is_whole = self.tokenizer.eos_token_id in ids and self.tokenizer.unk_token_id not in ids
            yield self.tokenizer.decode(ids, skip_special_tokens=True).strip() if is_whole else ""
