"""Blobs in a Google Cloud Storage bucket."""

from __future__ import annotations

import logging
import uuid
from contextlib import suppress
from dataclasses import replace

from evolve.blobs.base import BlobStore
from evolve.blobs.cache import BlobCache
from evolve.blobs.config import BucketSettings
from evolve.blobs.gcs import Prefix
from evolve.core.job import Blob, BlobError

_log = logging.getLogger("evolve")

CHECK_SECONDS = 10.0
"""How long a bucket is given to answer while a user waits and no work is at stake."""


class BucketStore(BlobStore):
    """Each worker talks to the bucket itself, with its own machine's credentials and cache."""

    def __init__(self, run: Prefix, settings: BucketSettings) -> None:
        self.run = replace(run, retry_for=settings.retry_for)
        """The run's own place, which also holds its record."""
        self._prefix = self.run / "blobs"
        self._cache = BlobCache(settings.cache_size)

    def check(self) -> None:
        prefix, name = self._prefix.within(CHECK_SECONDS), f".check-{uuid.uuid4().hex}"
        try:
            (prefix / name).names()
            prefix.write(name, b"evolve")
            prefix.read(name)
            prefix.delete(name)
        except BlobError as error:
            raise prefix.explain(error) from None

    def warn_of_soft_delete(self) -> None:
        """Say if deleted blobs will go on costing, where the account is allowed to know."""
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
