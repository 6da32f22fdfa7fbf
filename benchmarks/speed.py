"""Times palix beside the same model on stock timm and transformers, in one run, and prints the ratios.

    python benchmarks/speed.py FLICKR8K_DIR [ROW ...]

Both sides get the same weights, resolution and token counts, and bfloat16 where the hardware has it. The
ratio is that of the faster of the baseline's eager and compiled forms to palix's default.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from sides import Ours, Theirs, imagenet_labels, long_example, mixture, photos
from stock import DEVICE

from palix.training.costs import known_device
from palix.training.tally import peak_memory

ON_GPU = DEVICE.type == "cuda"
SCALE = 8 if ON_GPU else 1
"""A GPU needs larger training batches to be busy."""
WARM_UP = 3


@dataclass(frozen=True)
class Row:
    title: str
    call: str
    examples: Callable[[int], Sequence[Any]]
    size: int
    rounds: int = 5
    beams: int = 1

    def batches(self) -> list[Sequence[Any]]:
        examples = self.examples((WARM_UP + self.rounds) * self.size)
        return [examples[start : start + self.size] for start in range(0, len(examples), self.size)]

    def seconds(self, side: Ours | Theirs, batch: Sequence[Any]) -> float:
        if isinstance(side, Ours) and self.call != "learn_tokens":
            side.remember(batch if self.call == "learn" else batch[0].shots)
        start = time.perf_counter()
        getattr(side, self.call)(batch, *[self.beams] * (self.call == "write"))
        if ON_GPU:
            torch.cuda.synchronize()
        return time.perf_counter() - start


def rows_for(folder: Path) -> dict[str, Row]:
    captions = partial(photos, folder)
    return {
        "one": Row(
            "Training, one target per image, cached features",
            "learn",
            partial(captions, targets=1),
            20 * SCALE,
        ),
        "five": Row(
            "Training, five captions per image, cached features",
            "learn",
            partial(captions, targets=5),
            8 * SCALE,
            3,
        ),
        "mixture": Row(
            "Training on the stage 1 mixture, no cache",
            "learn_tokens",
            partial(mixture, "small"),
            8 * SCALE,
            6,
        ),
        "greedy": Row("Greedy captions from files", "write", captions, 32),
        "latency": Row("Greedy captions from files", "write", captions, 1, 20),
        "beams": Row("Beam search, 4 beams", "write", captions, 32, beams=4),
        "shots": Row(
            "32-shot evaluation, the shots' features cached", "write", partial(captions, shots=32), 1, 2
        ),
        "labels": Row(
            "Scoring 1,000 labels per image", "score", partial(captions, targets=imagenet_labels()), 1, 3
        ),
    }


@cache
def side_for(name: str, call: str, added: bool) -> Ours | Theirs:
    if name == "palix":
        return Ours("small", compiled=ON_GPU)
    return Theirs("small", compiled=name == "compiled", generates=call == "write", added=added)


def turn(name: str, row: Row, batch: Sequence[Any]) -> float:
    added = row.call == "learn_tokens" or bool(batch[0].shots)
    seconds = row.seconds(side_for(name, row.call, added), batch)
    time.sleep(0.05)  # Its threads spin for a moment more, which would slow the next side.
    return seconds


def race(row: Row, compiled: bool) -> str:
    """Each side has a process. They take turns at each batch, so that a busy machine slows them alike."""
    batches = row.batches()
    if row.call == "learn_tokens":  # Each of a mixture's batches may bring new shapes to compile.
        batches = batches[WARM_UP:] * 2
    with ExitStack() as stack:
        names = ["eager", "palix", *["compiled"] * compiled]
        sides = {name: stack.enter_context(new_process()) for name in names}
        times = [
            [process.submit(turn, name, row, batch).result() for name, process in sides.items()]
            for batch in batches
        ][-row.rounds :]
    # A mixture's batches differ in size, so all of them count. Elsewhere the median resists a disturbance.
    typical = statistics.mean if row.call == "learn_tokens" else statistics.median
    eager, ours, *others = map(typical, zip(*times, strict=True))
    cells = [
        f"{eager:.3f}",
        f"{others[0]:.3f}" if others else "",
        f"{ours:.3f}",
        f"{min([eager, *others]) / ours:.1f}x",
    ]
    return f"| {row.title} | {row.size} | {' | '.join(cells)} |"


def training_peak(side: type[Ours | Theirs], folder: Path, images: int, resolution: int) -> float | None:
    """Gigabytes over two steps, weights and optimizer included. None if the memory does not suffice."""
    example, before = long_example(folder, "small", images, resolution), peak_memory(DEVICE)
    if not ON_GPU:  # An error is better than the system's choice of which process to kill.
        resource.setrlimit(resource.RLIMIT_DATA, (int(memory_limit() * 1e9),) * 2)
    try:
        model = side("small")
        for _ in range(2):
            model.learn_tokens([example])
    except RuntimeError as error:
        if "memory" not in str(error):
            raise
        return None
    return peak_memory(DEVICE) - before


def memory_limit() -> float:
    if ON_GPU:
        return torch.cuda.get_device_properties().total_memory / 1e9
    return 0.75 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9


def memory_table(folder: Path) -> None:
    print("\n| Encoder tokens | Stock, GB | palix, GB | Share |\n|---|---|---|---|")
    for images, resolution in ((1, 864), (22, 256), (33, 256)):
        theirs, ours = (apart(training_peak, side, folder, images, resolution) for side in (Theirs, Ours))
        stock = f"{theirs:.1f}" if theirs else f"Does not fit in {memory_limit():.0f}"
        share = f"{ours / theirs:.2f}" if theirs else ""
        print(f"| {images * (resolution // 16) ** 2:,} | {stock} | {ours:.1f} | {share} |", flush=True)


def training_rate(make: Callable[[], Ours | Theirs], row: Row) -> tuple[float, float]:
    """Seconds for a step, and its model FLOPs if the side counts them."""
    side = make()
    seconds = statistics.median([row.seconds(side, batch) for batch in row.batches()][WARM_UP:])
    return seconds, getattr(side, "flops", 0.0)


def large_table(folder: Path, models: Sequence[str]) -> None:
    """Each side has the device to itself, since two large models do not fit on it."""
    print("\n| Cached training | Batch | Stock, s | palix, s | Ratio | MFU |\n|---|---|---|---|---|---|")
    device = known_device(torch.cuda.get_device_name()) if ON_GPU else None
    for model in models:
        row = Row(
            model, "learn", partial(photos, folder, targets=1), 2 * SCALE if model == "3b" else 8 * SCALE
        )
        stock = min(apart(training_rate, partial(Theirs, model, compiled=c), row)[0] for c in (False, True))
        ours, flops = apart(training_rate, partial(Ours, model, compiled=ON_GPU), row)
        used = f"{flops / ours / device.flops:.0%}" if device else ""
        print(
            f"| `{model}` | {row.size} | {stock:.3f} | {ours:.3f} | {stock / ours:.1f}x | {used} |",
            flush=True,
        )


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def apart(function: Callable, *arguments: Any) -> Any:
    """In a new process, whose memory and compiled code owe nothing to earlier rows."""
    with new_process() as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("flickr8k", type=Path)
    parser.add_argument(
        "rows", nargs="*", help="of one five mixture greedy latency beams shots labels memory base 3b"
    )
    parser.add_argument(
        "--eager", action="store_true", help="leave out the compiled baseline, which takes minutes"
    )
    arguments = parser.parse_args()
    rows, large = rows_for(arguments.flickr8k), ["base", "3b"]
    wanted = arguments.rows or [*rows, "memory", *large * ON_GPU]
    if unknown := set(wanted) - {*rows, "memory", *large}:
        parser.error(f"there is no row named {min(unknown)}")

    print("| Work | Batch | Stock, s | Compiled, s | palix, s | Ratio |\n|---|---|---|---|---|---|")
    for name in (name for name in wanted if name in rows):
        print(race(rows[name], not arguments.eager), flush=True)
    if "memory" in wanted:
        memory_table(arguments.flickr8k)
    if models := [name for name in wanted if name in large]:
        large_table(arguments.flickr8k, models)


if __name__ == "__main__":
    main()
