"""Reads the domains in a Ray Tune `param_space`, for `evolve.sweep` and for `EvolveSearch`."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from ray.tune.search import sample

from evolve.core.genes import Gene, Numeric, Ordered
from evolve.errors import UsageError

_TAIL = 1e-6
"""The share of a normal prior that is cut off at each end."""


@dataclass(frozen=True)
class Scale:
    """Maps a numeric Tune domain to a gene that holds the value, a step count or a quantile."""

    gene: Gene
    whole: bool
    step: float | None
    normal: NormalDist | None = None

    @classmethod
    def of(cls, name: str, domain: Any) -> Scale:
        sampler, step = domain.get_sampler(), None
        if isinstance(sampler, sample.Quantized):
            step, sampler = sampler.q, sampler.sampler
        whole, log = isinstance(domain, sample.Integer), isinstance(sampler, sample.LogUniform)
        if isinstance(sampler, sample.Normal):
            normal = NormalDist(sampler.mean, sampler.sd)
            return cls(Numeric(name, _TAIL, 1 - _TAIL), whole, step, normal)
        if not (log or isinstance(sampler, sample.Uniform)):
            raise UsageError(
                f"The param {name!r} has a domain of its own kind, {type(domain).__name__}. Use "
                "one of Tune's, such as tune.uniform, tune.randint or tune.choice."
            )
        low, high = domain.lower, domain.upper
        if whole and step in (None, 1):  # the only domains whose upper bound Tune leaves out
            high -= 1
        if step:
            low, high = math.ceil(round(low / step, 6)), math.floor(round(high / step, 6))
        if low == high:
            return cls(Ordered(name, [low]), whole, step)
        return cls(Numeric(name, low, high, log, whole or bool(step)), whole, step)

    def to_param(self, value: float) -> float:
        if self.normal is not None:
            value = self.normal.inv_cdf(value)
            value = round(value / self.step) if self.step else round(value, self._digits)
        if self.step:
            value = float(f"{value * self.step:.15g}")  # so that 3 * 0.1 gives exactly 0.3
        return round(value) if self.whole else float(value)

    def to_value(self, param: Any) -> float | None:
        """Convert a Tune param to its gene's value, or None if it is outside the domain."""
        if not (is_number(param) and math.isfinite(param)):
            return None
        value = float(param)
        if self.normal is not None:
            value = self.normal.cdf(value)
        elif self.step or self.whole:
            value = round(value / (self.step or 1))
        return value if self.gene.allows(value) and near(self.to_param(value), param) else None

    @property
    def _digits(self) -> int:
        """The number of decimals that survive conversion to a quantile and back."""
        return 9 - math.ceil(math.log10(self.normal.stdev if self.normal else 1))


def is_number(value: Any) -> bool:
    """Return whether `value` is a real number, and not a bool."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def near(a: Any, b: Any) -> bool:
    """Return whether both are numbers, and equal but for rounding."""
    return is_number(a) and is_number(b) and math.isclose(a, b, rel_tol=1e-6)


def children(node: Any) -> list[tuple[Any, Any]]:
    """List the keys and values of a dict, list or tuple. Tune looks for domains in no other."""
    if isinstance(node, dict):
        return list(node.items())
    return list(enumerate(node)) if isinstance(node, list | tuple) else []


def is_grid(node: Any) -> bool:
    """Return whether `node` is what `tune.grid_search` returns."""
    return isinstance(node, dict) and node.keys() == {"grid_search"}


def varies(tree: Any) -> bool:
    """Return whether `tree` is a domain or a `grid_search`, or holds one at any depth."""
    waiting, seen = [tree], set()
    while waiting:
        if isinstance(node := waiting.pop(), sample.Domain) or is_grid(node):
            return True
        if (inside := children(node)) and id(node) not in seen:
            seen.add(id(node))
            waiting += [child for _, child in inside]
    return False
