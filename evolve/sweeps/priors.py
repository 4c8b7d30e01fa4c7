"""Genes for the distributions that the core has no class for: normal, beta and quantised."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal

from evolve.core.genes import Gene

_TAIL = 1e-12
"""Quantiles stay this far from 0 and 1, where a normal distribution is infinite."""


@dataclass(frozen=True)
class Prior(Gene):
    """A draw from `family`, then its exponential if `log`, then rounded to a multiple of `q`.

    `a` and `b` are the bounds, the mean and deviation, or the beta distribution's shapes.
    """

    family: Literal["uniform", "normal", "beta"]
    a: float
    b: float
    log: bool = False
    q: float | None = None
    origin: float = 0
    """Where the multiples of `q` are counted from."""

    @property
    def levels(self) -> Sequence[float] | None:
        if self.q is None or self.family == "normal":
            return None
        first, last = (self._multiple(self._unrounded(unit)) for unit in (0, 1))
        return _Multiples(range(first, last + 1), self.q, self.origin)

    def from_unit(self, unit: float) -> float:
        value = self._unrounded(unit)
        return value if self.q is None else self.origin + self._multiple(value) * self.q

    def to_unit(self, value: Any) -> float:
        half = (self.q or 0) / 2
        return (self._share_below(value - half) + self._share_below(value + half)) / 2

    def allows(self, value: Any) -> bool:
        if type(value) not in (int, float) or not self.from_unit(0) <= value <= self.from_unit(1):
            return False
        return self.q is None or math.isclose(value, self.origin + self._multiple(value) * self.q)

    def _multiple(self, value: float) -> int:
        assert self.q is not None
        return round((value - self.origin) / self.q)

    def _unrounded(self, unit: float) -> float:
        if self.family == "uniform":
            value = self.a + unit * (self.b - self.a)
        elif self.family == "normal":
            value = NormalDist(self.a, self.b).inv_cdf(min(max(unit, _TAIL), 1 - _TAIL))
        else:
            from scipy.special import betaincinv

            value = betaincinv(self.a, self.b, unit)
        return math.exp(value) if self.log else float(value)

    def _share_below(self, value: float) -> float:
        if self.log:
            value = math.log(value) if value > 0 else -math.inf
        if self.family == "uniform":
            return min(max((value - self.a) / (self.b - self.a), 0.0), 1.0)
        if self.family == "normal":
            return NormalDist(self.a, self.b).cdf(value)
        from scipy.special import betainc

        return float(betainc(self.a, self.b, min(max(value, 0.0), 1.0)))


@dataclass(frozen=True)
class _Multiples(Sequence[float]):
    """Like a range, since there may be billions."""

    counts: range
    step: float
    origin: float

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, position: Any) -> Any:
        return self.origin + self.counts[position] * self.step
