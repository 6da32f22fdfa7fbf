"""An example's targets as a tree, in which those that begin alike share a path."""

from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor

from palix.model.attention import PositionBias, SelfAttention
from palix.model.ragged import sent, with_spare_rows
from palix.records import PAD


class Prefixes:
    """The decoder gets a row for each distinct prefix. Only its self-attention sees the targets whole."""

    def __init__(
        self, targets: Tensor, target_lengths: Sequence[Sequence[int]], positions: PositionBias
    ) -> None:
        tokens = iter(targets.tolist())
        inputs: list[int] = []
        before: list[int] = []
        first_uses: list[int] = []
        self.counts: list[int] = []
        """Each example's number of prefixes."""
        for lengths in target_lengths:
            known: dict[tuple[int, int], int] = {}
            for length in lengths:
                row = -1
                for token in [PAD, *islice(tokens, length)][:-1]:
                    row = known.setdefault((row, token), len(inputs))
                    if row == len(inputs):
                        inputs.append(token)
                        first_uses.append(len(before))
                    before.append(row)
            self.counts.append(len(known))

        self.inputs = sent(inputs, targets.device)
        """Each prefix's last token."""
        self.before = sent(before, targets.device)
        """For each target token, the row of the prefix that it follows."""
        self._spread = with_spare_rows(self.before)
        self._first_uses = with_spare_rows(sent(first_uses, targets.device))
        self._whole = SelfAttention([length for lengths in target_lengths for length in lengths], positions)

    @torch.compiler.disable
    def __call__(self, qkv: Tensor, dropout: float) -> Tensor:
        return self._whole(qkv.index_select(0, self._spread), dropout).index_select(0, self._first_uses)
