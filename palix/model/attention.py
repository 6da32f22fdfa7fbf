"""Who attends to whom: over whole ragged batches, or one cached decoding step at a time.

A block projects its input and hands the result to one of these, so the same block serves both.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from palix.model.config import BackboneShape
from palix.model.ragged import Rectangles, group_by_size

MAX_SCORES = 2**23
"""Larger score matrices are computed in blocks of queries, so memory is linear in length."""

WORTH_COMPILING = 2**24
"""Multiplications below which float32 is done before the CPU has compiled a bfloat16 kernel."""


@dataclass
class Memory:
    """The encoder's output for a batch."""

    states: Tensor
    """(sum of lengths, width)."""
    lengths: Sequence[int]
    emphasis: Tensor | None = None


class PositionBias(nn.Module):
    """T5's learned bias, which depends only on a key's offset from its query."""

    def __init__(self, shape: BackboneShape, *, causal: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(shape.position_buckets, shape.heads))
        self.causal, self.max_distance = causal, shape.max_distance

    def forward(self, length: int) -> Tensor:
        """(heads, 2 * length - 1), for offsets from 1 - length to length - 1."""
        offsets = torch.arange(1 - length, length, device=self.weight.device)
        bias = self.weight[self.buckets(offsets)].T
        return bias.masked_fill(offsets > 0, -math.inf) if self.causal else bias

    def buckets(self, offsets: Tensor) -> Tensor:
        """Near offsets have a bucket each; far ones share buckets on a log scale."""
        per_side = len(self.weight) if self.causal else len(self.weight) // 2
        near, distance = per_side // 2, offsets.abs()
        reach = torch.log(distance.clamp(min=1) / near) / math.log(self.max_distance / near)
        far = (near + (reach * (per_side - near)).long()).clamp(max=per_side - 1)
        buckets = torch.where(distance < near, distance, far)
        return buckets if self.causal else buckets + per_side * (offsets > 0)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offset_bias: Tensor | None,
    key_bias: Tensor | None,
    dropout: float,
) -> Tensor:
    """T5's unscaled attention on (sequences, heads, length, head width) tensors."""
    queries = query.shape[2]
    size = max(16, MAX_SCORES // key[..., 0].numel())
    if queries <= size:
        return _attend_block(query, key, value, offset_bias, key_bias, dropout, 0)
    key, value = key.contiguous(), value.contiguous()
    outputs = [
        checkpoint(
            _attend_block, block, key, value, offset_bias, key_bias, dropout, start, use_reentrant=False
        )
        for start, block in zip(range(0, queries, size), query.split(size, dim=2), strict=True)
    ]
    return torch.cat(outputs, dim=2)


def _attend_block(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offset_bias: Tensor | None,
    key_bias: Tensor | None,
    dropout: float,
    start: int,
) -> Tensor:
    bias = None if key_bias is None else key_bias.to(query.dtype)
    if offset_bias is not None:
        queries, keys, zero = query.shape[2], key.shape[2], offset_bias.shape[1] // 2
        offsets = offset_bias[:, zero - start - queries + 1 : zero - start + keys]
        positions = offsets.unfold(1, keys, 1).flip(1).to(query.dtype)[None]
        bias = positions if bias is None else positions + bias
    if query.is_cpu and torch.is_grad_enabled():
        # The CPU's fused kernel has a slow backward pass, and none at all for a bias.
        dtype = query.dtype if query.numel() * key.shape[2] > WORTH_COMPILING else torch.float32
        with torch.autocast("cpu", enabled=False):
            scores = query.to(dtype) @ key.to(dtype).mT
            weights = (scores if bias is None else scores.add_(bias)).softmax(-1)
            return (F.dropout(weights, dropout) @ value.to(dtype)).to(query.dtype)
    return F.scaled_dot_product_attention(query, key, value, bias, dropout_p=dropout, scale=1.0)


def _key_biases(keys: Rectangles, emphasis: Tensor | None = None) -> list[Tensor | None]:
    """Per group, (sequences, 1, 1, keys): hides padding and adds the emphasis."""
    biases: list[Tensor | None] = (
        [*keys.pad(emphasis)] if emphasis is not None else [None] * len(keys.padding)
    )
    for group, (bias, padding) in enumerate(zip(biases, keys.padding, strict=True)):
        if padding is not None:
            biases[group] = torch.where(padding, -math.inf, 0.0 if bias is None else bias)
    return [None if bias is None else bias[:, None, None] for bias in biases]


class SelfAttention:
    """Each sequence attends to itself."""

    def __init__(self, lengths: Sequence[int], positions: PositionBias) -> None:
        self.offset_bias = positions(max(lengths))
        self.tokens = Rectangles(lengths, group_by_size(lengths, lengths), self.offset_bias.device)
        # Padding comes last, where a causal query cannot see it.
        self.key_biases = [None] * len(self.tokens.shapes) if positions.causal else _key_biases(self.tokens)

    def __call__(self, qkv: Tensor, dropout: float) -> Tensor:
        """(tokens, 3, heads, head width) to (tokens, heads, head width)."""
        outputs = []
        for block, key_bias in zip(self.tokens.pad(qkv), self.key_biases, strict=True):
            query, key, value = (part.transpose(1, 2) for part in block.unbind(2))
            outputs.append(attend(query, key, value, self.offset_bias, key_bias, dropout).transpose(1, 2))
        return self.tokens.unpad(outputs)


class CrossAttention:
    """All of an example's targets attend to its one set of encoder keys."""

    def __init__(self, query_counts: Sequence[int], memory: Memory) -> None:
        groups = group_by_size(query_counts, memory.lengths)
        self.queries = Rectangles(query_counts, groups, memory.states.device)
        self.keys = Rectangles(memory.lengths, groups, memory.states.device)
        self.key_biases = _key_biases(self.keys, memory.emphasis)

    def __call__(self, queries: Tensor, project: Callable[[], Tensor], dropout: float) -> Tensor:
        """`project` gives the keys and values, (encoder tokens, 2, heads, head width)."""
        outputs = []
        groups = zip(self.queries.pad(queries), self.keys.pad(project()), self.key_biases, strict=True)
        for query, block, key_bias in groups:
            key, value = (part.transpose(1, 2) for part in block.unbind(2))
            outputs.append(attend(query.transpose(1, 2), key, value, None, key_bias, dropout).transpose(1, 2))
        return self.queries.unpad(outputs)


class SelfCache:
    """One layer's keys and values of the tokens written so far, a row per hypothesis."""

    def __init__(self, offset_bias: Tensor) -> None:
        self.steps = offset_bias.shape[1] // 2 + 1
        self.past_bias = offset_bias[None, :, None, : self.steps].contiguous()
        self.length = 0
        self.store = torch.empty(0)

    def __call__(self, qkv: Tensor, dropout: float) -> Tensor:
        rows, _, heads, width = qkv.shape
        if not self.length:
            self.store = qkv.new_empty(rows, 2, heads, self.steps, width)
            self.past_bias = self.past_bias.to(qkv.dtype)
        self.store[:rows, :, :, self.length] = qkv[:, 1:]
        self.length += 1
        key, value = self.store[:rows, :, :, : self.length].unbind(1)
        bias = self.past_bias[..., -self.length :].contiguous()  # CUDA's kernels need an aligned start.
        return _attend_block(qkv[:, 0, :, None], key, value, None, bias, dropout, 0)[:, :, 0]

    def keep(self, rows: Tensor) -> None:
        written = self.store[:, :, :, : self.length]
        written[: len(rows)] = written[rows]


class CrossCache:
    """One layer's keys and values of the encoder, a row per example, shared by its hypotheses."""

    def __init__(self, memory: Memory) -> None:
        self.keys = Rectangles(memory.lengths, [range(len(memory.lengths))], memory.states.device)
        [self.key_bias] = _key_biases(self.keys, memory.emphasis)
        self.store: Tensor | None = None

    def __call__(self, queries: Tensor, project: Callable[[], Tensor], dropout: float) -> Tensor:
        if self.store is None:
            self.store = self.keys.pad(project())[0].permute(0, 2, 3, 1, 4).contiguous()
        key, value = self.store.unbind(1)
        query = queries.unflatten(0, (len(key), -1)).transpose(1, 2)
        return _attend_block(query, key, value, None, self.key_bias, dropout, 0).transpose(1, 2).flatten(0, 1)

    def keep(self, examples: Tensor) -> None:
        assert self.store is not None
        self.store = self.store[examples]
        self.key_bias = None if self.key_bias is None else self.key_bias[examples]
