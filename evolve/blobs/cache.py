"""A machine's copies of the blobs that it has fetched from a bucket or put there."""

from __future__ import annotations

import os
import time
import uuid
from contextlib import suppress

from evolve.blobs.base import checksum
from evolve.core.job import Blob
from evolve.files.cache import cache_folder


class BlobCache:
    """Files named by checksum, shared by a machine's workers and runs without a lock.

    The least recently used go first. It is only ever a short cut, so no fault of it is an error.
    The folder is looked up at each use, since it is the worker's and not the controller's.
    """

    def __init__(self, size_bytes: int) -> None:
        self._size_bytes = size_bytes

    def get(self, blob: Blob) -> bytes | None:
        """The blob's verified content, if it is here."""
        path = cache_folder() / "blobs" / blob.sha256
        with suppress(OSError):
            content = path.read_bytes()
            if checksum(content) == blob.sha256:
                os.utime(path, ns=(time.time_ns(),) * 2)
                return content
        return None

    def put(self, blob: Blob, content: bytes) -> None:
        """Keep a copy, if it fits."""
        if not 0 < blob.size <= self._size_bytes:
            return
        folder = cache_folder() / "blobs"
        # Not synced to disk: `get` catches what a crash leaves, and `_trim` counts it.
        partial = folder / f"{uuid.uuid4().hex}.partial"
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(content)
                os.utime(partial, ns=(time.time_ns(),) * 2)  # finer than the file system's clock
                partial.replace(folder / blob.sha256)
            finally:
                partial.unlink(missing_ok=True)
                self._trim()

    def _trim(self) -> None:
        files = []
        for path in (cache_folder() / "blobs").iterdir():
            with suppress(FileNotFoundError):  # another worker is trimming too
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(files, reverse=True):
            total += size
            if total > self._size_bytes:
                path.unlink(missing_ok=True)
