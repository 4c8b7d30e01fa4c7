"""Ranking pretrained networks by linear probes, and fine-tuning the best in the remaining time."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np
from scipy.special import expit

from evolve.core.history import History
from evolve.core.job import Budget
from evolve.core.objectives import ACCURACIES, Array
from evolve.core.problem import Problem
from evolve.core.trial import Trial
from evolve.core.variants import HasVariants, uncut
from evolve.errors import UsageError
from evolve.strategies.base import Proposal
from evolve.strategies.deadline.finalists import Finalists, is_final
from evolve.strategies.deadline.pretrained.donors import is_fine_tuned
from evolve.strategies.deadline.pretrained.forecast import (
    MOST_EPOCHS,
    Forecast,
    error_of,
    is_probe,
    is_scored,
)
from evolve.strategies.deadline.pretrained.gains import gains
from evolve.strategies.deadline.pretrained.teachers import Teachers
from evolve.strategies.deadline.pretrained.tuning import FineTuning
from evolve.strategies.deadline.scheduler import Mask, Scheduler
from evolve.strategies.deadline.timing import Time

# These were tuned on the photos that docs/benchmarks/photos.md describes, on two cores.
_SCREENING_SHARE = 0.3
"""The share of the time in which probes come before fine-tuning."""
_PROBE_SHARE, _FIRST_RESOLUTION = 0.1, 64
"""A model's first probe gets this share of the time, at about this many pixels or tokens."""
_SHORT_SHARE = 0.2
"""The most of the time that a later probe takes, and twice that of a finalist's head start."""
_LATEST_START = 0.25
"""With only this share of the time left, the finalists start without waiting for a teacher."""
_LEAST_WORTH = 0.01
"""A probe must promise this gain to the front, divided by the root of its seconds."""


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
        self._variant = space.variant_of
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
        self._data = space.data
        self._distils = settings.distils
        self._genomes = [
            self.completed(design, int(problem.flops(design)))
            for ladder in space.ladders()
            for design in ladder
        ]
        self._keys = [problem.key(genome) for genome in self._genomes]
        self._models = np.array([self._variant(genome).model for genome in self._genomes])
        self._flops = np.array(list(map(problem.flops, self._genomes)))
        self._whole = np.array([uncut(space, genome) == genome for genome in self._genomes])
        self._teachers = Teachers(self, self._genomes, self._error)

    def next_trial(self, history: History, time: Time, rng: np.random.Generator) -> Proposal | None:
        span, left = time
        probes = [t for t in history.finished if is_probe(t) and is_scored(t)]
        proposal = self._first_probe(history, span) if left > span / 2 or not probes else None
        if proposal is None and probes:
            forecast = Forecast(
                self.problem, self._variants, self._data, self._genomes, history, probes
            )
            proposal = self._next_teacher(history, forecast, time)
            proposal = proposal or self._for_the_front(history, forecast, span, left)
        return proposal

    def adopt(self, proposal: Proposal) -> Proposal:
        return replace(proposal, budget=Budget(MOST_EPOCHS, _SHORT_SHARE * self.deadline))

    def donors(self, history: History) -> Collection[int]:
        tuned = [trial.id for trial in history.finished if is_fine_tuned(trial)]
        return tuned[-self.settings.evolution.population :]

    def teachers(self, history: History) -> Collection[int]:
        found = self._teachers.best(history), self._teachers.labeler(history)
        return {trial.id for trial in found if trial is not None}

    def _as_probe(self, row: int, seconds: float, **notes: object) -> Proposal:
        budget = Budget(0, round(seconds, 3))
        return Proposal(self._genomes[row], notes=notes, budget=budget, teaches=self._distils)

    def _untried(self, history: History) -> Mask:
        tried = {trial.key for trial in self._counted(history)}
        return np.array([key not in tried for key in self._keys])

    def _counted(self, history: History) -> list[Trial]:
        """List the trials, less guides and those that an earlier deadline or run cut off."""
        return [
            trial
            for trial in history.trials.values()
            if is_scored(trial) or not (trial.imported or self._was_cut_off(trial))
        ]

    def _was_cut_off(self, trial: Trial) -> bool:
        return trial.state == "pruned" and trial.notes.get("deadline") != self.deadline

    def _first_probe(self, history: History, span: float) -> Proposal | None:
        """Probe each model at a low resolution: the cheapest, the largest, and then the rest."""
        met = {
            self._variant(trial.genome).model for trial in self._counted(history) if is_probe(trial)
        }
        distances = np.abs(
            np.log([self._variant(g).resolution / _FIRST_RESOLUTION for g in self._genomes])
        )
        rows = [
            int(np.where(self._whole & (self._models == model), distances, np.inf).argmin())
            for model in dict.fromkeys(self._models.tolist())
            if model not in met
        ]
        rows.sort(key=lambda row: self._flops[row])
        return (
            self._as_probe(rows[-1 if len(met) == 1 else 0], _PROBE_SHARE * span) if rows else None
        )

    def _next_teacher(self, history: History, forecast: Forecast, time: Time) -> Proposal | None:
        """Propose a teacher that is due, once the largest model is known or half the time gone."""
        ended = (t for t in self._counted(history) if is_probe(t) and t.state != "running")
        met = {self._variant(trial.genome).model for trial in ended}
        if self._models[self._flops.argmax()] not in met and time.left > time.span / 2:
            return None
        whole = self._whole & self._working(history) & forecast.sharp
        return self._teachers.next_trial(history, forecast, time, whole, self._untried(history))

    def _for_the_front(
        self, history: History, forecast: Forecast, span: float, left: float
    ) -> Proposal | None:
        """Probe while it is early, then start the planned finalists, and then probe again."""
        if len(history.pending) >= history.workers:  # a plan made ahead would be out of date
            return None
        # A text model's later probes say little that its first has not.
        early = span - left < _SCREENING_SHARE * span and self.space.inputs == "images"
        early = early and self._teachers.labeler(history) is None
        short = min(_SHORT_SHARE * span, left)
        probe = self._probe(history, forecast, min(short, left - 2), early)
        if early and probe is not None:
            return probe
        training = self._training(history, forecast, span, left)
        return training or probe or self._cheapest(history, short)

    def _training(
        self, history: History, forecast: Forecast, span: float, left: float
    ) -> Proposal | None:
        """Start the next finalist. Until its teacher is known, give the finalists head starts.

        The leader gets so much of the time that it is first probed, if its resolution is untried.
        """
        networks = list(zip(self._keys, self._genomes, strict=True))
        tuning = FineTuning(self, networks, history, forecast, self._teachers, self._error)
        costs, running = self.costs(self._genomes), history.pending.values()
        finalists = Finalists(
            self, history, left, costs, tuning.log_errors, self._error, history.front
        )
        open_ = self.within_limits(self._genomes) & self._working(history) & forecast.sharp
        open_ &= ~np.isin(self._keys, [trial.key for trial in running if is_final(trial)])
        busy = np.isin(self._keys, [trial.key for trial in running if not is_probe(trial)])
        if left > span / 2 and self._teachers.is_stopgap(history):
            errors = np.where(open_ & ~busy, tuning.log_errors(_SHORT_SHARE * span), math.inf)
            if errors.min() < math.inf:
                training = tuning.training(int(errors.argmin()), _SHORT_SHARE * span)
                return replace(training, teaches=self._distils)
        plan = finalists.plan(np.where(open_, 0, math.inf))
        if not (plan := plan or finalists.extra(np.where(open_ & ~busy, tuning.hopes, math.inf))):
            return None
        first, head_start = plan[0], min(_SHORT_SHARE * span, left) / 2
        if busy[first.row] or (left > _LATEST_START * span and any(map(_may_teach, running))):
            able = tuning.gains_from_head_start(head_start) & ~busy
            return next((tuning.training(f.row, head_start) for f in plan if able[f.row]), None)
        unknown = self._untried(history) & ~self._is_probed(history)
        if not finalists.started and (unknown & (forecast.pass_seconds <= head_start))[first.row]:
            error = round(float(expit(forecast.odds[first.row])), 4)
            return self._as_probe(first.row, min(2 * head_start, left), expected_error=error)
        if not finalists.can_start(first):
            return None
        seconds = left if first.shares else first.seconds
        return finalists.trial(first, tuning.training(first.row, seconds))

    def _cheapest(self, history: History, seconds: float) -> Proposal | None:
        """Probe the cheapest network if the front is empty, since its forecast may be wrong."""
        row = int(np.where(self._working(history), self._flops, np.inf).argmin())
        is_worth_it = not history.front and self._untried(history)[row]
        return self._as_probe(row, seconds) if is_worth_it else None

    def _probe(
        self, history: History, forecast: Forecast, seconds: float, hopeful: bool
    ) -> Proposal | None:
        """Give the probe that fits the seconds and gains most for the root of its time."""
        open_ = (
            self._untried(history)
            & self.within_limits(self._genomes)
            & self._working(history)
            & forecast.sharp
        )
        open_ &= forecast.pass_seconds <= seconds
        if self.space.inputs == "images":  # whose cuts are hard to forecast at another resolution
            open_ &= self._whole | self._is_probed(history)
        worth = self._gains(history, expit(forecast.odds - hopeful * forecast.doubt))
        worth = np.where(open_, worth / np.sqrt(forecast.pass_seconds + 2), 0)
        if worth[row := int(worth.argmax())] < _LEAST_WORTH:
            return None
        error = round(float(expit(forecast.odds[row])), 4)
        return self._as_probe(row, seconds, expected_error=error)

    def _is_probed(self, history: History) -> Mask:
        probed = {self._variant(t.genome)[:2] for t in history.finished if is_scored(t)}
        return np.array([self._variant(g)[:2] in probed for g in self._genomes])

    def _working(self, history: History) -> Mask:
        """Tell which networks belong to a model that has been probed, and have not failed."""
        models = [
            self._variant(trial.genome).model for trial in history.finished if is_scored(trial)
        ]
        failed = {trial.key for trial in self._counted(history) if trial.state == "failed"}
        return np.asarray(np.isin(self._models, models) & [k not in failed for k in self._keys])

    def _gains(self, history: History, errors: Array) -> Array:
        """Give each network's gain over the front and over what the running trials promise."""
        points = [(t.genome, self._error(t)) for t in history.front]
        running = history.pending.values()
        points += [
            (t.genome, t.notes["expected_error"]) for t in running if "expected_error" in t.notes
        ]
        front = np.column_stack([self.costs([g for g, _ in points]), [e for _, e in points]])
        chance = 1 - 1 / len(self._data.classes)
        worst = (min([*front[:, 1], chance]) + chance) / 2 if points else 1.0
        limits = {**self.problem.limits, "latency_ms": self.problem.settings.max_latency}
        limit = limits.get(self.cost_name or "")
        return gains(self.costs(self._genomes), errors, front, worst, limit)


def _may_teach(trial: Trial) -> bool:
    """Tell whether a trial is a teacher, or a model's first probe, which may lead to one."""
    return "teacher" in trial.notes or (is_probe(trial) and "expected_error" not in trial.notes)
