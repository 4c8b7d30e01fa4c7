"""Telling a better score from a luckier one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evolve.core.data import DataInfo
from evolve.core.objectives import Objective
from evolve.core.trial import Trial

_Z = 1.96


def examples_scored(trial: Trial, data: DataInfo) -> int:
    return data.valid_size * len(trial.details.get("folds", [0]))


def standard_error(trial: Trial, data: DataInfo | None) -> float | None:
    """Of `valid_acc`, from the number of validation examples alone."""
    accuracy = trial.metrics.get("valid_acc", -1)
    if data is None or not data.classes or not 0 <= accuracy <= 100:
        return None
    examples = examples_scored(trial, data)
    if accuracy in (0, 100):  # no error among some examples is not certainty
        accuracy = 100 / (examples + 2)
    return round(math.sqrt(accuracy * (100 - accuracy) / examples), 4)


def interval(trial: Trial, data: DataInfo) -> tuple[float, float]:
    """Wilson's 95% interval for `valid_acc`."""
    share, count = trial.metrics["valid_acc"] / 100, examples_scored(trial, data)
    centre = share + _Z**2 / (2 * count)
    reach = _Z * math.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2)
    scale = 100 / (1 + _Z**2 / count)
    return scale * (centre - reach), scale * (centre + reach)


def cheapest_as_good(
    front: Sequence[Trial], objectives: Sequence[Objective], data: DataInfo | None, margin: float
) -> Trial:
    """Of a front by falling accuracy, the cheapest within `margin` standard errors of its first.

    At 1, this is the one-standard-error rule of Breiman et al. (1984).
    """
    if not margin or len(objectives) < 2:
        return front[0]
    least = front[0].metrics["valid_acc"] - margin * (standard_error(front[0], data) or 0)
    tied = (trial for trial in front if trial.metrics["valid_acc"] >= least)
    return min(tied, key=lambda trial: objectives[1].loss(trial.metrics[objectives[1].name]))
