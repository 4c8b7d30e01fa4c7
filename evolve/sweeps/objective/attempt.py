"""Calls an Optuna objective as a swept function, for one attempt at one trial."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from evolve.core.asking import (
    CONSTRAINTS,
    USER_ATTRS,
    as_json,
    distribution_text,
    labels_of,
    nearest_param,
)
from evolve.core.job import Context, Job, Outcome
from evolve.core.objectives import Objective
from evolve.errors import EvolveError
from evolve.strategies.inferred.space import gene_for, to_param
from evolve.sweeps.inheritance import COSTS, TRAINABLE
from evolve.sweeps.numbers import as_number
from evolve.sweeps.objective.study import new_trial
from evolve.sweeps.reporting import RunningTrial
from evolve.sweeps.space import SECONDS

_SAMPLERS_CONSTRAINTS = ("constraint", "constraints")
"""The user attributes from which, in Optuna's examples, a sampler reads the constraints."""

CallFunction = Callable[[Callable[..., Any], Job, Context], Outcome]
"""Runs a function that takes a config and a trial as one job of a sweep."""


def run_objective(
    call: CallFunction, objective: Callable[..., Any], job: Job, context: Context
) -> Outcome:
    """Run one job by calling `objective` with an Optuna trial, as a swept function is called."""
    attempt = _Attempt(objective, job, context)
    return attempt.completed(call(attempt.function, job, cast(Context, attempt.context)))


class _StoppedOnceTold:
    """Wraps a job's context, so that the trial counts as stopped only once its objective knows.

    An objective that reports, and never asks whether to prune, runs to its end and is complete.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self.should_stop = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def report(self, metrics: Mapping[str, float]) -> bool:
        self._context.report(metrics)
        return self.should_stop

    def accept_stop(self) -> bool:
        """Return whether the trial was stopped, to a caller that will end it if so."""
        self.should_stop |= self._context.should_stop
        return self.should_stop


class _Attempt:
    """Answers one call of an objective from its job, and gathers what the objective gives back."""

    def __init__(self, objective: Callable[..., Any], job: Job, context: Context) -> None:
        self._objective, self._job, self._context = objective, job, context
        self.context = _StoppedOnceTold(context)
        names = context.workload.settings.objectives or ()
        self._objectives = [Objective.parse(name) for name in names]
        self._trial = new_trial(self, job.trial, self._objectives)
        self._last_step, self._steps_rise = -1, True
        self._has_asked = self._lost_last_report = False
        self._declined: str | None = None
        self._warnings: list[str] = []

    def function(self, config: Mapping[str, Any], trial: RunningTrial) -> list[float] | None:
        """Call the objective, and return its values, or None if it was pruned."""
        self._running = trial
        try:
            returned = self._objective(self._trial)
        except optuna.TrialPruned as pruned:
            if not self.context.should_stop:
                self._declined = f"the objective pruned it: {pruned!s:.200}".removesuffix(": ")
            return None
        values, names = _as_values(returned), {objective.name for objective in self._objectives}
        if not len(names - {*COSTS, TRAINABLE, SECONDS}) <= len(values) <= len(names):
            raise EvolveError(
                f"the objective returned {len(values)} value(s), and the run has {len(names)} "
                "direction(s). Give evolve.optimize one of its directions= for each value."
            )
        return values

    def choose(self, name: str, distribution: BaseDistribution) -> Any:
        if name in self._job.genome:
            with suppress(ValueError):
                return nearest_param(distribution, self._job.genome[name])
        # No generator is used, since a lineage replaces their seeds with its first trial's.
        digest = hashlib.sha256(f"{self._job.seed} {name!a}".encode()).digest()
        unit = int.from_bytes(digest[:6]) / 2**48
        if isinstance(distribution, CategoricalDistribution):
            return distribution.choices[int(unit * len(distribution.choices))]
        drawn = to_param(distribution, gene_for(name, distribution).from_unit(unit))
        return nearest_param(distribution, drawn)

    def record(self, name: str, value: Any, distribution: BaseDistribution) -> None:
        if not isinstance(name, str):
            raise EvolveError(f"the objective asks for {name!r:.60}. Name each param with text.")
        if isinstance(distribution, CategoricalDistribution):
            pairs = zip(distribution.choices, labels_of(distribution.choices), strict=True)
            value = next(label for choice, label in pairs if choice is value)
        self._context.note_gene(name, value, distribution_text(distribution))

    def report(self, value: float, step: int) -> None:
        self._steps_rise &= step > self._last_step
        self._last_step = step
        if self._lost_last_report and not self._has_asked:
            self._context.overrule_stop()  # the objective allows for a warm-up, or never prunes
        was_stopped = self._context.should_stop
        self._running.report({self._objectives[0].name: value})
        self._lost_last_report = self._context.should_stop and not was_stopped

    def should_prune(self) -> bool:
        self._has_asked = True
        if self._steps_rise:
            self.context.accept_stop()
        elif self._job.stoppable and not self._warnings:
            self._warnings.append(
                "The objective reports its steps out of order, so its trials cannot be compared "
                "and are not pruned. Report a running score, with steps that rise."
            )
        return self.context.should_stop

    def completed(self, outcome: Outcome) -> Outcome:
        """Add the objective's attributes and constraints to the outcome of its call."""
        frozen = self._trial.storage.get_trial(self._trial._trial_id)
        attributes = {str(name): as_json(value) for name, value in frozen.user_attrs.items()}
        names = [objective.name for objective in self._objectives]
        numbers = {
            name: value
            for name, value in attributes.items()
            if type(value) in (int, float) and as_number(value) is not None and name not in names
        }
        for name in () if frozen.constraints else attributes.keys() & _SAMPLERS_CONSTRAINTS:
            self._warnings.append(
                f"The user attribute {name!r} constrains nothing, since there is no sampler with a "
                "constraints_func. Give each of its values to trial.set_constraint(NAME, VALUE)."
            )
        declined, stopped = self._declined, self.context.should_stop
        for name, amount in frozen.constraints.items():
            if amount > 0:
                declined = declined or f"it broke the constraint {name}, by {amount:g}"
        for name in () if stopped else names:
            if math.isinf(value := outcome.metrics.get(name, 0)):
                declined = declined or f"the objective returned {value}"
        added = {
            USER_ATTRS: attributes,
            CONSTRAINTS: as_json(frozen.constraints),
            "warnings": [*outcome.details.get("warnings", ()), *self._warnings],
        }
        return replace(
            outcome,
            metrics={**numbers, **outcome.metrics},
            details={**outcome.details, **{key: value for key, value in added.items() if value}},
            declined=declined,
            ran_to_end=not stopped,
        )


def _as_values(returned: Any) -> list[float]:
    """Convert what an objective returned to numbers. They may be in an array or tensor."""
    plain = returned.flatten().tolist() if hasattr(returned, "flatten") else returned
    is_several = isinstance(plain, Sequence) and not isinstance(plain, str | bytes)
    values = plain if is_several else [plain]
    with suppress(TypeError, ValueError, RuntimeError):
        if not any(isinstance(value, str | bytes) for value in values):
            return [float(value.item() if hasattr(value, "item") else value) for value in values]
    raise EvolveError(
        f"the objective returned {returned!r:.80}. Return one number for each direction."
    )
