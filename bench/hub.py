"""Hugging Face, where it can be reached."""

from pathlib import Path


def fetch(repository: str, name: str) -> Path | None:
    """The file in the local cache, or None if it cannot be had. HF_HUB_OFFLINE=1 spares the wait for that answer."""
    try:
        import huggingface_hub

        return Path(huggingface_hub.hf_hub_download(repository, name))
    except (ImportError, OSError):
        return None
