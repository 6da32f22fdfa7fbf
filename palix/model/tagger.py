"""The vision encoder's own pretraining: an image's class, and which tokens occur in its text."""

from collections.abc import Sequence
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from palix.model.config import Architecture
from palix.model.vision import VisionEncoder
from palix.records import END, Batch


class Tagger(nn.Module):
    """One sigmoid per class and per vocabulary token, on the ViT's mean patch.

    Each target is either a class's name or, after a separator, the image's text. An example that has
    no target of one kind is not taught anything about that kind.
    """

    def __init__(self, architecture: Architecture, classes: Sequence[Sequence[int]], separator: int) -> None:
        super().__init__()
        self.classes, self.separator = {tuple(ids): index for index, ids in enumerate(classes)}, separator
        self.vision = VisionEncoder(architecture.vision)
        self.tags = nn.Linear(architecture.vision.width, len(classes) + separator)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """As `PaLIX.forward`, with each example's loss spread evenly over its target tokens."""
        logits = self.tags(self.vision(batch.images).mean(1)).float()
        if not len(logits):
            return logits.sum(), logits.new_zeros(len(batch.targets))
        truth, known = (x.to(logits.device) for x in self._tags(batch))
        losses = F.binary_cross_entropy_with_logits(logits, truth, known, reduction="none").sum(1)
        tokens = torch.tensor([sum(lengths) for lengths in batch.target_lengths], device=logits.device)
        return losses.sum(), (losses.detach() / tokens).repeat_interleave(tokens)

    def _tags(self, batch: Batch) -> tuple[Tensor, Tensor]:
        truth, known = torch.zeros(2, len(batch.lengths), self.tags.out_features)
        targets = iter(batch.targets.cpu().split(list(chain(*batch.target_lengths))))
        classes = len(self.classes)
        for example, lengths in enumerate(batch.target_lengths):
            for _ in lengths:
                ids = tuple(id for id in next(targets).tolist() if id != END)
                if ids[0] == self.separator:
                    known[example, classes:] = 1
                    truth[example, [classes + id for id in ids[1:]]] = 1
                else:
                    known[example, :classes] = truth[example, self.classes[ids]] = 1
        return truth, known
