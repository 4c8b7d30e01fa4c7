"""Optuna's samplers as strategies.

A sampler works on a study in memory that mirrors the history. It never sees the run's record.
"""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, TPESampler
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial, TrialState

from evolve.core.genes import Gene, Genome, assemble
from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.core.projection import STATES, axis_of, new_study
from evolve.core.trial import Trial
from evolve.errors import UsageError
from evolve.strategies import nsga2
from evolve.strategies.base import Proposal, Strategy

_NO_TIME = datetime.fromtimestamp(0, UTC)
_FIRST_GENERATION = {"NSGAIISampler:generation": 0}
_ASKS = 10
"""How many times a user's sampler may suggest a tried genome before that genome is mutated."""


class _Mirrored(FrozenTrial):
    """An Optuna trial whose deep copy is shallow, because copying would take most of the time."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy.copy(self)


class _SamplerStrategy(Strategy):
    """The base of Optuna strategies, which converts genomes and trials to Optuna's forms."""

    startup = 10
    """How many trials train from scratch before later ones inherit weights."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._axes = {gene.name: axis_of(gene, ranks=True) for gene in problem.genes}
        self._params: dict[int, dict[str, Any]] = {}
        self._elite = nsga2.Nsga2(problem)

    def donors(self, history: History) -> Collection[int]:
        return self._elite.donors(history)

    def _values(self, trial: Trial) -> list[float] | None:
        if trial.state != "complete":
            return None
        return [trial.metrics[objective.name] for objective in self.problem.objectives]

    def _mirror(self, trial: Trial, values: list[float] | None) -> FrozenTrial:
        if trial.id not in self._params:
            self._params[trial.id] = {
                name: axis.to_param(trial.genome[name])
                for name, axis in self._axes.items()
                if name in trial.genome
            }
        params = self._params[trial.id]
        return _Mirrored(
            number=-1,
            trial_id=-1,
            state=STATES[trial.state] if values is None else TrialState.COMPLETE,
            value=None,
            values=values,
            datetime_start=_NO_TIME,
            datetime_complete=None if trial.state == "running" else _NO_TIME,
            params=params,
            distributions={name: self._axes[name].distribution for name in params},
            user_attrs={},
            system_attrs={},
            intermediate_values={},
        )

    def _suggest(self, asked: optuna.Trial) -> Genome:
        def choose(gene: Gene) -> Any:
            axis = self._axes[gene.name]
            match axis.distribution:
                case CategoricalDistribution(choices=choices):
                    return axis.to_value(asked.suggest_categorical(gene.name, choices))
                case IntDistribution(low=low, high=high, log=log):
                    param: float = asked.suggest_int(gene.name, low, high, log=log)
                case FloatDistribution(low=low, high=high, log=log):
                    param = asked.suggest_float(gene.name, low, high, log=log)
            if not low <= param <= high:
                raise UsageError(
                    f"The sampler chose {param} for the gene {gene.name!r}, whose param runs from "
                    f"{low} to {high}. For a list of numbers, give it a position in the list."
                )
            return axis.to_value(param)

        return assemble(self.problem.genes, choose)

    def _propose_near(
        self, genome: Genome, history: History, rng: np.random.Generator, **notes: Any
    ) -> Proposal | None:
        """Propose `genome`, or a mutation of it if it is tried, invalid or over the limits."""
        if not self.sampler.is_new(genome, history.keys):
            genome = self.sampler.descend(history.keys, rng, genome)
        if not self.sampler.is_new(genome, history.keys):
            return self.explore(history, rng)
        return Proposal(genome, borrow=len(history) >= self.startup, notes=notes)


class OptunaStrategy(_SamplerStrategy):
    """Proposes genomes with any Optuna sampler object, through Optuna's ask and tell.

    The sampler keeps its own state and randomness, so a resumed run can differ from an unbroken
    one.
    """

    def __init__(self, problem: Problem, sampler: BaseSampler) -> None:
        super().__init__(problem)
        self._revision = (0, 0)
        self._start_study(sampler)

    def _start_study(self, sampler: BaseSampler) -> None:
        new_study(storage := InMemoryStorage(), "mirror", self.problem.objectives)
        self.study = optuna.load_study(study_name="mirror", storage=storage, sampler=sampler)
        self._numbers: dict[str, int] = {}
        """Maps the key of each running trial to its number in the Optuna study."""
        self._told = 0

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        self._catch_up(history)
        for _ in range(_ASKS):
            asked = self.study.ask()
            genome = self._suggest(asked)
            if self.sampler.is_new(genome, history.keys):
                self._numbers[self.problem.key(genome)] = asked.number
                break
            self._tell(asked.number, None, TrialState.FAIL)
        return self._propose_near(genome, history, rng)

    def _catch_up(self, history: History) -> None:
        if self._revision != history.revision:
            self._revision = history.revision
            self._start_study(self.study.sampler)
        for trial in [*history.finished[self._told :], *history.pending.values()]:
            if trial.key not in self._numbers:  # resumed, or not suggested by the sampler
                self._numbers[trial.key] = len(self.study.get_trials(deepcopy=False))
                running = self._mirror(trial, None)
                running.state, running.datetime_complete = TrialState.RUNNING, None
                self.study.add_trial(running)
            if trial.state != "running":
                self._tell(self._numbers.pop(trial.key), self._values(trial), STATES[trial.state])
        self._told = len(history.finished)

    def _tell(self, number: int, values: list[float] | None, state: TrialState) -> None:
        try:
            self.study.tell(number, values, state)
        except RuntimeError as error:
            # Exhaustive samplers end by calling `stop`, which only `optimize` allows.
            if "Study.stop" not in str(error):
                raise


class _Reseeded(_SamplerStrategy):
    """Makes a new sampler and study for each proposal, so that it depends only on the history."""

    @abstractmethod
    def _new_sampler(self, seed: int) -> BaseSampler:
        """Create a fresh sampler with this seed."""

    def _fill(self, storage: InMemoryStorage, study_id: int, history: History) -> None:
        for trial in history.trials.values():
            storage.create_new_trial(study_id, self._mirror(trial, self._values(trial)))

    def _memory(self, storage: InMemoryStorage, study_id: int, history: History) -> dict[str, Any]:
        """Return the sampler state that later proposals need, to store in the trial's notes."""
        return {}

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        # Optuna would sample these at random too, but without the genes' priors.
        if len(history) < self.startup or len(history.complete) < 2:
            return self.explore(history, rng)
        study_id = new_study(storage := InMemoryStorage(), "mirror", self.problem.objectives)
        self._fill(storage, study_id, history)
        sampler = self._new_sampler(int(rng.integers(2**32)))
        study = optuna.load_study(study_name="mirror", storage=storage, sampler=sampler)
        genome = self._suggest(study.ask())
        return self._propose_near(genome, history, rng, **self._memory(storage, study_id, history))


