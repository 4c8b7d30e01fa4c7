"""Proposes values for the params that an Optuna objective's trials have asked for so far."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from optuna.distributions import BaseDistribution

from evolve.core.asking import GIVEN, SUGGESTED, read_distribution, violation
from evolve.core.history import History
from evolve.core.trial import Trial
from evolve.strategies.base import Proposal, Strategy
from evolve.strategies.inferred.space import StudySpace, spanning
from evolve.strategies.inferred.view import StudyView
from evolve.strategies.random import Random
from evolve.strategies.surrogate import Surrogate
from evolve.sweeps.inheritance import TRANSFER


class OverAskedParams(Strategy):
    """Runs a strategy on the space that it infers from the finished trials.

    A proposal may lack params that its trial goes on to ask for. The trial draws those at random.
    """

    def __init__(self, inner: Strategy) -> None:
        super().__init__(inner.problem)
        self._kind = type(inner)
        self._view: StudyView | None = None
        self._read: list[Trial] = []
        self._stage = (False, False)

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        if self._kind is Random or (shown := self._shown(history)) is None:
            return Proposal({})
        assert self._view is not None
        if (proposal := self._inner.propose(shown, rng)) is None:
            return None
        return replace(proposal, genome=self._view.space.params(proposal.genome))

    def donors(self, history: History) -> Collection[int]:
        shown = self._shown(history)
        return () if shown is None else self._inner.donors(shown)

    def adopt(self, proposal: Proposal) -> Proposal:
        return replace(proposal, notes={GIVEN: True})

    def _shown(self, history: History) -> History | None:
        """Convert the history to the inferred space, or return None if no param is known yet."""
        finished = history.finished
        if not (distributions := known_distributions(finished)):
            return None
        space = StudySpace(
            self.problem.settings, distributions, [t.genome for t in finished if _ran(t)], None
        )
        inherits = any(TRANSFER in trial.details for trial in history.complete)
        seeking = len(history.complete) < 2 and any(map(violation, finished))
        if not (
            self._view is not None
            and self._view.shows(space)
            and self._stage == (inherits, seeking)
            and self._read == finished[: len(self._read)]
        ):
            self._view, self._read, self._stage = StudyView(space), [], (inherits, seeking)
            problem = self._view.problem
            is_surrogate = self._kind is Surrogate
            self._inner = (
                Surrogate(problem, inherits=inherits) if is_surrogate else self._kind(problem)
            )
        for trial in finished[len(self._read) :]:
            self._read.append(trial)
            asked = {n: read_distribution(text) for n, text in (trial.distributions or {}).items()}
            replaced = {n: v for n, v in trial.details.get(SUGGESTED, {}).items() if n in asked}
            self._view.add(self._scored(trial, seeking), asked, replaced)
        return self._view.history(history.pending.values())

    def _scored(self, trial: Trial, seeking: bool) -> Trial:
        """Give a trial that broke a constraint no score, so that it counts as the worst.

        While `seeking` the first trials that keep the constraints, the violation is the score.
        """
        amount = violation(trial)
        if seeking and (trial.state == "complete" or 0 < amount < math.inf):
            scores = {o.name: o.loss(amount) for o in self.problem.objectives}
            return replace(trial, state="complete", metrics=scores)
        return replace(trial, metrics={}) if amount or seeking else trial


def _ran(trial: Trial) -> bool:
    """Tell whether a trial got far enough that what it did not ask for says something."""
    return trial.state == "complete" or (trial.state == "pruned" and bool(trial.metrics))


def known_distributions(finished: Sequence[Trial]) -> dict[str, BaseDistribution]:
    """Return a distribution for each param that the objective is known to ask for.

    It spans the ranges of all trials that ran the same code as the last one to ask for it. That
    covers a range that depends on another param, and follows one that the user has edited.
    """
    found: dict[str, tuple[object, dict[str, None]]] = {}
    passed_over: set[str] = set()
    newest = _version(finished[-1]) if finished else None
    for trial in reversed(finished):
        version, asked = _version(trial), trial.distributions or {}
        for name, text in asked.items():
            if name not in found:
                found[name] = version, {}
            if found[name][0] == version:
                found[name][1][text] = None
        if version == newest and trial.state == "complete" and SUGGESTED in trial.details:
            passed_over.update(trial.details[SUGGESTED].keys() - asked.keys())
    return {
        name: spanning([read_distribution(text) for text in reversed(texts)])
        for name, (version, texts) in found.items()
        if version == newest or name not in passed_over  # or else an edit has removed it
    }


def _version(trial: Trial) -> object:
    return trial.code, trial.imported is None
