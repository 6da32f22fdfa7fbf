"""The loop that every kind shares: read, label, save, and say how it goes."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from rich import progress

from palix.console import console, say
from palix.data.rows import Row
from palix.errors import BadRow, PalixError
from palix.labelling.base import Fields, Labeller
from palix.labelling.inputs import Inputs
from palix.labelling.manifest import Manifest

FEWEST_TRIED = 100
"""A few bad files among the first are not yet a share."""
MOST_SHOWN = 20
SECONDS_BETWEEN_LINES = 30


def annotate(labeller: Labeller, inputs: Inputs, *, out: Path, batch_size: int, max_bad_share: float) -> None:
    manifest = Manifest(out, labeller.settings() | {"inputs": inputs.fingerprint()})
    with manifest.claim(), ExitStack() as stack:
        if manifest.path.exists():
            say(f"{out} is finished already.")
            return
        if manifest.done:
            say(f"Resuming after {len(manifest.done):,} of {len(inputs):,} inputs.")
        name = labeller.load(stack)
        skipped: list[str] = []
        readable = read(labeller, inputs, manifest.done, skipped, max_bad_share)
        with progress_of(labeller.kind, len(manifest.done), len(inputs)) as show:
            while batch := list(islice(readable, batch_size)):
                labelled = labeller.label([item for *_, item in batch])
                manifest.add(
                    {
                        index: marked(labeller.completed(rows, new), name, rows)
                        for (index, rows, _), new in zip(batch, labelled, strict=True)
                    }
                )
                show(len(manifest.done) + len(skipped))
        if not manifest.rows:
            manifest.journal.unlink(missing_ok=True)
            raise PalixError(
                f"There are no rows to write: {len(skipped):,} inputs were skipped, and {name} found nothing "
                f"in {manifest.empty:,}. Check the source, or try other settings."
            )
        manifest.finish(skipped)
    say(
        f"Wrote {manifest.rows:,} rows to {out}, model-labelled by {name}. Of {len(inputs):,} inputs, "
        f"{manifest.empty:,} gave no row and {len(skipped):,} were skipped"
        + (f" (listed in {manifest.record.name})." if skipped else ".")
    )


def read(
    labeller: Labeller, inputs: Inputs, done: set[int], skipped: list[str], max_bad_share: float
) -> Iterator[tuple[int, list[Row], Any]]:
    """The inputs still to do. Bad ones are never saved as done, so a resumed run tries them again."""
    tried = len(done)
    for index in [index for index in range(len(inputs)) if index not in done]:
        tried += 1
        try:
            rows = inputs[index]
            item = labeller.read(rows)
        except BadRow as error:
            skipped.append(f"{inputs.where(index)}: {error}")
            if len(skipped) <= MOST_SHOWN:
                say(f"Skipped {skipped[-1]}", "yellow")
            if len(skipped) > max_bad_share * max(tried, FEWEST_TRIED):
                raise PalixError(
                    f"{len(skipped):,} of {tried:,} inputs are bad, more than --max-bad-share "
                    f"{max_bad_share:g} allows. Mend them or raise it, and run again. The last: {skipped[-1]}"
                ) from None
        else:
            yield index, rows, item


def marked(new: list[Fields], name: str, old: Sequence[Row]) -> list[Fields]:
    """Names every model that had a hand in the rows, the earliest first."""
    models = [*old[0].texts("labelled_by", required=False), name]
    return [row | {"model_labelled": True, "labelled_by": models} for row in new]


@contextmanager
def progress_of(kind: str, start: int, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and a line now and then in a log."""
    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, next_line = bar.add_task(kind, total=total, completed=start), 0.0

        def show(done: int) -> None:
            nonlocal next_line
            bar.update(task, completed=done)
            if not console.is_terminal and time.monotonic() >= next_line:
                say(f"{kind}: {done:,} of {total:,}")
                next_line = time.monotonic() + SECONDS_BETWEEN_LINES

        yield show
