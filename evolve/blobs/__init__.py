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
    """Whether a location is meant as a place in a bucket, and not as a folder."""
    return isinstance(location, str) and "://" in location


def open_store(
    location: str | None, folder: Path, run_id: str, settings: BucketSettings | None = None
) -> BlobStore:
    """A run's own store: under `location`, which other runs may share, or else in its folder."""
    if location is None:
        return FolderStore(folder / "blobs")
    if not is_url(location):
        return FolderStore(Path(location) / run_id)
    return BucketStore(Prefix.parse(location) / run_id, settings or BucketSettings())
