"""What the history says, as arrays to learn from."""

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
    """Some trials, a row for each: the complete, then the pruned, the failed and the pending."""

    trials: Sequence[Trial]
    codes: Array
    costs: Array
    losses: Array
    """A column per objective, and rows only for the complete and pruned trials."""
    complete: int
    finished: int


class Scales:
    """Which metrics are known before training, and the scale on which each is judged.

    A cost counts by its logarithm, so halving it is worth the same at both ends of the front.
    """

    def __init__(self, encoding: Encoding, complete: Sequence[Trial]) -> None:
        self.problem = problem = encoding.problem
        self._stand_in = dict(problem.cost(complete[0].genome))
        """Fills in for a genome whose FLOPs cannot be counted, where those of others can."""
        self.costs = sorted(self._stand_in)
        self.known = {
            axis: self.costs.index(objective.name)
            for axis, objective in enumerate(problem.objectives)
            if objective.name in self.costs
        }
        """For each objective that is a cost, its place among the costs."""
        self._signs = np.array([objective.loss(1) for objective in problem.objectives])
        self._names = [objective.name for objective in problem.objectives]
        costly = [n for n in self._names if _COST_WORDS & set(re.split("[^a-z]+", n.lower()))]
        prices = [axis for axis, name in enumerate(self._names) if name in (*self.costs, *costly)]
        self.prices = prices if len(prices) < len(self._names) else []
        """The objectives, known or measured, that are paid for a better score on the others."""
        self.logged = {
            name
            for name in (*self.costs, *costly)
            if all(trial.metrics.get(name, 1) > 0 for trial in complete)
        }

    def costs_of(self, genomes: Sequence[Genome]) -> Array:
        """A row per genome and a column per cost."""
        costs = (self._stand_in | dict(self.problem.cost(genome)) for genome in genomes)
        return self._scaled([[cost[name] for name in self.costs] for cost in costs], self.costs)

    def within_limits(self, costs: Array) -> Array:
        """For each row of costs, whether it keeps to the problem's limits."""
        limits = [self.problem.limits.get(name, math.inf) for name in self.costs]
        return np.asarray((costs <= self._scaled([limits], self.costs)).all(axis=1))

    def known_loss(self, axis: int, costs: Array) -> Array:
        """The losses on an objective that is among the costs."""
        return np.asarray(self._signs[axis] * costs[:, self.known[axis]])

    def losses_of(self, trials: Sequence[Trial]) -> Array:
        """A row per trial and a column per objective, NaN where a metric was never reported."""
        rows = [[trial.metrics.get(name, math.nan) for name in self._names] for trial in trials]
        return np.asarray(self._signs * self._scaled(rows, self._names))

    def _scaled(self, rows: list[list[float]], names: Sequence[str]) -> Array:
        values = np.array(rows, dtype=np.float64).reshape(len(rows), len(names))
        logged = [name in self.logged for name in names]
        values[:, logged] = np.log(np.maximum(values[:, logged], 1e-12))
        return values


class Reader:
    """Gathers evidence, and encodes each trial only once."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._codes: dict[tuple[int, str], Array] = {}

    def read(
        self, scales: Scales, finished: Sequence[Trial], pending: Sequence[Trial], most: int
    ) -> Evidence:
        """The evidence of the pending trials and of at most `most` of the finished ones."""
        chosen = _most_telling(scales, finished, most)
        complete, pruned, failed = (
            [trial for trial in chosen if trial.state == state]
            for state in ("complete", "pruned", "failed")
        )
        trials = [*complete, *pruned, *failed, *pending]
        costs = scales.costs_of([trial.genome for trial in trials])
        losses = scales.losses_of([*complete, *pruned])
        # A pruned trial was losing, whatever its last report says, and a silent one counts as last.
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
    """Half the best trials, a quarter the newest, and the rest spread evenly over the run."""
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
