"""Times palix beside the same model on stock timm and transformers, in one run, and prints the ratios.

    python benchmarks/speed.py FLICKR8K_DIR [ROW ...]

Both sides get the `small` preset's weights, resolution and token counts, and bfloat16 where the hardware
has it. The stock side is eager, with SDPA attention, dynamic padding and fused AdamW.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms
from transformers import AutoTokenizer, T5ForConditionalGeneration

from palix import recipe
from palix.data.blend import Blend
from palix.data.collation import collate, divide
from palix.data.feature_cache import FeatureCache
from palix.data.sources import Flickr8k
from palix.hardware import has_bfloat16
from palix.records import Batch, Decoding, Example
from palix.training import Blueprint, Optimizer
from palix.training.optimizers import clip, total_norm

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PROMPT = "Generate caption in en"
NEW_TOKENS = 16
ROUNDS = 3

autocast = partial(torch.autocast, DEVICE.type, torch.bfloat16, enabled=has_bfloat16(DEVICE.type))
Work = Callable[[Sequence[Example]], object]


class Stock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        config = recipe.model("small")
        self.vit = timm.create_model(config.vision.name.removeprefix("timm/"), pretrained=True, num_classes=0)
        self.vit.requires_grad_(False).eval()
        self.t5 = T5ForConditionalGeneration.from_pretrained(config.backbone.name, dropout_rate=0.0)
        self.projector = nn.Linear(self.vit.num_features, self.t5.config.d_model)
        self.tokenizer = AutoTokenizer.from_pretrained(config.backbone.name)
        normalise = transforms.Normalize(self.vit.pretrained_cfg["mean"], self.vit.pretrained_cfg["std"])
        resize = transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC)
        self.transform = transforms.Compose([resize, transforms.ToTensor(), normalise])
        self.to(DEVICE)
        self.optimizer = torch.optim.AdamW([p for p in self.parameters() if p.requires_grad], 0.0, fused=True)

    def embed(self, paths: Sequence[Path]) -> Tensor:
        pixels = torch.stack([self.transform(Image.open(path).convert("RGB")) for path in paths]).to(DEVICE)
        with torch.no_grad():
            patches = self.vit.forward_features(pixels)[:, self.vit.num_prefix_tokens :]
        text = self.t5.shared(self.ids([PROMPT] * len(paths)))
        return torch.cat([self.projector(patches).to(text.dtype), text], dim=1)

    def ids(self, texts: Sequence[str], padding: int = 0) -> Tensor:
        encoded = self.tokenizer(list(texts), padding=True, return_tensors="pt")
        return encoded.input_ids.masked_fill(encoded.attention_mask == 0, padding).to(DEVICE)

    def learn(self, examples: Sequence[Example]) -> None:
        paths, targets = zip(*((e.images[0], target) for e in examples for target in e.targets), strict=True)
        self.optimizer.zero_grad()
        with autocast():
            loss = self.t5(
                inputs_embeds=self.embed(paths), labels=self.ids(targets, -100), use_cache=False
            ).loss
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        self.optimizer.step()

    @torch.no_grad()
    def write(self, examples: Sequence[Example], beams: int) -> None:
        with autocast():
            inputs = self.embed([example.images[0] for example in examples])
            self.t5.generate(
                inputs_embeds=inputs, num_beams=beams, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS
            )

    @torch.no_grad()
    def score(self, examples: Sequence[Example]) -> None:
        """The image is encoded once, and its labels go through the decoder in batches."""
        for example in examples:
            with autocast():
                states = self.t5.encoder(inputs_embeds=self.embed(example.images)).last_hidden_state
                for start in range(0, len(example.targets), 100):
                    labels = self.ids(example.targets[start : start + 100], -100)
                    shared = (states.expand(len(labels), -1, -1),)
                    logits = self.t5(encoder_outputs=shared, labels=labels, use_cache=False).logits
                    nn.functional.cross_entropy(logits.mT, labels, reduction="none").sum(1)


class Ours:
    def __init__(self) -> None:
        blueprint = Blueprint.from_config(recipe.model("small"))
        self.processor, self.net = blueprint.processor(), blueprint.build(DEVICE)
        self.net.vision.requires_grad_(False)
        self.optimizer = Optimizer(lr=0.0).create(self.net, {})
        self.cache = FeatureCache("speed", gigabytes=1, folder=Path(tempfile.mkdtemp()))

    def batches(self, examples: Sequence[Example], cache: FeatureCache | None = None) -> Iterator[Batch]:
        encoded = list(map(replace(self.processor, cache=cache).encode, examples))
        for group in divide(encoded, Blend.micro_batch_tokens):
            yield collate([encoded[index] for index in group], cache).map(lambda tensor: tensor.to(DEVICE))

    def remember(self, examples: Sequence[Example]) -> None:
        with autocast():
            for batch in self.batches(examples, self.cache):
                self.net.vision(batch.images)

    def learn(self, examples: Sequence[Example]) -> None:
        self.optimizer.zero_grad()
        for batch in self.batches(examples, self.cache):
            with autocast():
                total, _ = self.net(batch)
            total.backward()
        gradients = [weight.grad for weight in self.net.parameters() if weight.grad is not None]
        clip(gradients, total_norm(gradients), 1.0, by_value=False)
        self.optimizer.step()

    def write(self, examples: Sequence[Example], beams: int) -> None:
        # An untrained model ends at random, so neither side is let end before the limit.
        with autocast(), mock.patch("palix.model.generation.END", -1):
            for batch in self.batches([replace(example, targets=()) for example in examples]):
                self.net.generate(batch, Decoding(max_tokens=NEW_TOKENS, beams=beams))

    def score(self, examples: Sequence[Example]) -> None:
        with autocast():
            for batch in self.batches(examples):
                self.net.score(batch)


def seconds(work: Work, examples: Sequence[Example]) -> float:
    start = time.perf_counter()
    work(examples)
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(stock: Work, ours: Work, batches: Sequence[Sequence[Example]]) -> tuple[float, float]:
    """Median seconds per batch. The sides take turns, and the first batch warms up."""
    times = [(seconds(stock, batch), seconds(ours, batch)) for batch in batches]
    theirs, own = zip(*times[1:], strict=True)
    return statistics.median(theirs), statistics.median(own)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flickr8k", type=Path)
    parser.add_argument("rows", nargs="*")
    arguments = parser.parse_args()
    source, stock, ours = Flickr8k(arguments.flickr8k, split="train"), Stock(), Ours()
    labels = timm.data.ImageNetInfo().label_descriptions(detailed=False)
    labels = [names.partition(",")[0] for names in labels]

    def batches(size: int, targets: int | Sequence[str], rounds: int = ROUNDS) -> list[list[Example]]:
        rows = (source[index] for index in range((rounds + 1) * size))
        examples = [
            Example(
                images=[row["image"]],
                prompt=PROMPT,
                targets=row["caption"][:targets] if isinstance(targets, int) else targets,
            )
            for row in rows
        ]
        return [examples[start : start + size] for start in range(0, len(examples), size)]

    def writing(beams: int) -> tuple[Work, Work]:
        return partial(stock.write, beams=beams), partial(ours.write, beams=beams)

    rows = {
        "one": ("Training, 20 images with one caption each, cached", stock.learn, ours.learn, batches(20, 1)),
        "five": (
            "Training, 8 images with five captions each, cached",
            stock.learn,
            ours.learn,
            batches(8, 5),
        ),
        "greedy": ("Greedy captions from files, batch 32", *writing(1), batches(32, 0)),
        "latency": ("Greedy captions from files, batch 1", *writing(1), batches(1, 0, 10)),
        "beams": ("Beam search, 4 beams, batch 32", *writing(4), batches(32, 0)),
        "labels": ("Scoring 1,000 labels for an image", stock.score, ours.score, batches(1, labels, 2)),
    }
    print("| Work | Stock, s | palix, s | Ratio |\n|---|---|---|---|")
    for name in arguments.rows or rows:
        title, theirs, own, work = rows[name]
        for batch in work if own == ours.learn else ():
            ours.remember(batch)
        slow, fast = race(theirs, own, work)
        print(f"| {title} | {slow:.3f} | {fast:.3f} | {slow / fast:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
