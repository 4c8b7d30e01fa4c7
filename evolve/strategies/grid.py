"""Grid search."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.errors import UsageError
from evolve.strategies.base import Proposal, Strategy


class Grid(Strategy):
    """Tries every valid genome within the limits once, with the last gene varying fastest."""

    patience = 1_000_000
    """How many invalid or over-limit grid points in a row are skipped before raising an error."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        for gene in problem.genes:
            if gene.levels is None:
                raise UsageError(
                    f"A grid cannot list the values of the continuous gene {gene.name!r}. "
                    "Give it a list of values, or choose another strategy."
                )
        self._genomes = problem.genomes()
        self._current = next(self._genomes, None)

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        refused = 0
        # The cursor passes a genome only once the history has it, so asking twice skips nothing.
        while (genome := self._current) is not None:
            refused = 0 if self.problem.admits(genome) else refused + 1
            if not refused and self.problem.key(genome) not in history.keys:
                return Proposal(genome, borrow=self.settings.weight_init == "lamarckian")
            if refused >= self.patience:
                raise UsageError(
                    f"{refused:,} points of the grid in a row are invalid or over the limits. "
                    "Narrow the genes, raise the limits, or choose another strategy."
                )
            self._current = next(self._genomes, None)
        return None

    def donors(self, history: History) -> Collection[int]:
        """Keep the weights of the newest trials, which are the next one's grid neighbours."""
        newest = history.complete[-self.settings.evolution.population :]
        return [trial.id for trial in newest]
