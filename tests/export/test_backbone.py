"""The backbone inside an export, loaded by transformers with no help from palix."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import palix
from palix import exporting, recipe
from palix.data.collation import collate
from palix.data.demo import Scenes
from palix.data.processor import Encoded, Target
from palix.datamodules import VQA
from palix.model.config import BackboneConfig, BackboneShape
from palix.records import END
from palix.training import Lora, Optimizer

SHAPE = BackboneShape(width=16, heads=2, head_width=4, hidden_width=24, encoder_layers=2, decoder_layers=1)
FAMILIES = {
    "ul2": {},
    "flan": {"activation": "gelu_new"},
    "exact gelu": {"activation": "gelu", "position_buckets": 8, "max_distance": 12, "epsilon": 1e-3},
    "t5": {"activation": "relu", "gated": False, "tied_head": True, "scale_output": True},
    "tied and unscaled": {"tied_head": True},
    "untied and scaled": {"scale_output": True},
}


def module_with(backbone, **options):
    return palix.trainable(replace(recipe.model("tiny"), backbone=backbone), **options)


def assert_same_log_probs(module, net, folder):
    """Over the backbone's own tokens. Ours are found by scoring each as the second token of a target."""
    text = "what colour is the red circle and how many shapes are there"
    prompt = AutoTokenizer.from_pretrained(folder / "backbone")(text).input_ids
    assert prompt == [*module.blueprint.tokenizer.encode(text), END]
    tokens = list(range(1, 300))
    targets = [Target([9, token], [False, True]) for token in tokens]
    ours = torch.tensor(net.score(collate([Encoded("", 48, prompt, targets=targets)]))[0])

    theirs, report = AutoModelForSeq2SeqLM.from_pretrained(folder / "backbone", output_loading_info=True)
    assert not any(report.values())
    logits = theirs(torch.tensor([prompt]), decoder_input_ids=torch.tensor([[0, 9]])).logits[0, 1, tokens]
    assert logits.std() > 0.1
    torch.testing.assert_close(F.log_softmax(ours, 0), F.log_softmax(logits, 0), atol=2e-4, rtol=0)
    return theirs


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_the_same_logits(family, tmp_path):
    module = module_with(BackboneConfig(shape=replace(SHAPE, **FAMILIES[family])))
    model = palix.load(module, device="cpu")
    theirs = assert_same_log_probs(module, model.predictor.net, model.export(tmp_path / "export"))
    assert (theirs.lm_head.weight is theirs.shared.weight) == FAMILIES[family].get("tied_head", False)


def test_adapters_are_merged_and_shards_are_indexed(plain_trainer, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "SHARD_BYTES", 30_000)
    options = {"lora": Lora(rank=2, alpha=6), "optimizer": Optimizer(lr=0.05, warmup_steps=1)}
    module = module_with(BackboneConfig(shape=SHAPE), **options)
    plain_trainer(max_steps=3).fit(module, VQA(Scenes(size=8), batch_size=4))
    model = palix.load(module, device="cpu")
    folder = model.export(tmp_path / "export")
    assert len(list(folder.glob("backbone/model-*-of-*.safetensors"))) > 1
    assert_same_log_probs(module, module.net.eval(), folder)
    again = palix.load(folder, device="cpu").predictor.net
    torch.testing.assert_close(again.state_dict(), model.predictor.net.state_dict(), atol=0, rtol=0)
