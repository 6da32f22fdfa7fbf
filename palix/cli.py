"""The `palix` command, and what every command shares. Heavy imports wait until arguments are parsed."""

import argparse
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Callable
from functools import partial

from palix.errors import PalixError

COMMANDS = {
    "fit": "train a recipe, or resume its run",
    "evaluate": "score a model on a recipe's evaluation tasks",
    "predict": "caption, question or search images and videos",
    "score": "rescore a predictions file",
    "preview": "check a recipe's data and show its examples",
    "dedup": "find training images that are near-copies of evaluation images",
    "annotate": "label images with a public model, for a task to train on",
    "plan": "estimate a run's memory, arithmetic and time",
    "compare": "set runs side by side: their recipes, scores and examples",
    "export": "write a model as a folder that stands alone",
}


def main() -> None:
    listing = "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="palix",
        description=f"commands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="...", help="see palix COMMAND --help")
    parsed = parser.parse_args()
    run(partial(importlib.import_module(f"palix.{parsed.command}").main, parsed.arguments))


def add_recipe_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", help="a YAML file, or the name of a shipped one such as stage1.yaml")
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="key=value", help="such as trainer.max_steps=100"
    )


def run(command: Callable[[], None]) -> None:
    """A user's mistake ends the process with its message, and no traceback."""
    from palix.console import Warnings, say

    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if "OMP_WAIT_POLICY" not in os.environ:
        # Threads that spin while they wait make training many times slower if one core is busy elsewhere.
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    warnings.filterwarnings("ignore", module=r"lightning\.")
    logging.disable(logging.INFO)
    logging.getLogger("palix").addHandler(Warnings())
    logging.getLogger("palix").propagate = False
    try:
        command()
    except PalixError as error:
        say(f"Error: {error}", "red")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
