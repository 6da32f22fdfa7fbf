"""The lmms-eval plug-in. lmms-eval imports this whenever it starts, so the model itself is a module apart."""

from typing import Any


def manifest() -> Any:
    """The `lmms_eval.models` entry point."""
    from lmms_eval.models.registry_v2 import ModelManifest

    return ModelManifest("palix", simple_class_path="palix.lmms.model.Palix")
