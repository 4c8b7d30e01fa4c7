"""Discount a trial's inherited training by what its transfers were measured to have lost."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evolve.core.objectives import Array
from evolve.core.trial import DIFFERENCE, Trial


def kept_share(trial: Trial) -> float:
    """Return the share of its donor's outputs that a trial preserved, or 1 if not measured."""
    return max(1 - float(trial.details.get(DIFFERENCE, 0)), 0)


def kept_epochs(trials: Sequence[Trial]) -> Array:
    """Return each trial's `prior_epochs`, less what was lost in transfers among these trials.

    A child of a donor with 10 epochs, whose outputs began 30% from the donor's, has kept 7.
    """
    lost: dict[int | None, float] = {}
    for trial in sorted(trials, key=lambda trial: trial.id):
        offered = trial.prior_epochs - lost.get(trial.donor, 0)
        lost[trial.id] = trial.prior_epochs - kept_share(trial) * offered
    return np.array([trial.prior_epochs - lost[trial.id] for trial in trials], dtype=np.float64)
