"""Our backbone against transformers', which runs each target alone and unpadded."""

import json
import random

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM

from palix.errors import PalixError
from palix.model.generation import Writer
from palix.model.pretrained import transformers_names
from palix.records import END, Decoding

HUB = ["google/flan-t5-small", "google-t5/t5-small"]
RANDOM = ["t5", "t5 v1.1", "tied ul2", "untied ul2", "scaled untied ul2", "mt5"]
SENTENCES = [
    "translate English to German: The house is wonderful.",
    "Is the sky blue?",
    "summarize: A storm closed the harbour on Monday, and ferries will not sail again until the wind drops.",
]


@pytest.fixture(scope="module", params=HUB + RANDOM)
def pair(request, downloaded, random_t5, around, tmp_path_factory):
    """Our model, transformers' model, and three prompts."""
    if request.param in HUB:
        folder = downloaded(request.param)
        blueprint, theirs = around(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
        prompts = [[*blueprint.tokenizer.encode(sentence), END] for sentence in SENTENCES]
    else:
        folder = tmp_path_factory.mktemp("t5")
        theirs = random_t5(request.param, folder)
        blueprint, prompts = around(folder), [random_ids(length) for length in (9, 150, 4)]
    return blueprint.build(), theirs, prompts


def random_ids(length):
    return [*random.Random(length).choices(range(3, 128), k=length - 1), END]


def own_logits(net, batch):
    """Over the backbone's own vocabulary, without the tokens that palix adds."""
    states = net.backbone.decode(net.encode(batch), batch.targets, batch.target_lengths)
    return F.linear(states, net.backbone.vocabulary.output_matrix()[: net.backbone.shape.vocabulary])


def their_logits(model, prompts, targets):
    logits = []
    for prompt, own in zip(prompts, targets, strict=True):
        encoded = model.encoder(torch.tensor([prompt]))
        logits += [model(encoder_outputs=encoded, labels=torch.tensor([ids])).logits[0] for ids in own]
    return torch.cat(logits)


def test_logits_and_gradients_match(pair, text_batch):
    ours, theirs, prompts = pair
    targets = [[random_ids(3), random_ids(26)], [random_ids(1)], [random_ids(5), random_ids(2)]]
    batch = text_batch(prompts, targets)
    logits, expected = own_logits(ours, batch), their_logits(theirs, prompts, targets)
    for values in (logits, expected):
        F.cross_entropy(values, batch.targets).backward()

    gradients = {name: weight.grad for name, weight in ours.backbone.named_parameters()}
    if theirs.lm_head.weight is theirs.shared.weight and "vocabulary.head" in gradients:
        both = gradients["vocabulary.embedding"] + gradients["vocabulary.head"]
        gradients |= {"vocabulary.embedding": both, "vocabulary.head": both}
    errors = {}
    for name, parts in transformers_names(ours.backbone.shape).items():
        wanted = torch.cat([theirs.get_parameter(part).grad for part in parts])
        errors[name] = float((gradients[name] - wanted).norm() / wanted.norm())
    logit_error = float((logits - expected).detach().abs().max())

    assert logit_error < 1e-4
    assert max(errors.values()) < 1e-4, "relative to each gradient's norm"


@pytest.mark.parametrize(("beams", "length_penalty"), [(1, 1.0), (3, 1.0), (4, 0.3)])
def test_greedy_and_beam_outputs_match(pair, text_batch, monkeypatch, beams, length_penalty):
    ours, theirs, prompts = pair
    rows, predict = ours.backbone.shape.vocabulary, Writer.predict
    # A random model finds palix's added tokens as likely as its own, and would never write the end token.
    if rows < 1000:
        bias = torch.zeros(rows + len(ours.backbone.vocabulary.added_inputs()))
        bias[END], bias[rows:] = 3.0, -1e4
        monkeypatch.setattr(Writer, "predict", lambda writer: (predict(writer) + bias).log_softmax(1))
        head = theirs.lm_head.forward
        monkeypatch.setattr(theirs.lm_head, "forward", lambda states: head(states) + bias[:rows])

    decoding = Decoding(max_tokens=10, beams=beams, length_penalty=length_penalty)
    written = [hypothesis.tokens for hypothesis in ours.generate(text_batch(prompts), decoding)]

    padded = pad_sequence([torch.tensor(ids) for ids in prompts], batch_first=True)
    options = {"num_beams": beams, "length_penalty": length_penalty} if beams > 1 else {}
    outputs = theirs.generate(padded, attention_mask=padded > 0, max_new_tokens=10, **options)[:, 1:].tolist()
    assert written == [ids[: ids.index(END) + 1] if END in ids else ids for ids in outputs]


def as_pickle(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def as_pickled_shards(folder):
    tensors = load_file(folder / "model.safetensors")
    files = {name: f"pytorch_model-{len(name) % 2}.bin" for name in tensors}
    for file in set(files.values()):
        torch.save({name: tensors[name] for name in files if files[name] == file}, folder / file)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize("layout", ["shards", "pickle", "pickled shards"])
def test_every_weight_file_layout_loads(layout, random_t5, around, text_batch, tmp_path):
    theirs = random_t5("mt5", tmp_path, max_shard_size="40KB" if layout == "shards" else "1GB")
    if layout == "shards":
        assert len(list(tmp_path.glob("*.safetensors"))) > 1
    else:
        (as_pickle if layout == "pickle" else as_pickled_shards)(tmp_path)

    prompts, targets = [random_ids(7)], [[random_ids(4)]]
    logits = own_logits(around(tmp_path).build(), text_batch(prompts, targets))
    torch.testing.assert_close(logits, their_logits(theirs, prompts, targets), atol=1e-4, rtol=0)


def test_a_missing_weight_is_named(random_t5, around, tmp_path):
    random_t5("t5", tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors["decoder.final_layer_norm.weight"]
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(PalixError, match=r"decoder\.final_layer_norm\.weight"):
        around(tmp_path).build()


def test_another_kind_of_model_is_refused(around, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "umt5"}')
    with pytest.raises(PalixError, match="is a umt5 model"):
        around(tmp_path)


@pytest.mark.parametrize(("family", "tied"), [("t5", True), ("t5 v1.1", False)])
def test_added_tokens_leave_old_logits_and_tying_alone_through_a_checkpoint(
    family, tied, random_t5, around, reloaded, text_batch, tmp_path
):
    theirs = random_t5(family, tmp_path)
    net = reloaded(around(tmp_path)).build()

    prompts, targets = [random_ids(7)], [[random_ids(4)]]
    expected = their_logits(theirs, prompts, targets)
    torch.testing.assert_close(own_logits(net, text_batch(prompts, targets)), expected, atol=1e-4, rtol=0)
    vocabulary = net.backbone.vocabulary
    assert len(vocabulary.output_matrix()) > 128 + 1000
    assert (vocabulary.outputs()[0] is vocabulary.embedding) == tied
