"""Which segments each rank computes, given their costs and how many are frozen."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

_FROZEN_TIME = 1 / 6
"""A frozen segment has no backward pass, and with the cache no forward pass: between ⅓ and 0."""
_FROZEN_MEMORY = 1 / 4
"""It has weights, but no gradients and no two moments."""


@dataclass(frozen=True)
class Layout:
    """Rank `r` is stage `r % stages` of replica `r // stages`."""

    spans: tuple[range, ...]
    """Each stage's segments. The first has all that are frozen, and each has one that learns."""
    heaviest: float

    @property
    def stages(self) -> int:
        return len(self.spans)

    def stage_of(self, segment: int) -> int:
        return next(stage for stage, span in enumerate(self.spans) if segment in span)


def lengths(ranks: int) -> list[int]:
    """The pipeline's possible lengths, as in 8, 4, 2, 1 or 6, 3, 1. Each divides the one before."""
    if ranks == 1:
        return [1]
    return [ranks, *lengths(ranks // next(n for n in range(2, ranks + 1) if ranks % n == 0))]


class Planner:
    """A segment's cost is its share of the operations plus its share of the parameters."""

    def __init__(self, flops: Sequence[int], sizes: Sequence[int], ranks: int) -> None:
        self._times = [count / max(sum(flops), 1) for count in flops]
        self._sizes = [size / sum(sizes) for size in sizes]
        self._lengths = lengths(ranks)

    def longest(self, frozen: int) -> Layout:
        """As many stages as there are ranks, while enough segments learn."""
        return self._layouts(frozen)[0]

    def shortest(self, frozen: int, limit: float) -> Layout:
        """The fewest stages of which none costs more than `limit`."""
        layouts = self._layouts(frozen)
        return next((one for one in reversed(layouts) if one.heaviest <= limit), layouts[0])

    def _layouts(self, frozen: int) -> list[Layout]:
        costs = [
            time * _FROZEN_TIME + size * _FROZEN_MEMORY if segment < frozen else time + size
            for segment, (time, size) in enumerate(zip(self._times, self._sizes, strict=True))
        ]
        return [balanced(costs, n, frozen) for n in self._lengths if n <= len(costs) - frozen]


def balanced(costs: Sequence[float], stages: int, frozen: int) -> Layout:
    """The cuts, all after the first segment that learns, that make the heaviest stage lightest."""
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
