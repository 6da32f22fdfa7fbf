"""The training order: a slot's number alone gives its task, its row and its randomness."""

import heapq
import random
from collections.abc import Iterator, Mapping

import xxhash


def keyed(*key: object) -> int:
    """A 64-bit number that depends only on the key, in every process and release."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, key)).encode(errors="replace"))


def generator(*key: object) -> random.Random:
    return random.Random(keyed(*key))


def draws(weights: Mapping[str, float], start: int, stop: int) -> Iterator[tuple[str, int]]:
    """For each slot in the range, its task and how many earlier slots that task had.

    A task's draw n falls due at time (n + 1/2) / weight, and slots go to draws as they fall due.
    This is Webster's apportionment, so any stretch of slots holds the tasks in proportion.
    """
    total = sum(weights.values())
    surely_past = {
        task: max(0, int(start * weight / total) - len(weights)) for task, weight in weights.items()
    }
    due = [((draw + 0.5) / weights[task], task, draw) for task, draw in surely_past.items()]
    heapq.heapify(due)
    for slot in range(sum(surely_past.values()), stop):
        _, task, draw = due[0]
        heapq.heapreplace(due, ((draw + 1.5) / weights[task], task, draw + 1))
        if slot >= start:
            yield task, draw


def shuffled_row(draw: int, rows: int, *key: object) -> int:
    """Every row once per epoch, in a new order each epoch, with no table: a Feistel permutation."""
    epoch, index = divmod(draw, rows)
    secret, bits = keyed(*key, epoch), max(2, ((rows - 1).bit_length() + 1) // 2)
    while True:
        left, right = divmod(index, 1 << bits)
        for turn in range(6):
            left, right = (
                right,
                left ^ xxhash.xxh3_64_intdigest(right.to_bytes(8), secret ^ turn) % (1 << bits),
            )
        index = left << bits | right
        if index < rows:
            return index


def capped_shares(weights: Mapping[str, float], caps: Mapping[str, float]) -> dict[str, float]:
    """Shares in proportion to the weights, but none above its cap. The caps must add up to 1 or more."""
    shares: dict[str, float] = {}
    left = dict(weights)
    for task in sorted(weights, key=lambda task: caps[task] / weights[task]):
        shares[task] = min(caps[task], (1 - sum(shares.values())) * left[task] / sum(left.values()))
        del left[task]
    return {task: shares[task] for task in weights}
