"""Converts encoded genomes to the inputs of the Gaussian process."""

from __future__ import annotations

import math

import numpy as np

from evolve.core.objectives import Array
from evolve.strategies.surrogate.encoding import Encoding
from evolve.strategies.surrogate.process import Inputs

_HARMONICS = np.arange(1, 5)
"""Frequencies of the cosines that model an ordered gene's effect. Higher ones weigh less."""
_BRANCH_WEIGHT = 3
"""How much more a conditional numeric gene is expected to matter than another. Without this, one
poor trial of a branch, such as an SVM with a wrong gamma, rules out the whole branch."""


class Features:
    """Builds Gaussian process inputs from genes, counts of shared values, and extra columns."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        alike: dict[str, list[int]] = {}
        for index, levels in enumerate(encoding.levels):
            if len(levels) > 1:
                alike.setdefault(repr((encoding.ordered[index], levels)), []).append(index)
        self._families = [family for family in alike.values() if len(family) > 2]
        """Groups of genes that choose from the same values, such as the ops of a cell."""

    def __call__(self, codes: Array, extras: Array) -> Inputs:
        """Build the inputs for `codes`. `extras` holds columns that are not genes, like cost."""
        factors = [self._gene(index, column) for index, column in enumerate(codes.T)]
        for family in self._families:
            # How often an op is used, in any position, predicts well and is learnt from few trials.
            places = [factors[index][0] for index in family]
            shared = min(place.shape[1] for place in places)  # a conditional gene has one more
            tallies = sum(place[:, :shared] for place in places) / math.sqrt(len(family))
            factors += [(column[:, None],) * 2 for column in np.asarray(tallies).T]
        factors += [(column[:, None],) * 2 for column in extras.T]
        return Inputs.of(factors)

    def _gene(self, index: int, column: Array) -> tuple[Array, Array]:
        size, active = self._encoding.sizes[index], ~np.isnan(column)[:, None]
        if size and not self._encoding.ordered[index]:
            place = basis = ((column[:, None] == np.arange(size)) - active / size) / 2
        else:
            unit = np.where(active, column[:, None] / max(size - 1, 1), 0.5)
            place = unit - 0.5
            basis = active * np.cos(np.pi * unit * _HARMONICS) / (2 * _HARMONICS**1.5)
        if self._encoding.genes[index].when is None:
            return place, basis
        weight = _BRANCH_WEIGHT if self._encoding.may_stall[index] else 1
        return np.hstack([weight * place, active / 2]), np.hstack([weight * basis, active / 2])
