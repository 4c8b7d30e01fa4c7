"""How many trials a worker runs at once, and when it asks for the next."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

NOTICEABLE_SECONDS = 0.5
"""A shorter wait is not worth proposing a trial before the last one's result is known."""
_NOTICEABLE_SHARE = 0.02
_PROPOSAL_SECONDS = 1.0
_WINDOW_SECONDS = 1.5
_WINDOW_STEPS = 3
_WORTHWHILE_GAIN = 1.1


class Mark(NamedTuple):
    """How far a job had come at one moment."""

    steps: int
    share: float
    at: float


class Pace:
    """Where one job's time goes."""

    def __init__(self) -> None:
        self.began = self.ended = self.prepare_seconds = 0.0
        self.first: Mark | None = None
        self.latest: Mark | None = None
        self.ahead = False
        """Whether its worker was looking ahead when it began."""

    def advance(self, share: float) -> None:
        self.latest = Mark(self.latest.steps + 1 if self.latest else 1, share, time.monotonic())
        if self.latest.steps <= _WINDOW_STEPS:  # the first steps are slower than the rest
            self.first = self.latest

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Around work that could be done before the job's turn."""
        began = time.monotonic()
        try:
            yield
        finally:
            self.prepare_seconds += time.monotonic() - began

    def seconds_left(self, usual: float) -> float:
        """By the trainer's word, or else if the job takes the `usual` time."""
        first, latest, now = self.first, self.latest, time.monotonic()
        if first is None or latest is None or latest.share <= first.share:
            return usual - (now - self.began)
        return latest.at - now + (1 - latest.share) / _rate(first, latest)


class LookAhead:
    """Holding the next job early hides its transfers, but its proposal misses one result.

    So under `auto` it is done only while the last job's waiting was noticeable.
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
        """Jobs for each that may train. A store slower than training must not fill the memory.

        Until one is stored, a third would be proposed with no result to go by.
        """
        return 2 if self._lead == math.inf else 3

    def learn(self, pace: Pace) -> None:
        """From a job whose blobs have just been stored."""
        storing = time.monotonic() - pace.ended
        self._usual, self._waiting = pace.ended - pace.began, storing + pace.prepare_seconds
        # The next job may have a donor to fetch where this one had none.
        self._lead = 1.5 * max(pace.prepare_seconds, storing) + _PROPOSAL_SECONDS

    def due(self, pace: Pace) -> bool:
        """Whether the job is so near its end that its successor should be asked for."""
        return self.on and pace.seconds_left(self._usual) < self._lead


class Concurrency:
    """Adds one trial at a time, for as long as that gains throughput and there is memory.

    Networks differ too much for their speeds to compare. So the measure is how much the trials
    that were running slow down when one more joins them.
    """

    def __init__(self, most: int, has_room: Callable[[int], bool] | None) -> None:
        """Without `has_room`, nothing is measured and the limit is `most`."""
        self.limit = 1 if has_room else most
        self._most, self._has_room = most, has_room
        self._marks: dict[int, Mark] = {}
        self._before: dict[int, float] = {}
        """The trials' rates when there was one fewer."""

    def observe(self, marks: Mapping[int, Mark | None]) -> None:
        """Take the latest mark of each trial that is training."""
        if self._has_room is None:
            return
        warm = {n: mark for n, mark in marks.items() if mark and mark.steps >= _WINDOW_STEPS}
        self._marks = {n: mark for n, mark in self._marks.items() if n in warm}
        if not self._marks:
            self._marks = warm if len(warm) == len(marks) == self.limit else {}
        elif all(_spans_a_window(mark, warm[n]) for n, mark in self._marks.items()):
            self._judge({n: _rate(mark, warm[n]) for n, mark in self._marks.items()})

    def _judge(self, rates: dict[int, float]) -> None:
        assert self._has_room is not None
        kept = [rates[n] / before for n, before in self._before.items() if n in rates]
        compared, self._marks, self._before = bool(self._before), {}, {}
        if compared and not kept:  # they ended too soon, so measure again
            self.limit -= 1
        elif kept and statistics.fmean(kept) * self.limit / (self.limit - 1) < _WORTHWHILE_GAIN:
            self.limit, self._has_room = self.limit - 1, None
        elif self.limit == self._most or not self._has_room(self.limit):
            self._has_room = None
        else:
            self.limit, self._before = self.limit + 1, rates


def _spans_a_window(start: Mark, end: Mark) -> bool:
    long = end.at - start.at >= _WINDOW_SECONDS and end.steps - start.steps >= _WINDOW_STEPS
    return long and end.share > start.share


def _rate(start: Mark, end: Mark) -> float:
    return (end.share - start.share) / max(end.at - start.at, 1e-9)
