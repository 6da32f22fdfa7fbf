"""Pix2Struct's data: a page's screenshot, and the tree of what shows in it."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from palix.console import say
from palix.data.files import file_named
from palix.data.rows import Row, Rows
from palix.data.sources import InMemory
from palix.errors import BadRow, PalixError
from palix.labelling.base import Fields, Labeller
from palix.labelling.browser import Browser
from palix.labelling.inputs import Inputs, open_rows

PAGE_SUFFIXES = (".html", ".htm", ".xhtml")


class Pages(InMemory):
    """One HTML file, or those at any depth in a folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        folder, files = (path, sorted(path.rglob("*"))) if path.is_dir() else (path.parent, [path])
        names = [file.relative_to(folder) for file in files if file.suffix.lower() in PAGE_SUFFIXES]
        shown = [name for name in names if not any(part.startswith(".") for part in name.parts)]
        if not shown:
            raise PalixError(f"There are no HTML files in {path}.")
        super().__init__([{"page": name.as_posix()} for name in shown])
        self.root = folder

    def __str__(self) -> str:
        return str(self.path)

    def where(self, index: int) -> str:
        return str(self.root / self[index]["page"])


@dataclass(kw_only=True)
class PageLabeller(Labeller):
    kind = "screenshots"

    size: tuple[int, int]
    root: str | None
    scripts: bool
    timeout: int

    def inputs(self, source: str, columns: Mapping[str, str], split: str | None, limit: int | None) -> Inputs:
        if self.root and not Path(self.root).expanduser().is_dir():
            raise PalixError(f"--root: {self.root} is not a folder. Give the one that holds the whole site.")
        path = Path(source).expanduser()
        is_pages = path.is_dir() or (path.is_file() and path.suffix.lower() in PAGE_SUFFIXES)
        rows = Rows(Pages(path), columns) if is_pages else open_rows(source, columns, split)
        self.folder = rows.source.root
        return Inputs(rows, "page", [], limit=limit)

    def settings(self) -> Fields:
        """More time changes no page, so a resumed run may allow it."""
        return {name: value for name, value in super().settings().items() if name != "timeout"}

    def load(self, stack: ExitStack) -> str:
        self.refused: set[str] = set()
        self.runner = stack.enter_context(asyncio.Runner())
        self.browser = Browser(self.model, self.size, scripts=self.scripts, seconds=self.timeout)
        stack.callback(lambda: self.runner.run(self.browser.stop()))
        return self.runner.run(self.browser.start())

    def read(self, rows: Sequence[Row]) -> Fields:
        page = file_named(rows[0].text("page"), getattr(rows[0]["page"], "folder", self.folder))
        if not (isinstance(page, Path) and page.is_file()):
            raise BadRow(f"{page} is not a file on this machine. Check the path, or save the page first.")
        file = page.parent.resolve() / page.name
        root = Path(self.root).expanduser().resolve() if self.root else file.parent
        rendering = self.runner.run(self.browser.render(file, root))
        if new := [part for part in rendering.refused if part not in self.refused]:
            self.refused.update(new)  # A site's pages lack the same parts, which are named once.
            say(
                f"{page} was rendered without {new[0]:.100} ({len(rendering.refused)} in all). Such parts "
                f"are missing, on the network, or outside {root} (see --root).",
                "yellow",
            )
        return {"image": rendering.png, "page": page, "tree": rendering.tree}

    def label(self, batch: Sequence[Fields]) -> list[list[Fields]]:
        return [[fields] if fields["tree"] else [] for fields in batch]

    def completed(self, rows: Sequence[Row], labelled: list[Fields]) -> list[Fields]:
        return labelled
