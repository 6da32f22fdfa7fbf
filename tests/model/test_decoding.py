"""The fast paths against the plain computations that they stand for."""

import math
import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from palix.data.collation import collate
from palix.model import attention, generation, scores, stepping, vocabulary
from palix.model.generation import generate, likeliest, pool_locations
from palix.records import END, LOCATION_BINS, Decoding, Example, Given

PROMPTS = [[5, 9, 30, END], [*range(10, 90), END], [7, END]]
TARGETS = [[[4, 5, 6, END], [*range(20, 60)]], [[END]], [[8, 8, END]]]


@pytest.fixture
def net(tiny):
    return tiny.build()


def log_probs(net, batch):
    states = net.backbone.decode(net.encode(batch), batch.targets, batch.target_lengths)
    return F.linear(states, net.backbone.vocabulary.output_matrix()).log_softmax(1)


def gradients(net, loss):
    weights = [weight for weight in net.backbone.parameters() if weight.requires_grad]
    return torch.autograd.grad(loss, weights, materialize_grads=True)


def test_attention_in_blocks_of_queries_equals_attention_at_once(net, text_batch, monkeypatch):
    batch = text_batch([*PROMPTS, [*range(12, 90), END]], [*TARGETS, [[9, END]]])
    total, losses = net(batch)
    for name, value in {"MAX_SCORES": 1300, "LONG": 0}.items():
        monkeypatch.setattr(scores, name, value)
    starts, attend = [], scores._attend_block
    monkeypatch.setattr(scores, "_attend_block", lambda *args: starts.append(args[-1]) or attend(*args))

    blocked_total, blocked_losses = net(batch)
    assert max(starts) >= 80
    torch.testing.assert_close(blocked_losses, losses)
    torch.testing.assert_close(gradients(net, blocked_total), gradients(net, total), atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(net(batch)[1], losses)


def test_folded_cross_attention_equals_attention_to_keys_and_values(net, text_batch, monkeypatch):
    batch, results, projections = text_batch(PROMPTS, TARGETS), [], []
    net.backbone.decoder.blocks[0].cross_kv.register_forward_hook(lambda *_: projections.append(1))
    for folds in (True, False):
        monkeypatch.setattr(attention, "is_worth_folding", lambda *_, folds=folds: folds)
        total, losses = net(batch)
        results.append((losses, gradients(net, total)))
        assert len(projections) == (not folds)
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_targets_that_begin_alike_score_as_they_do_apart(net, text_batch, monkeypatch, seed):
    rng = random.Random(seed)
    targets = [[[*rng.choices([0, 4, 5], k=rng.randint(0, 6)), END] for _ in range(n)] for n in (200, 1, 30)]
    batch, rows = text_batch(PROMPTS, targets), []
    lengths = [len(target) for own in targets for target in own]
    expected = [-float(losses.sum()) for losses in net(batch)[1].split(lengths)]

    monkeypatch.setattr(vocabulary, "chunk_size", lambda _: 50)
    net.backbone.decoder.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    assert [score for own in net.score(batch) for score in own] == pytest.approx(expected, abs=1e-3)
    assert rows[0] < sum(lengths) / 2


@pytest.mark.parametrize("size", [5, 1024, 1025, 4000])
def test_the_likeliest_tokens_are_those_of_topk(size):
    log_probs = torch.randn(20, size, generator=torch.Generator().manual_seed(size))
    log_probs[0, -3:] += 9
    log_probs[1, :3] += 9
    torch.testing.assert_close(tuple(likeliest(log_probs, 4)), tuple(log_probs.topk(4)))


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("frozen", [False, True])
def test_the_fused_loss_equals_cross_entropy(tiny, tied, frozen, monkeypatch):
    shape = replace(tiny.architecture.backbone, tied_head=tied, scale_output=tied)
    torch.manual_seed(0)
    table = vocabulary.Vocabulary(shape, tiny.architecture.added_tokens)
    for weight in table.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    table.outputs()[0].requires_grad_(not frozen)
    states = torch.randn(600, shape.width, requires_grad=True)
    targets = torch.randint(tiny.tokenizer.size, (600,))
    inputs = [states, *(weight for weight in table.parameters() if weight.requires_grad)]
    monkeypatch.setattr(vocabulary, "LOGITS_AT_ONCE", 1)

    total, losses = table.loss(states, targets)
    logits = states @ torch.cat(table.outputs()).T * (shape.width**-0.5 if tied else 1)
    expected = F.cross_entropy(logits, targets, reduction="none")
    torch.testing.assert_close(losses, expected)
    ours, theirs = (
        torch.autograd.grad(loss / 7, inputs, allow_unused=True) for loss in (total, expected.sum())
    )
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-4)


