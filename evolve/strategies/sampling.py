"""Draws random genomes that are valid, within the limits and untried, even when few are left."""

from __future__ import annotations

from collections.abc import Container
from functools import cached_property

import numpy as np

from evolve.core.genes import Genome
from evolve.core.problem import Problem
from evolve.strategies.variation import mutate

LISTABLE = 200_000
"""A space of up to this many genomes is enumerated before it is declared exhausted."""


class Sampler:
    """Draws untried genomes at random, and enumerates or mutates if the draws keep failing."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def is_new(self, genome: Genome, seen: Container[str]) -> bool:
        """Whether the genome may be proposed: valid, within the limits, and unseen."""
        return self.problem.admits(genome) and self.problem.key(genome) not in seen

    def unseen(self, seen: Container[str], rng: np.random.Generator) -> Genome | None:
        """Return a random allowed genome whose key is not in `seen`, or None if none is found."""
        for _ in range(200):
            genome = self.problem.sample(rng)
            if self.is_new(genome, seen):
                return genome
        if self.problem.size() <= LISTABLE:
            left = [genome for key, genome in self._admitted.items() if key not in seen]
            if self.problem.settings.max_latency is not None:  # latency is measured during the run
                left = list(filter(self.problem.admits, left))
            return left[rng.integers(len(left))] if left else None
        for _ in range(5):
            genome = self.descend(seen, rng)
            if self.is_new(genome, seen):
                return genome
        return None

    def descend(
        self, seen: Container[str], rng: np.random.Generator, start: Genome | None = None
    ) -> Genome:
        """Mutate `start` (or a random genome) until it is allowed and unseen, or tries end."""
        problem = self.problem
        best = problem.sample(rng) if start is None else start
        excess = problem.excess(best)
        for _ in range(100 * len(problem.genes)):
            child = mutate(problem, best, rng, 1.5)
            if (child_excess := problem.excess(child)) <= excess:
                best, excess = child, child_excess
                if excess == 0 and problem.key(best) not in seen:
                    break
        return best

    def nearest_to_limits(self, rng: np.random.Generator) -> Genome:
        """Return a genome within the limits, or else the one found that exceeds them least."""
        problem = self.problem
        for _ in range(200):
            if problem.admits(genome := problem.sample(rng)):
                return genome
        if problem.size() <= LISTABLE:
            return min(problem.genomes(), key=problem.excess)
        return min((self.descend((), rng) for _ in range(5)), key=problem.excess)

    @cached_property
    def _admitted(self) -> dict[str, Genome]:
        problem = self.problem
        return {problem.key(g): g for g in problem.genomes() if problem.admits(g)}
