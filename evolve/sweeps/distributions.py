"""Converts one parameter of a sweep file, with its W&B distribution, to a gene."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal

from evolve.core.genes import Categorical, Gene, Numeric, Ordered
from evolve.errors import unknown
from evolve.sweeps.place import Place

_BOUNDED = (
    *("int_uniform", "uniform", "log_uniform", "log_uniform_values", "inv_log_uniform"),
    *("inv_log_uniform_values", "q_uniform", "q_log_uniform", "q_log_uniform_values"),
)
_KEYS: dict[str, dict[str, Any]] = {
    "constant": {"value": ...},
    "categorical": {"values": ..., "probabilities": None},
    "categorical_w_probabilities": {"values": ..., "probabilities": ...},
    **{name: {"min": ..., "max": ...} for name in _BOUNDED},
    **{
        f"{q}{name}": {"mu": 0, "sigma": 1} for q in ("", "q_") for name in ("normal", "log_normal")
    },
    **{name: {"a": 1, "b": 1} for name in ("beta", "q_beta")},
}
"""Each distribution's keys and their defaults, with `...` for those that have none."""
_LARGEST_EXPONENT = 700
_MOST_LEVELS = 2**53
_TAIL = 1e-12
"""Quantiles stay this far from 0 and 1, where a normal distribution is infinite."""


def read_gene(name: str, spec: dict[str, Any], place: Place, grid: bool) -> Gene:
    """Create the gene for one parameter of a sweep file, from its distribution `spec`."""
    kind = _distribution(spec, place)
    defaults = _KEYS[kind] | ({"q": 1.0} if kind.startswith("q_") else {})
    for key, default in defaults.items():
        if default is ... and key not in spec:
            raise place.error(f"is {kind}, and has no `{key}`. Add one.")
    place.warn_of_others(spec, ["distribution", *defaults])
    values = {key: spec.get(key, default) for key, default in defaults.items()}
    if kind == "constant":
        return Categorical(name, [values["value"]])
    if kind.startswith("categorical"):
        return _choice(name, values["values"], values["probabilities"], place, grid)

    a, b, *step = ((place / key).number(value) for key, value in values.items())
    q = step[0] if step else None
    if q is not None and q <= 0:
        raise (place / "q").error(f"is {q}. Give a step above 0.")
    if kind in _BOUNDED:
        gene = _bounded(name, kind, a, b, q, place, grid)
    else:
        gene = _shaped(name, kind, a, b, q, place)
    if q is not None and a != b and gene.from_unit(0) == gene.from_unit(1):
        place.warn(f"is always {gene.from_unit(0)}, since its `q` is {q}. Give a smaller step.")
    if grid and not isinstance(gene, Categorical) and kind not in ("int_uniform", "q_uniform"):
        raise place.error(
            f"is {kind}, whose values a grid cannot list. Give it `values`, or use the method "
            "random or bayes."
        )
    return gene


def _distribution(spec: dict[str, Any], place: Place) -> str:
    if (kind := spec.get("distribution")) is not None:
        if not isinstance(kind, str) or kind not in _KEYS:
            raise (place / "distribution").error(
                f"is wrong. {unknown('distribution', kind, _KEYS)}"
            )
        return kind
    if "values" in spec:
        return "categorical"
    if "value" in spec:
        return "constant"
    if "min" in spec and "max" in spec:
        whole = all(isinstance((place / key).number(spec[key]), int) for key in ("min", "max"))
        return "int_uniform" if whole else "uniform"
    has = f"has only {', '.join(spec)}" if spec else "is empty"
    raise place.error(f"{has}. Give it `value`, `values`, `min` and `max`, or a `distribution`.")


