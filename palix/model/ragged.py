"""Sequences lie end to end everywhere but inside attention, which needs rectangles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

KERNEL_COST = 8192
"""Attention scores per head that take about as long as one more round of kernel calls."""


def rounded(tokens: int) -> int:
    """The rows of a flat tensor with this many tokens. The CPU compiles a bfloat16 kernel for each new
    shape, so a few spare rows at the end, which keep shapes few, save more than they cost."""
    unit = min(64, 2 ** max(0, tokens.bit_length() - 4))
    return -(-tokens // unit) * unit


def with_spare_rows(flat: Tensor) -> Tensor:
    return F.pad(flat, (0, 0) * (flat.ndim - 1) + (0, rounded(len(flat)) - len(flat)))


def sent(values: Any, device: torch.device) -> Tensor:
    """Numbers from the host, which does not wait for a GPU to finish the work that it has been given."""
    return torch.as_tensor(values).to(device, non_blocking=device.type == "cuda")


def group_by_size(queries: Sequence[int], keys: Sequence[int]) -> list[list[int]]:
    """Indices of sequences, in groups whose padding costs less than splitting them would."""
    groups: list[list[int]] = []
    rows = columns = real = 0
    for index in sorted(range(len(keys)), key=lambda index: (keys[index], queries[index])):
        rows, columns = max(rows, queries[index]), keys[index]
        real += queries[index] * keys[index]
        if groups and (len(groups[-1]) + 1) * rows * columns <= 1.15 * real + KERNEL_COST:
            groups[-1].append(index)
        else:
            groups.append([index])
            rows, real = queries[index], queries[index] * keys[index]
    return [sorted(group) for group in groups]


class Rectangles:
    """Moves tokens between a flat tensor with spare rows and a (sequences, length, ...) tensor per group."""

    def __init__(self, lengths: Sequence[int], groups: Sequence[Sequence[int]], device: torch.device) -> None:
        sizes = np.asarray(lengths)
        starts = np.cumsum(sizes) - sizes
        reals = [np.arange(sizes[group].max()) < sizes[group][:, None] for group in map(list, groups)]
        self.shapes = [real.shape for real in reals]
        self.padding = [None if real.all() else sent(~real, device) for real in reals]

        sources = np.concatenate(
            [
                ((starts[list(group), None] + np.arange(real.shape[1])) * real).ravel()
                for group, real in zip(groups, reals, strict=True)
            ]
        )
        is_real = np.concatenate([real.ravel() for real in reals])
        places = np.zeros(rounded(sum(lengths)), dtype=np.int64)
        places[sources[is_real]] = np.flatnonzero(is_real)
        self._in_order = np.array_equal(sources, np.arange(len(places)))
        gaps, spare = np.flatnonzero(~is_real), np.arange(sum(lengths), len(places))
        self._sources, self._places, self._gaps, self._spare = (
            sent(indices, device) for indices in (sources, places, gaps, spare)
        )

    def pad(self, flat: Tensor) -> list[Tensor]:
        """Padded places hold arbitrary tokens: mask them, so that no gradient reaches them."""
        rows = flat if self._in_order else _Move.apply(flat, self._sources, self._places, self._spare)
        blocks = rows.split([count * length for count, length in self.shapes]) if self.shapes[1:] else [rows]
        return [block.unflatten(0, shape) for block, shape in zip(blocks, self.shapes, strict=True)]

    def unpad(self, blocks: Sequence[Tensor]) -> Tensor:
        flats = [block.flatten(0, 1) for block in blocks]
        rows = torch.cat(flats) if flats[1:] else flats[0]
        return rows if self._in_order else _Move.apply(rows, self._places, self._sources, self._gaps)


class _Move(torch.autograd.Function):
    """A gather whose gradient is the opposite gather, which is several times faster than a scatter."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: Tensor, back: Tensor, gaps: Tensor) -> Tensor:
        ctx.back, ctx.gaps = back, gaps
        return rows.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return gradient.index_select(0, ctx.back).index_fill_(0, ctx.gaps, 0), None, None, None
