"""Files that are made once on each machine, and that its workers then share.

A reader holds a shared lock on its file. Past the cache's size, the files without one are dropped,
least recently used first.
"""

from __future__ import annotations

import fcntl
import hashlib
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np
from numpy.typing import NDArray

from evolve.errors import UsageError
from evolve.files.atomic import atomic_path
from evolve.files.cache import cache_folder, decoded_limit_bytes, mark_used, trim

FORMAT = 1
"""The version of the cached files. Raise it when their layout or the decoding changes."""
WORTH_SHARING_BYTES = 2**20

Write = Callable[[Path], object]


class CacheError(UsageError):
    """Raised when the cache's folder cannot be written."""


def cached(key: object, suffix: str) -> Path:
    """Return the path in the cache of the file that `key` names, whether or not it exists."""
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    return cache_folder() / "decoded" / f"v{FORMAT}-{name}{suffix}"


def open_cached(path: Path, write: Write) -> BinaryIO:
    """Open a cached file, calling `write` first if it is missing. It is kept while it is open."""
    limit = decoded_limit_bytes()
    try:
        if file := _hold(path):  # asked first, since a prepared cache may be read-only
            return file
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(_lock_of(path)):
            while not (file := _hold(path)):
                for abandoned in path.parent.glob(f".{path.name}.*.partial"):
                    abandoned.unlink(missing_ok=True)
                with atomic_path(path) as temporary:
                    write(temporary)
        trim(path.parent, limit, _remove_unless_held)
    except OSError as error:
        raise CacheError(
            f"Cannot write to the cache in {path.parent}: {error.strerror or error}. Free some "
            "space, or set EVOLVE_CACHE to another folder."
        ) from None
    return file


def read_cached(path: Path, write: Write) -> bytes:
    """Read a cached file, calling `write` first if it is missing."""
    with open_cached(path, write) as file:
        return file.read()


def map_array(file: BinaryIO) -> np.memmap[Any, Any]:
    """Map the array in an open `.npy` file, and close the file once no view of it is left."""
    array: np.memmap[Any, Any] = np.load(Path(file.name), "c")  # torch warns of read-only arrays
    weakref.finalize(array.base, file.close)
    return array


def shared_array(
    key: object, count: int, batches: Callable[[], Iterable[NDArray[Any]]]
) -> NDArray[Any]:
    """Join the batches, of `count` rows in all, into one cached array, and map it."""

    def write(path: Path) -> None:
        # Write to the file directly, since through a memory map a full disk would kill the process.
        with path.open("wb") as file:
            for batch in batches():
                if not file.tell():
                    shape = count, *batch.shape[1:]
                    header = {"descr": batch.dtype.str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(np.ascontiguousarray(batch).data)

    return map_array(open_cached(cached(key, ".npy"), write))


def _lock_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def _hold(path: Path) -> BinaryIO | None:
    try:
        file = path.open("rb")
    except FileNotFoundError:
        return None
    with suppress(OSError):  # on a file system without locks, nothing is dropped either
        fcntl.flock(file, fcntl.LOCK_SH)
    if not path.exists():  # it was dropped while we waited
        file.close()
        return None
    mark_used(path)
    return file


def _remove_unless_held(path: Path) -> None:
    """Delete a file, or raise an OSError if a reader has it open."""
    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _lock_of(path).unlink(missing_ok=True)
        path.unlink()
