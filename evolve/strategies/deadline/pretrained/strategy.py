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
from evolve.strategies.deadline.pretrained.donors import donors_of, inherited_epochs
from evolve.strategies.deadline.pretrained.forecast import (
    MOST_EPOCHS,
    Forecast,
    error_of,
    is_probe,
    is_scored,
    with_pseudo_labels,
)
from evolve.strategies.deadline.pretrained.gains import gains
from evolve.strategies.deadline.pretrained.teachers import Teachers
from evolve.strategies.deadline.pseudo_labels import (
    had_pseudo_labels,
    pseudo_labeled,
    seconds_until_labeled,
)
from evolve.strategies.deadline.scheduler import Mask, Scheduler
from evolve.strategies.deadline.timing import Time

# These were tuned on the photos that docs/benchmarks/photos.md describes, on two cores.
_SCREENING_SHARE = 0.3
"""The share of the time in which probes come before fine-tuning."""
_PROBE_SHARE, _FIRST_RESOLUTION = 0.1, 64
"""A model's first probe gets this share of the time, at about this many pixels or tokens."""
_FINALISTS, _TEXT_FINALISTS = 6, 4
"""The number of turns into which the time for fine-tuning is divided."""
_LEAST_WORTH = 0.01
"""A probe must promise this gain to the front, divided by the root of its seconds."""
_NEW_DOUBT, _CONTINUED_DOUBT = 0.2, 0.03
"""The standard deviation of a finalist's log error, if it is new and if it only trains on."""
_DEVIATIONS = (-1.4, -0.5, 0.0, 0.5, 1.4)
"""Equally likely outcomes in standard deviations, over which a finalist's gain is averaged."""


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
        return replace(proposal, budget=Budget(MOST_EPOCHS, self.deadline / _FINALISTS))

    def donors(self, history: History) -> Collection[int]:
        tuned = [trial.id for trial in history.complete if trial.epochs]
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
        """Choose a probe or a finalist, whichever adds more for its time, but probes first."""
        turn, waiting = self._turn(history, forecast, span, left), seconds_until_labeled(history)
        # A text model's later probes say little that its first has not.
        early = span - left < _SCREENING_SHARE * span and self.space.inputs == "images"
        early = early and self._teachers.labeler(history) is None
        worth, probe = self._probe(history, forecast, min(turn, left - 2), early)
        if early and probe is not None:
            return probe
        rival, finalist = self._finalist(history, forecast, left if left < 1.5 * turn else turn)
        chosen = finalist if rival > worth else probe
        if chosen is None and waiting is None:  # a finalist may need a long turn
            chosen = self._finalist(history, forecast, left)[1]
        return chosen or self._cheapest(history, min(turn, left))

    def _turn(self, history: History, forecast: Forecast, span: float, left: float) -> float:
        """Choose the seconds that the next finalist gets."""
        is_text = self.space.inputs == "text"
        turns = math.ceil((_TEXT_FINALISTS if is_text else _FINALISTS) / history.workers)
        turn = (1 - _SCREENING_SHARE) * span / turns
        if (waiting := seconds_until_labeled(history)) is not None:  # be free when the labels come
            return min(turn, max(waiting, turn / 3))
        if is_text and (self.problem.limits or self.problem.settings.max_latency):
            # The best network within a limit is what was asked for, and a short turn would rule
            # out the deeper ones.
            allowed = self.within_limits(self._genomes) & forecast.sharp
            turn = max(turn, min(forecast.settling_seconds()[allowed].max(initial=0), left))
        return 2 * turn if self._teachers.labeler(history) else turn  # there is more to learn from

    def _cheapest(self, history: History, seconds: float) -> Proposal | None:
        """Probe the cheapest network if the front is empty, since its forecast may be wrong."""
        row = int(np.where(self._working(history), self._flops, np.inf).argmin())
        is_worth_it = not history.front and self._untried(history)[row]
        return self._as_probe(row, seconds) if is_worth_it else None

    def _probe(
        self, history: History, forecast: Forecast, seconds: float, hopeful: bool
    ) -> tuple[float, Proposal | None]:
        """Give the best probe that fits the seconds, after its gain over the root of its time."""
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
            return 0.0, None
        error = round(float(expit(forecast.odds[row])), 4)
        return worth[row], self._as_probe(row, seconds, expected_error=error)

    def _finalist(
        self, history: History, forecast: Forecast, seconds: float
    ) -> tuple[float, Proposal | None]:
        """Give the best network to fine-tune for the seconds, after its gain over their root."""
        labeler = self._teachers.labeler(history)
        pool = 1 + pseudo_labeled(labeler) / self._data.train_size if labeler else 1
        epochs = np.minimum(forecast.epochs_in(seconds), pool * forecast.most_epochs)
        networks = list(zip(self._keys, self._genomes, strict=True))
        donors = donors_of(self, networks, history, self._error, labeler)
        behind = np.array(list(map(inherited_epochs, donors, self._keys)))
        promised, before = forecast.tuned_error(behind + epochs), forecast.tuned_error(behind)
        if labeler is not None:
            promised = with_pseudo_labels(promised, self._error(labeler))
            taught = [donor is not None and had_pseudo_labels(donor) for donor in donors]
            before = np.where(taught, with_pseudo_labels(before, self._error(labeler)), before)
        errors, doubt = promised + forecast.shortfall, np.full(len(donors), _NEW_DOUBT)
        for row, donor in enumerate(donors):
            if donor is not None and donor.key == self._keys[row]:
                errors[row] = self._error(donor) + promised[row] - before[row]
                doubt[row] = _CONTINUED_DOUBT
        busy = {trial.key for trial in history.pending.values() if not is_probe(trial)}
        open_ = (
            self.within_limits(self._genomes)
            & self._working(history)
            & (epochs >= forecast.fewest_epochs)
        )
        open_ &= forecast.sharp & np.array([key not in busy for key in self._keys])
        outcomes = (np.maximum(errors, 0) * np.exp(z * doubt) for z in _DEVIATIONS)
        worth = np.where(open_, np.mean([self._gains(history, e) for e in outcomes], axis=0), 0)
        if worth[row := int(worth.argmax())] <= 0:
            return 0.0, None
        donor, teacher = donors[row], self._teachers.for_pupil(history, errors[row])
        pool, is_long = pool if teacher else 1, bool(epochs[row] >= 2 * forecast.fewest_epochs)
        notes = {"promise": promised[row], "expected_error": errors[row]}
        return worth[row] / math.sqrt(seconds), Proposal(
            self._genomes[row],
            () if donor is None else (donor.id,),
            notes={name: round(float(value), 4) for name, value in notes.items()},
            budget=Budget(
                round(pool * forecast.most_epochs), round(seconds, 3), validate_every=int(pool)
            ),
            teacher=teacher.id if teacher else None,
            teaches=self._distils and teacher is None and is_long,
        )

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
