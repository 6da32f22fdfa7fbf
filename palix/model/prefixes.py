"""An example's targets as a tree, in which those that begin alike share a path."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from palix.model.attention import PositionBias
from palix.model.ragged import sent, with_spare_rows
from palix.model.scores import average
from palix.records import PAD

SHORTEST_LINE = 32
"""Labels are a few tokens each. Attention to them one by one would be all overhead, so they share lines."""


class Prefixes:
    """The decoder gets a row for each distinct prefix. Only its self-attention sees the targets whole."""

    def __init__(
        self, targets: Tensor, target_lengths: Sequence[Sequence[int]], positions: PositionBias
    ) -> None:
        tokens, device = iter(targets.tolist()), targets.device
        inputs: list[int] = []
        paths: list[list[int]] = []
        self.counts: list[int] = []
        """Each example's number of prefixes."""
        for lengths in target_lengths:
            known: dict[tuple[int, int], int] = {}
            for length in lengths:
                path = [-1]
                for token in [PAD, *islice(tokens, length)][:-1]:
                    path.append(known.setdefault((path[-1], token), len(inputs)))
                    inputs += [token] * (path[-1] == len(inputs))
                paths.append(path[1:])
            self.counts.append(len(known))

        self.inputs = sent(inputs, device)
        """Each prefix's last token."""
        self.before = sent([row for path in paths for row in path], device)
        """For each target token, the row of the prefix that it follows."""

        rows, owners = in_lines(paths)
        self._rows = sent(rows, device)
        # Gaps hold row 0, which comes first in the first line.
        self._places = with_spare_rows(sent(np.unique(rows, return_index=True)[1], device))
        side, owner = rows.shape[1], sent(owners, device)
        self._biases = [
            positions(side).unfold(1, side, 1).flip(1).contiguous()[None],
            torch.where(owner[:, None, :, None] == owner[:, None, None], 0.0, -math.inf),
        ]

    @torch.compiler.disable
    def __call__(self, qkv: Tensor, dropout: float) -> Tensor:
        lines = qkv.index_select(0, self._rows.flatten()).unflatten(0, self._rows.shape)
        query, key, value = lines.permute(2, 0, 3, 1, 4).contiguous().unbind()
        found = average(query, key, value, [bias.to(qkv.dtype) for bias in self._biases], dropout)
        return found.transpose(1, 2).flatten(0, 1).index_select(0, self._places)


def in_lines(paths: Sequence[Sequence[int]]) -> np.ndarray:
    """(2, lines, places): the paths side by side, as many to a line as fit, and whose each place is."""
    side, end, starts = max(SHORTEST_LINE, *map(len, paths)), 0, []
    for path in paths:
        starts.append(end if end % side + len(path) <= side else end + -end % side)
        end = starts[-1] + len(path)
    lines = np.zeros((2, end + -end % side), dtype=np.int64)
    for number, (start, path) in enumerate(zip(starts, paths, strict=True), start=1):
        lines[0, start : start + len(path)], lines[1, start : start + len(path)] = path, number
    return lines.reshape(2, -1, side)
