"""What the trials so far say about the networks that could train next."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.objectives import Objective, best_first
from evolve.core.trial import Trial, is_final
from evolve.strategies.deadline.finalists import Finalists
from evolve.strategies.deadline.planner import Finalist
from evolve.strategies.deadline.scheduler import Mask, Scheduler
from evolve.strategies.deadline.scratch.forecast import Candidates, Curves, error_of
from evolve.strategies.deadline.timing import Speed, device_seconds, startup_seconds

_LEAP = 10
"""A probe may have this many times the FLOPs of the largest network that has trained."""
_PROBING_SHARE = 0.07
"""Untried networks get the benefit of the doubt until probes have taken this share of the time.
Tuned in simulation."""
_STARTING_SHARE = 0.25
"""No network is tried once start-ups, such as XLA's compilations, would pass this share."""
_REMEMBERED = 40
"""The number of recent networks that inform the forecast, beside those that are candidates."""


def best_of_each(history: History, score: Objective) -> dict[str, Trial]:
    """Give the best trial of each network that has trained, by key, the most recent last."""
    best: dict[str, Trial] = {}
    for trial in history.complete:
        if trial.ranked and trial.epochs:
            rivals = trial, best.pop(trial.key, trial)
            best[trial.key] = min(rivals, key=lambda rival: error_of(rival, score))
    return best


def contenders(scheduler: Scheduler, trials: Sequence[Trial], score: Objective) -> list[Trial]:
    """Choose the trials that are best for their cost, as many as the population has room for."""
    if not trials:
        return []
    cost = scheduler.cost_name or "flops"
    losses = np.log([(error_of(t, score), t.metrics.get(cost) or 1) for t in trials])
    return [trials[row] for row in best_first(losses)[: scheduler.settings.evolution.population]]


class Survey:
    """The candidates at one moment, with their forecasts and the plan that follows from them."""

    def __init__(
        self,
        scheduler: Scheduler,
        score: Objective,
        designs: Mapping[str, Genome],
        history: History,
        left: float,
    ) -> None:
        """The history must have a trial that has trained in this run."""
        problem, data = scheduler.problem, scheduler.space.data
        self._scheduler, self._history, self.left = scheduler, history, left
        self._own = own = [
            trial for trial in history.complete if trial.epochs and not trial.imported
        ]
        best = best_of_each(history, score)
        kept = contenders(scheduler, list(best.values()), score)
        networks = {**designs, **{trial.key: trial.genome for trial in kept}}
        recent = list(best)[-_REMEMBERED:]
        known = [trial for key, trial in best.items() if key in networks or key in recent]
        self.speed = Speed(problem, data, scheduler.settings.stream, own)
        self._curves = Curves(problem, data, score, known or own)
        genomes, keys = list(networks.values()), list(networks)
        self.candidates = self.forecast(genomes, keys, [best.get(key) for key in keys])
        self.costs = scheduler.costs(genomes)
        self.tried = np.array([key in best for key in keys])
        self.running = np.isin(keys, [trial.key for trial in history.pending.values()])
        self.open = self._open(largest=max(problem.flops(t.genome) for t in (*own, *kept)))
        """Whether each candidate may have a trial, now or once its probe has ended."""
        error = partial(error_of, score=score)
        log_errors = self.candidates.log_errors
        self.finalists = Finalists(scheduler, history, left, self.costs, log_errors, error)

    @property
    def may_try(self) -> bool:
        """Whether one more probe is allowed by its start-up, and by a limit on the trials."""
        trials_left = (self._scheduler.settings.trials or math.inf) - self._history.spent
        if trials_left <= self._history.devices:
            return False
        spent = sum(startup_seconds(t) / t.details.get("trials_at_once", 1) for t in self._own)
        allowed = _STARTING_SHARE * self._history.devices * self._scheduler.deadline
        return bool(spent + self.speed.startup <= allowed)

    def forecast(
        self, genomes: Sequence[Genome], keys: Sequence[str], donors: Sequence[Trial | None]
    ) -> Candidates:
        """Forecast these networks. A donor whose weights are gone counts for nothing."""
        inherits = self._scheduler.settings.weight_init == "lamarckian"
        stored = [d if d and inherits and d.id in self._history.stored else None for d in donors]
        data = self._scheduler.space.data
        return Candidates(genomes, keys, stored, self._curves, self.speed, data)

    def plan(self, trust_running: bool = True) -> list[Finalist]:
        """Plan the finalists that are yet to start, some of which may need a probe first.

        Without `trust_running`, networks that are being probed lose the benefit of the doubt.
        """
        history, left = self._history, self.left
        probing = sum(device_seconds(trial) for trial in self._own if not is_final(trial))
        hopeful = probing < _PROBING_SHARE * (probing + history.devices * left)
        doubted = ~self.tried & (trust_running | ~self.running)
        bias = (-1 if hopeful else 1) * doubted * self.candidates.doubts
        return self.finalists.plan(np.where(self.open, bias, math.inf))

    def _open(self, largest: float) -> Mask:
        history, problem, networks = self._history, self._scheduler.problem, self.candidates
        flops = np.array([problem.flops(genome) for genome in networks.genomes])
        ended = [t.key for t in history.finished if t.state != "complete" and not t.guide]
        in_finals = [trial.key for trial in history.pending.values() if is_final(trial)]
        open_ = self.tried | self.running | (self.may_try & (flops <= _LEAP * largest))
        open_ &= ~np.isin(networks.keys, [*ended, *in_finals])
        return np.asarray(open_ & self._scheduler.within_limits(networks.genomes))
