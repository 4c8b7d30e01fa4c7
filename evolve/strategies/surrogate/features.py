"""What the Gaussian process sees of a genome."""

from __future__ import annotations

import math

import numpy as np

from evolve.core.objectives import Array
from evolve.strategies.surrogate.encoding import Encoding
from evolve.strategies.surrogate.process import Inputs

HARMONICS = np.arange(1, 5)
DECAY = 1.5
TALLY = True
CAT = 0.5


class Features:
    """Turns codes into one factor per gene, per tally of like genes, and per extra column."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        alike: dict[str, list[int]] = {}
        for index, levels in enumerate(encoding.levels):
            if len(levels) > 1:
                alike.setdefault(repr((encoding.ordered[index], levels)), []).append(index)
        self._families = [family for family in alike.values() if len(family) > 2 and TALLY]
        """Genes that choose from the same values, such as the ops of a cell."""

    def __call__(self, codes: Array, extras: Array) -> Inputs:
        """`extras` holds further inputs, such as log cost, that span about [0, 1]."""
        factors = [self._gene(index, column) for index, column in enumerate(codes.T)]
        for family in self._families:
            # How often an op is used says much, wherever it sits, and is learnt from few trials.
            tallies = sum(factors[index][0] for index in family) / math.sqrt(len(family))
            factors += [(column[:, None],) * 2 for column in np.asarray(tallies).T]
        factors += [((column - 0.5)[:, None],) * 2 for column in extras.T]
        return Inputs.of(factors)

    def _gene(self, index: int, column: Array) -> tuple[Array, Array]:
        size, active = self._encoding.sizes[index], ~np.isnan(column)[:, None]
        if size and not self._encoding.ordered[index]:
            place = basis = ((column[:, None] == np.arange(size)) - active / size) * CAT
        else:
            unit = np.nan_to_num(column / max(size - 1, 1), nan=0.5)[:, None]
            place = unit - 0.5
            basis = active * np.cos(np.pi * unit * HARMONICS) / (2 * HARMONICS**DECAY)
        if self._encoding.genes[index].when is None:
            return place, basis
        return np.hstack([place, active / 2]), np.hstack([basis, active / 2])
