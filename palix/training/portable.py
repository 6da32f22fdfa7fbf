"""A ViT's description, freed of the machine that it was made on."""

from dataclasses import replace
from typing import Any

from palix.model.config import VisionShape

ORIGINS = frozenset(
    {"_name_or_path", "name_or_path", "auto_map", "cache_dir", "checkpoint_path"}
    | {"file", "url", "hf_hub_id", "hf_hub_filename", "source"}
)
"""The options by which timm and transformers say where weights or code come from."""


def portable(vision: VisionShape) -> VisionShape:
    """Builds the same network, but names no file and no address."""
    if vision.library == "timm" and ":" in vision.architecture:
        vision = _spelled_out(vision)
    return replace(vision, options=_without_origins(vision.options))


def _spelled_out(vision: VisionShape) -> VisionShape:
    """timm's `local-dir:FOLDER` and `hf-hub:ID` stand for an architecture and its arguments."""
    from timm.models import _hub, parse_model_name

    source, name = parse_model_name(vision.architecture)
    read = _hub.load_model_config_from_hf if source == "hf-hub" else _hub.load_model_config_from_path
    config, architecture, arguments = read(name)
    size = {"img_size": list(config["input_size"][1:])} if config.get("fixed_input_size") else {}
    return replace(vision, architecture=architecture, options=size | arguments | vision.options)


def _without_origins(options: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_origins(value) if isinstance(value, dict) else value
        for key, value in options.items()
        if key not in ORIGINS
    }
