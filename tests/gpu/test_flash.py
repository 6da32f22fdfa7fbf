"""The Triton kernels against plain attention in float64.

With TRITON_INTERPRET=1 they run on the CPU instead, which is how tests/model/test_flash.py runs them.
"""

import os
from itertools import accumulate

import pytest
import torch

from palix.model import attention
from palix.model.attention import PositionBias
from palix.model.backbone import Backbone
from palix.model.config import BackboneShape

flash = pytest.importorskip("palix.model.flash", reason="needs triton")

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = torch.device("cpu" if INTERPRETED else "cuda")
ON_GPU = not INTERPRETED and torch.cuda.is_available() and flash.supports(DEVICE)

pytestmark = pytest.mark.skipif(not (ON_GPU or INTERPRETED), reason="needs a GPU")
too_slow_to_interpret = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
both_ways = pytest.mark.parametrize("causal", [False, True])

TOLERANCE = {torch.float32: 5e-5, torch.bfloat16: 3e-2, torch.float16: 4e-3}
"""Of the largest expected value. TF32 would miss float32's by far."""

SPARE = 3


@pytest.fixture(autouse=True)
def interpreted_bfloat16(monkeypatch):
    """Triton's interpreter holds bfloat16 as integers, which it truncates to and multiplies as they are."""
    if not INTERPRETED:
        return
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    dot, narrow = InterpreterBuilder.create_dot, InterpreterBuilder.create_fp_trunc

    def widened_dot(self, left, right, *rest):
        return dot(self, self.cast_impl(left, tl.float32), self.cast_impl(right, tl.float32), *rest)

    def rounded(self, source, kind):
        if kind.scalar != tl.bfloat16:
            return narrow(self, source, kind)
        return TensorHandle(torch.tensor(source.data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16)

    monkeypatch.setattr(InterpreterBuilder, "create_dot", widened_dot)
    monkeypatch.setattr(InterpreterBuilder, "create_fp_trunc", rounded)


def plain_attention(qkv, lengths, offset_bias):
    outputs = []
    for sequence in qkv[:-SPARE].double().split(lengths):
        query, key, value = sequence.permute(1, 2, 0, 3)
        places = torch.arange(len(sequence), device=DEVICE)
        bias = offset_bias.double()[:, places - places[:, None] + max(lengths) - 1]
        outputs.append(((query @ key.mT + bias).softmax(-1) @ value).transpose(0, 1))
    return torch.cat(outputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_backbone_gives_the_same_with_the_kernels_as_without(monkeypatch, dtype):
    torch.manual_seed(0)
    sizes = {"width": 16, "hidden_width": 16, "encoder_layers": 1, "decoder_layers": 1, "vocabulary": 9}
    backbone = Backbone(BackboneShape(heads=2, head_width=8, max_distance=20, **sizes), 1001).to(DEVICE)
    for weight in backbone.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    inputs, targets = torch.randn(75, 16, device=DEVICE), torch.randint(3, (41,), device=DEVICE)
    results = []
    for kernels in (True, False):
        monkeypatch.setattr(attention, "suits_flash", lambda _, kernels=kernels: kernels)
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            memory = backbone.encode(inputs, [70, 5])
            total, _ = backbone.vocabulary.loss(backbone.decode(memory, targets, [[35, 2], [4]]), targets)
            with torch.no_grad():
                scores = backbone.log_probs(memory, targets, [[35, 2], [4]])
        gradients = torch.autograd.grad(total, list(backbone.parameters()), materialize_grads=True)
        results.append((scores, torch.cat([gradient.flatten() for gradient in gradients])))
    for found, expected in zip(*results, strict=True):
        assert 0 < (found - expected).norm() < TOLERANCE[dtype] * expected.norm()


def problem(lengths, causal, *, width=32, heads=2, reach=20, dtype=torch.float32, bias_dtype=torch.float32):
    torch.manual_seed(0)
    sizes = {"width": 8, "hidden_width": 8, "encoder_layers": 1, "decoder_layers": 1}
    positions = PositionBias(
        BackboneShape(heads=heads, head_width=width, max_distance=reach, **sizes), causal=causal
    )
    torch.nn.init.normal_(positions.weight)
    qkv = torch.randn(sum(lengths) + SPARE, 3, heads, width) * 1.5 * width**-0.25
    qkv[-SPARE:] = torch.nan
    bounds = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=DEVICE)
    return qkv.to(DEVICE, dtype).requires_grad_(), bounds, positions.to(DEVICE, bias_dtype)


def check(lengths, qkv, bounds, positions, attend=flash.attend):
    longest, options = max(lengths), {"causal": positions.causal, "reach": positions.max_distance}
    output = attend(qkv, bounds, longest, positions(longest), **options)
    expected = plain_attention(qkv, lengths, positions(longest))
    d_output = torch.randn_like(output.mT.contiguous()).mT
    d_output[-SPARE:] = torch.nan
    leaves = [leaf for leaf in (qkv, positions.weight) if leaf.requires_grad]
    d_qkv, *d_weight = torch.autograd.grad(output, leaves, d_output)
    expected_d_qkv, *expected_d_weight = torch.autograd.grad(expected, leaves, d_output[:-SPARE].double())

    assert output.dtype == qkv.dtype
    assert not output[-SPARE:].any() and not d_qkv[-SPARE:].any()
    for ours, theirs in zip(
        [output[:-SPARE], *d_qkv.unbind(1), *d_weight],
        [expected, *expected_d_qkv.unbind(1), *expected_d_weight],
        strict=True,
    ):
        tolerance = TOLERANCE[qkv.dtype] * max(theirs.abs().max().item(), 0.5)
        torch.testing.assert_close(ours.double(), theirs.double(), rtol=0, atol=tolerance)


@both_ways
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_lengths_around_the_edges_of_tiles(causal, dtype):
    lengths = [1, 31, 64, 0, 33, 2, 65, 32, 63]
    check(lengths, *problem(lengths, causal, dtype=dtype, width=12))


@pytest.mark.parametrize(
    ("length", "reach", "causal", "dtype"),
    [
        (260, 128, False, torch.bfloat16),
        (195, 128, True, torch.float32),
        (130, 20, False, torch.float16),
    ],
)
def test_tiles_beyond_the_reach_of_the_bias(length, reach, causal, dtype):
    check([5, length], *problem([5, length], causal, reach=reach, dtype=dtype, heads=1))


@pytest.mark.parametrize("reach", [33, 34])
def test_the_last_offset_within_reach(reach):
    """T5's last bucket starts well short of the reach, which would hide a tile taken for far too soon."""
    qkv, bounds, positions = problem([70], False, reach=reach, heads=1)
    positions.weight = torch.nn.Parameter(torch.randn(2 * reach + 1, 1, device=DEVICE))
    positions.buckets = lambda offsets: offsets.clamp(-reach, reach) + reach
    check([70], qkv, bounds, positions)


@pytest.mark.parametrize("width", [1, 64, 80, 128, 256])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@both_ways
def test_head_widths(width, dtype, causal):
    lengths = [300, 1, 129] if ON_GPU else [18]
    check(lengths, *problem(lengths, causal, width=width, dtype=dtype, heads=3 if ON_GPU else 1))


@both_ways
def test_sequences_of_one_token(causal):
    check([1, 1], *problem([1, 1], causal))


def test_a_bfloat16_bias():
    check([40], *problem([40], True, dtype=torch.bfloat16, bias_dtype=torch.bfloat16))


def test_a_frozen_bias():
    qkv, bounds, positions = problem([40], False)
    check([40], qkv, bounds, positions.requires_grad_(False))


@both_ways
@pytest.mark.parametrize("shift", [-100, 100])
def test_scores_whose_exponentials_are_out_of_range(causal, shift):
    qkv, bounds, positions = problem([35], causal)
    positions.weight.data += shift
    check([35], qkv, bounds, positions)


def test_one_compiled_graph_serves_every_length():
    backend = "inductor" if ON_GPU else "aot_eager"
    attend = torch.compile(flash.attend, fullgraph=True, dynamic=True, backend=backend)
    check([9, 4, 1, 1], *problem([9, 4, 1, 1], True), attend)
    with torch.compiler.set_stance("fail_on_recompile"):
        check([3, 35], *problem([3, 35], True), attend)


@too_slow_to_interpret
@both_ways
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_longest_input(causal, dtype):
    check([8448, 70], *problem([8448, 70], causal, width=64, heads=1, reach=128, dtype=dtype))


@too_slow_to_interpret
def test_more_sequences_than_a_grid_has_rows():
    qkv, bounds, positions = problem([1] * 70_000, True)
    output = flash.attend(qkv, bounds, 1, positions(1), causal=True, reach=20)
    torch.testing.assert_close(output[:-SPARE], qkv[:-SPARE, 2])
