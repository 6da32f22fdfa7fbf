"""Opens a page in a real, headless Chromium. Tests that do so skip where there is none."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path

import pytest

NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
)


@dataclass
class Page:
    """The DOM after load."""

    html: str
    text: str = ""
    """All of its text but the style sheets'."""
    elements: list = field(default_factory=list)
    """Each element's tag and attributes, in the document's order."""

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]


def open_page(file, screenshot=None, size=(1400, 1600), dark=False):
    """With `screenshot`, the path of a PNG file, also saves the top `size` pixels of the page there."""
    chromium = next(filter(None, map(shutil.which, NAMES)), None) or pytest.skip("needs Chromium on PATH")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [chromium, *FLAGS, f"--user-data-dir={profile}", f"--window-size={size[0]},{size[1]}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            command.append("--no-sandbox")  # Chromium will not start as root otherwise.
        if dark:
            command.append("--blink-settings=preferredColorScheme=0")
        if screenshot:
            command.append(f"--screenshot={screenshot}")
        command += ["--dump-dom", Path(file).resolve().as_uri()]
        shown = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    page = Page(shown.stdout)
    _Reader(page).feed(page.html)
    return page


class _Reader(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.page = page

    def handle_starttag(self, tag, attrs):
        self.page.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.cdata_elem != "style":
            self.page.text += data
