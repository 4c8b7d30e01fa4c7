"""Surrogate-guided evolution as a sampler for a user's own Optuna study."""

from __future__ import annotations

import math
import secrets
import threading
import zlib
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
from evolve.core.problem import Problem
from evolve.core.trial import Trial
from evolve.errors import UsageError
from evolve.integrations.optuna_space import (
    Cost,
    Params,
    StudySpace,
    distributions_in,
    gene_for,
    to_param,
)
from evolve.settings import Settings
from evolve.strategies.base import proposal_rng
from evolve.strategies.surrogate import Surrogate

__all__ = ["SurrogateSampler"]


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
        complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return distributions_in(complete)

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
        self.space = space
        self.problem = Problem(space)
        self.strategy = Surrogate(self.problem)
        self._finished: list[Trial] = []
        self._read: set[tuple[int, object]] = set()

    def fits(self, space: StudySpace, trials: Sequence[FrozenTrial]) -> bool:
        """Return whether `space` and `trials` are still the same study, with the same genes."""
        return (
            space.genes == self.space.genes
            and space.distributions == self.space.distributions
            and self._read <= set(map(_identity, trials))
        )

    def history(self, trials: Sequence[FrozenTrial], suggested: Mapping[int, Params]) -> History:
        """Convert Optuna's trials to a `History`, appending those that have newly finished."""
        running = []
        for frozen in trials:
            if frozen.state == TrialState.RUNNING:
                params = {**suggested.get(frozen.number, {}), **frozen.params}
                if trial := self._running(frozen.number, params):
                    running.append(trial)
            elif frozen.state.is_finished() and _identity(frozen) not in self._read:
                self._read.add(_identity(frozen))
                self.space.note_ranges(frozen)
                if trial := self._running(frozen.number, frozen.params):
                    self._finished.append(self._ended(trial, frozen))
        return History(self.problem.objectives, [*self._finished, *running])

    def _running(self, number: int, params: Params) -> Trial | None:
        if not (values := self.space.values(params)):
            return None
        # What a trial never asked for cannot have mattered, so its outcome holds for any value.
        genome = self.problem.fill(values, np.random.default_rng(number))
        return Trial(number, genome, self.problem.key(genome), metrics=self.space.cost(genome))

    def _ended(self, trial: Trial, frozen: FrozenTrial) -> Trial:
        trial = replace(trial, order=len(self._finished))
        if (
            frozen.state != TrialState.COMPLETE
            or not all(map(math.isfinite, frozen.values))
            or any(violation > 0 for violation in frozen.constraints.values())
        ):
            return replace(trial, state="pruned")  # with no score, the surrogate ranks it last
        names = [objective.name for objective in self.problem.objectives]
        return replace(
            trial, state="complete", metrics=dict(zip(names, frozen.values, strict=True))
        )


def _identity(trial: FrozenTrial) -> tuple[int, object]:
    """Return a key that tells a finished trial from one with its number in another study."""
    return trial.number, trial.datetime_complete
