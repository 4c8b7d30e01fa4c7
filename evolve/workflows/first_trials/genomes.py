"""The genomes that a run tries first: those that `--start-from` names, and the space's own."""

from __future__ import annotations

import logging
import os
from functools import partial
from typing import Any

from evolve.core.genes import Gene, Genome, assemble
from evolve.core.problem import Problem
from evolve.errors import UsageError
from evolve.runs.run import Run
from evolve.settings import Settings
from evolve.strategies.base import proposal_rng
from evolve.workflows.planning.plan import Plan

_log = logging.getLogger("evolve")


def seed_genomes(plan: Plan) -> list[Genome]:
    """Return the distinct, allowed genomes to try first, from `--start-from` and the space."""
    problem, settings = plan.problem, plan.settings
    seeds: dict[str, Genome] = {}
    for source in settings.start_from:
        is_run = "://" in source or os.path.isdir(os.path.expanduser(source))
        partials = _front(source, problem) if is_run else [problem.parse(source)]
        rng = proposal_rng(settings.seed, len(seeds))
        genomes = [problem.fill(known, rng) for known in partials]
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
        _tell_what_differs(source, partials, genomes)
        for genome in admitted:
            seeds.setdefault(problem.key(genome), genome)
    for opener in plan.openers:
        genome = assemble(problem.genes, partial(_opening_value, opener, settings))
        if problem.admits(genome):
            seeds.setdefault(problem.key(genome), genome)
    return list(seeds.values())


def _tell_what_differs(source: str, given: list[Genome], filled: list[Genome]) -> None:
    pairs = list(zip(given, filled, strict=True))
    drawn = {name: genome[name] for known, genome in pairs for name in genome if name not in known}
    if drawn:
        shown = drawn if len(pairs) > 1 else [f"{name}={value}" for name, value in drawn.items()]
        _log.warning(
            "--start-from %.80s has no usable value for some genes, so they were drawn at random: "
            "%s.",
            *(source, ", ".join(shown)),
        )
    unused = {name for known, genome in pairs for name in known if name not in genome}
    if unused and source.lstrip().startswith("{"):  # a short form may fill in inactive genes
        _log.warning(
            "--start-from %.80s sets genes that its other values make inactive: %s.",
            *(source, ", ".join(sorted(unused))),
        )


def _opening_value(opener: Genome, settings: Settings, gene: Gene) -> Any:
    """Return the allowed value nearest to the opener's, or to the setting's if it has none."""
    wanted = opener.get(gene.name)
    if gene.name not in opener:
        section, _, name = gene.name.partition(".")
        wanted = getattr(getattr(settings, section, None), name, None)
    return nearest_value(gene, wanted)


def nearest_value(gene: Gene, wanted: Any) -> Any:
    """Return the allowed value nearest to `wanted`, or else the middle of the gene's prior."""
    if gene.allows(wanted):
        return gene.exact(wanted)
    if gene.ordered and isinstance(wanted, int | float):
        return min((gene.from_unit(n / 20) for n in range(21)), key=lambda v: abs(v - wanted))
    return gene.from_unit(0.5)


def _front(source: str, problem: Problem) -> list[Genome]:
    run = Run(source)
    if not run.front:
        raise UsageError(f"--start-from {source} has no complete trial yet. Resume it first.")
    # The earlier run may have searched settings that this one fixes, or over other ranges.
    added = {gene.name: gene for gene in problem.settings.declared_genes()}
    searched = run.settings.genes.keys() & run.settings.searchable()
    try:
        return [
            problem.checked(
                {
                    name: value
                    for name, value in trial.genome.items()
                    if name not in searched or (name in added and added[name].allows(value))
                }
            )
            for trial in run.front
        ]
    except UsageError as error:
        raise UsageError(f"--start-from {source} searched another space. {error}") from None
