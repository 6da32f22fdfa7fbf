"""PaLI-X: a vision encoder, a projector and a UL2 encoder-decoder."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from palix.model.attention import Memory
from palix.model.backbone import Backbone
from palix.model.config import Architecture
from palix.model.generation import Hypothesis, generate
from palix.model.layers import forget_products
from palix.model.ragged import sent
from palix.model.vision import VisionEncoder
from palix.model.vocabulary import CODE_WIDTH, position_code
from palix.records import Batch, Decoding


class Projector(nn.Module):
    """A linear map to the backbone's width, plus each patch's place, in the code that location tokens use.

    T5 knows only how far apart two tokens are, so without this nothing says where in the image a patch lies.
    """

    def __init__(self, vision_width: int, width: int) -> None:
        super().__init__()
        self.features = nn.Linear(vision_width, width)
        self.rows = nn.Linear(CODE_WIDTH, width, bias=False)
        self.columns = nn.Linear(CODE_WIDTH, width, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        side = math.isqrt(features.shape[1])
        code = position_code((torch.arange(side, device=features.device) + 0.5) / side)
        places = self.rows(code)[:, None] + self.columns(code)[None]
        return self.features(features) + places.flatten(0, 1)


class PaLIX(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.vision = VisionEncoder(architecture.vision)
        self.projector = Projector(architecture.vision.width, architecture.backbone.width)
        self.backbone = Backbone(architecture.backbone, architecture.added_tokens, architecture.dropout)

    def encode(self, batch: Batch) -> Memory:
        vocabulary = self.backbone.vocabulary
        embeddings = vocabulary.embed(batch.tokens)
        patches = self.projector(self.vision(batch.images)).flatten(0, 1) * vocabulary.scale
        embeddings = embeddings.index_copy(0, batch.image_places, patches.to(embeddings.dtype))
        return self.backbone.encode(embeddings, batch.lengths, batch.emphasis)

    def decode(self, memory: Memory, batch: Batch) -> tuple[Tensor, Tensor]:
        """The summed negative log-likelihood of the taught tokens, and that of each target token."""
        states = self.backbone.decode(memory, batch.targets, batch.target_lengths)
        places = batch.taught_places
        total, losses = self.backbone.vocabulary.loss(states.index_select(0, places), batch.targets[places])
        return total, losses.new_zeros(len(states)).index_copy_(0, places, losses)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if torch.is_grad_enabled():
            forget_products()
        return self.decode(self.encode(batch), batch)

    @torch.no_grad()
    def score(self, batch: Batch) -> list[list[float]]:
        """The log-probability of each target of each example."""
        log_probs = self.backbone.log_probs(self.encode(batch), batch.targets, batch.target_lengths)
        lengths = [length for example in batch.target_lengths for length in example]
        sums = torch.segment_reduce(log_probs * batch.taught, "sum", lengths=sent(lengths, log_probs.device))
        totals = iter(sums.tolist())
        return [[next(totals) for _ in example] for example in batch.target_lengths]

    @torch.no_grad()
    def generate(
        self,
        batch: Batch,
        decoding: Decoding,
        seeds: Sequence[int] | None = None,
        any_rank: Callable[[bool], bool] = bool,
    ) -> list[Hypothesis]:
        return generate(self.backbone, self.encode(batch), decoding, seeds, any_rank)