def _choice(name: str, values: Any, probabilities: Any, place: Place, grid: bool) -> Gene:
    if not isinstance(values, list) or not values:
        raise (place / "values").error(
            f"is {values!r:.60}, and must list at least one value. Write it like [16, 32], or "
            "use `value` for a constant."
        )
    weights = [1.0] * len(values)
    if probabilities is not None and grid:
        (place / "probabilities").warn("is ignored, since a grid tries every value.")
    elif probabilities is not None:
        weights = _weights(probabilities, len(values), place / "probabilities")
    # A value that is listed twice is twice as likely. As in Python, 1 and 1.0 are one value.
    merged: dict[Any, tuple[Any, float]] = {}
    for value, weight in zip(values, weights, strict=True):
        key = value if type(value) in (int, float) else json.dumps(value, sort_keys=True)
        first, so_far = merged.get(key, (value, 0.0))
        merged[key] = first, so_far + weight
    pairs = [pair for pair in merged.values() if pair[1] > 0]
    # Order tells a strategy which values are alike, but a grid goes through them as written.
    ordered = not grid and all(type(value) in (int, float) for value, _ in pairs)
    kept, odds = zip(*(sorted(pairs) if ordered else pairs), strict=True)
    return (Ordered if ordered else Categorical)(name, kept, odds if len(set(odds)) > 1 else None)


def _weights(probabilities: Any, count: int, place: Place) -> list[float]:
    if not isinstance(probabilities, list) or len(probabilities) != count:
        raise place.error(f"must list {count} numbers, one for each of the values.")
    weights = [float((place / n).number(weight)) for n, weight in enumerate(probabilities)]
    if min(weights) < 0 or not any(weights):
        raise place.error(f"is {probabilities!r:.60}. Give numbers from 0 to 1 that add up to 1.")
    if not math.isclose(sum(weights), 1, abs_tol=1e-3):
        place.warn(f"adds up to {sum(weights):g}, and is scaled to add up to 1.")
    return weights


def _bounded(
    name: str, kind: str, low: float, high: float, q: float | None, place: Place, grid: bool
) -> Gene:
    if low > high:
        raise place.error(f"has a min of {low}, above its max of {high}. Swap them.")
    if "log" in kind:
        low, high = _true_range(kind, low, high, place)
    step = 1 if kind == "int_uniform" else q
    if not math.isfinite(high - low) or (step and max(-low, high) / step > _MOST_LEVELS):
        raise place.error(f"from {low:g} to {high:g} has too many values. Narrow the range.")
    if kind == "int_uniform":
        if low % 1 or high % 1:
            raise place.error(
                f"is int_uniform from {low} to {high}. Give whole bounds, or make it uniform."
            )
        low, high = int(low), int(high)
        return Numeric(name, low, high, integer=True) if low < high else Categorical(name, [low])
    if q is None:
        if low == high:
            return Categorical(name, [float(low)])
        return Numeric(name, low, high, log="log" in kind)
    if grid and kind == "q_uniform":
        # W&B steps up from min and leaves max out, as numpy.arange does.
        origin = low if isinstance(high, int) else float(low)
        last = origin + max(math.ceil((high - low) / q) - 1, 0) * q
        if last == low:
            return Categorical(name, [last])
        return Prior(name, "uniform", low, last, q=q, origin=origin)
    if low == high:
        return Categorical(name, [round(low / q) * q])
    if "log" in kind:
        return Prior(name, "uniform", math.log(low), math.log(high), log=True, q=q)
    return Prior(name, "uniform", low, high, q=q)


def _true_range(kind: str, low: float, high: float, place: Place) -> tuple[float, float]:
    """Return the lowest and highest value of a log-uniform distribution, from its bounds."""
    if kind.endswith("_values"):
        if low <= 0:
            raise (place / "min").error(f"is {low}, which has no logarithm. Give a min above 0.")
        return low, high
    fix = f"If {low:g} and {high:g} are the values that you want, write {kind}_values."
    if max(-low, high) > _LARGEST_EXPONENT:
        raise place.error(f"is {kind}, whose bounds are exponents, and these overflow. {fix}")
    ends = (-high, -low) if kind.startswith("inv_") else (low, high)
    least, most = map(math.exp, ends)
    span = f"its values run from {least:.5g} to {most:.5g}"
    place.warn(f"is {kind}, whose bounds are exponents: {span}." + f" {fix}" * (low > 0))
    return least, most


