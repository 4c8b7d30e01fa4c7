"""Blob stores keep a run's immutable files: weights and checkpoints."""

from __future__ import annotations

from pathlib import Path

from evolve.blobs.base import BlobStore
from evolve.blobs.folder import FolderStore
from evolve.errors import UsageError

__all__ = ["BlobStore", "FolderStore", "open_store"]


def open_store(location: str | None, folder: Path, run_id: str) -> BlobStore:
    """A run's own store: under `location`, which other runs may share, or else in its folder."""
    if location is None:
        return FolderStore(folder / "blobs")
    if "://" in location:
        raise UsageError(f"Blobs cannot be kept at {location!r}. Give a folder.")
    return FolderStore(Path(location) / run_id)
