"""What a step and a stretch of steps amounted to, for the logs."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from palix.records import Batch


@dataclass
class Losses:
    """Summed loss and number of taught tokens, by task."""

    sums: dict[str, float] = field(default_factory=dict)
    tokens: Counter[str] = field(default_factory=Counter)

    def add(self, batch: Batch, token_losses: Tensor) -> None:
        sizes = [sum(lengths) for lengths in batch.target_lengths]
        per_token = torch.stack([token_losses, batch.taught.float()], dim=1).cpu()
        totals = torch.segment_reduce(per_token, "sum", lengths=torch.tensor(sizes)).tolist()
        for task, (loss, tokens) in zip(batch.tasks, totals, strict=True):
            self.sums[task] = self.sums.get(task, 0.0) + loss
            self.tokens[task] += round(tokens)

    @staticmethod
    def merge(parts: Sequence["Losses"]) -> "Losses":
        tokens = sum((part.tokens for part in parts), Counter())
        return Losses(
            {task: sum(part.sums.get(task, 0.0) for part in parts) for task in sorted(tokens)}, tokens
        )

    @property
    def mean(self) -> float:
        return sum(self.sums.values()) / max(1, self.tokens.total())

    @property
    def by_task(self) -> dict[str, float]:
        return {task: loss / self.tokens[task] for task, loss in self.sums.items()}


class Throughput:
    """Rates since they were last read. Time spent between steps on saving or evaluation is left out."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.working = self.waiting = 0.0
        self.mark = time.perf_counter()

    def lap(self) -> float:
        elapsed, self.mark = time.perf_counter() - self.mark, time.perf_counter()
        return elapsed

    def read(self, peak_flops: float | None) -> dict[str, float]:
        counts, seconds = self.counts, self.working + self.waiting
        rates = {f"{name}_per_s": counts[name] / seconds for name in ("examples", "targets", "tokens")}
        rates["padding_share"] = counts["padding"] / (counts["padding"] + counts["tokens"])
        rates["data_wait_share"] = self.waiting / seconds
        if peak_flops:
            rates["mfu"] = counts["flops"] / seconds / peak_flops
        self.counts, self.working, self.waiting = Counter(), 0.0, 0.0
        return rates


def peak_memory(device: torch.device) -> float:
    """In gigabytes: allocated on a GPU, and resident for the whole process on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    if sys.platform == "win32":
        return float("nan")
    import resource

    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )
