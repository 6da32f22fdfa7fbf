import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from palix.data.collation import collate
from palix.data.processor import Encoded, Target
from palix.datamodules import SpanCorruption
from palix.model.config import BackboneConfig, ModelConfig, VisionConfig
from palix.training import Blueprint, PaLIXModule
from palix.training.checkpoint import Checkpoint
from palix.training.saving import save

SMALL_VIT = VisionConfig(
    name="timm/vit_tiny_patch16_224",
    pretrained=False,
    options={"img_size": 16, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2},
)
T5, MT5 = transformers.T5ForConditionalGeneration, transformers.MT5ForConditionalGeneration
FAMILIES = {
    "t5": (T5, "relu", {"tied", "scaled"}),
    "t5 v1.1": (T5, "gated-gelu", set()),
    "tied ul2": (T5, "gated-silu", {"tied", "scaled"}),
    "untied ul2": (T5, "gated-silu", set()),
    "scaled untied ul2": (T5, "gated-silu", {"scaled"}),
    "mt5": (MT5, "gated-gelu", set()),
}


@pytest.fixture(scope="session")
def downloaded():
    """The folder of a Hub model. The test skips if the model cannot be had."""

    def folder(name):
        patterns = ["*.json", "model.safetensors", "spiece.model"]
        try:
            return snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*")
        except OSError as error:
            pytest.skip(f"needs {name}: {error}")

    return folder


@pytest.fixture(scope="session")
def random_t5():
    """Saves a small transformers model of a family, with a tokenizer, and gives the model."""

    def create(family, folder, **options):
        kind, feed_forward, head = FAMILIES[family]
        torch.manual_seed(0)
        config = kind.config_class(
            vocab_size=128,
            d_model=32,
            d_kv=12,
            d_ff=48,
            num_heads=3,
            num_layers=3,
            num_decoder_layers=2,
            relative_attention_num_buckets=16,
            relative_attention_max_distance=20,
            feed_forward_proj=feed_forward,
            tie_word_embeddings="scaled" in head,
            decoder_start_token_id=0,
        )
        model = kind(config).eval()
        with torch.no_grad():
            for name, weight in model.named_parameters():
                if "norm" in name or "attention_bias" in name:
                    weight += 0.3 * torch.randn_like(weight)
        if "tied" not in head:
            model.config.tie_word_embeddings = "scaled" in head
            model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.shared.weight))
        model.save_pretrained(folder, **options)
        pieces = [(text, -1.0) for text in ["<pad>", "</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyz"]]
        pieces += [(f"<extra_id_{n}>", 0.0) for n in (1, 0)]
        transformers.T5Tokenizer(vocab=pieces, extra_ids=2).save_pretrained(folder)
        return model

    return create


@pytest.fixture(scope="session")
def around():
    """The blueprint of a PaLI-X with this backbone, and a ViT too small to matter."""

    def blueprint(backbone):
        config = ModelConfig(vision=SMALL_VIT, backbone=BackboneConfig(name=str(backbone)), image_codes=4)
        return Blueprint.from_config(config)

    return blueprint


@pytest.fixture(scope="session")
def text_batch():
    """A batch of token ids with no images: a prompt, and a list of targets, for each example."""

    def make(prompts, targets=None):
        targets = [[Target(ids, [True] * len(ids)) for ids in own] for own in targets or [[]] * len(prompts)]
        return collate([Encoded("", 16, ids, targets=own) for ids, own in zip(prompts, targets, strict=True)])

    return make


@pytest.fixture
def reloaded(plain_trainer, tmp_path):
    """Saves a blueprint's model as a run would, and gives the blueprint of that checkpoint."""

    def reload(blueprint):
        trainer, module = plain_trainer(), PaLIXModule(blueprint)
        trainer.validate(module, SpanCorruption([{"text": "a b c"}]), verbose=False)
        save(trainer, module, tmp_path / "checkpoint", resumable=False)
        return Blueprint.from_checkpoint(Checkpoint(tmp_path / "checkpoint"))

    return reload
