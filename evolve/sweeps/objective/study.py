"""Makes the Optuna trial that an objective is given, in a study that holds that trial alone."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Protocol, Self

import optuna
from optuna.distributions import BaseDistribution
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial

from evolve.core.objectives import Objective
from evolve.core.projection import new_study
from evolve.errors import EvolveError
from evolve.sweeps.objective.checks import UNSUPPORTED, refusal

_NAME = "evolve"


class Host(Protocol):
    """What answers an objective's calls to its trial."""

    def choose(self, name: str, distribution: BaseDistribution) -> Any:
        """Return the value of a param that the objective asks for. It is the same each time."""

    def record(self, name: str, value: Any, distribution: BaseDistribution) -> None:
        """Note the value that a param got."""

    def report(self, value: float, step: int) -> None:
        """Note an intermediate value."""

    def should_prune(self) -> bool:
        """Return whether the objective should end now."""


class _Link:
    """Leads from a trial to its host. Deep copies keep it, and other processes lose it."""

    def __init__(self, host: Host | None = None) -> None:
        self._host, self._process = host, os.getpid()

    @property
    def host(self) -> Host | None:
        return self._host if os.getpid() == self._process else None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # scikit-learn's `clone` copies an estimator's callbacks, and so their trial

    def __reduce__(self) -> tuple[type[_Link], tuple[()]]:
        return _Link, ()


class _Sampler(BaseSampler):
    def __init__(self, link: _Link) -> None:
        self._link = link

    def infer_relative_search_space(self, *_: Any, **__: Any) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {}

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        if self._link.host is None:
            raise EvolveError(
                f"{param_name} is first asked for in another process, where it cannot be recorded. "
                "Ask for it in the objective, and pass its value on."
            )
        return self._link.host.choose(param_name, param_distribution)


class _Pruner(BasePruner):
    def __init__(self, link: _Link) -> None:
        self._link = link

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        return self._link.host is not None and self._link.host.should_prune()


class _Storage(InMemoryStorage):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def set_trial_param(
        self,
        trial_id: int,
        param_name: str,
        param_value_internal: float,
        distribution: BaseDistribution,
    ) -> None:
        super().set_trial_param(trial_id, param_name, param_value_internal, distribution)
        if self._link.host is not None:
            # Optuna's internal value rounds a large integer, and takes False for 0.
            value = self._link.host.choose(param_name, distribution)
            self._link.host.record(param_name, value, distribution)

    def set_trial_intermediate_value(
        self, trial_id: int, step: int, intermediate_value: float
    ) -> None:
        super().set_trial_intermediate_value(trial_id, step, intermediate_value)
        if self._link.host is not None:
            self._link.host.report(intermediate_value, step)


class _Study(optuna.Study):
    """A study that refuses whatever would need the run's other trials."""

    def __getattribute__(self, name: str) -> Any:
        if name in UNSUPPORTED:
            raise EvolveError(refusal(name))
        return super().__getattribute__(name)


def new_trial(host: Host, number: int, objectives: Sequence[Objective]) -> optuna.Trial:
    """Return an Optuna trial with this number, whose questions and reports go to `host`."""
    link = _Link(host)
    storage = _Storage(link)
    trial_id = storage.create_new_trial(new_study(storage, _NAME, objectives))
    storage.get_trial(trial_id).number = number
    return optuna.Trial(_Study(_NAME, storage, _Sampler(link), _Pruner(link)), trial_id)
