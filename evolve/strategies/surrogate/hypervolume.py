"""Expected hypervolume gain, exact for independent objectives (Emmerich et al., 2006).

With one objective it is the expected improvement.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import moocore
import numpy as np

from evolve.core.objectives import Array, best_first

Shortfall = Callable[[Array], Array]
"""A function from bounds to E[max(bound − loss, 0)], a row per bound, a column per candidate."""

_LARGEST_FRONT = 120
"""With over two objectives, the front is thinned to this many points to keep the boxes few."""
_MARGIN = 0.1


def nondominated(points: Array) -> Array:
    """Return the distinct rows that no other row dominates (the Pareto front)."""
    if points.shape[1] == 1:
        return np.asarray(points.min(axis=0, keepdims=True))
    return np.asarray(points[moocore.is_nondominated(points)])


def reference_point(points: Array, cost_axes: Sequence[int]) -> Array:
    """Return a hypervolume reference point, a little worse than the ends of the points' front.

    On the `cost_axes` it lies beyond all of the points. Otherwise one lucky cheap trial
    would end the front early, and no more expensive trial could ever gain anything.
    """
    front = nondominated(points)
    worst, best = front.max(axis=0), front.min(axis=0)
    worst[list(cost_axes)] = points.max(axis=0)[list(cost_axes)]
    span = np.where(worst > best, worst - best, np.ptp(points, axis=0))
    return np.asarray(worst + _MARGIN * np.where(span > 0, span, 1))


class OpenRegion:
    """The region better than `reference` that none of `points` dominates, as disjoint boxes."""

    def __init__(self, points: Array, reference: Array) -> None:
        front = nondominated(points)
        if front.shape[1] > 2 and len(front) > _LARGEST_FRONT:
            front = front[best_first(front)[:_LARGEST_FRONT]]
        lows, highs = np.full((1, len(reference)), -np.inf), reference[None].copy()
        for point in front[front[:, 0].argsort()]:
            lows, highs = _carve(lows, highs, point)
        # Boxes share edges, so each objective's shortfall is computed at only a few bounds.
        self._edges = [
            np.unique(np.concatenate(ends), return_inverse=True)
            for ends in zip(lows.T, highs.T, strict=True)
        ]

    def expected_gain(self, shortfalls: Sequence[Shortfall]) -> Array:
        """Return the volume of this region that each candidate is expected to dominate."""
        volumes = np.ones((1, 1))
        for (bounds, places), shortfall in zip(self._edges, shortfalls, strict=True):
            table, (low, high) = shortfall(bounds), places.reshape(2, -1)
            volumes = volumes * (table[high] - table[low])
        return np.asarray(volumes.sum(axis=0))


def _carve(lows: Array, highs: Array, point: Array) -> tuple[Array, Array]:
    """Cut the region that `point` dominates out of the boxes, and return those that remain."""
    hit = (highs > point).all(axis=1)
    kept_lows, kept_highs = [lows[~hit]], [highs[~hit]]
    lows, highs = lows[hit], highs[hit]
    for axis, cut in enumerate(point):
        below = lows[:, axis] < cut
        kept_lows.append(lows[below])
        kept_highs.append(highs[below])
        kept_highs[-1][:, axis] = cut
        lows[below, axis] = cut
    return np.vstack(kept_lows), np.vstack(kept_highs)


def certain(losses: Array) -> Shortfall:
    """Return the function max(bound − loss, 0) for losses that are known exactly."""
    return lambda bounds: np.maximum(bounds[:, None] - losses, 0)
