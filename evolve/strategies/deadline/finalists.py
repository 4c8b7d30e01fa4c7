"""The long trainings of a search to a deadline: those so far, and the ones to start next."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from evolve.core.history import History
from evolve.core.job import Resources
from evolve.core.objectives import Array
from evolve.core.trial import Trial, is_final
from evolve.strategies.base import Proposal
from evolve.strategies.deadline.planner import Finalist, LogErrors, Planner, Point, gains
from evolve.strategies.deadline.scheduler import Scheduler

_SIDE_BY_SIDE = 7
"""The number of followers on a lone accelerator that has room. Seven span two decades of cost."""
_DEVICES_PER_LEADER = 4
"""Short probes tell large networks apart poorly, so a cluster trains several for accuracy alone."""


class Finalists:
    """Plans the finalists among some candidates, from those that the run has already started."""

    def __init__(
        self,
        scheduler: Scheduler,
        history: History,
        left: float,
        costs: Array,
        log_errors: LogErrors,
        error_of: Callable[[Trial], float],
        rivals: Sequence[Trial] = (),
    ) -> None:
        """Take the candidates' costs and forecasts, and a way to read a finished trial's error.

        A finalist must promise to beat the earlier ones, and the `rivals`, that cost no more.
        """
        self._scheduler, self._history, self._left = scheduler, history, left
        self._costs, self._log_errors = costs, log_errors

        def point(trial: Trial) -> Point:
            expected = trial.notes.get("expected_error", 1.0)
            error = error_of(trial) if trial.state == "complete" else expected
            return Point(float(scheduler.costs([trial.genome])[0]), math.log(max(error, 1e-6)))

        finals = (t for t in history.trials.values() if is_final(t) and not t.guide)
        self._finals = [trial for trial in finals if trial.state in ("running", "complete")]
        self._reached = [point(trial) for trial in (*self._finals, *rivals)]
        self.started = [point(t).cost for t in self._finals if scheduler.is_current(t)]
        """The costs of the finalists that have started for this deadline."""

    def plan(self, bias: Array) -> list[Finalist]:
        """List the finalists that are yet to start, in order.

        `bias` is added to the forecast log errors, and is infinite for a network that is ruled out.
        """
        history, scheduler, left = self._history, self._scheduler, self._left
        ends = (
            t.notes["until"] for t in self._finals if t.state == "running" and t.resources.alone
        )
        taken = sum(min(max(end - history.seconds, 0), left) for end in ends)
        shared = history.devices == 1 and scheduler.settings.stream != "cpu"
        planner = Planner(
            self._log_errors,
            self._costs if scheduler.cost_name else None,
            left,
            history.devices * left - taken,
            max(history.devices // (_DEVICES_PER_LEADER if scheduler.cost_name else 1), 1),
            _SIDE_BY_SIDE if shared and history.workers >= _SIDE_BY_SIDE else 1,
            self._reached,
        )
        return planner.plan(bias, self.started)

    def contender(self, bias: Array) -> list[Finalist]:
        """Give all the time that is left to the network that may become the most accurate."""
        errors = self._log_errors(self._left) + bias
        row = int(errors.argmin())
        may_win = gains(np.array([math.inf]), errors[[row]], self._reached)[0] > 0
        return [Finalist(row, self._left)] if may_win else []

    def extra(self, bias: Array) -> list[Finalist]:
        """Give a device that the plan leaves idle to the network that adds most to the front."""
        worth = gains(self._costs, self._log_errors(self._left) + bias, self._reached)
        return [Finalist(int(worth.argmax()), self._left)] if worth.max() > 0 else []

    def can_start(self, finalist: Finalist) -> bool:
        """Tell whether a finalist can start now, which needs an idle device unless it shares."""
        return finalist.shares or len(self._history.pending) < self._history.devices

    def trial(self, finalist: Finalist, training: Proposal) -> Proposal:
        """Make a finalist's training into its trial, with the notes that later plans read."""
        assert training.budget is not None and training.budget.seconds is not None
        notes = {
            "until": round(self._history.seconds + training.budget.seconds, 3),
            "expected_error": round(math.exp(self._log_errors(finalist.seconds)[finalist.row]), 6),
        }
        resources = Resources(alone=not finalist.shares)
        return replace(training, notes={**training.notes, **notes}, resources=resources)