class Tpe(_Reseeded):
    """Proposes genomes with Optuna's tree-structured Parzen estimator (`optuna:tpe`)."""

    def _new_sampler(self, seed: int) -> BaseSampler:
        return TPESampler(seed=seed, n_startup_trials=self.startup)


class Gp(_Reseeded):
    """Proposes genomes with Optuna's Gaussian-process sampler (`optuna:gp`).

    The sampler ignores pruned and failed trials, and so would return to the same spot for ever.
    They are shown to it as complete, with the worst values seen.
    """

    def _new_sampler(self, seed: int) -> BaseSampler:
        return GPSampler(seed=seed, n_startup_trials=self.startup, warn_independent_sampling=False)

    def _fill(self, storage: InMemoryStorage, study_id: int, history: History) -> None:
        worst = [
            max((trial.metrics[objective.name] for trial in history.complete), key=objective.loss)
            for objective in self.problem.objectives
        ]
        for trial in history.trials.values():
            values = worst if trial.state in ("pruned", "failed") else self._values(trial)
            storage.create_new_trial(study_id, self._mirror(trial, values))


class Nsga2(_Reseeded):
    """Proposes genomes with Optuna's generational NSGA-II sampler (`optuna:nsga2`).

    The sampler keeps each trial's generation and each generation's parents in the study's system
    attributes. Those travel in the trials' notes.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.startup = self.settings.evolution.population

    def _new_sampler(self, seed: int) -> BaseSampler:
        return NSGAIISampler(seed=seed, population_size=self.startup)

    def _fill(self, storage: InMemoryStorage, study_id: int, history: History) -> None:
        for trial in history.trials.values():
            mirrored = self._mirror(trial, self._values(trial))
            mirrored.system_attrs = dict(trial.notes.get("optuna_trial", _FIRST_GENERATION))
            storage.create_new_trial(study_id, mirrored)
        for name, value in _study_attributes(history).items():
            storage.set_study_system_attr(study_id, name, value)

    def _memory(self, storage: InMemoryStorage, study_id: int, history: History) -> dict[str, Any]:
        known, now = _study_attributes(history), storage.get_study_system_attrs(study_id)
        return {
            "optuna_trial": storage.get_all_trials(study_id, deepcopy=False)[-1].system_attrs,
            "optuna_study": {name: value for name, value in now.items() if name not in known},
        }


def _study_attributes(history: History) -> Mapping[str, Any]:
    return {
        name: value
        for trial in history.trials.values()
        for name, value in trial.notes.get("optuna_study", {}).items()
    }
