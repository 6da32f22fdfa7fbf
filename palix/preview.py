"""Checks a recipe's data and shows what the model will see, without loading weights."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from palix.cli import add_recipe_arguments, run


def count(text: str) -> int:
    if (number := int(text)) < 0:
        raise ValueError
    return number


def count_or_all(text: str) -> int:
    return sys.maxsize if text == "all" else count(text)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="palix preview", description=__doc__)
    add_recipe_arguments(parser)
    parser.add_argument(
        "--json", type=count, metavar="N", help="print the first N training examples, a line each"
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a page of each task's examples")
    parser.add_argument(
        "--examples", type=count, default=8, metavar="N", help="of each task, on the page (8)"
    )
    parser.add_argument(
        "--check",
        type=count_or_all,
        metavar="N|all",
        help="how many rows of each task to read (as many as a few seconds allow)",
    )
    arguments = parser.parse_intermixed_args(argv)

    from palix import metrics, recipe
    from palix.console import say
    from palix.experiment import Experiment
    from palix.output import Output
    from palix.previewing import page, terminal
    from palix.previewing.checks import check_tasks

    out = arguments.html and Output(arguments.html, "a preview", lambda opening: page.MARK in opening)
    experiment = Experiment.of(recipe.load(arguments.recipe, arguments.overrides))
    mixture = experiment.mixture
    mixture.prepare(experiment.blueprint().processor(), experiment.steps)
    mixture.try_tasks()
    for name in {name for task in mixture.eval.values() for name in task.metrics}:
        metrics.create(name)

    if arguments.json is not None:
        terminal.print_examples(mixture, arguments.json)
        if not out and arguments.check is None:
            return
    checks = check_tasks(mixture, arguments.check)
    table, warnings = terminal.show(checks, mixture, examples=not out)
    if out:
        out.write(page.render(arguments.recipe, checks, table, warnings, arguments.examples))
        say(f"Wrote {out.path}.")


if __name__ == "__main__":
    run(main)
