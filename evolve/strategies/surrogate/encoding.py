"""Encodes genomes as rows of numbers (codes), so that hundreds are bred and scored at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from evolve.core.genes import Gene, Genome, same_value
from evolve.core.objectives import Array
from evolve.core.problem import Problem

_MOST_STEPS = 32
_MOST_CATEGORIES = 256
_FINE_LEVELS = 10


def listed_levels(gene: Gene) -> list[Any]:
    """Return the gene's values, or an empty list if it is continuous or has too many."""
    levels = gene.levels
    most = _MOST_STEPS if gene.ordered else _MOST_CATEGORIES
    return list(levels) if levels is not None and len(levels) <= most else []


class Encoding:
    """Converts genomes to rows of numbers (codes), and back.

    A code has one number per gene: the position of its value if the levels are listed, its
    quantile in the prior if not, and NaN if the gene is inactive.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.genes = problem.genes
        self.levels = [listed_levels(gene) for gene in self.genes]
        self.sizes = np.array([len(levels) for levels in self.levels], dtype=np.int64)
        """The number of listed values of each gene, or 0 for one that is encoded by quantile."""
        self.ordered = np.array([gene.ordered for gene in self.genes], dtype=bool)
        fine = self.ordered & ((self.sizes == 0) | (self.sizes >= _FINE_LEVELS))
        self.may_stall = fine & (len(problem.objectives) == 1)
        """Whether each gene is finely graded and could get stuck, as at a bound. With several
        objectives none does, because the search keeps moving along the front."""
        self._conditional = any(gene.when is not None for gene in self.genes)

    def encode(self, genomes: Sequence[Genome]) -> Array:
        """Convert genomes to an array with a row per genome and a column per gene."""
        rows = [
            [
                _number(gene, levels, genome[gene.name]) if gene.name in genome else math.nan
                for gene, levels in zip(self.genes, self.levels, strict=True)
            ]
            for genome in genomes
        ]
        return np.array(rows, dtype=np.float64).reshape(len(genomes), len(self.genes))

    def decode(self, codes: Array, rng: np.random.Generator) -> tuple[list[Genome], Array]:
        """Convert rows of numbers to genomes, and return those with their exact codes.

        The two sets of codes differ where a gene rounds its value, and where breeding switched a
        conditional gene on or off.
        """
        names = [gene.name for gene in self.genes]
        exact, inactive, columns = codes.copy(), np.isnan(codes), []
        for index, (gene, levels) in enumerate(zip(self.genes, self.levels, strict=True)):
            column = np.where(inactive[:, index], 0.5, codes[:, index])
            if levels:
                values = [levels[position] for position in column.astype(int).tolist()]
            else:
                values = [gene.from_unit(unit) for unit in column.tolist()]
                exact[:, index] = [gene.to_unit(value) for value in values]
            columns.append(values)
        genomes = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        if not self._conditional:
            return genomes, exact
        for row, index in np.argwhere(inactive).tolist():
            del genomes[row][names[index]]
        genomes = [self.problem.fill(genome, rng) for genome in genomes]
        return genomes, self.encode(genomes)


def _number(gene: Gene, levels: list[Any], value: Any) -> float:
    if not levels:
        return gene.to_unit(value)
    position = levels.index(value)
    while not same_value(levels[position], value):
        position = levels.index(value, position + 1)
    return position


def fingerprints(codes: Array) -> list[bytes]:
    """Return a hashable key for each row. Rows that differ only by rounding error share one."""
    return [row.tobytes() for row in np.nan_to_num(codes, nan=-1.0).round(9) + 0.0]
