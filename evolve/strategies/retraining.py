"""The strategy of a retraining run, which searches for nothing."""

from __future__ import annotations

import numpy as np

from evolve.core.history import History
from evolve.strategies.base import Proposal, Strategy


class Retraining(Strategy):
    """Proposes each of `retrain.sources` once for each seed."""

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        source = self.problem.settings.retrain.source(len(history))
        return None if source is None else Proposal(source.genome, notes={"retrains": source.trial})
