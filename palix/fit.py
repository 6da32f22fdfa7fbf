"""Trains a recipe. Given the folder of an unfinished run, continues it."""

import argparse
from collections.abc import Sequence

from palix.cli import add_recipe_arguments, run


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="palix fit", description=__doc__)
    add_recipe_arguments(parser)
    arguments = parser.parse_intermixed_args(argv)

    from palix.fitting import fit

    fit(arguments.recipe, arguments.overrides)


if __name__ == "__main__":
    run(main)
