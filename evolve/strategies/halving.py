"""Asynchronous successive halving (Li et al., 2020), for any number of objectives."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from evolve.core.history import History
from evolve.core.objectives import Array, Objective
from evolve.core.problem import Problem
from evolve.core.trial import Trial
from evolve.strategies.config import StoppingSettings


class Halving:
    """Stops a trial early if enough others dominate it at a rung (a fixed number of reports).

    Rungs lie at `grace` times each power of `reduction`. A trial's rivals at a rung are those that
    reached it with similar training and cost no more. It stops if enough of them dominate it to
    keep it out of the best 1 / `reduction`. So a cheap trial is never stopped by an expensive one,
    and with one objective this is the usual rule.

    With several objectives, stopping a good trial leaves a hole in the Pareto front. So a trial's
    latest improvement is counted twice, which spares slow starters that are still catching up.
    """

    def __init__(
        self, problem: Problem, settings: StoppingSettings, epochs: int | None = None
    ) -> None:
        """Set up the rule. `epochs` is the trainer's planned number of epochs, if it is known."""
        self.problem = problem
        self.settings = settings
        self._epochs = epochs
        self._finished: dict[int, tuple[int, Array]] = {}
        """Maps each rung to the number of finished trials read so far, and their standings."""

    def should_stop(self, trial: Trial, history: History) -> bool:
        objectives = self.problem.objectives
        is_cost = [objective.name in trial.metrics for objective in objectives]
        rung = self._reports(trial, is_cost)
        if not self._is_rung(rung) or (self._epochs and rung >= self._schedule(trial)):
            return False

        others = (other for other in history.pending.values() if other.id != trial.id)
        field = np.vstack(
            [
                self._finished_standings(history, rung, is_cost),
                self._standings(others, rung, is_cost),
            ]
        )
        training, losses = np.hsplit(field, [2])
        own_training, own = np.hsplit(self._standings([trial], rung, is_cost), [2])
        if len(objectives) > 1 and rung > 1:
            before = self._standings([trial], rung - 1, is_cost)[:, 2:]
            improving = np.isfinite(before) & (own < before)
            own[improving] -= before[improving] - own[improving]

        within = self.settings.similar_within
        similar = (training <= own_training * within) & (own_training <= training * within)
        rivals = losses[similar.all(axis=1) & (losses <= own)[:, is_cost].all(axis=1)]
        ahead = int(((rivals <= own).all(axis=1) & (rivals < own).any(axis=1)).sum())
        places = (len(rivals) + 1) / self.settings.reduction
        return ahead >= max(places, self.settings.dominated_by)

    def _is_rung(self, reports: int) -> bool:
        rung: float = self.settings.grace
        while rung < reports:
            rung *= self.settings.reduction
        return int(rung) == reports

    def _reports(self, trial: Trial, is_cost: list[bool]) -> int:
        """Return the fewest reports that the trial has made of any measured objective."""
        pairs = zip(self.problem.objectives, is_cost, strict=True)
        return min((len(trial.curves.get(o.name, ())) for o, cost in pairs if not cost), default=0)

    def _schedule(self, trial: Trial) -> float:
        """Return the trial's planned epochs. A short schedule looks better at an early rung."""
        usual = trial.genome.get("train.epochs", self._epochs or 1)
        return trial.budget.epochs if trial.budget else int(usual)

    def _finished_standings(self, history: History, rung: int, is_cost: list[bool]) -> Array:
        read, known = self._finished.get(rung, (0, np.empty((0, 2 + len(is_cost)))))
        if read < len(history.finished):
            known = np.vstack([known, self._standings(history.finished[read:], rung, is_cost)])
            self._finished[rung] = len(history.finished), known
        return known

    def _standings(self, trials: Iterable[Trial], rung: int, is_cost: list[bool]) -> Array:
        """Return a row per trial at the rung: epochs trained, epochs planned, then losses."""
        pairs = list(zip(self.problem.objectives, is_cost, strict=True))
        rows = [
            [
                trial.prior_epochs + rung,
                self._schedule(trial),
                *(o.loss(trial.metrics[o.name]) if c else _best(trial, o, rung) for o, c in pairs),
            ]
            for trial in trials
            if trial.state != "failed"
            and not trial.guide
            # A trial that completed before the rung is compared by its best score.
            and self._reports(trial, is_cost) >= (1 if trial.state == "complete" else rung)
        ]
        return np.array(rows, dtype=np.float64).reshape(len(rows), 2 + len(pairs))


def _best(trial: Trial, objective: Objective, rung: int) -> float:
    """Return the trial's lowest loss up to the rung, or infinity if it has diverged there."""
    curve = trial.curves[objective.name][:rung]
    if curve[-1] is None:
        return math.inf
    return min(objective.loss(value) for value in curve if value is not None)
