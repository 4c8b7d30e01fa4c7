"""Stores blobs in a Google Cloud Storage bucket, with a cache on each machine."""

from __future__ import annotations

import logging
import uuid
from contextlib import suppress
from dataclasses import replace

from evolve.blobs.base import BlobStore, checksum
from evolve.blobs.config import BucketSettings
from evolve.blobs.gcs import Prefix
from evolve.core.job import Blob, BlobError
from evolve.files.cache import cache_folder, mark_used, trim

_log = logging.getLogger("evolve")


class BucketStore(BlobStore):
    """A blob store in a GCS bucket. Each worker uses its own machine's credentials and cache."""

    def __init__(self, run: Prefix, settings: BucketSettings) -> None:
        self.run = replace(run, retry_for=settings.retry_for)
        """The run's prefix in the bucket, which also holds its record."""
        self._prefix = self.run / "blobs"
        self._cache = BlobCache(settings.cache_size)

    def check(self) -> None:
        name = f".check-{uuid.uuid4().hex}"
        with self._prefix.explained() as prefix:
            (prefix / name).names()
            prefix.write(name, b"evolve")
            prefix.read(name)
            prefix.delete(name)

    def warn_of_soft_delete(self) -> None:
        """Warn if the bucket's soft-delete policy bills for deleted blobs, if it can be read."""
        with suppress(BlobError):
            if seconds := self.run.within(0).soft_delete_seconds():
                _log.warning(
                    "gs://%s bills deleted files for %g more days, and a search deletes most of "
                    "its weights and checkpoints. To end that: gcloud storage buckets update "
                    "gs://%s --clear-soft-delete",
                    *(self.run.bucket, seconds / 86400, self.run.bucket),
                )

    def write(self, name: str, content: bytes) -> None:
        self._prefix.write(name, content)

    def read(self, name: str) -> bytes:
        return self._prefix.read(name)

    def names(self) -> list[str]:
        return [name for name in self._prefix.names() if not name.endswith("/")]

    def delete(self, name: str) -> None:
        self._prefix.delete(name)

    def locate(self, name: str) -> str:
        return str(self._prefix / name)

    def put(self, name: str, content: bytes) -> Blob:
        blob = super().put(name, content)
        if not name.endswith("-checkpoint"):  # read rarely, and then mostly on another machine
            self._cache.put(blob, content)
        return blob

    def get(self, blob: Blob) -> bytes:
        if (content := self._cache.get(blob)) is None:
            content = super().get(blob)
            self._cache.put(blob, content)
        return content


class BlobCache:
    """A least-recently-used disk cache of blobs, which a machine's workers share without a lock.

    Files are named by checksum, and any failure counts as a miss. The folder is looked up at each
    use, since it is on the worker's machine and not the controller's.
    """

    def __init__(self, size_bytes: int) -> None:
        self._size_bytes = size_bytes

    def get(self, blob: Blob) -> bytes | None:
        """Return the blob's verified content, or None if it is not cached."""
        path = cache_folder() / "blobs" / blob.sha256
        with suppress(OSError):
            content = path.read_bytes()
            if checksum(content) == blob.sha256:
                mark_used(path)
                return content
        return None

    def put(self, blob: Blob, content: bytes) -> None:
        """Cache a blob if it fits, evicting the least recently used ones."""
        if not 0 < blob.size <= self._size_bytes:
            return
        folder = cache_folder() / "blobs"
        # Not synced to disk: `get` catches what a crash leaves, and `trim` counts it.
        partial = folder / f"{uuid.uuid4().hex}.partial"
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(content)
                mark_used(partial)
                partial.replace(folder / blob.sha256)
            finally:
                partial.unlink(missing_ok=True)
                trim(folder, self._size_bytes)
