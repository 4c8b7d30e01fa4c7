"""The interface that every blob store implements."""

from __future__ import annotations

import hashlib
import secrets
from abc import ABC, abstractmethod

from evolve.core.job import Blob, BlobError


class UnreachableError(BlobError):
    """Raised when a correctly configured blob store does not answer now, but may later."""


def checksum(content: bytes) -> str:
    """Return the SHA-256 hex digest of a blob's content."""
    return hashlib.sha256(content).hexdigest()


class BlobStore(ABC):
    """Stores one run's blobs. It is pickled for each worker, whose threads share it."""

    @abstractmethod
    def check(self) -> None:
        """Raise UsageError unless the store can be written to."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Store a file durably, whole or not at all."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Read a file without verifying it. Raises BlobError if it cannot be read."""

    @abstractmethod
    def names(self) -> list[str]:
        """List every file in the store, including those left by interrupted writes."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def locate(self, name: str) -> str:
        """Return the path or URL at which a user finds the file."""

    def put(self, name: str, content: bytes) -> Blob:
        """Store content under `name` with a random prefix, and return its Blob."""
        # The prefix keeps names unique: a run whose record is behind its store repeats trial and
        # attempt numbers, while the old blobs are being deleted and old workers may still write.
        name = f"{secrets.token_hex(4)}-{name}"
        self.write(name, content)
        return Blob(name, checksum(content), len(content))

    def get(self, blob: Blob) -> bytes:
        """Read a blob and verify its checksum. Raises BlobError if it is missing or corrupt."""
        content = self.read(blob.name)
        if checksum(content) != blob.sha256:
            raise BlobError(f"{self.locate(blob.name)} is corrupt: its checksum has changed")
        return content
