"""A monotone map that makes an objective's losses easier for a Gaussian process."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from evolve.core.objectives import Array

_FENCE = 1.5
"""Losses are pulled in beyond this many times the upper quartile's height above the best."""


def spread_of(losses: Array) -> float:
    """How far a typical loss is from the best. Outliers do not move it, and it is never 0."""
    gaps = losses - losses.min()
    return float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0


def tame(losses: Array) -> Array:
    """The losses with the worst pulled in, so that a diverged run is bad but not astronomical."""
    spread, quartile = spread_of(losses), float(np.quantile(losses, 0.75) - losses.min())
    reach = _FENCE * min(max(spread, quartile), 100 * spread)  # the quartile may have diverged too
    fence = losses.min() + reach
    beyond = np.log1p(np.log1p(np.maximum(losses - fence, 0) / reach))
    return np.asarray(np.minimum(losses, fence) + reach * beyond)


@dataclass(frozen=True)
class Warp:
    """The standardised logarithm of a loss's height above a floor.

    A floor just under the best loss magnifies the differences among good trials, and a deep one
    leaves the losses as they are. Shifting or scaling the losses changes nothing.
    """

    floor: float
    centre: float
    scale: float

    @classmethod
    def of(cls, losses: Array, depth: float) -> Warp:
        """The warp whose floor lies `depth` spreads under the best of these losses."""
        floor = float(losses.min() - depth * spread_of(losses))
        floor = min(floor, float(np.nextafter(losses.min(), -np.inf)))
        logs = np.log(losses - floor)
        return cls(floor, float(logs.mean()), float(logs.std()) if np.ptp(logs) else 1.0)

    def __call__(self, losses: Array) -> Array:
        return np.asarray((np.log(losses - self.floor) - self.centre) / self.scale)

    def invert(self, warped: Array) -> Array:
        """The losses that have these warped values."""
        return np.asarray(self.floor + np.exp(np.minimum(self.centre + self.scale * warped, 700)))

    def shortfall(self, power: float, mean: Array, deviation: Array, bounds: Array) -> Array:
        """E[max(bound − loss, 0)] when the warped loss is normal: a row for each bound.

        Bound and loss are both taken as heights above the floor, raised to `power`.
        """
        mu, sigma = power * (self.centre + self.scale * mean), power * self.scale * deviation
        heights = np.maximum(bounds - self.floor, 1e-300)[:, None] ** power
        z = (np.log(heights) - mu) / sigma
        below = np.exp(np.minimum(mu + sigma**2 / 2, 700)) * ndtr(z - sigma)
        return np.asarray(np.maximum(heights * ndtr(z) - below, 0))
