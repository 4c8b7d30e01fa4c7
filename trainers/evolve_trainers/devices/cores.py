"""A run's workers on one machine stand still while one of them measures a latency."""

from __future__ import annotations

import fcntl
import hashlib
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Cores:
    """A readers-writer lock between processes, which the system frees if its holder dies.

    Trials hold `busy` together. One that wants it alone first takes `wanted`, which the others
    look at between batches.
    """

    def __init__(self, run: str | None = None) -> None:
        """`run` is any text that a run's workers have in common. Without it, nothing waits."""
        self._name = run and f"evolve-{os.getuid()}-{hashlib.sha256(run.encode()).hexdigest()[:16]}"
        self._held = threading.local()

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Around a trial."""
        if self._name is None:
            yield
            return
        with self._opened("wanted") as wanted, self._opened("busy") as busy:
            self._held.files = wanted, busy
            try:
                self._join(wanted, busy)
                yield
            finally:
                del self._held.files

    def give_way(self) -> None:
        """Between two batches, wait for any measurement."""
        if files := getattr(self._held, "files", None):
            self._join(*files)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Within `shared`, around a measurement."""
        if not hasattr(self._held, "files"):
            yield
            return
        wanted, busy = self._held.files
        fcntl.flock(busy, fcntl.LOCK_UN)
        fcntl.flock(wanted, fcntl.LOCK_EX)
        try:
            fcntl.flock(busy, fcntl.LOCK_EX)
            yield
        finally:
            self._join(wanted, busy)

    @staticmethod
    def _join(wanted: int, busy: int) -> None:
        fcntl.flock(busy, fcntl.LOCK_UN)
        fcntl.flock(wanted, fcntl.LOCK_SH)
        fcntl.flock(busy, fcntl.LOCK_SH)
        fcntl.flock(wanted, fcntl.LOCK_UN)

    @contextmanager
    def _opened(self, suffix: str) -> Iterator[int]:
        path = Path(tempfile.gettempdir(), f"{self._name}.{suffix}")
        file = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        try:
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # a forked data loader may still have it open
            os.close(file)
