"""Measuring a trial's start-up apart from its steady speed."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopwatch:
    """Times one kind of work, such as training, whose first batches are slower than the rest.

    Those may plan, compile or capture. The clock for the steady speed starts once `count` is told
    that the work has settled.
    """

    def __init__(self, wait: Callable[[], None]) -> None:
        """Make a stopped clock. `wait` must block until the device has done its queued work."""
        self._wait = wait
        self._began: float | None = None
        self._seconds, self._examples = 0.0, 0
        self._settled_at: tuple[float, int] | None = None

    def start(self) -> None:
        """Start the clock, unless it is running."""
        if self._began is None:
            self._began = time.monotonic()

    def stop(self) -> None:
        """Wait for the device, and stop the clock."""
        if self._began is not None:
            self._wait()
            self._seconds, self._began = self._seconds + time.monotonic() - self._began, None

    @contextmanager
    def running(self) -> Iterator[None]:
        self.start()
        yield
        self.stop()

    def count(self, examples: int, settled: bool) -> None:
        """Count a batch. `settled` says that the batches after it will take their usual time."""
        self._examples += examples
        if settled and self._settled_at is None:
            self.stop()
            self._settled_at = self._seconds, self._examples
            self.start()

    @property
    def examples_per_second(self) -> float | None:
        """The steady speed up to the last stop, or None if no batch has come after settling."""
        seconds, examples = self._settled_at or (self._seconds, self._examples)
        if self._examples == examples or self._seconds <= seconds:
            return None
        return (self._examples - examples) / (self._seconds - seconds)

    @property
    def startup_seconds(self) -> float:
        """How much longer the work took than it would have at the steady speed."""
        speed = self.examples_per_second
        return max(self._seconds - self._examples / speed, 0) if speed else 0.0
