"""Random search: the control."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.strategies.base import Proposal, Strategy
from evolve.strategies.nsga2 import Nsga2


class Random(Strategy):
    """Unseen genomes from the prior, each trained from scratch."""

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        return self.explore(history, rng)


class InheritingRandom(Strategy):
    """The same draws, each started from the closest of the best trials: inheritance alone."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._elite = Nsga2(problem)

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        proposal = self.explore(history, rng)
        return proposal and replace(proposal, borrow=True)

    def donors(self, history: History) -> Collection[int]:
        return self._elite.donors(history)
