"""Regularised evolution (Real et al., 2019), for any number of objectives."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evolve.core.history import History
from evolve.core.objectives import losses, pareto_ranks
from evolve.core.trial import Trial
from evolve.strategies.population import PopulationStrategy


class Aging(PopulationStrategy):
    """Mutates the winner of a tournament among the most recently completed trials."""

    def population(self, history: History) -> Sequence[Trial]:
        return history.complete[-self.evolution.population :]

    def select(self, population: Sequence[Trial], rng: np.random.Generator) -> list[Trial]:
        ranks = pareto_ranks(losses(population, self.problem.objectives))
        entrants = rng.permutation(len(population))[: self.evolution.tournament]
        return [population[entrants[ranks[entrants].argmin()]]]
