"""Estimates the uncertainty of trials' accuracies, and chooses the best trial given that."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence

from evolve.core.data import DataInfo
from evolve.core.objectives import Objective
from evolve.core.trial import Trial, is_probe, was_final

SHARES_RIGHT = ("valid_acc", "balanced_acc")
"""The metrics whose standard error follows from the number of validation examples."""
_Z = 1.96


def examples_scored(trial: Trial, data: DataInfo) -> int:
    """Count the validation examples on which a trial was scored, over all its folds."""
    return data.valid_size * len(trial.details.get("folds", [0]))


def _effective_examples(trial: Trial, data: DataInfo, metric: str) -> float:
    """Return how many examples would measure a plain accuracy as precisely as this metric is.

    A mean of the classes' recalls is only as precise as the rare classes allow.
    """
    counts = [count for count in data.valid_counts if count]
    if metric != "balanced_acc" or not counts:
        return examples_scored(trial, data)
    return len(counts) * statistics.harmonic_mean(counts) * len(trial.details.get("folds", [0]))


def standard_error(trial: Trial, data: DataInfo | None, metric: str = "valid_acc") -> float | None:
    """Estimate the standard error of a trial's accuracy from the validation split's size alone."""
    accuracy = trial.metrics.get(metric, -1)
    if data is None or not data.classes or not 0 <= accuracy <= 100:
        return None
    examples = _effective_examples(trial, data, metric)
    if accuracy in (0, 100):  # a perfect or zero score is still uncertain
        accuracy = 100 / (examples + 2)
    return round(math.sqrt(accuracy * (100 - accuracy) / examples), 4)


def interval(trial: Trial, data: DataInfo, metric: str = "valid_acc") -> tuple[float, float]:
    """Compute Wilson's 95% interval for a trial's accuracy."""
    share, count = trial.metrics[metric] / 100, _effective_examples(trial, data, metric)
    centre = share + _Z**2 / (2 * count)
    reach = _Z * math.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2)
    scale = 100 / (1 + _Z**2 / count)
    return scale * (centre - reach), scale * (centre + reach)


def best_of(
    front: Sequence[Trial],
    stored: Iterable[Trial],
    objectives: Sequence[Objective],
    data: DataInfo | None,
    margin: float,
) -> Trial:
    """Choose a run's best trial, from its sorted front and the trials whose weights are stored.

    A probe gives way to a finalist that scored within one standard error of it. The highest of many
    probes is partly luck, while fine-tuning nearly always gains. If cost breaks ties, the finalist
    must be the same network.
    """
    best, metric = cheapest_as_good(front, objectives, data, margin), objectives[0].name
    if not is_probe(best) or metric not in SHARES_RIGHT:
        return best
    least = best.metrics[metric] - (standard_error(best, data, metric) or 0)
    finalists = (t for t in stored if t.ranked and was_final(t) and t.metrics[metric] >= least)
    tied = (trial for trial in finalists if not margin or trial.key == best.key)
    return max(tied, key=lambda trial: trial.metrics[metric], default=best)


def cheapest_as_good(
    front: Sequence[Trial], objectives: Sequence[Objective], data: DataInfo | None, margin: float
) -> Trial:
    """Choose the cheapest trial whose accuracy is within `margin` standard errors of the best.

    The front is sorted by falling accuracy. At 1, this is the one-standard-error rule of Breiman
    et al. (1984).
    """
    if not margin or len(objectives) < 2:
        return front[0]
    metric = objectives[0].name
    least = front[0].metrics[metric] - margin * (standard_error(front[0], data, metric) or 0)
    tied = (trial for trial in front if trial.metrics[metric] >= least)
    return min(tied, key=lambda trial: objectives[1].loss(trial.metrics[objectives[1].name]))
