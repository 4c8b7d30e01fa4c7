"""NSGA-II (Deb et al., 2002), which here replaces one member at a time, not a generation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evolve.core.history import History
from evolve.core.objectives import best_first, losses
from evolve.core.problem import Problem
from evolve.core.trial import Trial
from evolve.strategies.population import PopulationStrategy
from evolve.strategies.trust import kept_epochs


class Nsga2(PopulationStrategy):
    """Evolves a population by NSGA-II, dropping the worst member by Pareto rank and crowding.

    Inherited scores grow with lineage training, so old lineages would fill the population. For the
    last quarter of the places, low age therefore counts as one more objective (age-fitness Pareto
    optimisation; Schmidt and Lipson, 2010). Without inheritance this changes nothing.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._members: list[Trial] = []
        self._read, self._revision = 0, (0, 0)

    def population(self, history: History) -> Sequence[Trial]:
        """Return the members of the population, best first."""
        if self._revision != history.revision:
            self._members, self._read, self._revision = [], 0, history.revision
        for trial in history.complete[self._read :]:
            self._members = self._survivors([*self._members, trial])
        self._read = len(history.complete)
        return self._members

    def _survivors(self, trials: list[Trial]) -> list[Trial]:
        size = self.evolution.population
        points = losses(trials, self.problem.objectives)
        order = best_first(points)
        ages = kept_epochs(trials)
        if len(trials) > size and ages.any():
            safe = set(order[: size - size // 4])
            with_age = best_first(np.column_stack([points, ages]))
            order.remove(next(row for row in reversed(with_age) if row not in safe))
        return [trials[row] for row in order[:size]]

    def select(self, population: Sequence[Trial], rng: np.random.Generator) -> list[Trial]:
        tournaments = 2 if rng.random() < self.evolution.crossover else 1
        winners = rng.integers(len(population), size=(tournaments, 2)).min(axis=1)
        return [population[place] for place in dict.fromkeys(winners.tolist())]
