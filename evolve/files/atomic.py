"""Writing a file so that a crash leaves it whole or absent."""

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
    """A temporary path to make a file or a folder at, which then durably becomes `path`."""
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
    """As `atomic_path`, for a place that the user has chosen."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path.absolute()) as temporary:
            yield temporary
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another {flag}.") from None


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` by a file with this content."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
