"""W&B's rule for stopping trials early."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from evolve.core.history import History
from evolve.core.trial import Trial


@dataclass(frozen=True)
class Hyperband:
    """Stops a trial if over 1 / `eta` of all trials beat it at a band (a set iteration).

    Only trials that reached the band count. With one objective, a trial stops if it is strictly
    worse than `sorted(values)[int(n / eta)]`. With several, to beat means to dominate.
    """

    bands: Collection[int]
    eta: float

    def should_stop(self, trial: Trial, history: History) -> bool:
        # A running trial's metrics are its costs, which are known in advance and never logged.
        logged = [o.name for o in history.objectives if o.name not in trial.metrics]

        def iterations(other: Trial) -> int:
            return min((len(other.curves.get(name, ())) for name in logged), default=0)

        band = iterations(trial)
        if band not in self.bands:
            return False
        if max(map(iterations, history.complete), default=0) == band:
            return False  # trials end here, so a stop would save nothing and lose the result

        def standing(other: Trial) -> list[float]:
            values = {**other.metrics, **{name: other.curves[name][band - 1] for name in logged}}
            pairs = ((o, values[o.name]) for o in history.objectives)
            return [math.inf if value is None else o.loss(value) for o, value in pairs]

        # Guides (trials imported only as hints) may have curves on another scale.
        rivals = (t for t in history.trials.values() if t.id == trial.id or not t.guide)
        field = np.array([standing(rival) for rival in rivals if iterations(rival) >= band])
        own = np.array(standing(trial))
        better = (field <= own).all(axis=1) & (field < own).any(axis=1)
        return int(better.sum()) > int(len(field) / self.eta)
