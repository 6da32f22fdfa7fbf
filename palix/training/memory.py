"""What training holds on one device, counted from the model's shapes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import nn

from palix.data.processor import Encoded
from palix.model.attention import is_worth_folding
from palix.model.config import Architecture
from palix.model.palix import PaLIX
from palix.model.scores import LONG, WORTH_COMPILING
from palix.model.tagger import Tagger
from palix.model.vocabulary import chunk_size
from palix.training.sharding import blocks

FLOAT = 4
RUNTIME = {"cpu": 1.15e9, "cuda": 2e9}
"""Python and its libraries, fitted to measured runs; and a guess at CUDA's context and NCCL's buffers."""
WASTE = {"cpu": 0.15, "cuda": 0.1}
"""What an allocator loses to gaps, as a share of all that comes and goes within a step."""


def size_of(parameters: Iterable[nn.Parameter], *, trained: bool = False) -> int:
    return sum(parameter.numel() for parameter in parameters if parameter.requires_grad or not trained)


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """All results are bytes."""

    net: PaLIX | Tagger
    """On the meta device, with its frozen parts marked."""
    architecture: Architecture
    device: str
    item: int
    """Bytes of one number in the type that matrix products run in."""
    optimizer: str
    recompute: bool
    processes: int
    shard_size: int | None
    """None without FSDP."""

    def peak(self, loads: Iterable[Sequence[Sequence[Encoded]]]) -> dict[str, float]:
        """The parts of the peak, over these ranks' steps, each given as its micro-batches."""
        gradients = FLOAT * self.trained / (self.shard_size or 1)
        # A step's first forward pass runs with no gradients held, and they then take its place.
        activations = max(
            self.head(batch) + max(0, self.activations(batch) - (0 if load[1:] else gradients))
            for load in loads
            for batch in load
        )
        return {
            "weights": self.weights(),
            "gradients": gradients,
            "optimizer": self.optimizer_state() + self.optimizer_scratch(),
            "activations": activations,
            "communication": self.communication(),
            "runtime": RUNTIME[self.device] + WASTE[self.device] * (gradients + activations),
        }

    @cached_property
    def trained(self) -> int:
        return size_of(self.net.parameters(), trained=True)

    def weights(self) -> float:
        return FLOAT * size_of(self.net.parameters()) / (self.shard_size or 1)

    def optimizer_state(self) -> float:
        if self.optimizer == "adamw":
            return 2 * FLOAT * self.trained / (self.shard_size or 1)
        weights = [weight for weight in self.net.parameters() if weight.requires_grad]
        return FLOAT * sum(
            w.numel() / side for w in weights for side in (w.shape[-2:] if w.ndim > 1 else [1])
        )

    def optimizer_scratch(self) -> float:
        """Adafactor works on one weight at a time, with four tensors of its size."""
        if self.optimizer == "adamw":
            return 0
        largest = max((weight.numel() for weight in self.net.parameters() if weight.requires_grad), default=0)
        return 4 * FLOAT * largest / (self.shard_size or 1)

    def communication(self) -> float:
        """DDP's copy of the gradients, or the whole weights and gradients that FSDP holds for a moment."""
        if self.shard_size is None:
            return FLOAT * self.trained * (self.processes > 1)
        sizes = [(size_of(b.parameters()), size_of(b.parameters(), trained=True)) for b in blocks(self.net)]
        block, trained_block = map(max, zip(*sizes, strict=True))
        rest = size_of(self.net.parameters()) - sum(size for size, _ in sizes)
        trained_rest = self.trained - sum(trained for _, trained in sizes)
        # The block in use, and the next one with its landing buffer. Gradients are reduced in float32.
        return self.item * (rest + 3 * block) + (self.item + FLOAT) * max(trained_rest, 2 * trained_block)

    def activations(self, batch: Sequence[Encoded]) -> float:
        """What the forward pass keeps for the backward pass."""
        vision, is_frozen = self.vit_layer(batch), self.vit_is_frozen
        layers = [(*vision, 0 if is_frozen else self.vit_layers)]
        if isinstance(self.net, PaLIX):
            shape = self.architecture.backbone
            layers += [
                (*self.encoder_layer(batch), shape.encoder_layers),
                (*self.decoder_layer(batch), shape.decoder_layers),
            ]
        if self.recompute:
            return sum(entry * count for entry, _, count in layers) + max(inside for _, inside, _ in layers)
        kept = sum(inside * count for _, inside, count in layers)
        return max(kept + self.weight_copies, vision[1])

    def head(self, batch: Sequence[Encoded]) -> float:
        """The output matrix, its gradient twice over, and one chunk of logits with their softmax."""
        if isinstance(self.net, Tagger):
            return 4 * FLOAT * len(batch) * self.net.tags.out_features
        shape, trains = self.architecture.backbone, self.net.backbone.vocabulary.embedding.requires_grad
        rows = shape.vocabulary + self.architecture.added_tokens
        chunk = min(sum(target_lengths(batch)), chunk_size(rows))
        return rows * (shape.width * (self.item + (self.item + FLOAT) * trains) + 2 * chunk * self.item)

    # Each layer is given as its input, and all that it keeps.

    def vit_layer(self, batch: Sequence[Encoded]) -> tuple[float, float]:
        shape = self.architecture.vision
        stream = shape.width * sum(len(e.frames) * (e.resolution // shape.patch) ** 2 for e in batch)
        return FLOAT * stream, (2 * FLOAT + 14 * self.item) * stream

    def encoder_layer(self, batch: Sequence[Encoded]) -> tuple[float, float]:
        return self._self_attention_and_feed([len(example.tokens) for example in batch])

    def decoder_layer(self, batch: Sequence[Encoded]) -> tuple[float, float]:
        shape, lengths = self.architecture.backbone, target_lengths(batch)
        entry, inside = self._self_attention_and_feed(lengths)
        keys = [len(example.tokens) for example in batch]
        queries = [example.size - len(example.tokens) for example in batch]
        inner = shape.heads * shape.head_width
        if is_worth_folding(shape, queries, keys):
            rows = 2 * sum(queries) * (inner + shape.heads * shape.width)
        else:
            rows = 2 * (sum(queries) + sum(keys)) * inner
        return entry, inside + self._norm(sum(lengths)) + self._attention(rows, queries, keys)

    def _self_attention_and_feed(self, lengths: Sequence[int]) -> tuple[float, float]:
        shape, tokens = self.architecture.backbone, sum(lengths)
        feed = self.item * tokens * shape.hidden_width * (4 if shape.gated else 2)
        rows = 4 * tokens * shape.heads * shape.head_width
        has_kernel = self.device != "cpu" and not self.architecture.dropout  # It keeps no weights.
        attention = self.item * rows if has_kernel else self._attention(rows, lengths, lengths)
        return FLOAT * tokens * shape.width, 2 * self._norm(tokens) + attention + feed

    def _norm(self, tokens: int) -> float:
        """Its input and output."""
        return tokens * self.architecture.backbone.width * (FLOAT + self.item)

    def _attention(self, rows: int, queries: Sequence[int], keys: Sequence[int]) -> float:
        """`rows` counts inputs and output. Long ones keep no weights, and a CPU's small ones are float32."""
        shape, pairs = self.architecture.backbone, list(zip(queries, keys, strict=True))
        is_small = shape.heads * shape.head_width * sum(q * k for q, k in pairs) <= WORTH_COMPILING
        weights = shape.heads * sum(q * k for q, k in pairs if min(q, k) <= LONG)
        return (FLOAT if self.device == "cpu" and is_small else self.item) * (rows + weights)

    @cached_property
    def weight_copies(self) -> float:
        """Autocast's, and a frozen ViT's. FSDP gathers weights in that type already, and frees them."""
        if self.item == FLOAT or self.shard_size:
            return 0
        return self.item * sum(size_of(block.parameters()) for block in blocks(self.net))

    @cached_property
    def vit_is_frozen(self) -> bool:
        return self.net.vision.frozen

    @cached_property
    def vit_layers(self) -> int:
        return len(self.net.vision.blocks)


def target_lengths(batch: Sequence[Encoded]) -> list[int]:
    return [len(target.ids) for example in batch for target in example.targets]
