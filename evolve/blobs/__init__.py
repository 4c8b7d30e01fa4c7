"""Blob stores keep a run's immutable files: weights and checkpoints."""

from __future__ import annotations

from pathlib import Path

from evolve.blobs.base import BlobStore
from evolve.blobs.bucket import BucketStore
from evolve.blobs.config import BucketSettings
from evolve.blobs.folder import FolderStore
from evolve.blobs.gcs import Prefix

__all__ = ["BlobStore", "BucketStore", "FolderStore", "is_url", "open_store"]


def is_url(location: str | Path | None) -> bool:
    """Return whether a location is a URL, such as a bucket's, and not a folder."""
    return isinstance(location, str) and "://" in location


def open_store(
    location: str | None, folder: Path, run_id: str, settings: BucketSettings | None = None
) -> BlobStore:
    """Open a run's blob store: under `location` if one is given, or else in the run's folder."""
    if location is None:
        return FolderStore(folder / "blobs")
    if not is_url(location):
        return FolderStore(Path(location) / run_id)
    return BucketStore(Prefix.parse(location) / run_id, settings or BucketSettings())
