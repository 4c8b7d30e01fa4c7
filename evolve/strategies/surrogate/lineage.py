"""What a child's inherited training is worth, beside its architecture."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evolve.core.objectives import Array
from evolve.strategies.surrogate.evidence import Evidence

_KEPT = 0.85
"""About the share of a lineage's training that survives one changed gene of a micro network."""
_HALFWAY = 5
"""After this many trials, a lineage has half of what training can give."""
_WEIGHT = 10


class LineageBonus:
    """Favours children that stay close to a well-trained parent.

    The model compares architectures at a common age, so by itself it would as gladly breed from a
    young parent as from an equal old one, and throw the difference in training away.
    """

    def __init__(self, evidence: Evidence) -> None:
        trials = evidence.trials[: evidence.complete]
        self._rows = {trial.id: row for row, trial in enumerate(trials)}
        self._codes = evidence.codes
        rounds = np.array([trial.lineage_epochs / (trial.epochs or 1) for trial in trials])
        self._trained = rounds / (rounds + _HALFWAY)

    def factors(self, codes: Array, parents: Sequence[Sequence[int]]) -> Array:
        """What to multiply each child's gain by; 1 for one without parents."""
        kept = np.zeros(len(codes))
        children = [child for child, its in enumerate(parents) for _ in its]
        rows = [self._rows[parent] for its in parents for parent in its]
        own, theirs = codes[children], self._codes[rows]
        changed = ~np.isclose(own, theirs, equal_nan=True)
        np.maximum.at(kept, children, _KEPT ** changed.sum(axis=1) * self._trained[rows])
        return (1 + _WEIGHT * kept) ** 2
