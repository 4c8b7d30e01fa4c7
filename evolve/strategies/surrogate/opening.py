"""Chooses a search's first trials, before the surrogate has any results to learn from."""

from __future__ import annotations

import math
import statistics
from collections.abc import Container, Sequence

import numpy as np

from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.strategies.sampling import Sampler
from evolve.strategies.variation import distance, mutate

USUAL_SIZE, TUNING_SIZE, INHERITING_SIZE = 10, 5, 4
"""The number of first trials. Numeric settings with one objective need fewer before the model is
of use, and a search that inherits has fewer so that lineages form sooner."""
_DESCENT = 200
_DRAWS = 8
"""How many random genomes compete for each place in a short opening."""
_GOLDEN = (math.sqrt(5) - 1) / 2


class Opening:
    """Draws the random genomes of the first trials.

    Random networks all cost about the same, so with `spreads` every other one is first mutated to
    a lower cost. Without `spreads`, an opening of under `USUAL_SIZE` genomes draws them far apart,
    or they might all have, say, too low a learning rate.
    """

    def __init__(self, problem: Problem, spreads: bool, size: int) -> None:
        self._problem, self._sampler, self._spreads = problem, Sampler(problem), spreads
        self.size, self._apart = size, size < USUAL_SIZE and not spreads

    def genome(self, history: History, rng: np.random.Generator) -> Genome | None:
        """Draw an unseen genome, or return None if the space is used up."""
        genome = self._sampler.unseen(history.keys, rng)
        if genome is not None and self._apart and len(history):
            others = (self._sampler.unseen(history.keys, rng) for _ in range(_DRAWS - 1))
            return max([genome, *filter(None, others)], key=lambda g: self._novelty(g, history))
        if genome is None or not self._spreads or len(history) % 2 == 0:
            return genome
        # Multiples of the golden ratio cover the range evenly, however many workers ask.
        return self._cheaper(genome, (len(history) // 2 + 1) * _GOLDEN % 1, history.keys, rng)

    def _novelty(self, genome: Genome, history: History) -> float:
        """Sum, over the genes, how far the genome's value lies from the nearest tried one."""
        tried = [trial.genome for trial in history.trials.values()][-self.size :]
        genes = self._problem.genes
        return sum(min(distance([gene], genome, other) for other in tried) for gene in genes)

    def typical(self, costs: Sequence[float]) -> float:
        """Estimate the cost of a random genome, from those of a run's trials in order."""
        return statistics.median(costs[: self.size : 1 + self._spreads])

    def _cheaper(
        self, genome: Genome, depth: float, seen: Container[str], rng: np.random.Generator
    ) -> Genome:
        """Mutate `genome` to lower costs, and return the step a share `depth` of the way down."""
        problem, costs = self._problem, self._problem.cost(genome)
        names = [o.name for o in problem.objectives if o.name in costs and not o.maximize]
        if not names:
            return genome

        def log_cost(of: Genome) -> float:
            return math.log1p(problem.cost(of).get(names[0], math.inf))

        walk = [(log_cost(genome), genome)]
        for _ in range(_DESCENT):
            child = mutate(problem, walk[-1][1], rng)
            if problem.admits(child) and (cost := log_cost(child)) < walk[-1][0]:
                walk.append((cost, child))
        goal = walk[0][0] + depth * (walk[-1][0] - walk[0][0])
        nearest = sorted(walk, key=lambda step: abs(step[0] - goal))
        return next(step for _, step in nearest if problem.key(step) not in seen)
