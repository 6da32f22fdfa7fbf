"""Rescore a predictions file."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from palix.cli import run
from palix.errors import PalixError


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="palix score",
        description='Rescore a predictions file, and print {"METRIC": value} on a scale of 0 to 100.',
    )
    parser.add_argument("metric", metavar="METRIC", help="such as cider, vqa_accuracy, anls or map")
    parser.add_argument(
        "predictions",
        metavar="PREDICTIONS.jsonl",
        type=Path,
        help="a JSON object per line, with id, prediction and references",
    )
    parser.add_argument("--by", metavar="COLUMN", help="also score each value of this entry of the details")
    parser.add_argument("--all", action="store_true", help="add the sub-scores, such as ap50 beside map")
    args = parser.parse_args(argv)

    from palix import metrics

    def shown(scores: dict[str, float]) -> dict[str, Any]:
        return scores if args.all else {args.metric: scores[args.metric]}

    metric = metrics.measure(args.metric)
    predictions = metrics.read_predictions(args.predictions)
    try:
        report = shown(metric.score(predictions))
        if args.by:
            groups = metrics.split_scores(metric, predictions, args.by)
            report[f"by_{args.by}"] = {value: shown(scores) for value, scores in groups.items()}
    except PalixError as error:
        raise PalixError(f"{args.predictions}: {error}") from error

    if note := metric.describe(predictions):
        print(f"{args.metric}: {note}", file=sys.stderr)
    if unreadable := sum(bool(example.error) for example in predictions):
        print(
            f"{unreadable} of {len(predictions)} examples were unreadable, and count as wrong",
            file=sys.stderr,
        )
    print(json.dumps(report))


if __name__ == "__main__":
    run(main)
