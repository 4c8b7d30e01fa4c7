"""Files that are made once on each machine, and that its workers then share."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path

import filelock

from evolve.errors import UsageError
from evolve.files.atomic import atomic_path
from evolve.files.cache import cache_folder

FORMAT = 1
"""Raise it when a file's layout changes, or the way in which pictures are decoded."""


def cached(key: object, suffix: str) -> Path:
    """Where the file for `key` belongs."""
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    return cache_folder() / "decoded" / f"v{FORMAT}-{name}{suffix}"


def make_once(path: Path, write: Callable[[Path], object]) -> Path:
    """Have `write` make the file, unless it is there or another process is making it."""
    if path.exists():  # asked first, since a prepared cache may be read-only
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                for abandoned in path.parent.glob(f".{path.name}.*.partial"):
                    abandoned.unlink()
                with atomic_path(path) as temporary:
                    write(temporary)
    except OSError as error:
        raise UsageError(
            f"Cannot write to the cache in {path.parent}: {error.strerror or error}. Free some "
            "space, or set EVOLVE_CACHE to another folder."
        ) from None
    return path
