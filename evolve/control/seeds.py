"""The genomes that `--start-from` names."""

from __future__ import annotations

import logging
import os

from evolve.core.genes import Genome
from evolve.core.problem import Problem
from evolve.errors import UsageError
from evolve.record.run import Run
from evolve.strategies.base import proposal_rng

_log = logging.getLogger("evolve")


def seed_genomes(problem: Problem) -> list[Genome]:
    """The genomes to try first, each whole, admitted and distinct."""
    seeds: dict[str, Genome] = {}
    for source in problem.settings.start_from:
        is_run = "://" in source or os.path.isdir(os.path.expanduser(source))
        partials = _front(source, problem) if is_run else [problem.parse(source)]
        rng = proposal_rng(problem.settings.seed, len(seeds))
        genomes = [problem.fill(partial, rng) for partial in partials]
        admitted = [genome for genome in genomes if problem.admits(genome)]
        if not admitted:
            raise UsageError(
                f"--start-from {source} gives no genome that is valid and within the limits. "
                "Raise the limits, or start from something else."
            )
        if len(admitted) < len(genomes):
            _log.warning(
                "%d of %s's front are over the limits.", len(genomes) - len(admitted), source
            )
        for genome in admitted:
            seeds.setdefault(problem.key(genome), genome)
    return list(seeds.values())


def _front(source: str, problem: Problem) -> list[Genome]:
    run = Run(source)
    if not run.front:
        raise UsageError(f"--start-from {source} has no complete trial yet. Resume it first.")
    # The earlier run may have searched settings that this one fixes, or over other ranges.
    added = {gene.name: gene for gene in problem.settings.declared_genes()}
    try:
        return [
            problem.checked(
                {
                    name: value
                    for name, value in trial.genome.items()
                    if name not in run.settings.genes
                    or (name in added and added[name].allows(value))
                }
            )
            for trial in run.front
        ]
    except UsageError as error:
        raise UsageError(f"--start-from {source} searched another space. {error}") from None
