"""Which networks are trained to the end, and how they share the time that is left."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from evolve.core.data import DataInfo
from evolve.core.objectives import Objective
from evolve.core.trial import Trial
from evolve.strategies.timed.outlook import MOST_EPOCHS, log_error, needed_epochs
from evolve.strategies.timed.speed import Speed

_SPACING = 1.8
"""Each finalist costs at most the last one's price over this."""
_WIDEST_GAP = 4.5
"""And no less than that over this, if any does. The outlook compares unlike sizes poorly."""
_MOST = 10
"""Finalists, unless there are more workers. The cheap ones need little time."""
_NEED_POWER = 0.75
"""Finalists share time by this power of the seconds that each needs."""
_LEADERS = 3
"""A finalist is chosen as if this many shared the time that the most accurate leaves."""
_BEST_SHARE = 0.55
"""Of the time, for the most accurate network, where there is no other worker for the rest."""


@dataclass(frozen=True)
class Finals:
    """The most promising network gets a worker to itself. Ever cheaper ones share the others."""

    objectives: Sequence[Objective]
    data: DataInfo
    speed: Speed
    workers: int

    def choose(
        self, candidates: Sequence[Trial], started: Sequence[Trial], seconds: float
    ) -> list[Trial]:
        """The finalists that come after those `started`, if each worker has these seconds."""
        chosen = list(started)
        paces = {trial.id: self.speed.epoch_seconds(trial.genome) for trial in candidates}
        while len(chosen) < self._count:
            share = self._best_share if not chosen else self._others_share
            if not (open_ := [trial for trial in candidates if self._follows(trial, chosen)]):
                break
            if chosen and len(self.objectives) > 1:
                open_ = self._near(open_, chosen[-1]) or open_
            errors = [
                log_error(trial, self.objectives[0], share * seconds / paces[trial.id], self.data)
                for trial in open_
            ]
            chosen.append(open_[errors.index(min(errors))])
        return chosen[len(started) :]

    def longest(self, finalists: Sequence[Trial]) -> float:
        """The seconds after which none of them would gain from more."""
        each = [MOST_EPOCHS * self.speed.epoch_seconds(trial.genome) for trial in finalists]
        return max(*each, sum(each) / self.workers)

    def seconds(self, waiting: Sequence[Trial], first: bool, left: float, taken: float) -> float:
        """For the first of those `waiting`. Running trials have `taken` some of what is `left`."""
        if first and len(waiting) > 1:
            return left * self._best_share
        claims = [self._needed_seconds(trial) ** _NEED_POWER for trial in waiting]
        share: float = (self.workers * left - taken) * claims[0] / sum(claims)
        # A remainder too short for the next network is better spent on this one.
        return left if share > 0.85 * left else share

    @property
    def _count(self) -> int:
        return max(_MOST, self.workers) if len(self.objectives) > 1 else self.workers

    @property
    def _best_share(self) -> float:
        return 1.0 if self.workers > 1 or self._count == 1 else _BEST_SHARE

    @property
    def _others_share(self) -> float:
        return min((self.workers - self._best_share) / _LEADERS, 1)

    def _needed_seconds(self, trial: Trial) -> float:
        epochs = needed_epochs(self.speed.flops(trial.genome), self.data)
        return epochs * self.speed.epoch_seconds(trial.genome)

    def _near(self, trials: Sequence[Trial], last: Trial) -> list[Trial]:
        name = self.objectives[1].name
        return [t for t in trials if t.metrics[name] * _WIDEST_GAP >= last.metrics[name]]

    def _follows(self, trial: Trial, chosen: Sequence[Trial]) -> bool:
        if any(trial.key == other.key for other in chosen):
            return False
        if not chosen or len(self.objectives) == 1:
            return True
        price = self.objectives[1]
        ratio = trial.metrics[price.name] / (chosen[-1].metrics[price.name] or 1e-12)
        return ratio > 1 if price.maximize else ratio * _SPACING <= 1
