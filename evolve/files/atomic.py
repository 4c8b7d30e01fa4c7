"""Writes files atomically, so that a crash never leaves one half written."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evolve.errors import UsageError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a folder, and then durably rename it to `path`."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield temporary
        _sync(temporary)
        temporary.replace(path)
        _sync(path.parent)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
        temporary.unlink(missing_ok=True)


@contextmanager
def output_path(path: Path, flag: str = "--out") -> Iterator[Path]:
    """Like `atomic_path`, but create parent folders and turn an OSError into a UsageError."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path.absolute()) as temporary:
            yield temporary
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another {flag}.") from None


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, replacing any existing file."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def remove_partial_files(folder: Path) -> None:
    """Delete the files that killed writers left in a folder. No writer may be at work there."""
    for path in folder.glob(".*.????????.partial"):
        if path.is_file():
            path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
