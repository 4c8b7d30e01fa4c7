"""Converts a run's trials to the arrays that the surrogate model is fitted on."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evolve.core.genes import Genome
from evolve.core.objectives import Array, pareto_ranks
from evolve.core.trial import Trial
from evolve.strategies.surrogate.encoding import Encoding

_COST_WORDS = {"flops", "macs", "params", "latency", "seconds", "memory", "size", "cost"}


@dataclass(frozen=True)
class Evidence:
    """The surrogate's training data: a row per trial, ordered complete, pruned, failed, pending."""

    trials: Sequence[Trial]
    codes: Array
    costs: Array
    losses: Array
    """The losses of the complete and pruned trials, with a column per objective."""
    complete: int
    finished: int


class Scales:
    """Records which metrics are known before training, and which are put on a log scale.

    A cost counts by its logarithm, so halving it is worth the same at both ends of the front.
    """

    def __init__(self, encoding: Encoding, complete: Sequence[Trial]) -> None:
        self.problem = problem = encoding.problem
        self._stand_in = dict(problem.cost(complete[0].genome))
        """Fallback costs for a genome whose FLOPs cannot be counted."""
        self.costs = sorted(self._stand_in)
        self.known = {
            axis: self.costs.index(objective.name)
            for axis, objective in enumerate(problem.objectives)
            if objective.name in self.costs
        }
        """Maps the index of each objective that is known in advance to its index in `costs`."""
        self._signs = np.array([objective.loss(1) for objective in problem.objectives])
        self._names = [objective.name for objective in problem.objectives]
        costly = [n for n in self._names if _COST_WORDS & set(re.split("[^a-z]+", n.lower()))]
        axes = [axis for axis, name in enumerate(self._names) if name in (*self.costs, *costly)]
        self.cost_axes = axes if len(axes) < len(self._names) else []
        """Indices of the objectives that are costs (such as FLOPs), traded against the others."""
        self.logged = {
            name
            for name in (*self.costs, *costly)
            if all(trial.metrics.get(name, 1) > 0 for trial in complete)
        }

    def costs_of(self, genomes: Sequence[Genome]) -> Array:
        """Return the genomes' scaled costs, with a row per genome and a column per cost."""
        costs = (self._stand_in | dict(self.problem.cost(genome)) for genome in genomes)
        return self._scaled([[cost[name] for name in self.costs] for cost in costs], self.costs)

    def within_limits(self, costs: Array) -> Array:
        """Return whether each row of scaled costs is within the problem's limits."""
        limits = [self.problem.limits.get(name, math.inf) for name in self.costs]
        return np.asarray((costs <= self._scaled([limits], self.costs)).all(axis=1))

    def known_loss(self, axis: int, costs: Array) -> Array:
        """Return each row's loss on objective `axis`, which is a cost known in advance."""
        return np.asarray(self._signs[axis] * costs[:, self.known[axis]])

    def losses_of(self, trials: Sequence[Trial]) -> Array:
        """Return scaled losses, a row per trial and a column per objective, NaN if missing."""
        rows = [[trial.metrics.get(name, math.nan) for name in self._names] for trial in trials]
        return np.asarray(self._signs * self._scaled(rows, self._names))

    def _scaled(self, rows: list[list[float]], names: Sequence[str]) -> Array:
        values = np.array(rows, dtype=np.float64).reshape(len(rows), len(names))
        logged = [name in self.logged for name in names]
        values[:, logged] = np.log(np.maximum(values[:, logged], 1e-12))
        return values


class Reader:
    """Builds the surrogate's training data from trials, and caches each trial's encoding."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._codes: dict[tuple[int, str], Array] = {}

    def read(
        self, scales: Scales, finished: Sequence[Trial], pending: Sequence[Trial], most: int
    ) -> Evidence:
        """Build training data from the pending trials and at most `most` finished ones."""
        chosen = _most_telling(scales, finished, most)
        complete, pruned, failed = (
            [trial for trial in chosen if trial.state == state]
            for state in ("complete", "pruned", "failed")
        )
        trials = [*complete, *pruned, *failed, *pending]
        costs = scales.costs_of([trial.genome for trial in trials])
        losses = scales.losses_of([*complete, *pruned])
        # A pruned trial counts as no better than the median, or as the worst if it has no score.
        final, early = losses[: len(complete)], losses[len(complete) :]
        early[:] = np.maximum(early, np.median(final, axis=0))
        early[:] = np.where(np.isfinite(early), early, final.max(axis=0))
        codes = np.array([self._code(trial) for trial in trials])
        return Evidence(trials, codes, costs, losses, len(complete), len(chosen))

    def _code(self, trial: Trial) -> Array:
        if (name := (trial.id, trial.key)) not in self._codes:
            self._codes[name] = self._encoding.encode([trial.genome])[0]
        return self._codes[name]


def _most_telling(scales: Scales, finished: Sequence[Trial], most: int) -> Sequence[Trial]:
    """Choose `most` trials: half the best, a quarter the newest, and the rest evenly spaced."""
    if len(finished) <= most:
        return finished
    complete = [trial for trial in reversed(finished) if trial.state == "complete"]
    best = pareto_ranks(scales.losses_of(complete)).argsort(kind="stable")[: most // 2]
    chosen = {complete[row].id for row in best} | {trial.id for trial in finished[-most // 4 :]}
    others = [trial.id for trial in finished if trial.id not in chosen]
    chosen.update(
        others[row] for row in np.linspace(0, len(others) - 1, most - len(chosen), dtype=int)
    )
    return [trial for trial in finished if trial.id in chosen]