def test_a_token_that_bfloat16_takes_for_certain_still_has_a_loss_and_a_gradient(net):
    table, target = net.backbone.vocabulary, torch.tensor([7])
    with torch.no_grad():
        table.head[7] = 1
    states = torch.full((1, table.head.shape[1]), 16 / table.head.shape[1])
    expected = F.cross_entropy(F.linear(states, table.output_matrix()).double(), target)
    with torch.autocast("cpu", torch.bfloat16):
        total, _ = table.loss(states, target)
    assert expected < 1e-3
    ours, theirs = (torch.autograd.grad(loss, table.head)[0][7] for loss in (total, expected))
    torch.testing.assert_close((total.double(), ours), (expected, theirs), rtol=0.03, atol=0)


@pytest.mark.parametrize("size", [1, 100])
@torch.no_grad()
def test_log_probabilities_are_right_even_where_the_probability_underflows(net, size):
    table, generator = net.backbone.vocabulary, torch.Generator().manual_seed(0)
    states = size * torch.randn(5, table.embedding.shape[1], generator=generator)
    rows, tokens = torch.arange(20) % 5, torch.arange(20)
    expected = F.linear(states, table.output_matrix()).log_softmax(1)[rows, tokens]
    assert (expected.min() < -110) == (size == 100)
    torch.testing.assert_close(table.log_probs(states, rows, tokens), expected, atol=1e-4, rtol=1e-5)


def test_given_tokens_are_read_but_not_taught(tiny, net):
    def losses(target):
        return net(collate([tiny.processor().encode(Example(prompt="a", targets=[target]))]))

    (total, partly), (_, wholly) = losses([Given("red"), "circle"]), losses(["red", "circle"])
    torch.testing.assert_close(partly, wholly * torch.tensor([0, 1, 1]))
    torch.testing.assert_close(total, wholly[1:].sum())


def test_scores_are_summed_log_probabilities(net, text_batch):
    for prompt, targets, found in zip(PROMPTS, TARGETS, net.score(text_batch(PROMPTS, TARGETS)), strict=True):
        alone = [log_probs(net, text_batch([prompt], [[ids]]))[range(len(ids)), ids] for ids in targets]
        assert found == pytest.approx([values.sum().item() for values in alone], abs=1e-3)


def test_an_image_moves_only_its_own_examples_logits(tiny, net):
    def losses(colour):
        images = [[Image.new("RGB", (9, 9), name) for name in names] for names in ([colour], [], ["red"] * 2)]
        examples = [Example(images=own, prompt="what", targets=["a", "red"]) for own in images]
        return net.score(collate([tiny.processor().encode(example) for example in examples]))

    before, after = losses("white"), losses("black")
    assert before[0] != pytest.approx(after[0], abs=1e-3)
    assert before[1:] == after[1:]


