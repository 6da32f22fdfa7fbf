"""One T5 / UL2 encoder-decoder, on flat (tokens, width) tensors, for training, scoring and generation."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import torch.nn.functional as F
from torch import Tensor, nn

from palix.model.attention import CrossAttention, Memory, PositionBias, SelfAttention
from palix.model.config import BackboneShape
from palix.model.layers import ACTIVATIONS, Linear, RMSNorm
from palix.model.prefixes import Prefixes
from palix.model.ragged import sent, with_spare_rows
from palix.model.vocabulary import Vocabulary
from palix.records import PAD

Among = Callable[[Tensor, float], Tensor]
Across = Callable[[Tensor, Linear, float], Tensor]


class Block(nn.Module):
    """Self-attention, cross-attention in the decoder, and a feed-forward layer, with fused projections."""

    def __init__(self, shape: BackboneShape, dropout: float, *, decoder: bool) -> None:
        super().__init__()
        self.shape, self.dropout = shape, dropout
        norm = partial(RMSNorm, shape.width, shape.epsilon)
        linear = partial(Linear, bias=False)
        inner = shape.heads * shape.head_width
        self.self_norm = norm()
        self.self_qkv = linear(shape.width, 3 * inner)
        self.self_out = linear(inner, shape.width)
        if decoder:
            self.cross_norm = norm()
            self.cross_q = linear(shape.width, inner)
            self.cross_kv = linear(shape.width, 2 * inner)
            self.cross_out = linear(inner, shape.width)
        self.feed_norm = norm()
        self.feed_in = linear(shape.width, shape.hidden_width * (2 if shape.gated else 1))
        self.feed_out = linear(shape.hidden_width, shape.width)

    def forward(self, x: Tensor, among: Among, across: Across | None = None) -> Tensor:
        rate = self.dropout if self.training else 0.0
        heads = (self.shape.heads, self.shape.head_width)

        qkv = self.self_qkv(self.self_norm(x)).unflatten(1, (3, *heads))
        x = x + F.dropout(self.self_out(among(qkv, rate).flatten(1)), rate)

        if across is not None:
            queries = self.cross_q(self.cross_norm(x)).unflatten(1, heads)
            x = x + F.dropout(self.cross_out(across(queries, self.cross_kv, rate).flatten(1)), rate)

        activation, hidden = ACTIVATIONS[self.shape.activation], self.feed_in(self.feed_norm(x))
        if self.shape.gated:
            gate, hidden = hidden.chunk(2, dim=1)
            hidden = activation(gate) * hidden
        else:
            hidden = activation(hidden)
        return x + F.dropout(self.feed_out(F.dropout(hidden, rate)), rate)


class Stack(nn.Module):
    def __init__(self, shape: BackboneShape, dropout: float, *, decoder: bool) -> None:
        super().__init__()
        layers = shape.decoder_layers if decoder else shape.encoder_layers
        self.positions = PositionBias(shape, causal=decoder)
        self.blocks = nn.ModuleList(Block(shape, dropout, decoder=decoder) for _ in range(layers))
        self.norm = RMSNorm(shape.width, shape.epsilon)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, contexts: Sequence[tuple]) -> Tensor:
        """`contexts` holds each block's further arguments."""
        x = self.dropout(x).float()  # T5's residual stream grows too large for bfloat16's precision.
        for block, context in zip(self.blocks, contexts, strict=True):
            x = block(x, *context)
        return self.dropout(self.norm(x))


class Backbone(nn.Module):
    def __init__(self, shape: BackboneShape, added_tokens: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        self.vocabulary = Vocabulary(shape, added_tokens)
        self.encoder = Stack(shape, dropout, decoder=False)
        self.decoder = Stack(shape, dropout, decoder=True)

    def encode(self, embeddings: Tensor, lengths: Sequence[int], emphasis: Tensor | None = None) -> Memory:
        context = (SelfAttention(lengths, self.encoder.positions),)
        states = self.encoder(with_spare_rows(embeddings), [context] * self.shape.encoder_layers)
        return Memory(states[: len(embeddings)], lengths, emphasis)

    def decode(self, memory: Memory, targets: Tensor, target_lengths: Sequence[Sequence[int]]) -> Tensor:
        """The state from which each target token is predicted, given those before it."""
        lengths = [length for example in target_lengths for length in example]
        starts = sent([0, *accumulate(lengths[:-1])], targets.device)
        inputs = targets.roll(1).index_fill_(0, starts, PAD)
        among = SelfAttention(lengths, self.decoder.positions)
        return self._decode(memory, inputs, among, [sum(example) for example in target_lengths])

    def log_probs(self, memory: Memory, targets: Tensor, target_lengths: Sequence[Sequence[int]]) -> Tensor:
        """Of each target token, with no gradient. Targets that begin alike share the work for that part."""
        prefixes = Prefixes(targets, target_lengths, self.decoder.positions)
        states = self._decode(memory, prefixes.inputs, prefixes, prefixes.counts)
        return self.vocabulary.log_probs(states, prefixes.before, targets)

    def _decode(self, memory: Memory, inputs: Tensor, among: Among, counts: Sequence[int]) -> Tensor:
        contexts = [(among, CrossAttention(counts, memory, self.shape))] * self.shape.decoder_layers
        return self.decoder(with_spare_rows(self.vocabulary.embed(inputs)), contexts)[: len(inputs)]
