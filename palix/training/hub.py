"""Exported models on the Hugging Face Hub."""

import re
from collections.abc import Sequence
from pathlib import Path

from palix.errors import PalixError

HUB_ID = re.compile(
    r"(?P<scheme>hf://)?(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>[\w./-]+))?"
)


def is_hub_id(name: str | Path) -> bool:
    """`owner/name`, unless it could be a local path: a slip in one must not load a stranger's model."""
    match = HUB_ID.fullmatch(name) if isinstance(name, str) else None
    if not match:
        return False
    return bool(match["scheme"]) or not (match["owner"] == "runs" or Path(match["owner"]).exists())


def download(name: str, *, marker: str, patterns: Sequence[str]) -> Path:
    """The model's folder in the Hub's cache. Its `marker` file comes first, to spare a wrong download."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError

    match = HUB_ID.fullmatch(name)
    assert match
    try:
        hf_hub_download(match["repository"], marker, revision=match["revision"])
        folder = snapshot_download(
            match["repository"], revision=match["revision"], allow_patterns=[*patterns]
        )
    except (OSError, ValueError, EntryNotFoundError) as error:
        reason = str(error).partition("\n")[0]
        raise PalixError(
            f"{name} does not exist here, and no palix model of that name could be had from the Hub. "
            f"Check the name, or for a private model run `hf auth login`. ({reason})"
        ) from None
    return Path(folder)
