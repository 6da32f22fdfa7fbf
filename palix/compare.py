"""Sets runs side by side: the recipe keys that differ, and each score's difference with its noise."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from palix.cli import run


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="palix compare", description=__doc__)
    parser.add_argument(
        "runs",
        metavar="RUN",
        nargs="+",
        type=Path,
        help="the folder of a run, an ablation or an evaluation; the first is the baseline",
    )
    parser.add_argument("--all", action="store_true", help="add sub-scores, subgroups, controls and shots")
    printed = parser.add_mutually_exclusive_group()
    printed.add_argument("--json", action="store_true", help="print the comparison as JSON too")
    printed.add_argument("--csv", action="store_true", help="print the scores as CSV too")
    parser.add_argument("--html", metavar="FILE", type=Path, help="write a report with curves and examples")
    parser.add_argument(
        "--trust-recipe",
        action="store_true",
        help="for the report's pictures, let a run's recipe run your own classes and read the environment",
    )
    arguments = parser.parse_intermixed_args(argv)

    from palix.comparison import compare, records, terminal

    comparison = compare(arguments.runs, everything=arguments.all)
    terminal.show(comparison)
    if arguments.html:
        from palix.comparison.page import write_page

        write_page(comparison, arguments.html, trusted=arguments.trust_recipe)
    if arguments.json or arguments.csv:
        print((records.as_json if arguments.json else records.as_csv)(comparison), end="")


if __name__ == "__main__":
    run(main)
