"""Locates this machine's cache folder, and keeps its subfolders within their size limits."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_dir

from evolve.errors import UsageError

_DECODED_GB = "32"
_ABANDONED_SECONDS = 24 * 3600


def cache_folder() -> Path:
    """Return the folder in which this machine keeps downloads and decoded data sets."""
    return Path(os.environ.get("EVOLVE_CACHE") or user_cache_dir("evolve")).expanduser()


def decoded_limit_bytes() -> float:
    """Return the size above which unused decoded data sets are deleted from the cache."""
    size = os.environ.get("EVOLVE_CACHE_GB", "").strip() or _DECODED_GB
    if not re.fullmatch(r"\d+(\.\d+)?", size):
        raise UsageError(f"EVOLVE_CACHE_GB is {size!r}. Set it to a number, such as {_DECODED_GB}.")
    return float(size) * 1e9


def mark_used(path: Path) -> None:
    """Mark a cached file as just used, so that `trim` removes it last."""
    with suppress(OSError):
        os.utime(path, ns=(time.time_ns(),) * 2)  # finer than the file system's clock


def trim(folder: Path, limit_bytes: float, remove: Callable[[Path], None] = Path.unlink) -> None:
    """Remove a folder's least recently used files until the rest fit within the limit.

    A file stays if `remove` raises an OSError. Hidden files are not counted.
    """
    files = []
    for path in folder.iterdir():
        with suppress(OSError):  # another process is trimming too
            status = path.stat()
            if not path.name.startswith("."):
                files.append((status.st_mtime_ns, status.st_size, path))
            elif path.suffix == ".partial" and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                path.unlink()
    total = sum(size for _, size, _ in files)
    for _, size, path in sorted(files):
        if total <= limit_bytes:
            return
        with suppress(OSError):
            with suppress(FileNotFoundError):
                remove(path)
            total -= size
