"""Expected hypervolume gain, exact for independent objectives (Emmerich et al., 2006).

With one objective it is the expected improvement.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import moocore
import numpy as np

from evolve.core.objectives import Array, best_first

Shortfall = Callable[[Array], Array]
"""From bounds on one objective to E[max(bound − loss, 0)], by bound and then by candidate."""

_LARGEST_FRONT = 120
"""With more than two objectives, the boxes multiply faster than the front grows."""
_MARGIN = 0.1


def nondominated(points: Array) -> Array:
    """The rows that no other dominates, once each."""
    if points.shape[1] == 1:
        return np.asarray(points.min(axis=0, keepdims=True))
    return np.asarray(points[moocore.is_nondominated(points)])


def reference_point(points: Array, prices: Sequence[int]) -> Array:
    """A corner a little worse than the ends of these points' front.

    On the axes in `prices` it lies beyond all of the points. Otherwise one lucky cheap trial would
    end the front early, and nothing dearer could gain anything ever again.
    """
    front = nondominated(points)
    worst, best = front.max(axis=0), front.min(axis=0)
    worst[list(prices)] = points.max(axis=0)[list(prices)]
    span = np.where(worst > best, worst - best, np.ptp(points, axis=0))
    return np.asarray(worst + _MARGIN * np.where(span > 0, span, 1))


class OpenRegion:
    """All that is better than `reference` and dominated by none of `points`, as disjoint boxes."""

    def __init__(self, points: Array, reference: Array) -> None:
        front = nondominated(points)
        if front.shape[1] > 2 and len(front) > _LARGEST_FRONT:
            front = front[best_first(front)[:_LARGEST_FRONT]]
        lows, highs = np.full((1, len(reference)), -np.inf), reference[None].copy()
        for point in front[front[:, 0].argsort()]:
            lows, highs = _carve(lows, highs, point)
        # Boxes share their edges, so each objective is asked about few bounds.
        self._edges = [
            np.unique(np.concatenate(ends), return_inverse=True)
            for ends in zip(lows.T, highs.T, strict=True)
        ]

    def expected_gain(self, shortfalls: Sequence[Shortfall]) -> Array:
        """For each candidate, the volume of this region that it is expected to dominate."""
        volumes = np.ones((1, 1))
        for (bounds, places), shortfall in zip(self._edges, shortfalls, strict=True):
            table, (low, high) = shortfall(bounds), places.reshape(2, -1)
            volumes = volumes * (table[high] - table[low])
        return np.asarray(volumes.sum(axis=0))


def _carve(lows: Array, highs: Array, point: Array) -> tuple[Array, Array]:
    """The boxes that remain when all that `point` dominates is cut out."""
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
    """The shortfall of losses that are known exactly."""
    return lambda bounds: np.maximum(bounds[:, None] - losses, 0)
