"""Goes through many rows on all cores, showing progress."""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from rich.progress import track
from torch import Generator
from torch.utils.data import DataLoader, Dataset

from palix.console import console, say
from palix.errors import PalixError

T = TypeVar("T")

CHUNK = 256
FEW_CHUNKS = 8
"""Not worth starting workers for."""
SECONDS_BETWEEN_LINES = 20


class _Chunks(Dataset[Any]):
    def __init__(self, work: Callable[[range], list[Any]], count: int) -> None:
        self.work, self.all = work, range(count)

    def __len__(self) -> int:
        return -(-len(self.all) // CHUNK)

    def __getitem__(self, number: int) -> list[Any] | PalixError:
        try:
            return self.work(self.all[number * CHUNK :][:CHUNK])
        except PalixError as error:  # Raised in a worker, it would gain a traceback.
            return error


def in_chunks(work: Callable[[range], list[T]], count: int, doing: str, workers: int | None) -> Iterator[T]:
    """All that `work` makes of the numbers up to `count`, in order, whatever `workers` is."""
    chunks = _Chunks(work, count)
    if workers is None:
        workers = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # The loader must not draw its workers' seed from the generator that training uses.
    loader = DataLoader(
        chunks,
        batch_size=None,
        num_workers=min(workers, len(chunks) // FEW_CHUNKS),
        collate_fn=_as_it_is,
        generator=Generator(),
    )
    last_line = time.monotonic()
    shown = track(loader, doing, console=console, transient=True, disable=not console.is_terminal)
    for done, made in enumerate(shown):
        if isinstance(made, PalixError):
            raise made
        if not console.is_terminal and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            say(f"{done / len(chunks):4.0%}  {doing}")
        yield from made


def _as_it_is(made: T) -> T:
    return made
