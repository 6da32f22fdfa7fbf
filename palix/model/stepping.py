"""The decoder, one token at a time, with what earlier tokens left in a cache."""

import math
import threading
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from palix.model.attention import Folded, Memory, key_biases
from palix.model.backbone import Backbone
from palix.model.layers import Linear
from palix.model.ragged import Rectangles
from palix.model.scores import average
from palix.records import Decoding

FOLDED_QUERIES = 32
"""A step is spent reading the encoder's states, and one reading serves about this many heads and beams."""


FEW_STATES = 512
"""Up to here a CPU's time goes on calling kernels. Unfolded float32 takes the fewest and cheapest calls."""

STEPS_BEFORE_RECORDING = 3
"""The first step fills caches, which a graph must not do again, and a short answer repays no recording."""


class History:
    """Every layer's keys and values of the tokens written so far.

    They stay where they were written. A beam that changes its parent changes only a mask, which hides
    the tokens of other lineages.
    """

    def __init__(self, backbone: Backbone, memory: Memory, decoding: Decoding) -> None:
        shape, examples, steps, beams = (
            backbone.shape,
            len(memory.lengths),
            decoding.max_tokens,
            decoding.beams,
        )
        # On a CPU, float32 is the faster for products this small.
        dtype = torch.float32 if memory.states.is_cpu else memory.states.dtype
        self.store = memory.states.new_empty(
            shape.decoder_layers, 2, examples, shape.heads, steps, beams, shape.head_width, dtype=dtype
        )
        self.offset_bias = backbone.decoder.positions(steps).to(dtype)
        self.positions = torch.arange(steps, device=self.store.device)
        self.step = torch.zeros_like(self.positions[:1])
        others = self.store.new_full((beams, beams), -math.inf).fill_diagonal_(0)
        self.lineages = others[None, :, None].repeat(examples, 1, steps, 1)
        """(examples, beams, steps, beams that wrote a token at that step): 0 for an ancestor, else -inf."""
        self.window, self.bias = 0, torch.empty(0)

    def begin_step(self, window: int) -> None:
        """Attention will look at the first `window` steps. Any that are yet to come are masked."""
        offsets = self.positions[:window] + (len(self.positions) - 1 - self.step)
        by_offset = self.offset_bias.index_select(1, offsets)[None, :, None, :, None]
        self.window, self.bias = window, (self.lineages[:, None, :, :window] + by_offset).flatten(3)

    def attend(self, layer: int, qkv: Tensor, dropout: float) -> Tensor:
        store = self.store[layer]
        parts = qkv.to(store.dtype).unflatten(0, (store.shape[1], -1)).permute(2, 0, 3, 1, 4)
        store.index_copy_(3, self.step, parts[1:, :, :, None])
        key, value = store[:, :, :, : self.window].flatten(3, 4).unbind()
        return average(parts[0], key, value, [self.bias]).transpose(1, 2).flatten(0, 1)

    def follow(self, parents: Tensor) -> None:
        inherited = self.lineages.take_along_dim(parents[:, :, None, None], dim=1)
        self.lineages.copy_(torch.where(self.positions[:, None] < self.step, inherited, self.lineages))

    def keep(self, examples: Tensor) -> None:
        written = self.store[:, :, :, :, : self.window]
        written[:, :, : len(examples)] = written.index_select(2, examples)
        self.store, self.lineages = self.store[:, :, : len(examples)], self.lineages[examples]


class Reading:
    """The encoder's output, a row per example, which all of its hypotheses attend to."""

    def __init__(self, memory: Memory, queries: int) -> None:
        """`queries` counts an example's heads and beams."""
        rows = Rectangles(memory.lengths, [range(len(memory.lengths))], memory.states.device)
        [self.states] = rows.pad(memory.states)
        is_small = self.states.is_cpu and len(memory.states) <= FEW_STATES
        self.folds = queries <= FOLDED_QUERIES and not is_small
        self.dtype = torch.float32 if is_small else self.states.dtype
        self.biases = [bias.to(self.dtype) for bias in key_biases(rows, memory.emphasis) if bias is not None]
        self.folded: dict[Linear, Folded] = {}
        self.projected: dict[Linear, Tensor] = {}

    def attend(self, queries: Tensor, projection: Linear, dropout: float) -> Tensor:
        if self.folds and Folded.suits(projection):
            if projection not in self.folded:
                self.folded[projection] = Folded(projection, queries)
            folded, states = self.folded[projection], self.states[:, None]
            widened = folded.widen(queries)
            found = average(widened.reshape(len(states), 1, -1, states.shape[3]), states, states, self.biases)
            return folded.narrow(found.reshape(widened.shape))

        if projection not in self.projected:
            both = projection(self.states).unflatten(2, (2, *queries.shape[1:]))
            self.projected[projection] = both.permute(2, 0, 3, 1, 4).contiguous().to(self.dtype)
        key, value = self.projected[projection].unbind()
        query = queries.to(self.dtype).unflatten(0, (len(key), -1)).transpose(1, 2)
        return average(query, key, value, self.biases).transpose(1, 2).flatten(0, 1)

    def keep(self, examples: Tensor) -> None:
        self.states = self.states.index_select(0, examples)
        self.biases = [bias[examples] for bias in self.biases]
        self.projected = {layer: both.index_select(1, examples) for layer, both in self.projected.items()}


