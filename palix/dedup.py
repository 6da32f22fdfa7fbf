"""Lists the training images that are near-copies of evaluation images, for data.exclude to leave out."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from palix.cli import add_recipe_arguments, run


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="palix dedup", description=__doc__)
    add_recipe_arguments(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="JSON Lines: `image`, and what it `matches`"
    )
    arguments = parser.parse_intermixed_args(argv)

    from palix import recipe, report
    from palix.callbacks.few_shot import FewShotCurve
    from palix.console import say
    from palix.data.copies.listing import is_listing, lines_of
    from palix.data.copies.search import find_copies
    from palix.errors import PalixError
    from palix.experiment import Experiment
    from palix.output import Output

    out = Output(arguments.out, "a list from dedup", is_listing)
    experiment = Experiment.of(recipe.load(arguments.recipe, arguments.overrides))
    mixture = experiment.mixture
    if not mixture.eval:
        raise PalixError(f"{arguments.recipe} has no data.eval tasks, whose images dedup would look for.")
    curves = [callback for callback in experiment.callbacks.values() if isinstance(callback, FewShotCurve)]
    shown = [task for curve in curves for task in curve.with_shots(mixture.eval)]
    findings = find_copies(mixture.train, mixture.eval, mixture.workers, shown)
    out.write(lines_of(findings.copies))
    report.copies(findings)
    advice = f" To leave them out, train with data.exclude={shlex.quote(str(out.path))}"
    say(f"Wrote {out.path}.{advice if findings.copies else ''}")


if __name__ == "__main__":
    run(main)
