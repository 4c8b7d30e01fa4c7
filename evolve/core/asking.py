"""Stores and applies the Optuna distributions from which a trial asks for its genes' values."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
    json_to_distribution,
)

from evolve.core.genes import same_value
from evolve.core.trial import Trial

SUGGESTED = "suggested"
"""The key in a trial's details for the proposed values that it did not use as they were."""
CONSTRAINTS = "constraints"
"""The key in a trial's details for its constraints' values. One above 0 is broken."""
USER_ATTRS = "user_attrs"
"""The key in a trial's details for what the objective gave `trial.set_user_attr`."""
GIVEN = "given"
"""The key in a trial's notes that says that the user chose its values, and not the strategy."""


def as_json(value: Any) -> Any:
    """Return a value as JSON data. What JSON cannot hold, such as a class, becomes its name."""

    def substitute(part: Any) -> Any:
        is_array = hasattr(part, "tolist") and not isinstance(part, type)
        return part.tolist() if is_array else _name_of(part)

    try:
        return json.loads(json.dumps(value, default=substitute), parse_constant=str)
    except (TypeError, ValueError):  # it has keys that are not text, or it contains itself
        return _name_of(value)


def _name_of(value: Any) -> str:
    """Name an object in a way that is the same in every process."""
    return str(getattr(value, "__name__", None) or re.sub(r" at 0x[0-9a-f]+", "", repr(value)))


def labels_of(choices: Sequence[Any]) -> list[Any]:
    """Return the JSON value that stands for each choice. Objects with one name are numbered."""
    labels, first = [], dict[str, Any]()
    for position, choice in enumerate(choices):
        label = as_json(choice)
        is_name = isinstance(label, str) and not isinstance(choice, str)
        if isinstance(label, str) and first.setdefault(label, choice) is not choice and is_name:
            label = f"{label} #{position}"
        labels.append(label)
    return labels


def distribution_text(distribution: BaseDistribution) -> str:
    """Return a distribution as the JSON text that `Trial.distributions` holds."""
    if isinstance(distribution, CategoricalDistribution):
        distribution = choice_among(labels_of(distribution.choices))
    return distribution_to_json(distribution)


@lru_cache(maxsize=4096)
def read_distribution(text: str) -> BaseDistribution:
    """Parse what `distribution_text` gave. The result is shared, and must not be changed."""
    choices = json.loads(text)["attributes"].get("choices")
    return json_to_distribution(text) if choices is None else choice_among(choices)


def choice_among(choices: Sequence[Any]) -> CategoricalDistribution:
    """Return a distribution over any choices, also those that Optuna cannot store."""
    distribution = CategoricalDistribution([None])  # the constructor warns of lists and dicts
    distribution.choices = tuple(choices)
    return distribution


def nearest_param(distribution: BaseDistribution, wanted: Any) -> Any:
    """Return the distribution's value that is nearest to a genome's.

    Raises ValueError if none is near: `wanted` is no number, or not among the choices.
    """
    if isinstance(distribution, CategoricalDistribution):
        labels = labels_of(distribution.choices)
        for choice, label in zip(distribution.choices, labels, strict=True):
            if same_value(label, wanted) or (label == str(wanted) and wanted not in labels):
                return choice
        raise ValueError(f"it is not one of {labels}")
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    if isinstance(wanted, bool) or not isinstance(wanted, int | float) or math.isnan(wanted):
        raise ValueError("it is not a number")
    low, high, step = distribution.low, distribution.high, distribution.step
    value = min(max(wanted, low), high)
    steps = round(Fraction(value - low) / Fraction(step)) if step else 0  # exact for large integers
    on_grid = min(low + steps * step, high) if step else value
    if isinstance(distribution, IntDistribution):
        return int(on_grid)
    return float(value if math.isclose(value, on_grid, rel_tol=1e-12) else on_grid)


def with_answer(trial: Trial, name: str, value: Any, distribution: str) -> Trial:
    """Return a running trial with a value that it has just asked for."""
    details = trial.details
    if name in trial.genome and not same_value(trial.genome[name], value):
        details = {**details, SUGGESTED: {**details.get(SUGGESTED, {}), name: trial.genome[name]}}
    return replace(
        trial,
        genome=trial.genome | {name: value},
        distributions={**(trial.distributions or {}), name: distribution},
        details=details,
    )


def as_asked(trial: Trial, details: Mapping[str, Any]) -> tuple[Trial, dict[str, Any]]:
    """Cut a finishing trial's genome down to what it asked for, and note the rest in `details`."""
    distributions, changed = trial.distributions or {}, trial.details.get(SUGGESTED, {})
    genome = {name: trial.genome[name] for name in distributions}
    unused = {name: value for name, value in trial.genome.items() if name not in genome}
    warnings = list(details.get("warnings", ()))
    if trial.notes.get(GIVEN):
        warnings += [
            f"The objective does not allow {name}={value!r}, so it ran with {genome[name]!r}."
            for name, value in changed.items()
        ]
        if unused and trial.request is None:  # an enqueued trial also has the best one's values
            warnings.append(f"The objective did not ask for {', '.join(unused)}, which you gave.")
    added = {SUGGESTED: changed | unused, "warnings": warnings}
    details = {**details, **{key: value for key, value in added.items() if value}}
    return replace(trial, genome=genome, distributions=distributions), details


def violation(trial: Trial) -> float:
    """Return the sum of the amounts by which a trial broke its constraints, or 0."""
    return sum(max(float(value), 0.0) for value in trial.details.get(CONSTRAINTS, {}).values())
