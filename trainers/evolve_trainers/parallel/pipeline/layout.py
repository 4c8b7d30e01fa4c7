"""Assign a model's segments to pipeline stages, by their costs and how many are frozen."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

_FROZEN_TIME = 1 / 6
"""A frozen segment's time, as a share of a learning one's.

It has no backward pass and, if it is cached, no forward pass, so the truth lies from 0 to ⅓.
"""
_FROZEN_MEMORY = 1 / 4
"""A frozen segment's memory, as a share of a learning one's. It has no gradients or moments."""


@dataclass(frozen=True)
class Layout:
    """An assignment of segments to stages.

    Rank `r` is stage `r % stages` of replica `r // stages`.
    """

    spans: tuple[range, ...]
    """Each stage's segments. The first stage has all frozen ones, and each has one that learns."""
    heaviest: float

    @property
    def stages(self) -> int:
        return len(self.spans)

    def stage_of(self, segment: int) -> int:
        return next(stage for stage, span in enumerate(self.spans) if segment in span)


def lengths(ranks: int) -> list[int]:
    """List the possible numbers of stages for `ranks` devices, such as 8, 4, 2, 1 or 6, 3, 1."""
    if ranks == 1:
        return [1]
    return [ranks, *lengths(ranks // next(n for n in range(2, ranks + 1) if ranks % n == 0))]


class Planner:
    """Chooses where to cut a model into pipeline stages of about equal cost.

    A segment's cost is its share of the FLOPs plus its share of the parameters.
    """

    def __init__(self, flops: Sequence[int], sizes: Sequence[int], ranks: int) -> None:
        self._times = [count / max(sum(flops), 1) for count in flops]
        self._sizes = [size / sum(sizes) for size in sizes]
        self._lengths = lengths(ranks)

    def longest(self, frozen: int) -> Layout:
        """Return the layout with the most stages that each get a segment that is not frozen."""
        return self._layouts(frozen)[0]

    def shortest(self, frozen: int, limit: float) -> Layout:
        """Return the layout with the fewest stages of which none costs more than `limit`."""
        layouts = self._layouts(frozen)
        return next((one for one in reversed(layouts) if one.heaviest <= limit), layouts[0])

    def _layouts(self, frozen: int) -> list[Layout]:
        costs = [
            time * _FROZEN_TIME + size * _FROZEN_MEMORY if segment < frozen else time + size
            for segment, (time, size) in enumerate(zip(self._times, self._sizes, strict=True))
        ]
        return [balanced(costs, n, frozen) for n in self._lengths if n <= len(costs) - frozen]


def balanced(costs: Sequence[float], stages: int, frozen: int) -> Layout:
    """Cut the segments into `stages` so that the costliest stage is as cheap as possible.

    The first `frozen` segments, and the one after them, stay in the first stage.
    """
    before = [0.0, *itertools.accumulate(costs)]

    @cache
    def best(start: int, left: int) -> tuple[float, tuple[int, ...]]:
        if left == 1:
            return before[-1] - before[start], (len(costs),)
        options = []
        for stop in range(max(start, frozen) + 1, len(costs) - left + 2):
            heaviest, stops = best(stop, left - 1)
            options.append((max(before[stop] - before[start], heaviest), (stop, *stops)))
        return min(options)

    heaviest, stops = best(0, stages)
    return Layout(tuple(itertools.starmap(range, itertools.pairwise((0, *stops)))), heaviest)
