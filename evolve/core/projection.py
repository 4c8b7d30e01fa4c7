"""Converts genomes to Optuna params and back, and objectives and states to a study's.

Optuna knows numbers and scalar choices. Any other choice is shown as its JSON text, and a gene
with a prior of its own as a quantile of that prior.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages import BaseStorage
from optuna.study import StudyDirection
from optuna.trial import TrialState

from evolve.core.asking import read_distribution
from evolve.core.genes import Categorical, Gene, Genome, Numeric
from evolve.core.objectives import Objective
from evolve.core.trial import Trial

STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


@dataclass(frozen=True)
class Axis:
    """A gene's Optuna distribution, with functions that convert values to params and back."""

    distribution: BaseDistribution
    to_param: Callable[[Any], Any]
    to_value: Callable[[Any], Any]


def axis_of(gene: Gene, *, ranks: bool = False) -> Axis:
    """Return the Optuna distribution and value converters for a gene.

    Optuna's choices have no order. With `ranks`, an ordered gene's values are replaced by their
    positions, which helps a sampler but is harder to read.
    """
    if isinstance(gene, Numeric):
        if gene.integer:
            return Axis(IntDistribution(int(gene.low), int(gene.high), log=gene.log), int, int)
        return Axis(FloatDistribution(gene.low, gene.high, log=gene.log), float, float)
    if not gene.ordered and not isinstance(gene, Categorical) and gene.levels is not None:
        gene = Categorical(gene.name, list(gene.levels))
    if not isinstance(gene, Categorical):
        return _quantile_axis(gene)
    if ranks and gene.ordered:
        return Axis(IntDistribution(0, len(gene.values) - 1), gene.index, gene.values.__getitem__)
    return _choice_axis(gene)


def _quantile_axis(gene: Gene) -> Axis:
    def to_param(value: Any) -> float:
        return min(max(float(gene.to_unit(value)), 0.0), 1.0)

    def to_value(unit: float) -> Any:
        # Samplers often pick exactly 0 or 1, where a prior such as the normal is infinite.
        return gene.from_unit(min(max(unit, 1e-6), 1 - 1e-6))

    return Axis(FloatDistribution(0.0, 1.0), to_param, to_value)


def _choice_axis(gene: Categorical) -> Axis:
    labels = [
        value if isinstance(value, bool | int | float | str | None) else _text(value)
        for value in gene.values
    ]
    if len(set(labels)) < len(labels):  # Optuna cannot tell `true` from 1
        labels = [_text(value) for value in gene.values]
    return Axis(
        CategoricalDistribution(labels),
        lambda value: labels[gene.index(value)],
        lambda label: gene.values[labels.index(label)],
    )


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def project(
    genes: Sequence[Gene], genome: Genome
) -> tuple[dict[str, Any], dict[str, BaseDistribution]]:
    """Convert a genome's active genes to Optuna params. Return them and their distributions."""
    axes = {gene.name: axis_of(gene) for gene in genes if gene.name in genome}
    params = {name: axis.to_param(genome[name]) for name, axis in axes.items()}
    return params, {name: axis.distribution for name, axis in axes.items()}


def project_asked(trial: Trial) -> tuple[dict[str, Any], dict[str, BaseDistribution]]:
    """Return the Optuna params and distributions of the genes that a trial asked for."""
    params, distributions = {}, {}
    for name, text in (trial.distributions or {}).items():
        params[name], distributions[name] = trial.genome[name], read_distribution(text)
        if isinstance(asked := distributions[name], CategoricalDistribution):
            axis = _choice_axis(Categorical(name, asked.choices))
            params[name], distributions[name] = axis.to_param(params[name]), axis.distribution
    return params, distributions


def new_study(storage: BaseStorage, name: str, objectives: Sequence[Objective]) -> int:
    """Create an Optuna study without its usual log message, and return the study's id."""
    goals = [StudyDirection.MAXIMIZE if o.maximize else StudyDirection.MINIMIZE for o in objectives]
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return storage.create_new_study(goals, name)
    finally:
        optuna.logging.set_verbosity(verbosity)
