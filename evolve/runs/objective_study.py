"""Shows a run of `evolve.optimize` as the study that `study.optimize` would have left."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial

from evolve.core.asking import CONSTRAINTS, USER_ATTRS, choice_among, read_distribution
from evolve.core.objectives import Objective
from evolve.core.projection import new_study
from evolve.core.trial import Trial


def objective_study(
    record: optuna.Study, trials: Sequence[Trial], objectives: Sequence[Objective]
) -> optuna.Study:
    """Copy the record's study into memory, with the objective's attributes in place of evolve's."""
    storage = InMemoryStorage()
    study_id = new_study(storage, record.study_name, objectives)
    if len(objectives) > 1:
        storage.set_study_system_attr(study_id, "study:metric_names", record.metric_names)
    # A controller may have recorded more trials since `trials` were read.
    for recorded, trial in zip(record.get_trials(deepcopy=False), trials, strict=False):
        storage.create_new_trial(study_id, _frozen(recorded, trial, objectives[0].name))
    return optuna.load_study(study_name=record.study_name, storage=storage)


def _frozen(recorded: FrozenTrial, trial: Trial, metric: str) -> FrozenTrial:
    distributions = {n: read_distribution(text) for n, text in (trial.distributions or {}).items()}
    for name, distribution in distributions.items():
        if isinstance(distribution, CategoricalDistribution):
            distributions[name] = choice_among([*map(_list_as_tuple, distribution.choices)])
    reports = enumerate(trial.curves.get(metric, ()))
    frozen = optuna.trial.create_trial(
        state=recorded.state,
        values=recorded.values,
        params={name: _list_as_tuple(trial.genome[name]) for name in distributions},
        distributions=distributions,
        user_attrs=dict(trial.details.get(USER_ATTRS, {})),
        intermediate_values={step: value for step, value in reports if value is not None},
        constraints={n: float(amount) for n, amount in trial.details.get(CONSTRAINTS, {}).items()},
    )
    frozen.datetime_start = recorded.datetime_start
    frozen.datetime_complete = recorded.datetime_complete
    return frozen


def _list_as_tuple(value: Any) -> Any:
    """Restore a tuple, which the record holds as a list. Optuna's plots cannot show a list."""
    return tuple(map(_list_as_tuple, value)) if isinstance(value, list) else value
