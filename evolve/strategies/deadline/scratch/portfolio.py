"""The networks that a search starts from."""

from __future__ import annotations

import numpy as np

from evolve.core.genes import Genome
from evolve.strategies.deadline.scheduler import Scheduler
from evolve.strategies.variation import mutate

_DRAWN = 16
"""The number of random networks that stand in for the designs of a space that has none."""
_TRIES = 60
"""The number of mutations of a design that are tried, to bring it within the limits on cost."""


def portfolio(scheduler: Scheduler) -> dict[str, tuple[Genome, int]]:
    """Give the space's designs that are within the limits, by key, each with its family's rank.

    Each family's cheapest design over the limits is mutated to fit, since users want the best
    network that a limit allows.
    """
    problem, rng = scheduler.problem, np.random.default_rng(scheduler.settings.seed)
    found: dict[str, tuple[Genome, int]] = {}
    for family, ladder in enumerate(scheduler.space.ladders()):
        designs = [scheduler.completed(design, family) for design in ladder]
        designs = [design for design in designs if problem.space.valid(design)]
        if over := [design for design in designs if not problem.admits(design)]:
            mutants = (mutate(problem, over[0], rng) for _ in range(_TRIES))
            designs += sorted(filter(problem.admits, mutants), key=problem.flops)[-1:]
        for design in filter(problem.admits, designs):
            found.setdefault(problem.key(design), (design, family))
    for _ in range(0 if found else _DRAWN):
        if (genome := scheduler.sampler.unseen(found, rng)) is not None:
            found[problem.key(genome)] = genome, 0
    return found
