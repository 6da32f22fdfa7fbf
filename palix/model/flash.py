"""Self-attention with T5's position bias, for GPUs: FlashAttention-2 (Dao, 2023) in Triton.

Scores are made a square tile at a time and never stored. A program takes one head of one tile of
a sequence's rows, and walks along the rest of that sequence. The backward pass makes the scores
again from each query's log-sum-exp: once for the queries and the bias, once for keys and values.

Importing this module needs Triton, which comes with PyTorch's CUDA builds for Linux.
"""

# mypy: allow-untyped-defs
# Triton reads a kernel's annotations as instructions, so only its constants have any.

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

MAX_HEAD_WIDTH = 256


class Tiling(NamedTuple):
    side: int
    warps: int
    stages: int


TILINGS = {
    2: {64: Tiling(64, 4, 3), 128: Tiling(64, 4, 2), MAX_HEAD_WIDTH: Tiling(32, 4, 2)},
    4: {64: Tiling(32, 8, 2), 128: Tiling(16, 4, 2), MAX_HEAD_WIDTH: Tiling(16, 8, 2)},
}
"""By bytes per number, then the widest head served. Each fits in 99 KB of shared memory."""

CAUSAL_SIDE = 32
"""Targets are mostly a few tokens long, and would leave a larger tile nearly empty."""


def supports(device: torch.device) -> bool:
    """Whether this is an NVIDIA GPU of compute capability 8 (Ampere) or later."""
    return (
        device.type == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(device)[0] >= 8
    )


def attend(
    qkv: Tensor, bounds: Tensor, longest: int, offset_bias: Tensor, *, causal: bool, reach: int
) -> Tensor:
    """T5's unscaled attention, from (rows, 3, heads, head width) to (rows, heads, head width).

    Sequence `i` has rows `bounds[i]` to `bounds[i + 1]`, and no more than `longest` of them. Rows
    past the last bound are never read, and their outputs and gradients are zero.

    `offset_bias` is `PositionBias`'s, so it holds the -inf that hides the future; `causal` skips
    the work there. On each side, its entries from `reach` outwards must be one parameter, because
    only the sum of their gradients is right. Atomic adds make those vary in their last bits.
    """
    _, _, heads, width = qkv.shape
    if width > MAX_HEAD_WIDTH:
        raise ValueError(f"heads can be {MAX_HEAD_WIDTH} wide at most, not {width}")
    if offset_bias.shape != (heads, 2 * longest - 1):
        raise ValueError(f"the bias must be {(heads, 2 * longest - 1)}, not {tuple(offset_bias.shape)}")
    return _forward(qkv.contiguous(), bounds.contiguous(), offset_bias.float().contiguous(), causal, reach)[0]


# As custom operators, the two passes go through torch.compile untraced, with no break in its graph.
@torch.library.custom_op("palix::flash_forward", mutates_args=())
def _forward(qkv: Tensor, bounds: Tensor, bias: Tensor, causal: bool, reach: int) -> tuple[Tensor, Tensor]:
    output, log_sums = _forward_results(qkv)
    _launch(_output_kernel, qkv, bounds, bias, causal, reach, output, log_sums)
    return output, log_sums


@torch.library.custom_op("palix::flash_backward", mutates_args=())
def _backward(
    qkv: Tensor,
    bounds: Tensor,
    bias: Tensor,
    output: Tensor,
    log_sums: Tensor,
    d_output: Tensor,
    causal: bool,
    reach: int,
    learn_bias: bool,
) -> tuple[Tensor, Tensor]:
    d_qkv, d_bias = _backward_results(qkv, bounds, bias)
    means = torch.empty_like(log_sums)  # The first kernel leaves these for the second.
    shared = (qkv, bounds, bias, causal, reach, log_sums, means, d_output.contiguous(), d_qkv)
    _launch(_query_gradient_kernel, *shared, output, d_bias if learn_bias else None)
    _launch(_key_value_gradient_kernel, *shared)
    return d_qkv, d_bias


