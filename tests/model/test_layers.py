"""Our small layers and kernels against torch's own."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from palix.model import layers, scores
from palix.records import END

bfloat16 = torch.autocast("cpu", torch.bfloat16)
needs_onednn = pytest.mark.skipif(not layers.ONEDNN_BFLOAT16, reason="needs oneDNN's bfloat16")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def with_gradients(output, *inputs):
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output, torch.autograd.grad((output * weights).sum(), inputs)


def test_the_norm_and_its_gradients_equal_torchs():
    norm, x = layers.RMSNorm(48, 1e-6), (3 + 50 * torch.randn(20, 48)).index_fill(0, torch.tensor(0), 0)
    nn.init.normal_(norm.weight)
    x.requires_grad_()
    ours, theirs = norm(x), F.rms_norm(x, [48], norm.weight, 1e-6)
    torch.testing.assert_close(
        with_gradients(ours, x, norm.weight), with_gradients(theirs, x, norm.weight), atol=1e-5, rtol=1e-4
    )


def test_the_gelu_of_bfloat16_is_the_approximation_within_rounding():
    x = torch.linspace(-8, 8, 4001).bfloat16()
    exact = F.gelu(x.double(), approximate="tanh")
    torch.testing.assert_close(layers.tanh_gelu(x).double(), exact, atol=5e-4, rtol=2**-8)
    assert torch.equal(layers.tanh_gelu(x.float()), F.gelu(x.float(), approximate="tanh"))


@needs_onednn
def test_onednns_softmax_and_its_gradient_equal_torchs():
    x = (20 * torch.randn(3, 500, 203)).bfloat16()
    x[..., 150:] = -math.inf
    x.requires_grad_()
    ours, theirs = scores.softmax(x), x.softmax(-1)
    assert type(ours.grad_fn) is not type(theirs.grad_fn)
    torch.testing.assert_close(with_gradients(ours, x), with_gradients(theirs, x), atol=2e-3, rtol=2e-2)


@needs_onednn
def test_a_vit_gets_our_attention_and_gives_its_own_features(tiny, monkeypatch):
    vision, pixels = tiny.build().vision, torch.randint(256, (3, 3, 48, 48), dtype=torch.uint8)
    calls, attend = [], scores.attend
    monkeypatch.setattr(scores, "attend", lambda *args: calls.append(1) or attend(*args))
    with torch.no_grad():
        exact = vision.features(pixels)
        assert not calls
        with bfloat16:
            rough = vision.features(pixels)
    assert len(calls) == len(vision.blocks)
    assert (rough - exact).norm() < 0.01 * exact.norm()


def test_attention_that_is_masked_or_causal_is_left_to_torch():
    parts = torch.randn(3, 1, 2, 5, 8).bfloat16().unbind()
    for options in ({"is_causal": True}, {"attn_mask": torch.eye(5, dtype=torch.bool)}):
        with scores.OurAttention():
            found = F.scaled_dot_product_attention(*parts, **options)
        assert torch.equal(found, F.scaled_dot_product_attention(*parts, **options))


def step(net):
    for weight in net.parameters():
        weight.grad = torch.randn_like(weight)
    torch.optim.AdamW(net.parameters(), lr=0.05, fused=True).step()


def load(net):
    net.load_state_dict({name: 1.5 * tensor for name, tensor in net.state_dict().items()})


def edit(net):
    for weight in net.parameters():
        weight.data.mul_(1.5)
    net.eval()


@pytest.mark.parametrize("change", [step, load, edit])
def test_rounded_weights_are_kept_but_never_stale(tiny, text_batch, change):
    net, batch = tiny.build(), text_batch([[5, 9, END]], [[[4, END]]])

    def score(net):
        with bfloat16:
            return net.score(batch)

    before, kept = score(net), layers._kept[net.backbone.vocabulary]
    assert score(net) == before
    assert layers._kept[net.backbone.vocabulary] is kept
    change(net)
    assert score(net) == score(copy.deepcopy(net)) != before
