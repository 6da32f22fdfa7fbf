"""The arithmetic of attention, on (sequences, heads, length, head width) tensors. T5 does not scale it."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from palix.model.layers import compute_dtype, suits_onednn

LONG = 1024
"""With more queries and more keys than this, training computes the weights again, and does not keep them."""

MAX_SCORES = 2**21
"""Scores that are not kept are computed this many at a time, so memory is linear in length."""

GPU_FACTOR = 128
"""A CPU wants its scores in its cache, and a GPU wants few launches."""

ANY_SHAPE = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""Not cuDNN's, which plans anew for each shape, and nearly every batch has new ones."""

WIDEST_FUSED = 256
"""A GPU's fused kernels are made for heads, and not for the whole states that folded queries meet."""

WORTH_COMPILING = 2**24
"""Multiplications below which float32 is done before the CPU has compiled a bfloat16 kernel."""

WORTH_CONVERTING = 2**18
"""Scores from which oneDNN's softmax repays the copies to and from its own tensors."""


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offset_bias: Tensor | None = None,
    key_bias: Tensor | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """`offset_bias` is a `PositionBias`'s output, and `key_bias` is (sequences, 1, 1, keys)."""
    (sequences, heads, queries, _), keys = query.shape, key.shape[2]
    given = query.dtype
    dtype = torch.float32 if query.is_cpu and query.numel() * keys <= WORTH_COMPILING else given
    same, query, key = key is value, query.to(dtype), key.contiguous().to(dtype)
    value = key if same else value.contiguous().to(dtype)

    inputs = (query, key, value, offset_bias)
    learning = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)
    most = MAX_SCORES if query.is_cpu else GPU_FACTOR * MAX_SCORES
    if sequences * heads * queries * keys <= most or (learning and min(queries, keys) <= LONG):
        return _attend_block(query, key, value, offset_bias, key_bias, dropout, 0).to(given)

    # Queries are parted last, as each further block of them reads all the keys again.
    block: Callable = partial(checkpoint, _attend_block, use_reentrant=False) if learning else _attend_block
    per_head, size = queries * keys, max(1, most // keys)
    rows = []
    for *parts, by_key in _pieces(0, most // (heads * per_head), query, key, value, key_bias):
        columns = []
        by_head = None if offset_bias is None else offset_bias[None]
        for own, *pair, by_offset in _pieces(1, most // per_head, *parts, by_head):
            by_offset = None if by_offset is None else by_offset[0]
            blocks = zip(own.split(size, dim=2), range(0, queries, size), strict=True)
            columns.append(_joined([block(q, *pair, by_offset, by_key, dropout, n) for q, n in blocks], 2))
        rows.append(_joined(columns, 1))
    return _joined(rows, 0).to(given)


def _pieces(dim: int, size: int, *tensors: Any) -> Iterator[tuple]:
    """The tensors, cut alike. None stays None."""
    cuts = (repeat(None) if tensor is None else tensor.split(max(1, size), dim) for tensor in tensors)
    return zip(*cuts, strict=False)


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return torch.cat(parts, dim) if parts[1:] else parts[0]


def _attend_block(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offset_bias: Tensor | None,
    key_bias: Tensor | None,
    dropout: float,
    start: int,
) -> Tensor:
    """For the queries from `start` on."""
    biases = [] if key_bias is None else [key_bias.to(query.dtype)]
    if offset_bias is None:
        return average(query, key, value, biases, dropout)
    queries, keys, zero = query.shape[2], key.shape[2], offset_bias.shape[1] // 2
    offsets = offset_bias[:, zero - start - queries + 1 : zero - start + keys]
    # Taken last query first, the bias is a window that slides along the offsets, and needs no memory.
    windows = _Windows.apply(offsets, keys, query.dtype)[None]
    return average(query.flip(2), key, value, [*biases, windows], dropout).flip(2)


def average(query: Tensor, key: Tensor, value: Tensor, biases: list[Tensor], dropout: float = 0.0) -> Tensor:
    """The values, weighed by the softmax of the scores plus the biases, in the type that they come in."""
    with torch.autocast(query.device.type, enabled=False):
        if not query.is_cpu and query.shape[-1] <= WIDEST_FUSED:
            bias = sum(biases[1:], biases[0]).contiguous() if biases else None
            with sdpa_kernel(ANY_SHAPE):
                return F.scaled_dot_product_attention(query, key, value, bias, dropout_p=dropout, scale=1.0)
        # The CPU's fused kernel takes two to three times as long in bfloat16, and has no gradient for a bias.
        scores = query @ key.mT
        for bias in biases:
            scores += bias
        weights = softmax(scores)
        return (F.dropout(weights, dropout) if dropout else weights) @ value


def softmax(scores: Tensor) -> Tensor:
    """Over the last dimension. oneDNN's is two to four times as fast as torch's own."""
    is_large = scores.numel() >= WORTH_CONVERTING
    return _Softmax.apply(scores) if is_large and suits_onednn(scores) else scores.softmax(-1, scores.dtype)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor) -> Tensor:
        weights = scores.flatten(0, -2).to_mkldnn().softmax(1).to_dense().view_as(scores)
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten._softmax_backward_data(gradient, *ctx.saved_tensors, -1, gradient.dtype)


class _Windows(torch.autograd.Function):
    """`unfold`, with a gradient that is summed in float32, and many times faster."""

    @staticmethod
    def forward(ctx: Any, offsets: Tensor, keys: int, dtype: torch.dtype) -> Tensor:
        return offsets.to(dtype, copy=True, memory_format=torch.contiguous_format).unfold(1, keys, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        heads, queries, _ = gradient.shape
        # Read with rows one shorter than they are, each row lies one further to the right than the last.
        shifted = F.pad(gradient, (0, queries)).flatten(1)[:, :-queries].view(heads, queries, -1)
        return shifted.sum(1, dtype=torch.float32), None, None


class OurAttention(TorchFunctionMode):
    """Within it, `attend` answers another library's plain calls for attention in bfloat16 on a CPU."""

    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if function is F.scaled_dot_product_attention and len(args) == 3 and _is_plain(**options):
            query, key, value = (part.to(compute_dtype(part)) for part in args)
            if suits_onednn(query) and query.ndim == 4:
                scale = options.get("scale") or query.shape[-1] ** -0.5
                return attend(query * scale, key, value)
        return function(*args, **options)


def _is_plain(attn_mask: Tensor | None = None, scale: float | None = None, **others: Any) -> bool:
    return attn_mask is None and not any(others.values())
