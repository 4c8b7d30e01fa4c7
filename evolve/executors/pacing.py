"""Decides how many trials a worker runs at once, and when it asks for the next."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

NOTICEABLE_SECONDS = 0.5
"""The shortest wait that is worth hiding by proposing a trial before the last one has ended."""
_NOTICEABLE_SHARE = 0.02
_PROPOSAL_SECONDS = 1.0
_SLOW_STEPS = 3
"""The number of slow first steps of a job, after which its speed and memory use are steady."""


class Mark(NamedTuple):
    """A job's step count and the share of it that was done, at time `at`."""

    steps: int
    share: float
    at: float


class Pace:
    """Follows one job's progress, and the time that it spends preparing."""

    def __init__(self) -> None:
        self.began = self.ended = self.prepare_seconds = 0.0
        self.first: Mark | None = None
        self.latest: Mark | None = None
        self.ahead = False
        """Whether the worker was requesting jobs ahead of time when this job began."""

    def advance(self, share: float) -> None:
        self.latest = Mark(self.latest.steps + 1 if self.latest else 1, share, time.monotonic())
        if self.latest.steps <= _SLOW_STEPS:
            self.first = self.latest

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Add the block's time to `prepare_seconds`, as work that could precede training."""
        began = time.monotonic()
        try:
            yield
        finally:
            self.prepare_seconds += time.monotonic() - began

    def seconds_left(self, usual: float) -> float:
        """Estimate the job's remaining time from its progress, or else from the `usual` time."""
        first, latest, now = self.first, self.latest, time.monotonic()
        if first is None or latest is None or latest.share <= first.share:
            return usual - (now - self.began)
        return latest.at - now + (1 - latest.share) / _rate(first, latest)


class LookAhead:
    """Decides when a worker asks for its next job before the present one has ended.

    That hides the job's transfers, but its proposal misses one result. So under `auto` it is done
    only while the last job's waiting was noticeable.
    """

    def __init__(self, setting: str, compiles: bool) -> None:
        self._setting, self._compiles = setting, compiles
        self._usual = self._waiting = 0.0
        self._lead = math.inf

    @property
    def on(self) -> bool:
        noticeable = self._waiting > max(NOTICEABLE_SECONDS, _NOTICEABLE_SHARE * self._usual)
        return {"always": True, "never": False}.get(self._setting, self._compiles or noticeable)

    @property
    def most_held(self) -> int:
        """The most jobs to hold per training slot, so that a slow store cannot fill the memory.

        It is 2 until a job has been stored, since a third would be proposed before any result.
        """
        return 2 if self._lead == math.inf else 3

    def learn(self, pace: Pace) -> None:
        """Learn the usual times of training and waiting from a job that has just been stored."""
        storing = time.monotonic() - pace.ended
        self._usual, self._waiting = pace.ended - pace.began, storing + pace.prepare_seconds
        # The next job may have a donor to fetch where this one had none.
        self._lead = 1.5 * max(pace.prepare_seconds, storing) + _PROPOSAL_SECONDS

    def due(self, pace: Pace) -> bool:
        """Tell whether the job is so near its end that its successor should be asked for."""
        return self.on and pace.seconds_left(self._usual) < self._lead


def trials_that_fit(
    most: int, has_room: Callable[[int], bool], running: Sequence[Pace]
) -> int | None:
    """Count the trials that fit in memory at once, or return None if it is too early to tell."""
    if not any(pace.latest and pace.latest.steps >= _SLOW_STEPS for pace in running):
        return None
    return next((trials for trials in range(1, most) if not has_room(trials)), most)


def _rate(start: Mark, end: Mark) -> float:
    return (end.share - start.share) / max(end.at - start.at, 1e-9)