@pytest.mark.parametrize(
    "decoding",
    [
        Decoding(max_tokens=12, **options)
        for options in ({}, {"beams": 3}, {"temperature": 1}, {"boxes": True})
    ],
)
@pytest.mark.parametrize("folded_queries", [0, 99])
def test_cached_decoding_gives_the_probabilities_of_one_whole_pass(
    net, text_batch, decoding, folded_queries, monkeypatch
):
    monkeypatch.setattr(stepping, "FOLDED_QUERIES", folded_queries)
    monkeypatch.setattr(stepping, "FEW_STATES", 0)
    batch = text_batch(PROMPTS)
    emphasis = torch.linspace(0, 2, len(batch.tokens))
    written = net.generate(replace(batch, emphasis=emphasis), decoding, seeds=[1, 2, 3])

    whole = text_batch(PROMPTS, [[hypothesis.tokens] for hypothesis in written])
    expected = log_probs(net, replace(whole, emphasis=emphasis)).detach()
    expected = pool_locations(expected) if decoding.boxes else expected
    found = torch.tensor([value for hypothesis in written for value in hypothesis.log_probs])
    torch.testing.assert_close(found, expected.gather(1, whole.targets[:, None])[:, 0], atol=1e-4, rtol=0)


class Recording(TorchDispatchMode):
    """Stands in for a CUDA graph: it notes each kernel with its very tensors, and runs no Python again."""

    def __init__(self):
        super().__init__()
        self.kernels, self.before = [], []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        assert kernel is not torch.ops.aten._local_scalar_dense.default, "a graph cannot wait for a value"
        if kernel._schema.is_mutable:
            self.before.append((args[0], args[0].clone()))
        self.kernels.append((kernel, args, kwargs or {}, result := kernel(*args, **kwargs or {})))
        return result

    def replay(self):
        for kernel, args, kwargs, result in self.kernels:
            if not any(returned.alias_info for returned in kernel._schema.returns):
                tree_map(lambda kept, new: kept.copy_(new.clone()), result, kernel(*args, **kwargs))
            elif kernel._schema.is_mutable:
                kernel(*args, **kwargs)


def recorded(step, device):
    with Recording() as recording:
        output = step()
    for tensor, value in reversed(recording.before):  # Recording a graph runs nothing.
        tensor.copy_(value)
    return lambda: recording.replay() or output


@pytest.mark.parametrize(("beams", "folded_queries"), [(1, 99), (3, 99), (3, 0)])
def test_a_recorded_step_replays_as_the_step_itself(net, text_batch, monkeypatch, beams, folded_queries):
    prompts, decoding = (
        [[n, n + 7, *range(n), END] for n in range(3, 15)],
        Decoding(max_tokens=14, beams=beams),
    )
    monkeypatch.setattr(stepping, "FOLDED_QUERIES", folded_queries)
    monkeypatch.setattr(stepping, "FEW_STATES", 0)
    predict = generation.Writer.predict

    def ending_in_turn(writer):
        log_probs = predict(writer)
        due = torch.tensor(writer.examples).repeat_interleave(beams) * 5 % 12 < writer.tokens.shape[1] - 1
        log_probs[due, END] = 0
        return log_probs

    monkeypatch.setattr(generation.Writer, "predict", ending_in_turn)
    expected = net.generate(text_batch(prompts), decoding)
    monkeypatch.setattr(generation, "Stepper", stepping.Replayed)
    monkeypatch.setattr(stepping, "recorded", recorded)
    monkeypatch.setattr(torch, "inference_mode", torch.no_grad)  # In it, copies would pass for views.
    found = net.generate(text_batch(prompts), decoding)

    assert len({len(hypothesis.tokens) for hypothesis in expected}) > 8
    assert [hypothesis.tokens for hypothesis in found] == [hypothesis.tokens for hypothesis in expected]
    torch.testing.assert_close(
        [h.log_probs for h in found], [h.log_probs for h in expected], atol=1e-4, rtol=0
    )


def test_locations_compete_with_other_tokens_as_one():
    probs = torch.tensor([[0.3, *[0.0006] * (LOCATION_BINS - 1), 0.1006]])
    pooled = pool_locations(probs.log()).exp()[0]
    assert pooled[[0, -1]].tolist() == pytest.approx([0.3, 0.7], abs=1e-4)


