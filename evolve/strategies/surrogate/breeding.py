"""Mutation and crossover as in `variation`, on hundreds of encoded genomes (codes) at once."""

from __future__ import annotations

import numpy as np

from evolve.core.objectives import Array
from evolve.strategies.surrogate.encoding import Encoding

_EDGE = 1e-4
"""Quantiles stay this far inside [0, 1], at whose ends an unbounded prior is infinite."""


class Breeder:
    """Mutates and crosses encoded genomes. The results may be invalid or already tried."""

    def __init__(self, encoding: Encoding) -> None:
        self._sizes, self._ordered = encoding.sizes, encoding.ordered
        self._may_stall = encoding.may_stall
        names = [gene.name for gene in encoding.genes]
        blocks = [name.rpartition(".")[0] if name.count(".") > 1 else name for name in names]
        self._blocks = np.unique(blocks, return_inverse=True)[1]

    def cross(self, first: Array, second: Array, rng: np.random.Generator) -> Array:
        """Cross rows uniformly. Genes that share a prefix (`normal.2.*`) are taken together."""
        taken = (rng.random(first.shape) < 0.5)[:, self._blocks]
        return np.where((taken | np.isnan(first)) & ~np.isnan(second), second, first)

    def mutate(self, codes: Array, mean: float, rng: np.random.Generator) -> Array:
        """Return copies of the rows with at least one gene changed, and `mean` on average."""
        free = ~np.isnan(codes) & (self._sizes != 1)
        turns = np.where(free, rng.random(codes.shape), 2).argsort(axis=1).argsort(axis=1)
        chosen = free & (turns <= rng.poisson(mean - 1, (len(codes), 1)))
        hopped, drifted = self._hop(codes, rng), _drift(codes, 0.1, 0.5, rng)
        # Clipping alone would pile children up on the bounds, so these steps are reflected there.
        drifted = np.where(self._may_stall, 1 - np.abs(1 - np.abs(drifted)), drifted)
        moved = np.where(self._sizes > 0, hopped, _inside(drifted))
        return np.where(chosen, moved, codes)

    def nudge(self, codes: Array, rng: np.random.Generator) -> Array:
        """Return copies of the rows with every continuous gene moved by a small random step."""
        return np.where(self._sizes == 0, _inside(_drift(codes, 0.002, 0.15, rng)), codes)

    def _hop(self, codes: Array, rng: np.random.Generator) -> Array:
        """Move each discrete gene to another level, usually a neighbour if it is ordered."""
        sizes = np.maximum(self._sizes, 2)
        other = (codes + 1 + np.floor(rng.random(codes.shape) * (sizes - 1))) % sizes
        step = np.where(rng.random(codes.shape) < 0.5, 1, -1)
        near = np.where((codes + step < 0) | (codes + step >= sizes), codes - step, codes + step)
        return np.where(self._ordered & (rng.random(codes.shape) < 0.7), near, other)


def _drift(codes: Array, least: float, most: float, rng: np.random.Generator) -> Array:
    """Add normal noise to quantiles, with a log-uniform scale from `least` to `most` per row."""
    size = least * (most / least) ** rng.random((len(codes), 1))
    return np.asarray(codes + size * rng.standard_normal(codes.shape))


def _inside(quantiles: Array) -> Array:
    return np.clip(quantiles, _EDGE, 1 - _EDGE)
