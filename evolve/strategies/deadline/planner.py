"""Choosing the finalists, and sharing out the time that is left among them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evolve.core.objectives import Array
from evolve.strategies.deadline.scheduler import Mask
from evolve.strategies.deadline.timing import SHORTEST_SECONDS, slowdown

LogErrors = Callable[[float], Array]
"""Forecasts each candidate's log error after a trial of so many seconds, or gives infinity."""

LEADERS_SHARE = 0.55
"""The share of a lone device's time that the most accurate network gets. Tuned in simulation."""
_FOLLOWERS_SHARE = 0.3
"""Each cheaper finalist takes this share of the time that those before it leave, as tuned in
simulation."""
_SPACING, _WIDEST_GAP = 1.8, 4.5
"""Each finalist costs this many times less than the one before, so that the front has no gaps."""
_LEAST_GAIN = 0.01
"""A trial must promise to lower the error at its cost by this share."""


class Finalist(NamedTuple):
    """A network that is to get a long training."""

    row: int
    """Its place among the candidates."""
    seconds: float
    """Its training, in seconds of having a device to itself."""
    shares: bool = False
    """Whether it trains beside the other followers until the deadline."""


class Point(NamedTuple):
    """What a finalist has reached, or is expected to."""

    cost: float
    log_error: float


def gains(costs: Array, log_errors: Array, points: Sequence[Point]) -> Array:
    """Give each network's worthwhile lead over the best of the points that cost no more."""
    rivals = [min((p.log_error for p in points if p.cost <= cost), default=1e3) for cost in costs]
    return np.asarray(rivals - log_errors - _LEAST_GAIN)


@dataclass(frozen=True)
class Planner:
    """Gives the most promising network a device. Ever cheaper ones share the remaining time."""

    log_errors: LogErrors
    costs: Array | None
    """None if no objective is a cost, and so there are only leaders."""
    left: float
    """The seconds that each device has."""
    free_seconds: float
    """The seconds that no running finalist will take, summed over the devices."""
    leaders: int
    """How many finalists are chosen for their score alone. The others are their followers."""
    side_by_side: int
    """How many followers train at once on a lone device. At 1, each has a device to itself."""
    reached: Sequence[Point]
    """What the finalists so far have reached, under this deadline or an earlier one."""

    def plan(self, bias: Array, started: Sequence[float]) -> list[Finalist]:
        """List the finalists that follow those that have `started`, which are given by their costs.

        `bias` is added to the forecast log errors, and is infinite for a network that is ruled out.
        """
        costs = np.ones(len(bias)) if self.costs is None else self.costs
        chosen, free_seconds, taken = [], self.free_seconds, list(started)
        open_ = np.isfinite(bias)
        while (leads := len(taken) < self.leaders) or self._has_room(len(taken) - self.leaders):
            allowed = open_ if leads else _following(costs, open_, min(taken))
            seconds = self._leaders_seconds() if leads else self._followers_seconds(free_seconds)
            errors = np.where(allowed, self.log_errors(seconds) + bias, math.inf)
            if seconds < SHORTEST_SECONDS or not np.isfinite(errors).any():
                break
            row, shares = int(errors.argmin()), not leads and self.side_by_side > 1
            if (leads and taken) or gains(costs[[row]], errors[[row]], self.reached)[0] > 0:
                chosen.append(Finalist(row, seconds, shares))
                free_seconds -= 0 if shares else seconds
            taken.append(float(costs[row]))
            open_[row] = False
        return self._stretched(chosen, free_seconds)

    def _has_room(self, followers: int) -> bool:
        return self.costs is not None and (self.side_by_side == 1 or followers < self.side_by_side)

    def _leaders_seconds(self) -> float:
        lone = self.free_seconds < 1.5 * self.left
        return self.left * (LEADERS_SHARE if lone and self.costs is not None else 1)

    def _followers_seconds(self, free_seconds: float) -> float:
        if self.side_by_side > 1:
            return free_seconds / slowdown(self.side_by_side)
        return min(_FOLLOWERS_SHARE * free_seconds, self.left)

    def _stretched(self, chosen: Sequence[Finalist], spare: float) -> list[Finalist]:
        """Share out the seconds that no finalist has taken."""
        if any(finalist.shares for finalist in chosen):
            return list(chosen)
        stretch = 1 + spare / (sum(f.seconds for f in chosen if f.seconds < self.left) or math.inf)
        return [f._replace(seconds=min(f.seconds * stretch, self.left)) for f in chosen]


def _following(costs: Array, open_: Mask, last: float) -> Mask:
    """Tell which networks may follow a finalist of the cost `last`."""
    cheaper = open_ & (costs * _SPACING <= last)
    near = cheaper & (costs * _WIDEST_GAP >= last)
    return near if near.any() else cheaper
