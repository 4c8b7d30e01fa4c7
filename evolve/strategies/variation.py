"""Mutation and crossover. They work from gene declarations, and so on every space."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from evolve.core.genes import Gene, Genome, same_value
from evolve.core.problem import Problem

_STEP = 0.15
"""The standard deviation of a numeric mutation, in quantiles of the prior."""
_FEW_LEVELS = 32


def mutate_value(gene: Gene, value: Any, rng: np.random.Generator) -> Any:
    """Return a different random value for the gene, usually a near one if the gene is ordered."""
    levels = gene.levels
    if levels is not None and len(levels) == 1:
        return value
    if levels is not None and gene.ordered and len(levels) <= _FEW_LEVELS and rng.random() < 0.8:
        here = levels.index(value)
        step = 1 if rng.random() < 0.5 else -1
        return levels[here + step if 0 <= here + step < len(levels) else here - step]
    near = gene.ordered and (levels is None or len(levels) > _FEW_LEVELS)
    for _ in range(32):
        if near:
            unit = abs(gene.to_unit(value) + _STEP * rng.standard_normal()) % 2
            other = gene.from_unit(min(unit, 2 - unit))  # reflected at both ends
        else:
            other = gene.from_unit(rng.random())
        if not same_value(other, value):
            return other
    return value


def mutate(problem: Problem, genome: Genome, rng: np.random.Generator, mean: float = 1) -> Genome:
    """Return a copy of `genome` with at least one gene changed, and `mean` on average."""
    genes = [
        gene
        for gene in problem.genes
        if gene.name in genome and (gene.levels is None or len(gene.levels) > 1)
    ]
    child = dict(genome)
    for index in rng.permutation(len(genes))[: 1 + rng.poisson(mean - 1)]:
        gene = genes[index]
        child[gene.name] = mutate_value(gene, child[gene.name], rng)
    return problem.fill(child, rng)


def crossover(problem: Problem, first: Genome, second: Genome, rng: np.random.Generator) -> Genome:
    """Cross two genomes uniformly. Genes that share a prefix (`normal.2.*`) are taken together.

    A block's op means little without its input, so parting them would be a mutation in disguise.
    Names with fewer than two dots, such as `train.lr`, travel alone.
    """
    child = {**second, **first}
    taken: dict[str, bool] = {}
    for name, draw in zip(second, rng.random(len(second)).tolist(), strict=True):
        group = name.rpartition(".")[0] if name.count(".") > 1 else name
        if taken.setdefault(group, draw < 0.5):
            child[name] = second[name]
    return problem.fill(child, rng)


def distance(genes: Sequence[Gene], first: Genome, second: Genome) -> float:
    """Count the genes that differ. An ordered gene counts from 0 to 1, by how far it differs."""
    total = 0.0
    for gene in genes:
        if gene.name not in first or gene.name not in second:
            total += (gene.name in first) != (gene.name in second)
        elif not same_value(a := first[gene.name], b := second[gene.name]):
            total += abs(gene.to_unit(a) - gene.to_unit(b)) if gene.ordered else 1
    return total
