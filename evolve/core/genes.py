"""Genes: the named variables of a search, each with a prior that maps [0, 1] to JSON values."""

from __future__ import annotations

import bisect
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from evolve.errors import UsageError

Genome = dict[str, Any]
"""A candidate configuration, which maps each active gene's name to its value."""


def same_value(a: Any, b: Any) -> bool:
    """Compare two values as JSON does, so that `True` does not equal 1."""
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


@dataclass(frozen=True)
class When:
    """Makes a gene active only while an earlier gene has one of `values`."""

    gene: str
    values: Sequence[Any]


@dataclass(frozen=True)
class Gene(ABC):
    """A named search variable. Strategies use only this interface, so any prior can be a gene."""

    name: str
    when: When | None = field(default=None, kw_only=True)
    perturb: bool = field(default=True, kw_only=True)
    """Whether the value may change part-way through training, as in population-based training."""

    ordered: ClassVar[bool] = True
    """Whether the values have a meaningful order, so that neighbouring values behave alike."""

    @property
    @abstractmethod
    def levels(self) -> Sequence[Any] | None:
        """All the values that the gene can take, in order, or None if it is continuous."""

    @abstractmethod
    def from_unit(self, unit: float) -> Any:
        """Return the value at quantile `unit`, from 0 to 1, of the gene's prior."""

    @abstractmethod
    def to_unit(self, value: Any) -> float:
        """Return a quantile in [0, 1] that `from_unit` maps to `value`."""

    @abstractmethod
    def allows(self, value: Any) -> bool:
        """Whether the gene can take this value."""

    def exact(self, value: Any) -> Any:
        """Return an allowed value as the gene itself would give it, such as 16 for 16.0."""
        return value

    def active(self, genome: Mapping[str, Any]) -> bool:
        """Return whether the gene's `when` condition holds, given the earlier genes' values."""
        if self.when is None:
            return True
        other = self.when.gene
        return other in genome and any(same_value(genome[other], v) for v in self.when.values)


@dataclass(frozen=True)
class Categorical(Gene):
    """A gene that takes one of several unordered values, equally likely unless `weights` is set."""

    values: Sequence[Any]
    weights: Sequence[float] | None = None

    ordered: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not self.values:
            raise UsageError(f"The gene {self.name!r} has no values. Give it at least one.")
        if self.weights is not None and (
            len(self.weights) != len(self.values) or min(self.weights) <= 0
        ):
            raise UsageError(f"The gene {self.name!r} needs one positive weight for each value.")

    @cached_property
    def _edges(self) -> list[float]:
        sums = list(itertools.accumulate(self.weights or [1.0] * len(self.values), initial=0.0))
        return [partial / sums[-1] for partial in sums]

    @property
    def levels(self) -> Sequence[Any]:
        return self.values

    def index(self, value: Any) -> int:
        """Return the position of `value` in `values`. Raises ValueError if it is not there."""
        position = self.values.index(value)
        while not same_value(self.values[position], value):
            position = self.values.index(value, position + 1)
        return position

    def from_unit(self, unit: float) -> Any:
        return self.values[bisect.bisect_right(self._edges, unit, 1, len(self.values)) - 1]

    def to_unit(self, value: Any) -> float:
        position = self.index(value)
        return (self._edges[position] + self._edges[position + 1]) / 2

    def allows(self, value: Any) -> bool:
        return any(same_value(value, known) for known in self.values)

    def exact(self, value: Any) -> Any:
        return self.values[self.index(value)]


@dataclass(frozen=True)
class Ordered(Categorical):
    """A gene that takes one of a list of values whose order is meaningful, such as widths."""

    ordered: ClassVar[bool] = True


@dataclass(frozen=True)
class Numeric(Gene):
    """A gene that takes a number from `low` to `high` inclusive, uniformly or log-uniformly."""

    low: float
    high: float
    log: bool = False
    integer: bool = False

    def __post_init__(self) -> None:
        span = f"The gene {self.name!r} runs from {self.low} to {self.high}"
        if not (math.isfinite(self.high - self.low) and self.low < self.high):
            raise UsageError(f"{span}. Give it a finite minimum below its maximum.")
        if self.log and self.low <= 0:
            raise UsageError(f"{span} on a log scale. Give it a minimum above 0.")
        if self.integer and (self.low % 1 or self.high % 1):
            raise UsageError(f"{span} but takes integers. Give it whole bounds.")

    @cached_property
    def _ends(self) -> tuple[float, float]:
        # Half a step more on each side gives the end integers their full share.
        margin = 0.5 if self.integer else 0.0
        low, high = self.low - margin, self.high + margin
        return (math.log(low), math.log(high)) if self.log else (low, high)

    @property
    def levels(self) -> Sequence[int] | None:
        return range(int(self.low), int(self.high) + 1) if self.integer else None

    def from_unit(self, unit: float) -> float:
        low, high = self._ends
        scaled = low + unit * (high - low)
        value = min(max(math.exp(scaled) if self.log else scaled, self.low), self.high)
        return round(value) if self.integer else float(value)

    def to_unit(self, value: Any) -> float:
        low, high = self._ends
        return float(((math.log(value) if self.log else value) - low) / (high - low))

    def allows(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, int if self.integer else int | float):
            return False
        return bool(self.low <= value <= self.high)

    def exact(self, value: Any) -> Any:
        return value if self.integer else float(value)


def check_declarations(genes: Sequence[Gene]) -> None:
    """Refuse repeated names, and conditions that do not point at an earlier gene's values."""
    earlier: dict[str, Gene] = {}
    for gene in genes:
        if gene.name in earlier:
            raise UsageError(f"The gene {gene.name!r} is declared twice. Remove one.")
        if gene.when is not None:
            other = earlier.get(gene.when.gene)
            if other is None or not all(map(other.allows, gene.when.values)):
                raise UsageError(
                    f"The gene {gene.name!r} is active when {gene.when.gene!r} is one of "
                    f"{list(gene.when.values)}. Declare that gene first, with those values."
                )
        earlier[gene.name] = gene


def assemble(genes: Sequence[Gene], choose: Callable[[Gene], Any]) -> Genome:
    """Build a genome by calling `choose` on each gene that the earlier choices make active."""
    genome: Genome = {}
    for gene in genes:
        if gene.when is None or gene.active(genome):
            genome[gene.name] = choose(gene)
    return genome


def count_genomes(genes: Sequence[Gene]) -> float:
    """Return an upper bound on the number of genomes, or infinity if a gene is continuous."""
    return math.prod(math.inf if gene.levels is None else float(len(gene.levels)) for gene in genes)


def every_genome(genes: Sequence[Gene], start: Genome | None = None) -> Iterator[Genome]:
    """Yield every genome that extends `start`. The last gene varies fastest."""
    genome = start or {}
    if not genes:
        yield genome
    elif not genes[0].active(genome):
        yield from every_genome(genes[1:], genome)
    elif genes[0].levels is None:
        raise UsageError(
            f"The gene {genes[0].name!r} is continuous, so its values cannot be listed. "
            "Give it a list of values."
        )
    else:
        for value in genes[0].levels:
            yield from every_genome(genes[1:], {**genome, genes[0].name: value})
