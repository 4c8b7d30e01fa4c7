"""Random search: the control."""

from __future__ import annotations

import numpy as np

from evolve.core.history import History
from evolve.strategies.base import Proposal, Strategy


class Random(Strategy):
    """Unseen genomes from the prior, each trained from scratch."""

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        return self.explore(history, rng)