@pytest.mark.parametrize(("temperature", "top_p"), [(0.2, 1.0), (0.25, 0.6)])
def test_samples_follow_the_models_distribution(net, text_batch, temperature, top_p):
    probs = (log_probs(net, text_batch([[7, END]], [[[END]]]))[0].detach() / temperature).softmax(0)
    nucleus = {}
    for token in probs.argsort(descending=True).tolist():
        if sum(nucleus.values()) >= top_p:
            break
        nucleus[token] = probs[token].item()

    count, decoding = 1500, Decoding(max_tokens=1, temperature=temperature, top_p=top_p)
    samples = net.generate(text_batch([[7, END]] * count), decoding, seeds=range(count))
    drawn = Counter(sample.tokens[0] for sample in samples)
    assert len(drawn) > 3
    assert set(drawn) <= set(nucleus)
    for token in list(nucleus)[:5]:
        expected = count * nucleus[token] / sum(nucleus.values())
        assert abs(drawn[token] - expected) < 4 * math.sqrt(expected)


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(net, text_batch):
    def sample(prompts, seeds):
        decoding = Decoding(max_tokens=6, temperature=0.3)
        return [hypothesis.tokens for hypothesis in net.generate(text_batch(prompts), decoding, seeds)]

    together = sample(PROMPTS, [1, 2, 3])
    assert together == [sample([prompt], [seed])[0] for seed, prompt in enumerate(PROMPTS, start=1)]
    assert together != sample(PROMPTS, [4, 5, 6])


def test_a_finished_rank_keeps_step_with_the_others(net, text_batch):
    with torch.no_grad():
        net.backbone.vocabulary.head[END] = 0
        state = net.backbone.decode(memory := net.encode(text_batch([[7, END]])), torch.tensor([END]), [[1]])
        net.backbone.vocabulary.head[END] = state[0]
    passes = []
    net.backbone.decoder.register_forward_hook(lambda *_: passes.append(1))

    [written] = generate(net.backbone, memory, Decoding(max_tokens=5), any_rank=lambda _: True)
    assert (written.tokens, len(passes)) == ([END], 5)


@torch.no_grad()
def test_reweighting_adds_the_log_of_the_shot_count_to_the_examples_own_logits(tiny, net, monkeypatch):
    monkeypatch.setattr(attention, "is_worth_folding", lambda *_: False)
    image = Image.new("RGB", (9, 9), "red")
    shots = [Example(images=[image], prompt="what", targets=[word]) for word in ("red", "blue", "green")]
    encoded = tiny.processor().encode(Example(images=[image], prompt="what", targets=["a red"], shots=shots))
    own_tokens = 36 + len(tiny.tokenizer.encode("what")) + 1
    block, seen = net.backbone.decoder.blocks[0], {}
    for name in ("cross_q", "cross_kv"):
        getattr(block, name).register_forward_hook(lambda _, __, out, name=name: seen.update({name: out}))
    block.cross_out.register_forward_pre_hook(lambda _, inputs: seen.update(found=inputs[0]))

    net(collate([encoded], reweight=True))
    keys, values = seen["cross_kv"][: len(encoded.tokens)].unflatten(1, (2, 4, -1)).unbind(1)
    logits = torch.einsum("qhd,khd->hqk", seen["cross_q"].unflatten(1, (4, -1)), keys)
    logits[..., -own_tokens:] += math.log(3)
    torch.testing.assert_close(
        seen["found"], torch.einsum("hqk,khd->qhd", logits.softmax(2), values).flatten(1)
    )
    assert collate([encoded]).emphasis is None


def test_bfloat16_stays_close_to_float32(net, text_batch):
    batch = text_batch(PROMPTS, TARGETS)
    total, losses = net(batch)
    with torch.autocast("cpu", torch.bfloat16):
        rough_total, rough_losses = net(batch)
        written = net.generate(batch, Decoding(max_tokens=3, beams=2))
    torch.testing.assert_close(rough_losses, losses, atol=0.05, rtol=0)
    exact, rough = (torch.cat([g.flatten() for g in gradients(net, loss)]) for loss in (total, rough_total))
    assert (rough - exact).norm() < 0.05 * exact.norm()
    assert all(math.isfinite(value) for hypothesis in written for value in hypothesis.log_probs)
