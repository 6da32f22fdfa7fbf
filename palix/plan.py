"""Estimates a run's memory, arithmetic and time, without loading weights or needing its data."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict

from palix.cli import add_recipe_arguments, run


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="palix plan", description=__doc__)
    add_recipe_arguments(parser)
    parser.add_argument("--device", help="a kind, such as h100, a100-40gb or cpu (default: this machine's)")
    parser.add_argument("--devices", type=_count, metavar="N", help="over all nodes (default: the recipe's)")
    parser.add_argument(
        "--utilisation",
        type=_share,
        default=0.35,
        metavar="SHARE",
        help="of a device's peak FLOP/s that the run reaches, as train/mfu logs it (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print the plan as JSON instead")
    absent = parser.add_argument_group("sizes to assume for tasks whose data is not there")
    absent.add_argument(
        "--rows",
        type=_rows,
        action="append",
        default=[],
        metavar="[TASK=]N",
        help="may be repeated (default: an even share of the run's examples)",
    )
    for part in ("prompt", "target"):
        absent.add_argument(f"--{part}-tokens", type=_count, default=32, metavar="N", help="(default: 32)")
    arguments = parser.parse_intermixed_args(argv)

    from palix import planning
    from palix.training.survey import Assumptions

    assumptions = Assumptions(dict(arguments.rows), arguments.prompt_tokens, arguments.target_tokens)
    plan = planning.plan(
        arguments.recipe,
        arguments.overrides,
        kind=arguments.device,
        devices=arguments.devices,
        utilisation=arguments.utilisation,
        assumptions=assumptions,
    )
    if arguments.json:
        print(json.dumps(asdict(plan)))
    else:
        planning.show(plan)


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _share(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not above 0 and at most 1")
    return float(text)


def _rows(text: str) -> tuple[str, int]:
    task, _, count = text.rpartition("=")
    return task, _count(count)


if __name__ == "__main__":
    run(main)
