"""A file that a command was asked to write."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from palix.errors import PalixError
from palix.files import write_whole

OPENING_BYTES = 1 << 20


class Output:
    def __init__(self, path: Path, kind: str, is_kind: Callable[[bytes], bool]) -> None:
        """Refuses, before any work is done, to replace a file unless its opening shows that it `is_kind`."""
        self.path = path.expanduser()
        with self._writing():
            if self.path.exists() and not (self.path.is_file() and self._is_empty_or(is_kind)):
                raise PalixError(f"{self.path} exists, and is not {kind}. Choose another name.")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path.parent, os.W_OK):
                raise PermissionError(0, "Permission denied")

    def write(self, text: str) -> None:
        with self._writing():
            write_whole(self.path, text)

    def _is_empty_or(self, is_kind: Callable[[bytes], bool]) -> bool:
        with self.path.open("rb") as file:
            return not (opening := file.read(OPENING_BYTES)) or is_kind(opening)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PalixError(f"Cannot write {self.path}: {error.strerror}. Choose another place.") from None
