"""Pause a run's other workers on this machine while one of them measures a latency."""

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
    """A lock between processes that lets one worker pause the others to measure a latency.

    It is a readers-writer lock, which the system frees if its holder dies. Trials hold `busy`
    together. One that wants it alone first takes `wanted`, which the others check between batches.
    """

    def __init__(self, run: str | None = None) -> None:
        """Name the lock after `run`, a text that the run's workers share. None disables it."""
        self._name = run and f"evolve-{os.getuid()}-{hashlib.sha256(run.encode()).hexdigest()[:16]}"
        self._held = threading.local()

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Hold the lock together with other trials, for as long as a trial runs."""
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
        """Wait here, between two batches, while another worker measures a latency."""
        if files := getattr(self._held, "files", None):
            self._join(*files)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Pause the other workers for the duration of a measurement. Use it inside `shared`."""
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
