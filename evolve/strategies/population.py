"""What steady-state strategies with a population have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Sequence

import numpy as np

from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.core.trial import Trial
from evolve.strategies.base import Proposal, Strategy
from evolve.strategies.variation import crossover, mutate

_TRIES = 100


class PopulationStrategy(Strategy):
    """Fills a population with random genomes, then breeds one child per free worker."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.evolution = self.settings.evolution

    @abstractmethod
    def population(self, history: History) -> Sequence[Trial]:
        """The complete trials that may be parents."""

    @abstractmethod
    def select(self, population: Sequence[Trial], rng: np.random.Generator) -> list[Trial]:
        """The one or two parents of a child."""

    def donors(self, history: History) -> Collection[int]:
        return [trial.id for trial in self.population(history)]

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        population = self.population(history)
        if len(history) < self.evolution.population or not population:
            return self.explore(history, rng)
        for attempt in range(_TRIES):
            parents = self.select(population, rng)
            genome = parents[0].genome
            if len(parents) > 1:
                genome = crossover(self.problem, genome, parents[1].genome, rng)
            # Reach further each time the neighbourhood turns out to be taken.
            genome = mutate(self.problem, genome, rng, self.evolution.mutations + attempt / 25)
            if self.sampler.is_new(genome, history.keys):
                return Proposal(genome, tuple(parent.id for parent in parents))
        return self.explore(history, rng)
