"""How a front's hypervolume grows over trials and time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import moocore
import numpy as np

from evolve.core.objectives import Array, Objective, losses
from evolve.core.trial import Trial

_MARGIN = 0.1
"""How far the reference point lies beyond the worst, so that a front's ends count too."""


@dataclass(frozen=True)
class Scale:
    """The box that hypervolumes are shares of. Only those on one scale can be compared."""

    objectives: tuple[Objective, ...]
    best: tuple[float, ...]
    reference: tuple[float, ...]
    """Like `best`, a loss for each objective. A trial that is no better in each adds nothing."""

    @classmethod
    def of(cls, trials: Iterable[Trial], objectives: Sequence[Objective]) -> Scale:
        """The box from the best values of these trials to a tenth beyond their worst.

        They may come from several runs, and at least one must be complete. Their hypervolume is
        at most 1; later trials that beat them can take it higher.
        """
        points = losses([trial for trial in trials if trial.ranked], objectives)
        best, worst = points.min(axis=0), points.max(axis=0)
        span = np.where(worst > best, worst - best, np.where(worst, np.abs(worst), 1.0))
        reference = worst + _MARGIN * span
        return cls(tuple(objectives), tuple(best.tolist()), tuple(reference.tolist()))

    def place(self, trial: Trial) -> Array:
        """A complete trial's point, with `best` at 0 and `reference` at 1."""
        gap = losses([trial], self.objectives)[0] - self.best
        return np.asarray(gap / np.subtract(self.reference, self.best))


@dataclass(frozen=True)
class Step:
    """Where a search stood when a trial finished."""

    trials: int
    """How many had finished, whatever their state. Imported ones do not count."""
    seconds: float
    hypervolume: float


def hypervolume_curve(trials: Iterable[Trial], scale: Scale) -> list[Step]:
    """One step for each finished trial in order, at a cost that grows with the front alone."""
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
