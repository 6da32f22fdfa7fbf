"""Between transformers' T5, Flan-T5, mT5 and UL2 checkpoints and our layout, a tensor at a time."""

import json
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from safetensors import safe_open
from torch import Tensor

from palix.errors import PalixError
from palix.model.config import BackboneShape
from palix.records import END, PAD

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


class PretrainedT5:
    """A model id or folder. Its shape comes from the config alone; weights are fetched when first read."""

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def shape(self) -> BackboneShape:
        from transformers import MT5Config, T5Config

        stored = json.loads(self._fetch("config.json").read_bytes())
        kind = stored.get("model_type")
        if kind not in ("t5", "mt5"):
            raise PalixError(
                f"model.backbone.name: {self.name} is a {kind} model, not T5, Flan-T5, mT5 or UL2."
            )
        config = (T5Config if kind == "t5" else MT5Config).from_dict(dict(stored))
        # transformers calls every head tied. The original T5s, which alone scale their output, really are.
        original = kind == "t5" and config.scale_decoder_outputs
        return BackboneShape(
            width=config.d_model,
            heads=config.num_heads,
            head_width=config.d_kv,
            hidden_width=config.d_ff,
            encoder_layers=config.num_layers,
            decoder_layers=config.num_decoder_layers or config.num_layers,
            vocabulary=config.vocab_size,
            activation=config.dense_act_fn,
            gated=config.is_gated_act,
            tied_head=original and not config.is_gated_act,
            scale_output=original,
            position_buckets=config.relative_attention_num_buckets,
            max_distance=config.relative_attention_max_distance,
            epsilon=config.layer_norm_epsilon,
        )

    def read(self, name: str) -> Tensor:
        """One of `Backbone`'s parameters, by its name there."""
        has_head = "lm_head.weight" in self._readers
        if name == "vocabulary.head" and not has_head:
            name = "vocabulary.embedding"
        weight = torch.cat([self._tensor(part) for part in transformers_names(self.shape)[name]])
        is_also_head = name == "vocabulary.embedding" and self.shape.tied_head
        if is_also_head and has_head and not weight.equal(self._tensor("lm_head.weight")):
            raise PalixError(f"The config of {self.name} says that its head is tied, but its weights differ.")
        return weight.float()

    def _tensor(self, name: str) -> Tensor:
        if name not in self._readers:
            raise PalixError(f"model.backbone.name: the weights of {self.name!r} lack {name}.")
        return self._readers[name]()

    @cached_property
    def _readers(self) -> dict[str, Callable[[], Tensor]]:
        first = self._fetch(*WEIGHT_FILES)
        paths = [first]
        if first.suffix == ".json":
            paths = [
                self._fetch(file)
                for file in sorted(set(json.loads(first.read_bytes())["weight_map"].values()))
            ]
        readers: dict[str, Callable[[], Tensor]] = {}
        for path in paths:
            if path.suffix == ".safetensors":
                keys = safe_open(path, "pt").keys()
                readers |= {key: partial(_read_tensor, path, key) for key in keys}
            else:
                tensors = torch.load(path, "cpu", weights_only=True, mmap=is_zipfile(path))
                readers |= {key: partial(tensors.__getitem__, key) for key in tensors}
        return readers

    def _fetch(self, *files: str) -> Path:
        """The first of these files that the model has."""
        from transformers.utils import cached_file

        reason = ""
        for file in files:
            try:
                return Path(str(cached_file(self.name, file)))
            except (OSError, ValueError) as error:
                reason = reason or str(error).splitlines()[0]
        raise PalixError(f"model.backbone.name: cannot get {files[0]} of {self.name!r}. {reason}")


def _read_tensor(path: Path, key: str) -> Tensor:
    """The file is opened anew each time: all that was read through an open one stays in memory."""
    with safe_open(path, "pt") as file:
        return file.get_tensor(key)


def transformers_config(shape: BackboneShape, dropout: float) -> dict[str, Any]:
    """The config.json of the T5 that computes what `Backbone` does."""
    activation = "gelu" if shape.gated and shape.activation == "gelu_new" else shape.activation
    return {
        "architectures": ["T5ForConditionalGeneration"],
        "model_type": "t5",
        "is_encoder_decoder": True,
        "d_model": shape.width,
        "num_heads": shape.heads,
        "d_kv": shape.head_width,
        "d_ff": shape.hidden_width,
        "num_layers": shape.encoder_layers,
        "num_decoder_layers": shape.decoder_layers,
        "vocab_size": shape.vocabulary,
        "feed_forward_proj": "gated-" * shape.gated + activation,
        "dense_act_fn": shape.activation,
        # transformers would guess the second from the first. A head that the weights hold stays untied.
        "tie_word_embeddings": shape.tied_head,
        "scale_decoder_outputs": shape.scale_output,
        "relative_attention_num_buckets": shape.position_buckets,
        "relative_attention_max_distance": shape.max_distance,
        "layer_norm_epsilon": shape.epsilon,
        "dropout_rate": dropout,
        "pad_token_id": PAD,
        "decoder_start_token_id": PAD,
        "eos_token_id": END,
    }


def transformers_names(shape: BackboneShape) -> dict[str, list[str]]:
    """For each pretrained parameter of `Backbone`, the transformers parameters stacked in it."""
    names = {"vocabulary.embedding": ["shared"]}
    if not shape.tied_head:
        names["vocabulary.head"] = ["lm_head"]
    for stack, layers in (("encoder", shape.encoder_layers), ("decoder", shape.decoder_layers)):
        feed = 2 if stack == "decoder" else 1
        block = {
            "self_norm": ["0.layer_norm"],
            "self_qkv": [f"0.SelfAttention.{part}" for part in "qkv"],
            "self_out": ["0.SelfAttention.o"],
            "feed_norm": [f"{feed}.layer_norm"],
            "feed_in": [
                f"{feed}.DenseReluDense.{part}" for part in (["wi_0", "wi_1"] if shape.gated else ["wi"])
            ],
            "feed_out": [f"{feed}.DenseReluDense.wo"],
        }
        if stack == "decoder":
            block |= {
                "cross_norm": ["1.layer_norm"],
                "cross_q": ["1.EncDecAttention.q"],
                "cross_kv": [f"1.EncDecAttention.{part}" for part in "kv"],
                "cross_out": ["1.EncDecAttention.o"],
            }
        names[f"{stack}.positions.weight"] = [
            f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        ]
        names[f"{stack}.norm.weight"] = [f"{stack}.final_layer_norm"]
        for layer in range(layers):
            for ours, theirs in block.items():
                names[f"{stack}.blocks.{layer}.{ours}.weight"] = [
                    f"{stack}.block.{layer}.layer.{t}" for t in theirs
                ]
    return {ours: [f"{name}.weight" for name in theirs] for ours, theirs in names.items()}
