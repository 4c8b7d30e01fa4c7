"""Ranking pretrained networks by linear probes, and fine-tuning the best in the remaining time."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from evolve.core.history import History
from evolve.core.job import Budget
from evolve.core.objectives import ACCURACIES
from evolve.core.problem import Problem
from evolve.core.trial import Trial, is_final, is_probe, was_final
from evolve.core.variants import HasVariants
from evolve.errors import UsageError
from evolve.strategies.base import Proposal
from evolve.strategies.deadline.finalists import Finalists
from evolve.strategies.deadline.planner import Finalist
from evolve.strategies.deadline.pretrained.candidates import Candidates
from evolve.strategies.deadline.pretrained.donors import is_fine_tuned
from evolve.strategies.deadline.pretrained.forecast import (
    MOST_EPOCHS,
    Forecast,
    error_of,
    is_scored,
)
from evolve.strategies.deadline.pretrained.probes import Probes
from evolve.strategies.deadline.pretrained.teachers import Teachers
from evolve.strategies.deadline.pretrained.tuning import FineTuning
from evolve.strategies.deadline.scheduler import Mask, Scheduler
from evolve.strategies.deadline.timing import Time

# These were tuned on the photos that docs/benchmarks/photos.md describes, on two cores.
_SCREENING_SHARE = 0.3
"""The share of the time in which probes come before fine-tuning."""
_SHORT_SHARE = 0.2
"""The most of the time that a later probe takes, and twice that of a finalist's head start."""
_LATEST_START = 0.25
"""With only this share of the time left, the finalists start without waiting for a teacher."""


