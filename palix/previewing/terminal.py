"""The preview as tables, or as JSON lines."""

import json
from collections.abc import Sequence
from typing import Any

from palix import report
from palix.console import say, table
from palix.data.mixture import Mixture
from palix.data.order import draws
from palix.data.processor import Encoded
from palix.previewing.checks import HEADINGS, LEGEND, Check
from palix.records import END, IMAGE

EXAMPLES, CHARACTERS = 2, 300


def print_examples(mixture: Mixture, count: int) -> None:
    steps = mixture.training_steps()
    bad_rows: list[tuple[str, str]] = []
    for slot, (task, draw) in enumerate(draws(steps.weights, 0, count)):
        _, encoded = steps.draw(task, draw, steps.processors_at(slot // steps.batch_size)[task], bad_rows)
        print(json.dumps(_decoded(encoded, mixture)))
    for reason in dict.fromkeys(reason for _, reason in bad_rows):
        say(f"Skipped {reason}", "yellow")


def show(
    checks: Sequence[Check], mixture: Mixture, *, examples: bool
) -> tuple[list[Sequence[str]], list[str]]:
    """Returns the table's rows and the warnings, which the page has too."""
    if examples:
        firsts = [each for check in checks if check.reading.steps for each in check.reading.first(EXAMPLES)]
        shown = [_decoded(encoded, mixture) for encoded in firsts]
        table(
            ("task", "images", "prompt", "targets"),
            [
                (
                    e["task"],
                    e["images"],
                    e["prompt"][:CHARACTERS],
                    "\n".join(t[:CHARACTERS] for t in e["targets"]),
                )
                for e in shown
            ],
        )
    for check in checks:
        for reason in sorted(check.bad):
            say(f"Skipped {reason}", "yellow")
    rows = [check.cells(mixture) for check in checks]
    lengths = HEADINGS.index("images")  # As one table, it would be too wide for a terminal.
    table(HEADINGS[:lengths], [row[:lengths] for row in rows])
    table(("task", *HEADINGS[lengths:]), [(row[0], *row[lengths:]) for row in rows])
    say(LEGEND)
    if any(check.rows < check.reading.task.size for check in checks):
        say("These are from a random sample. To read every row, add --check all.")
    warnings = [*(line for check in checks for line in check.warnings(mixture)), *report.held_out(mixture)]
    for warning in warnings:
        say(warning, "yellow")
    return rows, warnings


def _decoded(encoded: Encoded, mixture: Mixture) -> dict[str, Any]:
    decode = mixture.processor.tokenizer.decode
    return {
        "task": encoded.task,
        "id": encoded.id,
        "prompt": decode([id for id in encoded.tokens if id not in (IMAGE, END)]),
        "targets": [decode(target.ids) for target in encoded.targets],
        "images": len(encoded.frames),
    }
