"""The blob store's seam."""

from __future__ import annotations

import hashlib
import secrets
from abc import ABC, abstractmethod

from evolve.core.job import Blob, BlobError


class UnreachableError(BlobError):
    """The store does not answer now, and may later. Nothing is wrong with how it is set up."""


def checksum(content: bytes) -> str:
    """What a blob's `sha256` holds."""
    return hashlib.sha256(content).hexdigest()


class BlobStore(ABC):
    """One run's blobs. A store is pickled for each worker, whose threads share it."""

    @abstractmethod
    def check(self) -> None:
        """Raise UsageError unless the store can be written to."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Store a file durably, whole or not at all."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """A file's content, unverified. Raises BlobError if it cannot be had."""

    @abstractmethod
    def names(self) -> list[str]:
        """Every file in the store, the remains of interrupted writes included."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def locate(self, name: str) -> str:
        """The path or URL at which a user finds the file."""

    def put(self, name: str, content: bytes) -> Blob:
        """Store a file under a name of its own, and return what finds and verifies it."""
        # A run whose record is behind its store repeats trial and attempt numbers, while their
        # blobs are being deleted and even their workers may still be there.
        name = f"{secrets.token_hex(4)}-{name}"
        self.write(name, content)
        return Blob(name, checksum(content), len(content))

    def get(self, blob: Blob) -> bytes:
        """A blob's content. Raises BlobError if it is lost or differs from what was put."""
        content = self.read(blob.name)
        if checksum(content) != blob.sha256:
            raise BlobError(f"{self.locate(blob.name)} is corrupt: its checksum has changed")
        return content