class Screening(Scheduler):
    """Probes each model once, then the likeliest teacher, then whatever may reach the front.

    The finalists start from the nearest fine-tuned network of their model, and distil the most
    accurate trial. A resume with more time does the same again in the time that it adds.
    """

    takes_openers = False
    defaults: ClassVar = {
        "train.distill": 0.8,
        "pretrained.inherit": True,
        "pretrained.resolutions": (32, 48, 64, 80, 96, 112, 128, 160, 224),
    }
    ending = "nothing more is worth the time left"
    requirement = (
        "The strategy screening fits pretrained models to a deadline. Give --time and "
        "--space pretrained or text, or choose another --strategy."
    )

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        space, settings = self.space, self.settings
        if not (space.can_be_probed and isinstance(space, HasVariants)):
            raise UsageError(self.requirement)
        self._variants: HasVariants = space
        if problem.settings.genome is not None or settings.parallel is not None:
            raise UsageError(
                "The strategy screening chooses among networks, each on one device. Remove genome "
                "and --parallel, or choose another --strategy."
            )
        if (metric := problem.objectives[0].name) not in ACCURACIES:
            raise UsageError(
                f"The strategy screening cannot forecast {metric}. Put one of "
                f"{', '.join(ACCURACIES)} first in --objectives, or choose another --strategy."
            )
        self._error = partial(error_of, metric=metric)
        self._candidates = Candidates(self, space)
        self._probes = Probes(self, self._candidates, self._error)
        self._teachers = Teachers(self, self._candidates.genomes, self._error)

    def next_trial(self, history: History, time: Time, rng: np.random.Generator) -> Proposal | None:
        span, left = time
        probes = [t for t in history.finished if is_probe(t) and is_scored(t)]
        proposal = self._probes.first(history, span) if left > span / 2 or not probes else None
        if proposal is None and probes:
            data, genomes = self.space.data, self._candidates.genomes
            forecast = Forecast(self.problem, self._variants, data, genomes, history, probes)
            proposal = self._next_teacher(history, forecast, time)
            proposal = proposal or self._for_the_front(history, forecast, time)
        return proposal

    def adopt(self, proposal: Proposal) -> Proposal:
        return replace(proposal, budget=Budget(MOST_EPOCHS, _SHORT_SHARE * self.deadline))

    def donors(self, history: History) -> Collection[int]:
        tuned = [trial.id for trial in history.finished if is_fine_tuned(trial)]
        return tuned[-self.settings.evolution.population :]

    def teachers(self, history: History) -> Collection[int]:
        # The best finalist is kept too, since it may be the run's best although off the front.
        finalists = (trial for trial in history.complete if trial.ranked and was_final(trial))
        best = min(finalists, key=self._error, default=None)
        found = self._teachers.best(history), self._teachers.labeler(history), best
        return {trial.id for trial in found if trial is not None}

    def _next_teacher(self, history: History, forecast: Forecast, time: Time) -> Proposal | None:
        """Propose a teacher that is due, once the largest model is known or half the time gone."""
        networks = self._candidates
        ended = (t for t in networks.counted(history) if is_probe(t) and t.state != "running")
        met = {networks.variant_of(trial.genome).model for trial in ended}
        if networks.models[networks.flops.argmax()] not in met and time.left > time.span / 2:
            return None
        whole = networks.whole & networks.working(history) & forecast.sharp
        return self._teachers.next_trial(history, forecast, time, whole, networks.untried(history))

    def _for_the_front(self, history: History, forecast: Forecast, time: Time) -> Proposal | None:
        """Probe while it is early, then start the planned finalists, and then probe again."""
        if len(history.pending) >= history.workers:  # a plan made ahead would be out of date
            return None
        span, left = time
        # A text model's later probes say little that its first has not.
        early = span - left < _SCREENING_SHARE * span and self.space.inputs == "images"
        early = early and self._teachers.labeler(history) is None
        short = min(_SHORT_SHARE * span, left)
        probe = self._probes.best(history, forecast, min(short, left - 2), early)
        if early and probe is not None:
            return probe
        training = self._training(history, forecast, time)
        return training or probe or self._probes.cheapest(history, short)

    def _training(self, history: History, forecast: Forecast, time: Time) -> Proposal | None:
        """Start the next finalist. Until its teacher is known, give the finalists head starts.

        The leader gets so much of the time that it is first probed, if its resolution is untried.
        """
        networks, running, (span, left) = self._candidates, history.pending.values(), time
        tuning = FineTuning(self, networks, history, forecast, self._teachers, self._error)
        open_ = self.within_limits(networks.genomes) & networks.working(history) & forecast.sharp
        open_ &= ~networks.of(filter(is_final, running))
        busy = networks.of(trial for trial in running if not is_probe(trial))
        may_replace = left > span / 2 and self._teachers.is_stopgap(history)
        if may_replace and (teacher := tuning.teacher_among(open_ & ~busy, _SHORT_SHARE * span)):
            return teacher
        costs, rivals = self.costs(networks.genomes), history.front
        finalists = Finalists(self, history, left, costs, tuning.log_errors, self._error, rivals)
        if not (plan := self._plan(history, finalists, tuning, open_, busy)):
            return None
        first, head_start = plan[0], min(_SHORT_SHARE * span, left) / 2
        if busy[first.row] or (left > _LATEST_START * span and any(map(_may_teach, running))):
            able = tuning.gains_from_head_start(head_start) & ~busy
            return next((tuning.training(f.row, head_start) for f in plan if able[f.row]), None)
        unknown = networks.untried(history) & ~networks.probed(history)
        if not finalists.started and (unknown & (forecast.pass_seconds <= head_start))[first.row]:
            return self._probes.of(first.row, forecast, min(2 * head_start, left))
        if not finalists.can_start(first):
            return None
        seconds = left if first.shares else first.seconds
        return finalists.trial(first, tuning.training(first.row, seconds))

    def _plan(
        self, history: History, finalists: Finalists, tuning: FineTuning, open_: Mask, busy: Mask
    ) -> list[Finalist]:
        """List the next finalists. Under a limit, those that may end as the best come first."""
        hopes = np.where(open_ & ~busy, tuning.hopes, math.inf)
        # Two cuts of one network end with nearly the same score, so only one of them contends.
        alike = self._candidates.cuts_like(filter(is_final, history.pending.values()))
        contenders = (
            finalists.contender(np.where(alike, math.inf, hopes)) if self.cost_limit else []
        )
        return contenders or finalists.plan(np.where(open_, 0, math.inf)) or finalists.extra(hopes)


def _may_teach(trial: Trial) -> bool:
    """Tell whether a trial is a teacher, or a model's first probe, which may lead to one."""
    return "teacher" in trial.notes or (is_probe(trial) and "expected_error" not in trial.notes)
