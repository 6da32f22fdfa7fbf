"""An open, trainable PaLI-X. Importing this package loads nothing heavy."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from palix.api.inputs import Video
    from palix.api.model import Model, load, trainable
    from palix.errors import PalixError

__all__ = ["Model", "PalixError", "Video", "load", "trainable"]

_HOMES = {"Video": "palix.api.inputs", "PalixError": "palix.errors"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'palix' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "palix.api.model")), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
