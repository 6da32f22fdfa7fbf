import pytest
from PIL import Image


@pytest.fixture
def photos(tmp_path):
    """Rows that name six small image files, each of its own colour."""
    rows = []
    for name in ("red", "green", "blue", "yellow", "purple", "white"):
        Image.new("RGB", (24, 16), name).save(tmp_path / f"{name}.bmp")
        rows.append({"id": name, "image": tmp_path / f"{name}.bmp", "caption": f"a {name} square"})
    return rows
