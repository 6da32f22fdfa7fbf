"""Self-contained HTML pages. Templates lie beside this file and extend `base.html`."""

import base64
import io
from typing import Any

import jinja2
from PIL import Image

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("palix", "pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template_name: str, **values: Any) -> str:
    """Every value is shown as text, and the result can be written as UTF-8 whatever a file's name holds."""
    return _templates.get_template(template_name).render(values).encode(errors="backslashreplace").decode()


def data_uri(image: Image.Image, longest_side: int = 448, *, exact: bool = False) -> str:
    """The image, shrunk to fit, as the `src` of an `<img>`."""
    shown, file = image.convert("RGB"), io.BytesIO()
    shown.thumbnail((longest_side, longest_side))
    kind = "png" if exact else "jpeg"
    shown.save(file, kind, quality=90, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
