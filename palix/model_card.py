"""An export's README.md. It is made from the model alone, never from its recipe, which names local files."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import yaml

from palix.data.prompts import fields
from palix.trained import Trained
from palix.training import Blueprint

CALLS = {
    "caption": 'model.caption("photo.jpg")',
    "answer": 'model.answer("photo.jpg", "What is this?")',
    "detect": 'model.detect("photo.jpg")',
    "read": 'model.read_text("photo.jpg")',
    "classify": 'model.classify("photo.jpg")',
}
ANY_PROMPT = 'model.generate("photo.jpg", "A prompt like those it was trained with")'
SETTINGS_SHOWN, LABELS_SHOWN = ("prompt", "lang", "max_resolution", "with_ocr"), 30

CARD = """\
---
{metadata}---

# A PaLI-X model

Images and a prompt go in, and text comes out. It was trained with palix, an open implementation of
[PaLI-X](https://arxiv.org/abs/2305.18565). It has none of the paper's weights, and the paper's scores are not
its own.

```python
import palix

model = palix.load(MODEL)  # This folder, or its Hub id
{calls}
```

## The model

| | |
|---|---|
{facts}

{sections}
## The backbone alone

`backbone/` loads with transformers' `AutoModelForSeq2SeqLM` and `AutoTokenizer`. It is this model's text
part, with any adapters merged in. It sees no images, and lacks the {added:,} tokens that palix adds for
boxes, bytes and the like.

## Data, licence and limits

The export does not record its training data, and sets no licence: whoever shares it should state both here.
The licences of any weights that it started from still apply. The model can write what is not in the image,
and it repeats the biases of its data.
"""


def model_card(model: Trained, parameters: int) -> str:
    blueprint = model.blueprint
    metadata: dict[str, Any] = {
        "library_name": "palix",
        "pipeline_tag": "image-text-to-text",
        "tags": ["pali-x"],
    }
    if blueprint.bases:
        metadata["base_model"] = list(blueprint.bases.values())
    # A prompt that is filled from a column of the data can be asked only whole.
    plain = {"lang", "question", "labels"}
    asked = [use for use, usage in blueprint.uses.items() if set(fields(usage.get("prompt", ""))) <= plain]
    return CARD.format(
        metadata=yaml.safe_dump(metadata, sort_keys=False),
        calls="\n".join([CALLS[use] for use in asked if use in CALLS] or [ANY_PROMPT]),
        facts="\n".join(f"| {name} | {fact} |" for name, fact in _facts(model, parameters).items()),
        sections="".join(f"{line}\n" for line in (*_prompts(blueprint), *_scores(model))),
        added=blueprint.architecture.added_tokens,
    )


def _facts(model: Trained, parameters: int) -> dict[str, str]:
    blueprint = model.blueprint
    vision, backbone = blueprint.architecture.vision, blueprint.architecture.backbone
    origin = {part: f", from {_code(name)}" for part, name in blueprint.bases.items()}
    layers = f"{backbone.encoder_layers} + {backbone.decoder_layers} layers of width {backbone.width}"
    return {
        "Parameters": f"{parameters:,}, in float32",
        "Vision encoder": f"{_code(vision.architecture)} of width {vision.width}{origin.get('vision', '')}",
        "Backbone": f"A T5 with {layers}{origin.get('backbone', '')}",
        "Images": f"Upright RGB, squashed to {vision.resolution} px square (bicubic), "
        f"{blueprint.processor().tokens_per_image} tokens each",
        "Steps in its last stage": f"{model.step:,}",
    }


def _prompts(blueprint: Blueprint) -> Iterator[str]:
    """In an indented block, where Markdown and HTML are only text."""
    if blueprint.uses:
        yield from ("## What it was trained to do", "")
    for use, usage in blueprint.uses.items():
        labels = usage.get("labels", [])
        shown = {"use": use} | {key: usage[key] for key in SETTINGS_SHOWN if usage.get(key)}
        more = [f"and {len(labels) - LABELS_SHOWN:,} more"] * (len(labels) > LABELS_SHOWN)
        shown |= {"labels": [*labels[:LABELS_SHOWN], *more]} if labels else {}
        lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in shown.items())
        yield from (textwrap.indent("\n".join(lines), "    "), "")


def _scores(model: Trained) -> Iterator[str]:
    if model.scores:
        yield from ("## Scores", "", "Of these weights, on the evaluation tasks of their own run.", "")
        yield from ("| Task and metric | Value |", "|---|---|")
        yield from (f"| {_code(name)} | {value:.2f} |" for name, value in model.scores.items())
        yield ""


def _code(name: str) -> str:
    return "`" + re.sub(r"[^\w./@-]", " ", name) + "`"
