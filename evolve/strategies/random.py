"""Random search, the baseline that other strategies are compared with."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.strategies.base import Proposal, Strategy
from evolve.strategies.nsga2 import Nsga2


class Random(Strategy):
    """Proposes random untried genomes, each trained from scratch."""

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        return self.explore(history, rng)


class InheritingRandom(Strategy):
    """Proposes random genomes, each of which inherits weights from the most similar top trial."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._elite = Nsga2(problem)

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        proposal = self.explore(history, rng)
        return proposal and replace(proposal, borrow=True)

    def donors(self, history: History) -> Collection[int]:
        return self._elite.donors(history)
