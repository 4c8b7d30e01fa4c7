"""Adapts search strategies to behave like W&B's sweep methods of the same name."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from evolve.core.history import History
from evolve.core.trial import Trial
from evolve.strategies.base import Proposal, Strategy
from evolve.strategies.random import Random
from evolve.strategies.retraining import Retraining
from evolve.sweeps.inheritance import TRANSFER

METHODS = {"grid": "grid", "random": "random", "bayes": "surrogate"}


def as_method(strategy: Strategy) -> Strategy:
    """Adapt a random or surrogate strategy to a sweep. Any other is returned unchanged."""
    from evolve.strategies.surrogate import Surrogate

    problem = strategy.problem
    if not problem.space.declares_genes and not isinstance(strategy, Retraining):
        from evolve.sweeps.objective.strategy import OverAskedParams

        return OverAskedParams(strategy)
    if type(strategy) is Random:
        return Independent(problem)
    if type(strategy) is Surrogate:
        strategy = Surrogate(problem, spread=False)
        plain = ByBestValue(strategy) if len(problem.objectives) == 1 else strategy
        return OnceInheriting(plain, Surrogate(problem, spread=False, inherits=True))
    return strategy


class OnceInheriting(Strategy):
    """Uses the strategy `before` until a trial has called `inherit`, and `after` from then on."""

    def __init__(self, before: Strategy, after: Strategy) -> None:
        super().__init__(before.problem)
        self._before, self._after = before, after
        self._read, self._seen = 0, False

    def _current(self, history: History) -> Strategy:
        self._seen |= any(TRANSFER in trial.details for trial in history.complete[self._read :])
        self._read = len(history.complete)
        return self._after if self._seen else self._before

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        return self._current(history).propose(history, rng)

    def donors(self, history: History) -> Collection[int]:
        return self._current(history).donors(history)


class Independent(Strategy):
    """Random search with replacement, so that values follow their declared distributions."""

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        genome = self.sampler.unseen((), rng)
        return None if genome is None else Proposal(genome)


class ByBestValue(Strategy):
    """Wraps a strategy so that it sees each trial's best logged value, in place of its last."""

    def __init__(self, inner: Strategy) -> None:
        super().__init__(inner.problem)
        self._inner = inner
        self._shown = History(self.problem.objectives)

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        if self._shown.revision != history.revision:
            self._shown = History(self.problem.objectives)
            self._shown.revision = history.revision
        shown = self._shown
        for number in range(len(shown), len(history)):
            shown.trials[number] = history.trials[number]  # in order of id, as after a resume
        for trial in history.finished[len(shown.finished) :]:
            shown.put(self._at_its_best(trial))
        for trial in history.pending.values():
            shown.put(trial)
        return self._inner.propose(shown, rng)

    def _at_its_best(self, trial: Trial) -> Trial:
        (objective,) = self.problem.objectives
        values = [*trial.curves.get(objective.name, ()), trial.metrics.get(objective.name)]
        best = min((v for v in values if v is not None), key=objective.loss, default=None)
        if best is None:
            return trial
        return replace(trial, metrics={**trial.metrics, objective.name: best})