class Stepper:
    """Has a row for each beam of each example still in the batch."""

    def __init__(self, backbone: Backbone, memory: Memory, decoding: Decoding) -> None:
        self.backbone, self.history = backbone, History(backbone, memory, decoding)
        self.reading = Reading(memory, decoding.beams * backbone.shape.heads)
        self.added, self.head = backbone.vocabulary.added_inputs(), backbone.vocabulary.output_product()
        layers = range(backbone.shape.decoder_layers)
        self.contexts = [(partial(self.history.attend, layer), self.reading.attend) for layer in layers]

    def log_probs(self, tokens: Tensor) -> Tensor:
        """(rows, vocabulary), for the token after each row's latest."""
        return self._step(tokens, self.history.window + 1)

    def follow(self, parents: Tensor) -> None:
        """(examples, beams): which of its example's beams each one continues."""
        self.history.follow(parents)

    def keep(self, examples: Tensor) -> None:
        self.history.keep(examples)
        self.reading.keep(examples)

    def _step(self, tokens: Tensor, window: int) -> Tensor:
        self.history.begin_step(window)
        states = self.backbone.decoder(self.backbone.vocabulary.embed(tokens, self.added), self.contexts)
        self.history.step += 1
        return self.head(states).log_softmax(1, dtype=torch.float32)


class Replayed(Stepper):
    """Launches a step's hundreds of kernels as one CUDA graph.

    A graph has fixed shapes and addresses, so finished examples keep their rows, and every step attends
    to the whole cache.
    """

    def __init__(self, backbone: Backbone, memory: Memory, decoding: Decoding) -> None:
        super().__init__(backbone, memory, decoding)
        self.history.store.zero_()  # A weight of zero does not hide a NaN.
        self.live = torch.arange(len(memory.lengths), device=memory.states.device)
        self.inputs = self.live.new_zeros(len(self.live), decoding.beams)
        self.steps = 0
        self.replay: Callable[[], Tensor] | None = None

    def log_probs(self, tokens: Tensor) -> Tensor:
        self.inputs[self.live] = tokens.view(len(self.live), -1)
        step = partial(self._step, self.inputs.view(-1), len(self.history.positions))
        if self.steps == STEPS_BEFORE_RECORDING:
            self.replay = recorded(step, self.inputs.device)
        self.steps += 1
        return (self.replay or step)().unflatten(0, self.inputs.shape)[self.live].flatten(0, 1)

    def follow(self, parents: Tensor) -> None:
        super().follow(torch.zeros_like(self.inputs).index_copy_(0, self.live, parents))

    def keep(self, examples: Tensor) -> None:
        self.live = self.live[examples]


_latest: dict[tuple[torch.device, int], tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]] = {}
"""For each device and thread. A graph takes over the memory of the one before it, which is done with."""


def recorded(step: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """Records the kernels of `step` without running them. `torch.cuda.graph` would empty all caches first."""
    user, graph = (device, threading.get_ident()), torch.cuda.CUDAGraph()
    stream, earlier = _latest.get(user) or (torch.cuda.Stream(device), None)
    torch.cuda.synchronize(device)
    with torch.cuda.device(device), torch.cuda.stream(stream):
        # Only this thread is held to a recording's rules: another is pinning the next batch.
        graph.capture_begin(pool=earlier.pool() if earlier else None, capture_error_mode="thread_local")
        try:
            output = step()
        finally:
            graph.capture_end()
    _latest[user] = stream, graph

    def replay() -> Tensor:
        with torch.cuda.device(device):
            graph.replay()
        return output

    return replay
