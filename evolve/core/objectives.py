"""Defines objectives, and ranks trials by Pareto dominance."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import moocore
import numpy as np
from numpy.typing import NDArray

from evolve.core.trial import Trial
from evolve.errors import UsageError

Array = NDArray[np.float64]

_BETTER_HIGH = {"acc", "accuracy", "f1", "auc", "auroc", "bleu", "reward", "recall", "precision"}
_BETTER_LOW = {
    *("loss", "error", "err", "mse", "rmse", "mae", "perplexity", "ppl"),
    *("flops", "params", "latency", "seconds", "cost"),
}
ACCURACIES = ("valid_acc", "balanced_acc", "macro_f1")
"""The names of a classifier's metrics that are percentages, where higher is better."""


@dataclass(frozen=True)
class Objective:
    """A metric and the direction in which it improves."""

    name: str
    maximize: bool

    @classmethod
    def parse(cls, text: str) -> Objective:
        """Read `NAME:min`, `NAME:max`, or a `NAME` whose direction is plain from its words."""
        name, _, direction = text.rpartition(":")
        if name and direction in ("min", "max"):
            return cls(name, direction == "max")
        if name:
            raise UsageError(
                f"The objective {text!r} ends in {direction!r}. Write {name}:min or {name}:max."
            )
        words = set(re.split(r"[^a-z0-9]+", text.lower()))
        high, low = bool(words & _BETTER_HIGH), bool(words & _BETTER_LOW)
        if high == low:
            raise UsageError(
                f"Cannot tell whether the objective {text!r} should rise or fall. "
                f"Write {text}:max or {text}:min."
            )
        return cls(text, high)

    def __str__(self) -> str:
        return f"{self.name}:{'max' if self.maximize else 'min'}"

    def loss(self, value: float) -> float:
        """Return `value`, negated if the objective is maximised, so that lower is better."""
        return -value if self.maximize else value


def losses(trials: Sequence[Trial], objectives: Sequence[Objective]) -> Array:
    """Return a matrix of trials by objectives, with values signed so that lower is better."""
    rows = [[o.loss(trial.metrics[o.name]) for o in objectives] for trial in trials]
    return np.array(rows, dtype=np.float64).reshape(len(trials), len(objectives))


def pareto_ranks(points: Array) -> NDArray[np.int64]:
    """Return each row's Pareto rank: 0 if non-dominated, 1 for the next front, and so on."""
    if len(points) == 0:
        return np.zeros(0, dtype=np.int64)
    if points.shape[1] == 1:
        return np.unique(points[:, 0], return_inverse=True)[1].astype(np.int64)
    ranks = np.asarray(moocore.pareto_rank(points), dtype=np.int64)
    return ranks - int(ranks.min())  # moocore counts from 0 or from 1, by version


def crowding(points: Array) -> Array:
    """Return NSGA-II's crowding distance for each point of one front. Extremes get infinity."""
    distance = np.zeros(len(points))
    for column in points.T:
        order = np.argsort(column, kind="stable")
        span = column[order[-1]] - column[order[0]]
        if span > 0:
            distance[order[1:-1]] += (column[order[2:]] - column[order[:-2]]) / span
            distance[order[[0, -1]]] = np.inf
    return distance


def best_first(points: Array) -> list[int]:
    """Return the row indices sorted by Pareto rank, and within a rank the least crowded first."""
    ranks = pareto_ranks(points)
    distance = np.zeros(len(points))
    for rank in np.unique(ranks):
        distance[ranks == rank] = crowding(points[ranks == rank])
    return [int(row) for row in np.lexsort((-distance, ranks))]


def front_of(trials: Sequence[Trial], objectives: Sequence[Objective]) -> list[Trial]:
    """Return the Pareto front of the complete trials, leaving out guides, in the order given."""
    complete = [trial for trial in trials if trial.ranked]
    ranks = pareto_ranks(losses(complete, objectives))
    return [trial for trial, rank in zip(complete, ranks, strict=True) if rank == 0]
