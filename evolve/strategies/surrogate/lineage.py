"""Weigh a candidate by how much training it would inherit from its parents."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evolve.core.objectives import Array
from evolve.core.trial import DIFFERENCE, Trial
from evolve.strategies.surrogate.evidence import Evidence
from evolve.strategies.trust import kept_epochs, kept_share

_KEPT = 0.85
"""The assumed share of inherited training that survives a change to one gene.

The figure is from micro networks, and is used until a change to that gene has been measured.
"""
_LEAST_KEPT = 0.1
"""The floor on a transfer's measured kept share, so that one result cannot rule a gene out."""
_HALFWAY = 5
"""The number of trials after which a lineage is taken to be half trained."""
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
        epochs = np.array([trial.epochs for trial in trials])
        rounds = (kept_epochs(trials) + epochs) / np.where(epochs > 0, epochs, 1)
        rounds = self._useful_rounds(trials, evidence.losses, rounds)
        self._trained = rounds / (rounds + _HALFWAY)
        self._kept = self._kept_by_gene(trials)

    def _useful_rounds(self, trials: Sequence[Trial], losses: Array, rounds: Array) -> Array:
        """Count each trial as younger than any ancestor that dominates it.

        Otherwise a lineage that has diverged would be favoured ever more, for its age alone.
        """
        useful, ancestors = rounds.copy(), dict[int | None, list[int]]()
        for trial in sorted(trials, key=lambda trial: trial.id):
            row, line = self._rows[trial.id], ancestors.get(trial.donor, [])
            ancestors[trial.id] = [*line, row]
            leads = losses[row] - losses[line]
            better = (leads >= 0).all(axis=1) & (leads > 0).any(axis=1)
            useful[row] = max((rounds[line][better] - 1).min(initial=rounds[row]), 0)
        return useful

    def _kept_by_gene(self, trials: Sequence[Trial]) -> Array:
        """Estimate, from the measured transfers, the share of training that each change keeps.

        This is a ridge regression of the log of the kept share on the genes that changed.
        """
        measured = [t for t in trials if DIFFERENCE in t.details and t.donor in self._rows]
        own = self._codes[[self._rows[trial.id] for trial in measured]]
        theirs = self._codes[[self._rows[t.donor] for t in measured if t.donor is not None]]
        changed = (~np.isclose(own, theirs, equal_nan=True)).astype(np.float64)
        logs = np.log([max(kept_share(trial), _LEAST_KEPT) for trial in measured])
        surprise = logs - changed.sum(axis=1) * np.log(_KEPT)
        normal = changed.T @ changed + np.eye(changed.shape[1])
        return np.minimum(_KEPT * np.exp(np.linalg.solve(normal, changed.T @ surprise)), 1)

    def factors(self, codes: Array, parents: Sequence[Sequence[int]]) -> Array:
        """Return a factor for each child's expected gain. It is 1 for a child without parents."""
        kept = np.zeros(len(codes))
        children = [child for child, its in enumerate(parents) for _ in its]
        rows = [self._rows[parent] for its in parents for parent in its]
        own, theirs = codes[children], self._codes[rows]
        changed = ~np.isclose(own, theirs, equal_nan=True)
        shares = np.where(changed, self._kept, 1).prod(axis=1)
        np.maximum.at(kept, children, shares * self._trained[rows])
        return (1 + _WEIGHT * kept) ** 2
