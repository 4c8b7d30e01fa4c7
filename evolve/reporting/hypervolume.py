"""Computes how the hypervolume of a run's Pareto front grows over trials and time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import moocore
import numpy as np

from evolve.core.objectives import Array, Objective, losses
from evolve.core.trial import Trial

_MARGIN = 0.1
"""The share of the range by which the reference point lies beyond the worst value."""


@dataclass(frozen=True)
class Scale:
    """The best and reference points that normalise hypervolumes, so that they can be compared."""

    objectives: tuple[Objective, ...]
    best: tuple[float, ...]
    reference: tuple[float, ...]
    """The reference point, as a loss per objective. A trial must beat it in all to add volume."""

    @classmethod
    def of(cls, trials: Iterable[Trial], objectives: Sequence[Objective]) -> Scale:
        """Make a scale from these trials' best values to a tenth beyond their worst.

        They may come from several runs, and at least one must be complete. Their hypervolume is
        at most 1; later trials that beat them can take it higher.
        """
        points = losses([trial for trial in trials if trial.ranked], objectives)
        best, worst = points.min(axis=0), points.max(axis=0)
        span = np.where(worst > best, worst - best, np.where(worst, np.abs(worst), 1.0))
        reference = worst + _MARGIN * span
        return cls(tuple(objectives), tuple(best.tolist()), tuple(reference.tolist()))

    def place(self, trial: Trial) -> Array:
        """Return a complete trial's losses, scaled so that `best` is 0 and `reference` is 1."""
        gap = losses([trial], self.objectives)[0] - self.best
        return np.asarray(gap / np.subtract(self.reference, self.best))


@dataclass(frozen=True)
class Step:
    """A search's trial count, elapsed time and hypervolume at the moment a trial finished."""

    trials: int
    """How many trials had finished, in any state. Imported ones do not count."""
    seconds: float
    hypervolume: float


def hypervolume_curve(trials: Iterable[Trial], scale: Scale) -> list[Step]:
    """Return the hypervolume after each finished trial, in the order that they finished."""
    finished = sorted((t for t in trials if t.state != "running"), key=lambda trial: trial.order)
    front: Array = np.zeros((0, len(scale.objectives)))
    steps, volume, count = [], 0.0, 0
    for trial in finished:
        count += not trial.imported
        if trial.ranked:
            point = scale.place(trial)
            if (point < 1).all() and not (front <= point).all(axis=1).any():
                front = np.vstack([front[(front < point).any(axis=1)], point])
                volume = max(volume, _volume(front))  # so that rounding never makes a dip
        steps.append(Step(count, trial.finished_at, volume))
    return steps


def _volume(front: Array) -> float:
    if front.shape[1] == 1:
        return float(1 - front.min())
    return float(moocore.hypervolume(front, ref=np.ones(front.shape[1])))
