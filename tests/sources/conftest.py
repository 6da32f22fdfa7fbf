import io
import json
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image


@pytest.fixture
def write(tmp_path):
    """Writes text, bytes, an image or JSON values under tmp_path, and gives the path."""

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Image.Image):
            content.save(path)
        elif isinstance(content, bytes | str):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif path.suffix == ".jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in content))
        else:
            path.write_text(json.dumps(content))
        return path

    return write_file


@pytest.fixture(scope="session")
def pack():
    """Writes a tar of these names and contents: bytes, text or JSON values."""

    def write_tar(path, files, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(path, "w:gz" if path.name.endswith("gz") else "w", **options) as tar:
            for name, content in files.items() if isinstance(files, dict) else files:
                text = content if isinstance(content, bytes | str) else json.dumps(content)
                data = text.encode() if isinstance(text, str) else text
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        return path

    return write_tar


@pytest.fixture
def datasets(monkeypatch, tmp_path_factory):
    """The library, kept off the network and out of the user's cache."""
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("datasets"))
    return datasets


class Files(SimpleHTTPRequestHandler):
    """Python's own server ignores ranges. This one heeds them, unless told not to."""

    def do_GET(self):
        wanted = self.server.ranges and self.headers.get("Range")
        if not wanted:
            return super().do_GET()
        try:
            with open(self.translate_path(self.path), "rb") as file:  # noqa: PTH123
                first, last = map(int, wanted.removeprefix("bytes=").split("-"))
                data = file.read()[first : last + 1]
        except OSError:
            return self.send_error(404)
        self.send_response(206)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return self.wfile.write(data)

    def log_request(self, *_):
        self.server.asked.append((self.command, self.path))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    """Serves tmp_path on the loopback interface, at `server.url`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=tmp_path)) as server:
        server.url, server.asked, server.ranges = f"http://127.0.0.1:{server.server_port}", [], True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def in_memory(tmp_path):
    """Copies tmp_path, as it is now, to fsspec's memory file system, and gives its URL."""
    import fsspec

    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"

    def upload():
        for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
            memory.pipe_file(f"{url}/{path.relative_to(tmp_path)}", path.read_bytes())
        return url

    yield upload
    if memory.exists(url):
        memory.rm(url, recursive=True)