def _shaped(name: str, kind: str, a: float, b: float, q: float | None, place: Place) -> Gene:
    family: Literal["beta", "normal"] = "beta" if kind.endswith("beta") else "normal"
    if b <= 0 or (family == "beta" and a <= 0):
        keys = "`a` and `b`" if family == "beta" else "`sigma`"
        raise place.error(f"is {kind}, which needs {keys} above 0. For a constant, use `value`.")
    if "log" in kind and abs(a) + 8 * b > _LARGEST_EXPONENT:
        raise place.error(f"is {kind}, and overflows. Give `mu` and `sigma` of the logarithm.")
    largest = 1 if family == "beta" else abs(a) + 8 * b
    steps = (math.exp(largest) if "log" in kind else largest) / (q or 1)
    if not math.isfinite(steps) or (family == "beta" and steps > _MOST_LEVELS):
        raise place.error(f"is {kind}, and has too many values. Narrow it, or give a larger `q`.")
    return Prior(name, family, a, b, log="log" in kind, q=q)


@dataclass(frozen=True)
class Prior(Gene):
    """A gene drawn from `family`, exponentiated if `log`, and rounded to a multiple of `q`.

    `a` and `b` are the bounds, the mean and deviation, or the beta distribution's shapes.
    """

    family: Literal["uniform", "normal", "beta"]
    a: float
    b: float
    log: bool = False
    q: float | None = None
    origin: float = 0
    """The value from which the multiples of `q` are counted."""

    @property
    def levels(self) -> Sequence[float] | None:
        if self.q is None or self.family == "normal":
            return None
        first, last = (self._multiple(self._unrounded(unit)) for unit in (0, 1))
        return _Multiples(range(first, last + 1), self.q, self.origin)

    def from_unit(self, unit: float) -> float:
        value = self._unrounded(unit)
        return value if self.q is None else self.origin + self._multiple(value) * self.q

    def to_unit(self, value: Any) -> float:
        half = (self.q or 0) / 2
        return (self._share_below(value - half) + self._share_below(value + half)) / 2

    def allows(self, value: Any) -> bool:
        if type(value) not in (int, float) or not math.isfinite(value / (self.q or 1)):
            return False
        exact, rounding = self.exact(value), 1e-9 * (self.q or 0)
        in_range = self.from_unit(0) <= exact <= self.from_unit(1)
        return in_range and math.isclose(value, exact, abs_tol=rounding)

    def exact(self, value: Any) -> Any:
        return float(value) if self.q is None else self.origin + self._multiple(value) * self.q

    def _multiple(self, value: float) -> int:
        assert self.q is not None
        return round((value - self.origin) / self.q)

    def _unrounded(self, unit: float) -> float:
        if self.family == "uniform":
            value = self.a + unit * (self.b - self.a)
        elif self.family == "normal":
            value = NormalDist(self.a, self.b).inv_cdf(min(max(unit, _TAIL), 1 - _TAIL))
        else:
            from scipy.special import betaincinv

            value = betaincinv(self.a, self.b, unit)
        return math.exp(value) if self.log else float(value)

    def _share_below(self, value: float) -> float:
        if self.log:
            value = math.log(value) if value > 0 else -math.inf
        if self.family == "uniform":
            return min(max((value - self.a) / (self.b - self.a), 0.0), 1.0)
        if self.family == "normal":
            return NormalDist(self.a, self.b).cdf(value)
        from scipy.special import betainc

        return float(betainc(self.a, self.b, min(max(value, 0.0), 1.0)))


@dataclass(frozen=True)
class _Multiples(Sequence[float]):
    """A lazy sequence of evenly spaced floats, since there may be billions of them."""

    counts: range
    step: float
    origin: float

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, position: Any) -> Any:
        return self.origin + self.counts[position] * self.step
