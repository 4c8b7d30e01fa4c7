"""A clock that stands still while its process is suspended."""

from __future__ import annotations

import threading
import time
import weakref

_TICK_SECONDS = 0.25
_SUSPENDED_SECONDS = 3.0
"""A process that has neither read its clock nor computed for this long was not running."""


class WorkClock:
    """Call it for the seconds since it was made, less any that a suspension took, as by Ctrl-Z.

    A thread reads the clock several times a second, so a longer silence is a suspension. A call
    that holds the interpreter's lock silences the thread too, but that shows in the CPU time.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds = 0.0
        self._read_at = time.monotonic(), time.process_time()
        threading.Thread(target=_tick, args=(weakref.ref(self),), daemon=True).start()

    def __call__(self) -> float:
        with self._lock:
            now = time.monotonic(), time.process_time()
            passed, computed = now[0] - self._read_at[0], now[1] - self._read_at[1]
            self._seconds += computed if passed - computed > _SUSPENDED_SECONDS else passed
            self._read_at = now
            return self._seconds


def _tick(reference: weakref.ref[WorkClock]) -> None:
    """Read a clock until nothing else refers to it."""
    while (clock := reference()) is not None:
        clock()
        del clock
        time.sleep(_TICK_SECONDS)
