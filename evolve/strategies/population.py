"""The base class of evolutionary strategies that breed one child at a time from a population."""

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
        """Return the complete trials that may be chosen as parents."""

    @abstractmethod
    def select(self, population: Sequence[Trial], rng: np.random.Generator) -> list[Trial]:
        """Choose one or two parents from the population for the next child."""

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
            # Mutate more genes each time the child turns out to be tried or not allowed.
            genome = mutate(self.problem, genome, rng, self.evolution.mutations + attempt / 25)
            if self.sampler.is_new(genome, history.keys):
                return Proposal(genome, tuple(parent.id for parent in parents))
        return self.explore(history, rng)
