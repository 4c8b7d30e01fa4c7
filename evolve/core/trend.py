"""Predicts a quantity that is roughly a power of FLOPs, such as latency, from a few samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from evolve.core.genes import Gene, Genome
from evolve.core.objectives import Array


class Prior(NamedTuple):
    """A `Trend`'s assumptions before any measurement, on the predicted quantity's log scale."""

    slope: float
    """The expected slope of the quantity's logarithm against log FLOPs."""
    families: float
    """The standard deviation between families (genomes' categorical choices) at equal FLOPs."""
    noise: float
    slope_doubt: float = 0.2
    """The standard deviation of the slope."""


class Trend:
    """A Gaussian process that predicts a quantity as linear in log FLOPs, varying by model family.

    Its kernel is fixed, so it works from a single measurement, with a wide uncertainty.
    """

    def __init__(
        self,
        genes: Sequence[Gene],
        flops: Callable[[Genome], float],
        prior: Prior,
        measured: Sequence[tuple[Genome, float]],
        variances: Array | float = 0.0,
    ) -> None:
        """Learn from `measured`, whose `variances` are added to the prior's noise."""
        self._genes = [gene for gene in genes if not gene.name.startswith("train.")]
        self._ordered = np.array([gene.ordered for gene in self._genes], dtype=bool)
        self._flops, self._prior = flops, prior
        genomes, values = zip(*measured, strict=True)
        self._centre = float(np.mean([math.log1p(flops(genome)) for genome in genomes]))
        self._known, self._level = self._encode(genomes), float(np.mean(values))
        noise = (prior.noise**2 + variances) * np.eye(len(values))
        covariance = self._kernel(self._known, self._known) + noise
        self._inverse = np.linalg.inv(covariance)
        self._weights = self._inverse @ (np.array(values) - self._line(self._known))

    def predict(self, genomes: Sequence[Genome]) -> tuple[Array, Array]:
        """Predict the mean and the standard deviation for each genome."""
        rows = self._encode(genomes)
        cross = self._kernel(rows, self._known)
        own = self._covariance(rows[:, 0] ** 2, 1.0, 1.0)
        variance = own - ((cross @ self._inverse) * cross).sum(axis=1)
        return self._line(rows) + cross @ self._weights, np.sqrt(np.maximum(variance, 0))

    def _encode(self, genomes: Sequence[Genome]) -> Array:
        """Give a row for each genome: its centred log FLOPs, and then each gene's quantile."""
        rows = [
            [math.log1p(self._flops(genome)) - self._centre]
            + [g.to_unit(genome[g.name]) if g.name in genome else 1.0 for g in self._genes]
            for genome in genomes
        ]
        return np.array(rows).reshape(len(rows), 1 + len(self._genes))

    def _line(self, rows: Array) -> Array:
        return np.asarray(self._level + self._prior.slope * rows[:, 0])

    def _kernel(self, first: Array, second: Array) -> Array:
        gaps = first[:, None, 1:] - second[None, :, 1:]
        categories = gaps[:, :, ~self._ordered] == 0
        kinship = categories.mean(axis=2) if categories.size else 1.0
        nearness = np.exp(-3 * (gaps[:, :, self._ordered] ** 2).sum(axis=2))
        return self._covariance(np.outer(first[:, 0], second[:, 0]), kinship, nearness)

    def _covariance(self, sizes: Array, kinship: Array | float, nearness: Array | float) -> Array:
        family = self._prior.families**2 * (1 + 0.05 * sizes + 0.3 * nearness)
        return np.asarray(1 + self._prior.slope_doubt**2 * sizes + kinship * family)
