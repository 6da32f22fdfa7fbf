"""Writes a model as a folder that needs neither its run nor the network."""

import argparse
from collections.abc import Sequence

from palix.cli import run


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="palix export", description=__doc__)
    parser.add_argument("model", help="a run's folder, a checkpoint, an export or a Hub id")
    parser.add_argument("folder", help="a new or empty folder")
    arguments = parser.parse_args(argv)

    from palix.console import say
    from palix.exporting import export
    from palix.trained import Trained

    folder = export(Trained.of(arguments.model), arguments.folder)
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    say(f"Exported to {arguments.folder} ({size / 1e6:,.1f} MB). Its README.md is the model card.")


if __name__ == "__main__":
    run(main)
