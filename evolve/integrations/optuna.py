"""Surrogate-guided evolution as a sampler for a user's own Optuna study."""

from __future__ import annotations

import math
import secrets
import threading
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from evolve.core.history import History
from evolve.core.trial import Trial
from evolve.errors import UsageError
from evolve.settings import Settings
from evolve.strategies.base import proposal_rng
from evolve.strategies.inferred.space import Cost, Params, StudySpace, gene_for, spanning, to_param
from evolve.strategies.inferred.view import StudyView
from evolve.strategies.surrogate import Surrogate

__all__ = ["SurrogateSampler"]

_RECENT = 10
"""How many of a param's latest ranges are searched. That covers a range that depends on another
param, and soon follows one that the user narrows."""


class SurrogateSampler(BaseSampler):
    """An Optuna sampler that runs evolve's `surrogate` strategy, for one to four objectives.

    Params that the objective has not asked for yet are drawn at random. A trial that is pruned,
    fails, violates a constraint or returns infinity counts as being as bad as the worst.

    Args:
        seed: Makes a sequential study repeatable.
        cost: Computes the study's last objective from a dict of params, without running the
            trial. It is called hundreds of times per trial, and conditional params may be absent.
    """

    def __init__(self, *, seed: int | None = None, cost: Cost | None = None) -> None:
        self._seed = secrets.randbits(64) if seed is None else seed
        self._cost = cost
        self._lock = threading.Lock()
        self._search: _Search | None = None
        self._suggested: dict[int, Params] = {}
        """The params suggested to each running trial, which it may not have asked for yet."""

    def __getstate__(self) -> dict[str, Any]:
        return {"seed": self._seed, "cost": self._cost}

    def __setstate__(self, state: dict[str, Any]) -> None:
        SurrogateSampler.__init__(self, **state)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        seen = defaultdict(list)
        for complete in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
            for name, distribution in complete.distributions.items():
                seen[name].append(distribution)
        return {name: spanning(found[-_RECENT:]) for name, found in seen.items()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        settings = Settings.model_validate({"objectives": self._objectives(study)})
        if not search_space:
            return {}
        # One thread at a time, so that each sees what the others were given.
        with self._lock:
            others = [t for t in study.get_trials(deepcopy=False) if t.number != trial.number]
            complete = [t.params for t in others if t.state == TrialState.COMPLETE]
            space = StudySpace(settings, search_space, complete, self._cost)
            if self._search is None or not self._search.fits(space, others):
                self._search = _Search(space)
            history = self._search.history(others, self._suggested)
            proposal = self._search.strategy.propose(
                history, proposal_rng(self._seed, trial.number)
            )
            params = {} if proposal is None else space.params(proposal.genome)
            self._suggested[trial.number] = params
            return params

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        rng = np.random.default_rng([self._seed, trial.number, zlib.crc32(param_name.encode())])
        gene = gene_for(param_name, param_distribution)
        return to_param(param_distribution, gene.from_unit(rng.random()))

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        self._suggested.pop(trial.number, None)

    def _objectives(self, study: Study) -> tuple[str, ...]:
        names = [f"value{position}" for position in range(len(study.directions))]
        if len(names) > 4:
            raise UsageError(
                f"SurrogateSampler takes up to 4 objectives, and this study has {len(names)}. "
                "Drop some, or turn them into constraints."
            )
        if self._cost is not None:
            if len(names) == 1:
                raise UsageError(
                    "SurrogateSampler's `cost` computes the last of several objectives, and this "
                    "study has one. Return the cost as a second objective, or drop `cost`."
                )
            names[-1] = "cost"
        return tuple(
            f"{name}:{'max' if direction == StudyDirection.MAXIMIZE else 'min'}"
            for name, direction in zip(names, study.directions, strict=True)
        )


class _Search:
    """Holds a strategy and the finished trials that it has seen, until the space changes."""

    def __init__(self, space: StudySpace) -> None:
        self._view = StudyView(space)
        self.strategy = Surrogate(self._view.problem)
        self._read: set[tuple[int, object]] = set()

    def fits(self, space: StudySpace, trials: Sequence[FrozenTrial]) -> bool:
        """Return whether `space` and `trials` are still the same study, with the same genes."""
        return self._view.shows(space) and self._read <= set(map(_identity, trials))

    def history(self, trials: Sequence[FrozenTrial], suggested: Mapping[int, Params]) -> History:
        """Convert Optuna's trials to a `History`, appending those that have newly finished."""
        running = []
        for frozen in trials:
            if frozen.state == TrialState.RUNNING:
                params = {**suggested.get(frozen.number, {}), **frozen.params}
                running.append(Trial(frozen.number, params, key=""))
            elif frozen.state.is_finished() and _identity(frozen) not in self._read:
                self._read.add(_identity(frozen))
                self._view.add(self._ended(frozen), frozen.distributions)
        return self._view.history(running)

    def _ended(self, frozen: FrozenTrial) -> Trial:
        trial = Trial(frozen.number, frozen.params, key="", state="pruned")
        if (
            frozen.state != TrialState.COMPLETE
            or not all(map(math.isfinite, frozen.values))
            or any(violation > 0 for violation in frozen.constraints.values())
        ):
            return trial  # with no score, the surrogate ranks it last
        names = [objective.name for objective in self._view.problem.objectives]
        return replace(
            trial, state="complete", metrics=dict(zip(names, frozen.values, strict=True))
        )


def _identity(trial: FrozenTrial) -> tuple[int, object]:
    """Return a key that tells a finished trial from one with its number in another study."""
    return trial.number, trial.datetime_complete
