"""Putting guides' scores on the scale of the run's own trials, before a strategy reads them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.core.trial import Trial

_SAMPLE_SIZES = (2, 4, 8)
"""How many own scores set the scale. It seldom changes, so strategies can keep their caches."""


class GuideScaler:
    """Keeps the order among guides, and spreads them over the run's own first scores.

    A guide ran other code or data, so its value does not compare. No guide beats the best of those
    first trials, and so guides lose their influence as the run improves.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._revision = (0, 0)
        self._rescaled: dict[int, Trial] = {}

    def view(self, history: History) -> History:
        """Return the history as a strategy should see it. The original is left as it is."""
        if not (history.imported or history.outdated_front):
            return history
        guides = [trial for trial in history.finished if trial.guide]
        own = [trial for trial in history.complete if trial.ranked]
        if not guides or len(own) < 2:
            return history
        count = max(size for size in _SAMPLE_SIZES if size <= len(own))
        if self._revision != (len(guides), count):
            self._revision, self._rescaled = (len(guides), count), {}
            for version in {trial.outdated for trial in guides}:
                group = self._rescale([t for t in guides if t.outdated == version], own[:count])
                self._rescaled.update((trial.id, trial) for trial in group)
        shown = copy.copy(history)
        shown.revision, shown.trials = self._revision, history.trials | self._rescaled
        shown.finished = [shown.trials[trial.id] for trial in history.finished]
        shown.complete = [shown.trials[trial.id] for trial in history.complete]
        return shown

    def _rescale(self, guides: list[Trial], own: Sequence[Trial]) -> list[Trial]:
        costs = self._problem.cost(own[0].genome)  # these are counted alike in every run
        for name in (o.name for o in self._problem.objectives if o.name not in costs):
            theirs = np.unique([t.metrics[name] for t in guides if t.state == "complete"])
            ours = np.unique([trial.metrics[name] for trial in own])
            if len(theirs) and len(ours) > 1:
                targets = np.quantile(ours, (np.arange(len(theirs)) + 0.5) / len(theirs))
                guides = [_converted(trial, name, _between(theirs, targets)) for trial in guides]
        return guides


def _between(sources: np.ndarray, targets: np.ndarray) -> Callable[[float], float]:
    return lambda value: float(np.interp(value, sources, targets))


def _converted(trial: Trial, name: str, convert: Callable[[float], float]) -> Trial:
    """Convert one metric of a trial, and its curve."""
    metrics, curves = dict(trial.metrics), dict(trial.curves)
    if name in metrics:
        metrics[name] = convert(metrics[name])
    if name in curves:
        curves[name] = [None if value is None else convert(value) for value in curves[name]]
    return replace(trial, metrics=metrics, curves=curves)
