"""Infers a search space from the params that an Optuna objective has asked for so far."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from evolve.core.config import ProblemSettings
from evolve.core.genes import Categorical, Gene, Genome, Numeric, Ordered, When, same_value
from evolve.core.space import Space

Params = Mapping[str, Any]
Cost = Callable[[dict[str, Any]], float]

_MOST_BRANCHES = 32
_MOST_LEVELS = 2**53
"""A param with more values than a float can tell apart, such as a seed, counts as continuous."""


def spanning(distributions: Sequence[Any]) -> BaseDistribution:
    """Return the last distribution, widened to the ranges of the others of its kind."""
    span: BaseDistribution = copy.copy(distributions[-1])
    if isinstance(span, FloatDistribution | IntDistribution):
        alike = [d for d in distributions if type(d) is type(span) and d.log == span.log]
        span.low = min(distribution.low for distribution in alike)
        span.high = max(distribution.high for distribution in alike)
    return span


def gene_for(name: str, distribution: BaseDistribution) -> Gene:
    """Create the gene for an Optuna param. Steps become integers, and choices their `repr`."""
    if isinstance(distribution, CategoricalDistribution):
        choices: Sequence[Any] = distribution.choices
        if all(type(choice) in (int, float) and math.isfinite(choice) for choice in choices):
            return Ordered(name, [repr(choice) for choice in sorted(dict.fromkeys(choices))])
        return Categorical(name, [repr(choice) for choice in choices])
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    low, high = distribution.low, distribution.high
    if distribution.single():
        return Categorical(name, [low])
    if step := _step(distribution):
        low, high = 0, round((high - low) / step)
    is_discrete = distribution.step is not None and high - low < _MOST_LEVELS
    return Numeric(name, low, high, distribution.log, is_discrete)


def to_param(distribution: BaseDistribution, value: Any) -> Any:
    """Convert a gene's value to the value of its Optuna param."""
    if isinstance(distribution, CategoricalDistribution):
        return next(choice for choice in distribution.choices if repr(choice) == value)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    if step := _step(distribution):
        return min(distribution.low + round(value) * step, distribution.high)
    return value if distribution.step is None or distribution.single() else round(value)


def _to_value(distribution: BaseDistribution, param: Any) -> Any:
    """Convert an Optuna param to its gene's value. Raise ValueError if it is out of range."""
    position = distribution.to_internal_repr(param)
    if isinstance(distribution, CategoricalDistribution):
        same = (choice for choice in distribution.choices if same_value(choice, param))
        return repr(next(same, distribution.choices[int(position)]))  # NaN equals nothing
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    if not distribution.low <= position <= distribution.high:
        raise ValueError(f"{param} is outside {distribution}")
    if step := _step(distribution):
        return round((position - distribution.low) / step)
    return distribution.low if distribution.single() else distribution.to_external_repr(position)


def _step(distribution: FloatDistribution | IntDistribution) -> float | None:
    """Return the distribution's step, or None if the gene holds the param's value directly."""
    plain = isinstance(distribution, IntDistribution) and distribution.step == 1
    return None if plain or distribution.single() else distribution.step


class StudySpace(Space):
    """A search space with a gene per Optuna param, and conditions inferred from past trials."""

    def __init__(
        self,
        settings: ProblemSettings,
        distributions: Mapping[str, BaseDistribution],
        complete: Sequence[Params],
        cost: Cost | None,
    ) -> None:
        super().__init__(settings)
        self.distributions = dict(distributions)
        self._cost = cost
        self._ranges: dict[tuple[str, tuple[str, ...]], dict[str, BaseDistribution]] = {}
        """Maps a param and the params before it to its range for each set of their values."""
        if all(params.keys() >= distributions.keys() for params in complete):
            complete = ()  # no param is conditional, so there is nothing to learn from them
        seen = [values for params in complete if (values := self.values(params)) is not None]
        genes: list[Gene] = []
        # A param is asked for at least as often as those that depend on it.
        for name in sorted(distributions, key=lambda n: (-sum(n in values for values in seen), n)):
            when = _condition(name, genes, seen)
            genes.append(replace(gene_for(name, distributions[name]), when=when))
        self.genes = genes

    def note_ranges(self, params: Params, distributions: Mapping[str, BaseDistribution]) -> None:
        """Remember the ranges that a trial asked for, which may depend on its earlier params."""
        names = tuple(distributions)
        for place, (name, distribution) in enumerate(distributions.items()):
            key = name, names[:place]
            if key in self._ranges or distribution != self.distributions.get(name):
                self._ranges.setdefault(key, {})[_text(params, names[:place])] = distribution

    def valid(self, genome: Genome) -> bool:
        """Tell whether each param is in the range that the params before it are known to give.

        Optuna would replace one that is not, and so might repeat a trial.
        """
        params = self.params(genome) if self._ranges else {}
        for (name, earlier), ranges in self._ranges.items():
            if name in params and (known := ranges.get(_text(params, earlier))):
                try:
                    _to_value(known, params[name])
                except ValueError:
                    return False
        return True

    def values(self, params: Params) -> Genome | None:
        """Convert a trial's Optuna params to gene values, or None if one is out of range."""
        try:
            return {
                name: _to_value(distribution, params[name])
                for name, distribution in self.distributions.items()
                if name in params
            }
        except ValueError:
            return None

    def params(self, genome: Genome) -> dict[str, Any]:
        """Convert a genome to Optuna params."""
        return {name: to_param(self.distributions[name], value) for name, value in genome.items()}

    def cost(self, genome: Genome) -> Mapping[str, float]:
        return {"cost": float(self._cost(self.params(genome)))} if self._cost else {}


def _text(params: Params, names: Sequence[str]) -> str:
    return repr([params.get(name) for name in names])


def _condition(name: str, earlier: Sequence[Gene], seen: Sequence[Genome]) -> When | None:
    """Find the gene with the fewest values that has always decided whether `name` is used."""
    asked = [values for values in seen if name in values]
    skipped = [values for values in seen if name not in values]
    if not asked or not skipped:
        return None
    branches = {gene.name: len(gene.levels) for gene in earlier if gene.levels is not None}
    for switch in sorted(branches, key=branches.__getitem__):
        on = {values.get(switch) for values in asked}
        off = {None, *(values.get(switch) for values in skipped)}
        if branches[switch] <= _MOST_BRANCHES and on.isdisjoint(off):
            return When(switch, sorted(on - off, key=repr))
    return None
