"""Keeps the promise of `tune.grid_search` in a space that has other domains too."""

from __future__ import annotations

import logging

from evolve.core.genes import Genome, count_genomes, every_genome
from evolve.strategies.base import Strategy, proposal_rng
from evolve.strategies.grid import Grid
from evolve.sweeps.config import swept_run
from evolve.sweeps.tune.layout import Layout

_MOST_COMBINATIONS = 10_000


def grid_openers(strategy: Strategy) -> list[Genome]:
    """Return a sweep's first genomes: each combination of its grid, with the rest at random."""
    problem, run = strategy.problem, swept_run(strategy.problem.settings)
    names = Layout.read(run.sweep.tune).grid
    if not names or isinstance(strategy, Grid) or strategy.continues or run.retrain.sources:
        return []
    genes = [gene for gene in problem.genes if gene.name in names]
    if (count := count_genomes(genes)) > (strategy.settings.trials or _MOST_COMBINATIONS):
        logging.getLogger("evolve").warning(
            "The grid_search of %s has %s combinations, which is more than the trials, so it is "
            "searched as tune.choice is. Raise trials to try each.",
            *(", ".join(names), f"{count:,.0f}"),
        )
        return []
    combinations = enumerate(every_genome(genes))
    return [problem.fill(values, proposal_rng(run.seed, n)) for n, values in combinations]