def _forward_results(qkv: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    rows, _parts, heads, width = qkv.shape
    return qkv.new_zeros(rows, heads, width), qkv.new_zeros(heads, rows, dtype=torch.float32)


def _backward_results(qkv: Tensor, bounds: Tensor, bias: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return torch.zeros_like(qkv), torch.zeros_like(bias)


def _remember(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.causal, ctx.reach = inputs
    ctx.save_for_backward(*tensors, *output)


def _differentiate(ctx: Any, d_output: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    learn_bias = ctx.needs_input_grad[2]
    d_qkv, d_bias = _backward(*ctx.saved_tensors, d_output, ctx.causal, ctx.reach, learn_bias)
    return d_qkv, None, d_bias if learn_bias else None, None, None


_forward.register_fake(_forward_results)
_backward.register_fake(_backward_results)
_forward.register_autograd(_differentiate, setup_context=_remember)


def _launch(
    kernel: Any, qkv: Tensor, bounds: Tensor, bias: Tensor, causal: bool, reach: int, *tensors: Tensor | None
) -> None:
    rows, _, heads, width = qkv.shape
    longest = bias.shape[1] // 2 + 1
    side, warps, stages = next(tiling for most, tiling in TILINGS[qkv.itemsize].items() if width <= most)
    side = min(side, CAUSAL_SIDE) if causal else side
    # Only a grid's first axis can be longer than 65,535.
    launch = kernel[(len(bounds) - 1) * triton.cdiv(longest, side), heads]
    sizes = (rows, longest, min(reach, longest - 1))
    with torch.cuda.device_of(qkv):
        launch(qkv, bounds, bias, *tensors, *sizes, causal, width, side, num_warps=warps, num_stages=stages)


# Triton would otherwise compile again whenever one of these became 1 or a multiple of 16.
_kernel = triton.jit(do_not_specialize=["bounds", "bias", "rows", "longest", "reach"])


@_kernel
def _output_kernel(
    qkv, bounds, bias, output, log_sums,
    rows, longest, reach, CAUSAL: tl.constexpr, WIDTH: tl.constexpr, SIDE: tl.constexpr,
):  # fmt: skip
    start, end, first_query = _place(bounds, longest, SIDE)
    if first_query >= end:
        return
    bias = _at_offset_zero(bias, longest)
    queries = first_query + tl.arange(0, SIDE)
    query = _load(qkv, queries, end, WIDTH, part=0, parts=3)

    # Every query sees its sequence's first key, so `peak` is finite from the first tile on.
    peak = tl.full([SIDE], float("-inf"), tl.float32)
    total = tl.zeros([SIDE], tl.float32)
    mixed = tl.zeros(query.shape, tl.float32)
    for first_key in range(start, first_query + 1 if CAUSAL else end, SIDE):
        keys = first_key + tl.arange(0, SIDE)
        key = _load(qkv, keys, end, WIDTH, part=1, parts=3)
        value = _load(qkv, keys, end, WIDTH, part=2, parts=3)
        scores = _dot(query, tl.trans(key))
        scores = _biased(scores, bias, queries[:, None], keys[None, :], first_key - first_query, end, reach)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        shrink = tl.exp(peak - new_peak)
        total = total * shrink + tl.sum(weights, 1)
        mixed = _dot(weights, value, mixed * shrink[:, None])
        peak = new_peak

    _store(output, mixed / total[:, None], queries, end, WIDTH)
    tl.store(_of_head(log_sums, rows) + queries, peak + tl.log(total), queries < end)


@_kernel
def _query_gradient_kernel(
    qkv, bounds, bias, log_sums, means, d_output, d_qkv, output, d_bias,
    rows, longest, reach, CAUSAL: tl.constexpr, WIDTH: tl.constexpr, SIDE: tl.constexpr,
):  # fmt: skip
    start, end, first_query = _place(bounds, longest, SIDE)
    if first_query >= end:
        return
    bias = _at_offset_zero(bias, longest)
    queries = first_query + tl.arange(0, SIDE)
    query = _load(qkv, queries, end, WIDTH, part=0, parts=3)
    d_mixed = _load(d_output, queries, end, WIDTH)
    log_sum = _load_log_sums(log_sums, rows, queries, end)
    # A softmax's gradient needs the weighted mean of its weights' gradients, which comes to this.
    mean = tl.sum(d_mixed.to(tl.float32) * _load(output, queries, end, WIDTH).to(tl.float32), 1)
    tl.store(_of_head(means, rows) + queries, mean, queries < end)

    d_query = tl.zeros(query.shape, tl.float32)
    for first_key in range(start, first_query + 1 if CAUSAL else end, SIDE):
        keys = first_key + tl.arange(0, SIDE)
        key = _load(qkv, keys, end, WIDTH, part=1, parts=3)
        value = _load(qkv, keys, end, WIDTH, part=2, parts=3)
        scores = _dot(query, tl.trans(key))
        scores = _biased(scores, bias, queries[:, None], keys[None, :], first_key - first_query, end, reach)
        d_scores = tl.exp(scores - log_sum[:, None]) * (_dot(d_mixed, tl.trans(value)) - mean[:, None])
        d_query = _dot(d_scores, key, d_query)
        if d_bias is not None:
            _credit_bias(_at_offset_zero(d_bias, longest), d_scores, first_key - first_query, longest, reach)

    _store(d_qkv, d_query, queries, end, WIDTH, part=0, parts=3)


@_kernel
def _key_value_gradient_kernel(
    qkv, bounds, bias, log_sums, means, d_output, d_qkv,
    rows, longest, reach, CAUSAL: tl.constexpr, WIDTH: tl.constexpr, SIDE: tl.constexpr,
):  # fmt: skip
    """Its tiles have a row per key and a column per query, which saves transposing them."""
    start, end, first_key = _place(bounds, longest, SIDE)
    if first_key >= end:
        return
    bias = _at_offset_zero(bias, longest)
    keys = first_key + tl.arange(0, SIDE)
    key = _load(qkv, keys, end, WIDTH, part=1, parts=3)
    value = _load(qkv, keys, end, WIDTH, part=2, parts=3)

    d_key = tl.zeros(key.shape, tl.float32)
    d_value = tl.zeros(key.shape, tl.float32)
    for first_query in range(first_key if CAUSAL else start, end, SIDE):
        queries = first_query + tl.arange(0, SIDE)
        query = _load(qkv, queries, end, WIDTH, part=0, parts=3)
        d_mixed = _load(d_output, queries, end, WIDTH)
        log_sum = _load_log_sums(log_sums, rows, queries, end)
        mean = tl.load(_of_head(means, rows) + queries, queries < end, other=0.0)
        scores = _dot(key, tl.trans(query))
        scores = _biased(scores, bias, queries[None, :], keys[:, None], first_key - first_query, end, reach)
        weights = tl.exp(scores - log_sum[None, :])
        d_value = _dot(weights, d_mixed, d_value)
        d_scores = weights * (_dot(value, tl.trans(d_mixed)) - mean[None, :])
        d_key = _dot(d_scores, query, d_key)

    _store(d_qkv, d_key, keys, end, WIDTH, part=1, parts=3)
    _store(d_qkv, d_value, keys, end, WIDTH, part=2, parts=3)


@triton.jit
def _biased(scores, bias, queries, keys, corner, end, reach):
    """Adds the bias to a tile whose first score has offset `corner`, and hides keys past the end."""
    if _is_far(scores, corner, reach):
        scores += tl.load(bias + tl.where(corner < 0, -reach, reach))
    else:
        scores += tl.load(bias + tl.minimum(tl.maximum(keys - queries, -reach), reach))
    return tl.where(keys < end, scores, float("-inf"))


@triton.jit
def _credit_bias(d_bias, d_scores, corner, longest, reach):
    """Adds up each diagonal of a tile, for its scores share an offset. A far tile's all count as one."""
    if _is_far(d_scores, corner, reach):
        tl.atomic_add(d_bias + corner, tl.sum(tl.sum(d_scores, 1), 0), sem="relaxed")
    else:
        # With row i rotated left by i, column j holds diagonal j, then what wrapped: diagonal j - side.
        steps = tl.arange(0, d_scores.shape[0])
        sources = steps[:, None] + steps[None, :]
        rotated = tl.gather(d_scores, sources % d_scores.shape[0], 1)
        for wraps in tl.static_range(2):
            diagonals = tl.sum(tl.where(sources // d_scores.shape[0] == wraps, rotated, 0.0), 0)
            offsets = corner + steps - wraps * d_scores.shape[0]
            tl.atomic_add(d_bias + offsets, diagonals, tl.abs(offsets) < longest, sem="relaxed")


@triton.jit
def _is_far(tile, corner, reach):
    return tl.abs(corner) - (tile.shape[0] - 1) >= reach


@triton.jit
def _dot(left, right, onto=None):
    """Sums in float32. Without "ieee", float32 factors would be rounded to TF32."""
    return tl.dot(left.to(right.dtype), right, onto, input_precision="ieee")


@triton.jit
def _place(bounds, longest, SIDE: tl.constexpr):
    """The start and end of this program's sequence, and the first row of its tile."""
    tiles = tl.cdiv(longest, SIDE)
    sequence = tl.program_id(0) // tiles
    start = tl.load(bounds + sequence)
    return start, tl.load(bounds + sequence + 1), start + tl.program_id(0) % tiles * SIDE


@triton.jit
def _of_head(table, columns):
    return table + tl.program_id(1).to(tl.int64) * columns


@triton.jit
def _at_offset_zero(bias, longest):
    return _of_head(bias, 2 * longest - 1) + longest - 1


@triton.jit
def _load_log_sums(log_sums, rows, queries, end):
    """Infinite past the end, so that queries there give every key a weight of zero."""
    return tl.load(_of_head(log_sums, rows) + queries, queries < end, other=float("inf"))


@triton.jit
def _load(tensor, tokens, end, WIDTH: tl.constexpr, part=0, parts=1):
    pointers, inside = _cells(tensor, tokens, end, WIDTH, part, parts)
    return tl.load(pointers, inside, other=0.0)


@triton.jit
def _store(tensor, tile, tokens, end, WIDTH: tl.constexpr, part=0, parts=1):
    pointers, inside = _cells(tensor, tokens, end, WIDTH, part, parts)
    tl.store(pointers, tile.to(tensor.dtype.element_ty), inside)


@triton.jit
def _cells(tensor, tokens, end, WIDTH: tl.constexpr, part, parts):
    """Where `tensor[tokens, part, head]` lies, padded to a width that `tl.dot` takes, and what is real."""
    features = tl.arange(0, triton.next_power_of_2(WIDTH) if WIDTH > 16 else 16)[None, :]
    vectors = (tokens.to(tl.int64) * parts + part) * tl.num_programs(1) + tl.program_id(1)
    return tensor + vectors[:, None] * WIDTH + features, (tokens[:, None] < end) & (features < WIDTH)
