"""Scores a trained model on a recipe's data.eval tasks, or on one benchmark."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from palix.cli import add_recipe_arguments, run


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="palix evaluate", description=__doc__)
    parser.add_argument("model", help="a run's folder, a checkpoint, an export or a Hub id")
    add_recipe_arguments(parser)
    parser.add_argument(
        "--out",
        type=Path,
        help="where results go (default: a new folder in the run's evaluations/, or in runs/evaluations)",
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON too")
    arguments = parser.parse_intermixed_args(argv)

    from palix.evaluating import evaluate

    scores = evaluate(arguments.model, arguments.recipe, arguments.overrides, out=arguments.out)
    if arguments.json and scores:
        print(json.dumps(scores))


if __name__ == "__main__":
    run(main)
