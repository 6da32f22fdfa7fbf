"""Token embeddings and the output head: the backbone's own rows, then the ones that palix adds."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from palix.model.config import BackboneShape
from palix.model.layers import KeepsProduct, Product, compute_dtype, kept_product, needs_rounding
from palix.model.scores import softmax
from palix.records import LOCATION_BINS

WAVES = 24
CODE_WIDTH = 1 + 2 * WAVES
LOGITS_AT_ONCE = 2**24


def position_code(positions: Tensor) -> Tensor:
    """A smooth code of positions from 0 to 1: a constant, then waves that fade as they get shorter."""
    half_turns = torch.arange(1, WAVES + 1, device=positions.device)
    angles = math.pi * positions[:, None] * half_turns
    waves = torch.cat([angles.cos(), angles.sin()], dim=1) / half_turns.repeat(2).sqrt()
    return F.pad(waves, (1, 0), value=1.0)


class AddedRows(nn.Module):
    """Rows for the added tokens. As parameters of their own, they can train while the rest is frozen.

    A location's row is a learned function of its position code. Neighbouring bins then share what
    they learn, and a few hundred boxes are enough to place a thousand bins.
    """

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.plain = nn.Parameter(torch.empty(tokens - LOCATION_BINS, width))
        self.locations = nn.Parameter(torch.empty(CODE_WIDTH, width))

    def forward(self) -> Tensor:
        bins = torch.linspace(0, 1, LOCATION_BINS, device=self.plain.device)
        with torch.autocast(bins.device.type, enabled=False):
            return torch.cat([self.plain, position_code(bins).to(self.plain.dtype) @ self.locations])


class Vocabulary(KeepsProduct):
    scale: Tensor
    """The RMS of the backbone's embeddings. New inputs are learned in this unit, so that one
    learning rate suits them whether the embeddings are near 1 or, as in Flan-T5, near 13."""

    def __init__(self, shape: BackboneShape, added_tokens: int) -> None:
        super().__init__()
        self.output_scale = shape.width**-0.5 if shape.scale_output else 1.0
        self.embedding = nn.Parameter(torch.empty(shape.vocabulary, shape.width))
        self.head = None if shape.tied_head else nn.Parameter(torch.empty(shape.vocabulary, shape.width))
        self.added_embedding = AddedRows(added_tokens, shape.width)
        self.added_head = None if shape.tied_head else AddedRows(added_tokens, shape.width)
        self.register_buffer("scale", torch.ones(1))

    def embed(self, ids: Tensor, added: Tensor | None = None) -> Tensor:
        """`added` spares a decoding loop from computing `added_inputs()` at every step."""
        rows = len(self.embedding)
        own = F.embedding(ids.clamp(0, rows - 1), self.embedding)
        new = F.embedding((ids - rows).clamp(min=0), self.added_inputs() if added is None else added)
        return torch.where((ids < rows)[:, None], own, new)

    def added_inputs(self) -> Tensor:
        return self.added_embedding() * self.scale

    def outputs(self) -> tuple[Tensor, Tensor]:
        """The head's matrix, as the backbone's rows and the added rows."""
        if self.head is None or self.added_head is None:
            return self.embedding, self.added_inputs()
        return self.head, self.added_head()

    def output_matrix(self) -> Tensor:
        """States times this matrix's transpose are logits."""
        return _join(*self.outputs(), self.output_scale)

    def output_product(self) -> Product:
        """Turns states into logits, with no gradient."""

        def make() -> Product:
            return Product(self.output_matrix())

        return (
            kept_product(self, [*self.parameters(), self.scale], make)
            if needs_rounding(self.embedding)
            else make()
        )

    def log_probs(self, states: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        """Of each token, given the state in its row. A state may serve many tokens."""
        product, log_probs = self.output_product(), states.new_empty(len(tokens), dtype=torch.float32)
        size = chunk_size(len(product.matrix))
        for start in range(0, len(states), size):
            logits = product(states[start : start + size])
            (mine,) = ((rows >= start) & (rows < start + size)).nonzero(as_tuple=True)
            places = rows[mine] - start, tokens[mine]
            probs = softmax(logits)[places].float()
            if (probs > torch.finfo(probs.dtype).tiny).all():
                log_probs[mine] = probs.log()
            else:
                log_probs[mine] = logits[places] - _normalised(logits)[1][places[0]]
        return log_probs

    def loss(self, states: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The summed negative log-likelihood, and each token's share of it without a gradient."""
        learning = torch.is_grad_enabled()
        return _CrossEntropy.apply(states, *self.outputs(), targets, self.output_scale, learning)


def chunk_size(vocabulary: int) -> int:
    """The tokens whose logits are computed at once."""
    return max(256, LOGITS_AT_ONCE // vocabulary)


def _normalised(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Probabilities, and each row's log-sum-exp: from its likeliest token, which cannot underflow."""
    probs = softmax(logits)
    return probs, logits.amax(1).float() - probs.amax(1).float().log()


def _join(own: Tensor, added: Tensor, scale: float) -> Tensor:
    matrix = own.new_empty(len(own) + len(added), own.shape[1], dtype=compute_dtype(own))
    matrix[: len(own)], matrix[len(own) :] = own, added
    return matrix if scale == 1 else matrix.mul_(scale)


class _CrossEntropy(torch.autograd.Function):
    """Logits, loss and gradients a chunk of tokens at a time, so that no logits are kept."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, own: Tensor, added: Tensor, targets: Tensor, scale: float, learning: bool
    ) -> tuple[Tensor, Tensor]:
        matrix = _join(own, added, scale)
        first_trained = 0 if own.requires_grad else len(own)
        losses = states.new_empty(len(states), dtype=torch.float32)
        state_gradient, row_gradient = torch.empty_like(states), matrix.new_zeros(())

        size = chunk_size(len(matrix))
        for start in range(0, max(1, len(states)), size):
            chunk = slice(start, start + size)
            inputs = states[chunk].to(matrix.dtype)
            wanted = torch.arange(len(inputs), device=inputs.device), targets[chunk]
            logits = F.linear(inputs, matrix)
            errors, totals = _normalised(logits)
            # A probability near 1 rounds to 1, but what it lacks does not round to 0.
            lacking = errors.index_put_(wanted, errors.new_zeros(())).sum(1)
            losses[chunk] = torch.where(
                lacking < 0.5, -lacking.float().neg().log1p(), totals - logits[wanted]
            )
            if learning:
                errors[wanted] = -lacking.to(errors.dtype)
                state_gradient[chunk] = errors @ matrix
                # It is as large as the head, so a batch of one chunk is spared a sum in float32.
                share = errors[:, first_trained:].T @ inputs
                row_gradient = row_gradient.float().add_(share) if start else share

        if learning:
            ctx.save_for_backward(state_gradient, row_gradient)
            ctx.added_rows, ctx.scale = len(added), scale
        ctx.mark_non_differentiable(losses)
        return losses.sum(), losses

    @staticmethod
    def backward(ctx: Any, weight: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        state_gradient, row_gradient = ctx.saved_tensors
        rows = row_gradient.to(torch.float32, copy=True).mul_(weight * ctx.scale)
        own = rows[: -ctx.added_rows] if ctx.needs_input_grad[1] else None
        return state_gradient * weight, own, rows[-ctx.added_rows :], None, None, None
