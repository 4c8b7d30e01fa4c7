"""A monotone transform of losses that makes them easier for a Gaussian process to fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from evolve.core.objectives import Array

_FENCE = 1.5
"""Losses are compressed beyond this multiple of the upper quartile's distance from the best."""


def spread_of(losses: Array) -> float:
    """Return the median distance of the worse losses from the best, or 1 if all are equal."""
    gaps = losses - losses.min()
    return float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0


def tame(losses: Array) -> Array:
    """Compress the largest losses, so that a diverged trial does not dominate the fit."""
    spread, quartile = spread_of(losses), float(np.quantile(losses, 0.75) - losses.min())
    reach = _FENCE * min(max(spread, quartile), 100 * spread)  # the quartile may have diverged too
    fence = losses.min() + reach
    beyond = np.log1p(np.log1p(np.maximum(losses - fence, 0) / reach))
    return np.asarray(np.minimum(losses, fence) + reach * beyond)


@dataclass(frozen=True)
class Warp:
    """Transforms a loss to the standardised logarithm of its distance above a floor.

    A floor just under the best loss magnifies the differences among good trials, and a deep one
    leaves the losses as they are. Shifting or scaling the losses changes nothing.
    """

    floor: float
    centre: float
    scale: float

    @classmethod
    def of(cls, losses: Array, depth: float) -> Warp:
        """Fit a warp whose floor lies `depth` times `spread_of(losses)` below the best loss."""
        floor = float(losses.min() - depth * spread_of(losses))
        floor = min(floor, float(np.nextafter(losses.min(), -np.inf)))
        logs = np.log(losses - floor)
        return cls(floor, float(logs.mean()), float(logs.std()) if np.ptp(logs) else 1.0)

    def __call__(self, losses: Array) -> Array:
        return np.asarray((np.log(losses - self.floor) - self.centre) / self.scale)

    def invert(self, warped: Array) -> Array:
        """Convert warped values back to losses."""
        return np.asarray(self.floor + np.exp(np.minimum(self.centre + self.scale * warped, 700)))

    def shortfall(self, power: float, mean: Array, deviation: Array, bounds: Array) -> Array:
        """Return E[max(bound − loss, 0)] for a normal warped loss, with a row for each bound.

        Bound and loss are both taken as heights above the floor, raised to `power`.
        """
        mu, sigma = power * (self.centre + self.scale * mean), power * self.scale * deviation
        heights = np.maximum(bounds - self.floor, 1e-300)[:, None] ** power
        z = (np.log(heights) - mu) / sigma
        below = np.exp(np.minimum(mu + sigma**2 / 2, 700)) * ndtr(z - sigma)
        return np.asarray(np.maximum(heights * ndtr(z) - below, 0))
