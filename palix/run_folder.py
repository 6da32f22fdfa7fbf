"""A run's folder: whose it is, whether it may be continued, and who is writing to it."""

import json
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from palix import recipe
from palix.errors import PalixError
from palix.files import numbered, write_whole
from palix.training.checkpoint import Checkpoint, DamagedCheckpoint, checkpoints_in, step_of

log = logging.getLogger(__name__)

FORMAT = 1
LOCK_SECONDS = 8
"""A killed run's data workers hold its lock, and take a few seconds to notice."""
LENGTHS = ("trainer.max_steps", "trainer.max_time")
MAY_CHANGE = re.compile(
    rf"{recipe.INCIDENTAL.pattern}|callbacks|data\.eval|trainer\.(val_check|check_val|limit_val)"
)
"""How the keys begin that cannot change what is learned."""


def is_unused(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and all(f.name.startswith(".") for f in path.iterdir()))


def numbered_folders(name: str) -> Iterator[Path]:
    """runs/NAME, runs/NAME-2..."""
    return numbered(Path("runs"), name)


class RunFolder:
    def __init__(self, path: Path, text: str) -> None:
        """`text` is the recipe that wants to run here, as it would be saved."""
        self.path, self.text = path, text

    @classmethod
    def choose(cls, run_dir: str | None, name: str, text: str) -> "RunFolder":
        """With no `run_dir`: the first of runs/NAME, NAME-2... that is new, or is this run unfinished."""
        if run_dir:
            folder = cls(Path(run_dir).expanduser(), text)
            if objection := folder.objection():
                raise PalixError(objection)
            return folder
        folders = (cls(path, text) for path in numbered_folders(name))
        return next(f for f in folders if f.is_new or not (f.objection() or f.new_lengths() or f.finished))

    @property
    def is_new(self) -> bool:
        return is_unused(self.path)

    @property
    def finished(self) -> bool:
        # In this order, as the first process may be claiming the folder just now.
        return not (self.is_new or self.new_lengths()) and self._status().get("finished", False)

    def latest(self) -> Checkpoint | None:
        """The newest checkpoint that is whole."""
        damage = None
        for folder in reversed(checkpoints_in(self.path / "checkpoints")):
            try:
                checkpoint = Checkpoint(folder)
                checkpoint.verify()
            except DamagedCheckpoint as error:
                damage = damage or error
            else:
                return checkpoint
        if damage:
            raise PalixError(f"{damage} No earlier one is whole. Restore it, or choose a new run_dir.")
        return None

    def objection(self) -> str | None:
        if self.is_new:
            return None
        if not (self.path / "recipe.yaml").is_file():
            return f"run_dir: {self.path} holds files that are not a run's. Choose a new or empty folder."
        if self._status().get("format", FORMAT) != FORMAT:
            return f"run_dir: {self.path} was written by a later palix. Upgrade palix."
        changes = {k: v for k, v in self._changes().items() if k not in LENGTHS and not MAY_CHANGE.match(k)}
        reached = max(map(step_of, checkpoints_in(self.path / "checkpoints")), default=0)
        # A run that failed before it logged a step has nothing to lose.
        if changes and (reached or (self.path / "metrics.csv").exists()):
            listing = recipe.spell_changes(changes)
            return f"{self.path} holds a run of another recipe ({listing}). Choose a new run_dir."
        steps = self._changes().get("trainer.max_steps", (None, None))[1]
        if steps and 0 < steps < reached:
            return f"{self.path} is at step {reached}, past trainer.max_steps={steps}. Choose a new run_dir."
        return None

    def new_lengths(self) -> bool:
        return any(key in self._changes() for key in LENGTHS)

    @contextmanager
    def claim(self, step: int) -> Iterator[None]:
        """For the first process of a run that starts from `step`. However that dies, the claim ends."""
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=LOCK_SECONDS)
        except Timeout:
            raise PalixError(
                f"Another process is training in {self.path}. Stop it, or choose a new run_dir."
            ) from None
        except OSError as error:
            raise PalixError(f"run_dir: cannot write to {self.path}: {error.strerror}.") from None
        try:
            self._set_aside_after(step)
            # A kill between these must not leave a longer recipe marked as finished. A new folder is
            # known as a run's by its recipe, so there that comes first.
            if (self.path / "run.json").exists():
                self.mark(finished=False)
            self._write("recipe.yaml", self.text)
            self.mark(finished=False)
            yield
        finally:
            lock.release()

    def mark(self, *, finished: bool) -> None:
        self._write("run.json", json.dumps({"format": FORMAT, "finished": finished}))

    def _set_aside_after(self, step: int) -> None:
        if (latest := self.latest()) and latest.step != step:
            raise PalixError(f"Another process was training in {self.path} just now. Run the command again.")
        for folder in checkpoints_in(self.path / "checkpoints"):
            if step_of(folder) > step:
                aside = folder.rename(folder.with_name(f"{folder.name}-damaged-{time.time_ns()}"))
                log.warning(
                    "%s is damaged, so an earlier checkpoint is used. It is now %s.", folder, aside.name
                )

    def _changes(self) -> dict[str, tuple]:
        return recipe.changes(self._read("recipe.yaml", recipe.parse), recipe.parse(self.text))

    def _status(self) -> dict:
        return self._read("run.json", json.loads) if (self.path / "run.json").is_file() else {}

    def _read(self, name: str, parse: Callable[[str], dict]) -> dict:
        try:
            return {**parse((self.path / name).read_text(encoding="utf-8"))}
        except (OSError, TypeError, ValueError, yaml.YAMLError):
            raise PalixError(
                f"{self.path / name} is not as palix wrote it. Restore it, or choose a new run_dir."
            ) from None

    def _write(self, name: str, text: str) -> None:
        write_whole(self.path / name, text)
