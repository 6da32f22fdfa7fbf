"""What the decoder attends to. Attention itself never stores its weights, so they are computed again."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from palix.model.attention import Memory
from palix.model.backbone import Backbone


@torch.no_grad()
def cross_attention(
    backbone: Backbone, memory: Memory, written: Sequence[Sequence[int]], layers: Sequence[int]
) -> list[Tensor]:
    """For each example, (written tokens, encoder tokens) weights: the mean over these layers and all heads.

    A token's row is the attention with which the decoder chose that token.
    """
    counts, states = [len(tokens) for tokens in written], memory.states
    heads = (backbone.shape.heads, backbone.shape.head_width)
    emphasis = states.new_zeros(len(states)) if memory.emphasis is None else memory.emphasis
    blocks: list[Any] = [backbone.decoder.blocks[layer] for layer in layers]

    queries: dict[Any, Tensor] = {}
    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.cross_q.register_forward_hook(lambda q, _, x: queries.update({q: x})))
        targets = torch.tensor([token for tokens in written for token in tokens], device=states.device)
        backbone.decode(memory, targets, [[count] for count in counts])

    means = [torch.zeros(size, device=states.device) for size in zip(counts, memory.lengths, strict=True)]
    for block in blocks:
        asking = queries[block.cross_q][: len(targets)].unflatten(1, heads).float().split(counts)
        keys = block.cross_kv(states).unflatten(1, (2, *heads))[:, 0].float().split(memory.lengths)
        with torch.autocast(states.device.type, enabled=False):
            for mean, query, key, bias in zip(
                means, asking, keys, emphasis.split(memory.lengths), strict=True
            ):
                scores = torch.einsum("qhw,khw->hqk", query, key) + bias  # T5 does not scale them.
                mean += scores.softmax(2).mean(0) / len(blocks)
    return means
