"""Stores blobs as files in a folder."""

from __future__ import annotations

import tempfile
from pathlib import Path

from evolve.blobs.base import BlobStore, UnreachableError
from evolve.core.job import BlobError
from evolve.errors import UsageError
from evolve.files.atomic import write_atomically

LASTING_FAULTS = (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError)
"""The file errors that a retry cannot fix. Others, such as a network disk's timeout, may pass."""


class FolderStore(BlobStore):
    """A blob store that keeps each blob as a file, in a folder that every worker can see."""

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()

    def check(self) -> None:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.root).close()
        except OSError as error:
            raise UsageError(
                f"Cannot write blobs to {self.root}: {error.strerror}. Choose another --blobs."
            ) from None

    def write(self, name: str, content: bytes) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        write_atomically(self.root / name, content)

    def read(self, name: str) -> bytes:
        try:
            return (self.root / name).read_bytes()
        except OSError as error:
            kind = BlobError if isinstance(error, LASTING_FAULTS) else UnreachableError
            raise kind(f"{self.locate(name)} cannot be read: {error.strerror}") from None

    def names(self) -> list[str]:
        return sorted(path.name for path in self.root.glob("*") if path.is_file())

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    def locate(self, name: str) -> str:
        return str(self.root / name)
