"""Trains a recipe. Given the folder of an unfinished run, continues it."""

import argparse
from collections.abc import Sequence

from palix.cli import add_recipe_arguments, run


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="palix fit", description=__doc__)
    add_recipe_arguments(parser)
    parser.add_argument(
        "--ablate",
        metavar="TASK,...",
        action="append",
        default=[],
        help="train the whole recipe, and again without each of these tasks; a+b leaves out both at once",
    )
    parser.add_argument(
        "--seeds", metavar="N", type=int, help="train with N seeds, counting from the recipe's"
    )
    arguments = parser.parse_intermixed_args(argv)

    if arguments.ablate or arguments.seeds is not None:
        from palix.ablating import ablate

        names = [name for listing in arguments.ablate for name in listing.split(",")]
        ablate(
            arguments.recipe, arguments.overrides, names, 1 if arguments.seeds is None else arguments.seeds
        )
    else:
        from palix.fitting import fit

        fit(arguments.recipe, arguments.overrides)


if __name__ == "__main__":
    run(main)
