"""Renders a page that is not trusted.

The page is served under a made-up host, so the browser gives it no `file:` access, and each request comes
to `Site`, which answers from one folder. Beneath that, the browser can resolve no address at all.
"""

import asyncio
import json
import mimetypes
import os
import shutil
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from palix.errors import BadRow, PalixError
from palix.labelling.base import from_extra

ORIGIN = "http://page.invalid"
MAX_FILE_BYTES = 50_000_000
BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome", "microsoft-edge")
OFFLINE = (
    # These stop what makes no request that could be refused: sockets, preconnecting and WebRTC.
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
)
VISIBLE_TREE = (files("palix.labelling") / "visible_tree.js").read_text("utf-8")


class Rendering(NamedTuple):
    png: bytes
    tree: dict[str, Any] | None
    refused: list[str]


class Browser:
    def __init__(self, program: str, size: tuple[int, int], *, scripts: bool, seconds: float) -> None:
        self.api = from_extra("playwright.async_api", "screenshots")
        self.program, self.size, self.scripts, self.seconds = program, size, scripts, seconds
        self.playwright: Any = None

    async def start(self) -> str:
        """Gives the browser's name."""
        self.playwright = await self.api.async_playwright().start()
        choices = [self.program]
        if self.program == "chromium":
            choices = [*BROWSERS, self.playwright.chromium.executable_path]
        if not (path := next(filter(None, map(shutil.which, choices)), None)):
            raise PalixError(
                f"There is no browser {self.program!r}. Install Chromium, as with `apt install chromium` or "
                "`playwright install chromium`, or give Chrome's or Edge's path in --model."
            )
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox will not start as root.
        try:
            self.browser = await self.playwright.chromium.launch(
                executable_path=path, args=OFFLINE, chromium_sandbox=not is_root, handle_sigint=False
            )
        except self.api.Error as error:
            raise PalixError(f"{path} did not start. Give another in --model. {error.message:.600}") from None
        return f"{Path(path).name} {self.browser.version}"

    async def stop(self) -> None:
        if self.playwright:
            await self.playwright.stop()

    async def render(self, file: Path, root: Path) -> Rendering:
        site = Site(file, root)
        if not self.browser.is_connected():
            raise PalixError("The browser has stopped. Run the same command again to go on.")
        context = await self.browser.new_context(
            viewport=dict(zip(("width", "height"), self.size, strict=True)),
            java_script_enabled=self.scripts,
            service_workers="block",
            accept_downloads=False,
        )
        try:
            context.set_default_timeout(0)
            await context.route("**/*", site.answer)
            return await asyncio.wait_for(self._capture(await context.new_page(), site), self.seconds)
        except TimeoutError:
            raise BadRow(f"it was not ready in {self.seconds} seconds. Raise --timeout") from None
        except self.api.Error as error:
            raise BadRow(f"it cannot be rendered ({error.message.splitlines()[0]})") from None
        finally:
            with suppress(self.api.Error):
                await context.close()

    async def _capture(self, page: Any, site: "Site") -> Rendering:
        await page.goto(site.url, wait_until="networkidle" if self.scripts else "load")
        # In a world of its own, where the page's scripts cannot have changed the functions that it calls.
        session = await page.context.new_cdp_session(page)
        frame = (await session.send("Page.getFrameTree"))["frameTree"]["frame"]["id"]
        world = (await session.send("Page.createIsolatedWorld", {"frameId": frame}))["executionContextId"]
        await session.send("Emulation.setScriptExecutionDisabled", {"value": True})
        png = await page.screenshot(animations="allow", caret="initial")
        reply = await session.send("Runtime.evaluate", {"expression": VISIBLE_TREE, "contextId": world})
        if "exceptionDetails" in reply:
            raise BadRow(f"its tree cannot be read ({reply['result']['description'].splitlines()[0]})")
        return Rendering(png, json.loads(reply["result"]["value"]), site.refused)


class Site:
    """A page and the files under `root`, but for hidden ones and those that a link leads out to."""

    def __init__(self, page: Path, root: Path) -> None:
        self.root = root
        self.refused: list[str] = []
        self.is_open = False
        if not page.is_relative_to(root) or not self._may_read(page):
            raise BadRow(f"it is hidden, outside {root} (see --root), or over {MAX_FILE_BYTES:,} bytes")
        self.page, self.url = page, f"{ORIGIN}/{quote(os.fsencode(page.relative_to(root).as_posix()))}"

    async def answer(self, route: Any) -> None:
        request = route.request
        if request.is_navigation_request() and not request.frame.parent_frame:
            was_open, self.is_open = self.is_open, True
            if was_open:  # "No content" leaves the page where it is when it redirects.
                return await route.fulfill(status=204)
            return await self._send(route, self.page, "text/html")
        address = urlsplit(request.url)
        file = self.root / unquote(address.path, errors="surrogateescape").lstrip("/")
        if request.url.startswith(f"{ORIGIN}/") and self._may_read(file):
            return await self._send(route, file, mimetypes.guess_type(file)[0] or "application/octet-stream")
        if address.path != "/favicon.ico":
            self.refused.append(request.url.removeprefix(ORIGIN))
        return await route.abort()

    async def _send(self, route: Any, file: Path, kind: str) -> None:
        content = file.read_bytes()
        # A browser takes an unmarked page for UTF-8 when it opens the file, but not when it is served one.
        with suppress(UnicodeDecodeError):
            kind += "; charset=utf-8" if kind.startswith("text/") and content.decode() else ""
        await route.fulfill(body=content, content_type=kind)

    def _may_read(self, file: Path) -> bool:
        try:
            is_hidden = any(part.startswith(".") for part in file.resolve().relative_to(self.root).parts)
            is_readable = file.is_file() and os.access(file, os.R_OK)
            return not is_hidden and is_readable and file.stat().st_size <= MAX_FILE_BYTES
        except (ValueError, OSError, RuntimeError):
            return False
