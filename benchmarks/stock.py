"""The baseline: the same model on stock timm and transformers, written with care.

It has bfloat16 autocast, SDPA attention, dynamic padding and fused AdamW, and encodes an image once for all
of its labels. It avoids inference mode, in which autocast would round each weight again for every token.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchvision import transforms
from transformers import AutoModel, AutoTokenizer, T5ForConditionalGeneration

from palix import recipe
from palix.data.processor import Encoded
from palix.hardware import has_bfloat16
from palix.records import IMAGE, Example

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PROMPT = "Generate caption in en"
IGNORED = -100
LABELS_AT_ONCE = 100 if DEVICE.type == "cpu" else 1000

autocast = partial(torch.autocast, DEVICE.type, torch.bfloat16, enabled=has_bfloat16(DEVICE.type))


class Stock(nn.Module):
    def __init__(self, model: str = "small", *, vocabulary: int | None = None, pool: int = 1) -> None:
        super().__init__()
        config = recipe.model(model)
        self.is_timm, self.pool, self.scale = config.vision.name.startswith("timm/"), pool, 1.0
        if self.is_timm:
            name = config.vision.name.removeprefix("timm/")
            self.vit = timm.create_model(name, pretrained=True, num_classes=0, dynamic_img_size=True)
        else:
            self.vit = AutoModel.from_pretrained(config.vision.name, add_pooling_layer=False)
        self.vit.requires_grad_(False).eval()
        self.t5 = T5ForConditionalGeneration.from_pretrained(config.backbone.name, dropout_rate=0.0)
        if vocabulary:
            self.t5.config.tie_word_embeddings = False  # Resizing would otherwise overwrite the head.
            self.t5.resize_token_embeddings(vocabulary, mean_resizing=False)
        width = self.vit.num_features if self.is_timm else self.vit.config.hidden_size
        self.projector = nn.Linear(width, self.t5.config.d_model)
        self.tokenizer = AutoTokenizer.from_pretrained(config.backbone.name)
        resize = transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC)
        self.transform = transforms.Compose([resize, transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
        self.to(DEVICE)
        self.optimizer = torch.optim.AdamW([p for p in self.parameters() if p.requires_grad], 0.0, fused=True)

    def compile_blocks(self, *, decoder: bool) -> None:
        """A decoder with a growing cache compiles anew at every step, so generation leaves it out."""
        torch._dynamo.config.recompile_limit = (
            32  # The encoder's and the decoder's blocks share one function.
        )
        vit = (
            self.vit.blocks
            if self.is_timm
            else [m for m in self.vit.modules() if "Layer" in type(m).__name__[-5:]]
        )
        for block in (*vit, *self.t5.encoder.block, *(self.t5.decoder.block if decoder else ())):
            block.compile()

    def patches(self, pixels: Tensor) -> Tensor:
        with torch.no_grad():
            if self.is_timm:
                patches = self.vit.forward_features(pixels)[:, self.vit.num_prefix_tokens :]
            else:
                patches = self.vit(pixels, interpolate_pos_encoding=True).last_hidden_state[:, 1:]
            if self.pool > 1:
                grid = patches.mT.unflatten(2, (round(patches.shape[1] ** 0.5), -1))
                patches = F.avg_pool2d(grid, self.pool).flatten(2).mT
        return self.projector(patches) * self.scale

    def embed_files(self, paths: Sequence[Path]) -> Tensor:
        pixels = torch.stack([self.transform(Image.open(path).convert("RGB")) for path in paths]).to(DEVICE)
        text = self.t5.shared(self.ids([PROMPT] * len(paths)))
        return torch.cat([self.patches(pixels).to(text.dtype), text], dim=1)

    def embed_tokens(self, examples: Sequence[Encoded]) -> dict[str, Tensor]:
        """For examples of any layout, which palix has laid out so that both sides get the same tokens."""
        ids = pad_sequence([torch.tensor(e.tokens) for e in examples], True, IGNORED).to(DEVICE)
        embeddings = self.t5.shared(ids.clamp(min=0))
        if frames := [frame.content for example in examples for frame in example.frames]:
            pixels = torch.from_numpy(np.stack(frames)).to(DEVICE).permute(0, 3, 1, 2) / 127.5 - 1
            embeddings[ids == IMAGE] = self.patches(pixels).flatten(0, 1).to(embeddings.dtype)
        padded = len({len(example.tokens) for example in examples}) > 1
        return {"inputs_embeds": embeddings} | ({"attention_mask": ids != IGNORED} if padded else {})

    def ids(self, texts: Sequence[str], padding: int = 0) -> Tensor:
        encoded = self.tokenizer(list(texts), padding=True, return_tensors="pt")
        return encoded.input_ids.masked_fill(encoded.attention_mask == 0, padding).to(DEVICE)

    def learn(self, examples: Sequence[Example]) -> None:
        paths, targets = zip(*((e.images[0], target) for e in examples for target in e.targets), strict=True)
        with autocast():
            inputs, labels = self.embed_files(paths), self.ids(targets, IGNORED)
            loss = self.t5(inputs_embeds=inputs, labels=labels, use_cache=False).loss
        self.step(loss)

    def learn_tokens(self, examples: Sequence[Encoded]) -> None:
        labels = pad_sequence([torch.tensor(e.targets[0].ids) for e in examples], True, IGNORED).to(DEVICE)
        with autocast():
            loss = self.t5(**self.embed_tokens(examples), labels=labels, use_cache=False).loss
        self.step(loss)

    def step(self, loss: Tensor) -> None:
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()

    @torch.no_grad()
    def write(self, paths: Sequence[Path], **options: int) -> list[str]:
        with autocast():
            tokens = self.t5.generate(inputs_embeds=self.embed_files(paths), **options)
        return self.tokenizer.batch_decode(tokens, skip_special_tokens=True)

    @torch.no_grad()
    def write_tokens(self, examples: Sequence[Encoded], **options: int) -> None:
        with autocast():
            self.t5.generate(**self.embed_tokens(examples), **options)

    @torch.no_grad()
    def score(self, examples: Sequence[Example]) -> None:
        for example in examples:
            with autocast():
                states = self.t5.encoder(inputs_embeds=self.embed_files(example.images)).last_hidden_state
                for start in range(0, len(example.targets), LABELS_AT_ONCE):
                    labels = self.ids(example.targets[start : start + LABELS_AT_ONCE], IGNORED)
                    shared = (states.expand(len(labels), -1, -1),)
                    inputs = self.t5.prepare_decoder_input_ids_from_labels(labels)
                    logits = self.t5(encoder_outputs=shared, decoder_input_ids=inputs, use_cache=False).logits
                    losses = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
                    losses.view_as(labels).sum(1).tolist()
