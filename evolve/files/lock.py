"""A lock on a file that does not outlive its holder, on any file system."""

from __future__ import annotations

import errno
import fcntl
import logging
import time
from contextlib import suppress
from pathlib import Path

import filelock

_log = logging.getLogger("evolve")

_LEASE_SECONDS = 60.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def take_lock(path: Path) -> filelock.BaseFileLock:
    """Acquire and return the lock on `path`. Raises filelock.Timeout if a live process has it."""
    # filelock's own fallback is a marker that stays for good if its holder dies on another host.
    lock = filelock.FileLock(path, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        return _take_lease(_lease_path(path))
    return lock


def is_held(path: Path) -> bool:
    """Return whether a live process holds the lock on `path`, without taking it."""
    with suppress(OSError):
        if time.time() - _lease_path(path).stat().st_mtime < _LEASE_SECONDS:
            return True
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:  # where we cannot tell, a live holder must not be called dead
        return error.errno not in (errno.ENOENT, *_NO_FLOCK)
    return False


def is_lost(lock: filelock.BaseFileLock) -> bool:
    """Return whether a lease-based lock has expired, so that another process may hold it."""
    return isinstance(lock, filelock.SoftFileLease) and lock.compromise is not None


def _lease_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.lease")


def _take_lease(path: Path) -> filelock.BaseFileLock:
    lease = filelock.SoftFileLease(path, lease_duration=_LEASE_SECONDS)
    try:
        lease.acquire(blocking=False)
    except filelock.Timeout:
        wait = 1.5 * _LEASE_SECONDS
        _log.warning("Waiting up to %.0f s to see whether the holder of %s is alive.", wait, path)
        lease.acquire(timeout=wait)
    return lease
