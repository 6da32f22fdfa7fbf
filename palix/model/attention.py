"""Who attends to whom in a ragged batch.

A block projects its input and hands the result to one of these, or to its counterpart in `stepping`,
so the same block serves training, scoring and generation.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate
from subprocess import CalledProcessError

import torch
from torch import Tensor, nn

from palix.model.config import BackboneShape
from palix.model.layers import Linear
from palix.model.ragged import Rectangles, group_by_size, sent, with_spare_rows
from palix.model.scores import attend

log = logging.getLogger(__name__)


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


def key_biases(keys: Rectangles, emphasis: Tensor | None = None) -> list[Tensor | None]:
    """Per group, (sequences, 1, 1, keys): hides padding and adds the emphasis."""
    biases: list[Tensor | None] = (
        [*keys.pad(emphasis)] if emphasis is not None else [None] * len(keys.padding)
    )
    for group, (bias, padding) in enumerate(zip(biases, keys.padding, strict=True)):
        if padding is not None:
            biases[group] = torch.where(padding, -math.inf, 0.0 if bias is None else bias)
    return [None if bias is None else bias[:, None, None] for bias in biases]


@cache
def triton_works() -> bool:
    """It is absent on Windows, and needs a C compiler, which a slim container lacks."""
    try:
        import triton

        triton.runtime.driver.active.get_current_target()
    except (ImportError, RuntimeError, CalledProcessError) as error:
        log.warning("Triton cannot run here, so the GPU gets slower kernels. %s", error)
        return False
    return True


def suits_flash(qkv: Tensor) -> bool:
    """Its atomic adds come in no fixed order."""
    if not qkv.is_cuda or torch.are_deterministic_algorithms_enabled() or not triton_works():
        return False
    from palix.model import flash

    return flash.supports(qkv.device) and qkv.shape[-1] <= flash.MAX_HEAD_WIDTH


class SelfAttention:
    """Each sequence attends to itself."""

    def __init__(self, lengths: Sequence[int], positions: PositionBias) -> None:
        self.lengths, self.positions = lengths, positions
        self.offset_bias = positions(max(lengths)).float().contiguous()

    @torch.compiler.disable
    def __call__(self, qkv: Tensor, dropout: float) -> Tensor:
        """(tokens, 3, heads, head width) to (tokens, heads, head width)."""
        if suits_flash(qkv) and not dropout:
            from palix.model import flash

            causal, reach = self.positions.causal, self.positions.max_distance
            return flash.attend(
                qkv, self._bounds, max(self.lengths), self.offset_bias, causal=causal, reach=reach
            )
        outputs = []
        for block, key_bias in zip(self._tokens.pad(qkv), self._key_biases, strict=True):
            query, key, value = (part.transpose(1, 2) for part in block.unbind(2))
            outputs.append(attend(query, key, value, self.offset_bias, key_bias, dropout).transpose(1, 2))
        return self._tokens.unpad(outputs)

    @cached_property
    def _bounds(self) -> Tensor:
        return sent([0, *accumulate(self.lengths)], self.offset_bias.device).int()

    @cached_property
    def _tokens(self) -> Rectangles:
        return Rectangles(self.lengths, group_by_size(self.lengths, self.lengths), self.offset_bias.device)

    @cached_property
    def _key_biases(self) -> Sequence[Tensor | None]:
        # Padding comes last, where a causal query cannot see it.
        return [None] * len(self._tokens.shapes) if self.positions.causal else key_biases(self._tokens)


class Folded:
    """A layer's key and value weights, applied to the queries and to what they find.

    The queries then attend to the encoder's states themselves, all heads alike. While they are few, that
    is less work than making a key and a value of every state.
    """

    def __init__(self, projection: Linear, queries: Tensor) -> None:
        weight = projection.weight.to(queries.dtype)
        self.keys, self.values = weight.unflatten(0, (2, *queries.shape[1:])).unbind()

    @staticmethod
    def suits(projection: nn.Module) -> bool:
        """Not a layer that an adapter has wrapped: its weight is not all that it does."""
        return type(projection) is Linear

    def widen(self, queries: Tensor) -> Tensor:
        """(tokens, heads, head width) to (tokens, heads, width)."""
        return torch.bmm(queries.transpose(0, 1), self.keys).transpose(0, 1)

    def narrow(self, found: Tensor) -> Tensor:
        return torch.bmm(found.transpose(0, 1), self.values.mT).transpose(0, 1)


def is_worth_folding(shape: BackboneShape, query_counts: Sequence[int], key_counts: Sequence[int]) -> bool:
    """By multiplications per head, with a margin, as the folded ones come in smaller products."""
    pairs = sum(queries * keys for queries, keys in zip(query_counts, key_counts, strict=True))
    folded = shape.width * (pairs + shape.head_width * sum(query_counts))
    return 1.25 * folded < shape.head_width * (pairs + shape.width * sum(key_counts))


class CrossAttention:
    """All of an example's targets attend to its one set of encoder states."""

    def __init__(self, query_counts: Sequence[int], memory: Memory, shape: BackboneShape) -> None:
        groups = group_by_size(query_counts, memory.lengths)
        self.queries = Rectangles(query_counts, groups, memory.states.device)
        self.keys = Rectangles(memory.lengths, groups, memory.states.device)
        self.key_biases = key_biases(self.keys, memory.emphasis)
        self.states = with_spare_rows(memory.states)
        folds = is_worth_folding(shape, query_counts, memory.lengths)
        self.padded_states = [states[:, None] for states in self.keys.pad(self.states)] if folds else None

    @torch.compiler.disable
    def __call__(self, queries: Tensor, projection: Linear, dropout: float) -> Tensor:
        """(tokens, heads, head width), in and out. `projection` makes keys and values of states."""
        outputs = []
        if self.padded_states and Folded.suits(projection):
            folded = Folded(projection, queries)
            widened = self.queries.pad(folded.widen(queries))
            for query, states, bias in zip(widened, self.padded_states, self.key_biases, strict=True):
                found = attend(query.flatten(1, 2)[:, None], states, states, None, bias, dropout)
                outputs.append(found.reshape(query.shape))
            return folded.narrow(self.queries.unpad(outputs))

        projected = self.keys.pad(projection(self.states).unflatten(1, (2, *queries.shape[1:])))
        for query, block, bias in zip(self.queries.pad(queries), projected, self.key_biases, strict=True):
            key, value = (part.transpose(1, 2) for part in block.unbind(2))
            outputs.append(attend(query.transpose(1, 2), key, value, None, bias, dropout).transpose(1, 2))
        return self.queries.unpad(outputs)
