"""Forecasting what fine-tuning would make of each pretrained network, and making its trial."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from evolve.core.history import History
from evolve.core.job import Budget
from evolve.core.objectives import Array
from evolve.core.trial import Trial
from evolve.strategies.base import Proposal
from evolve.strategies.deadline.pretrained.candidates import Candidates
from evolve.strategies.deadline.pretrained.donors import (
    donors_of,
    inherited_epochs,
    needs_pseudo_labels,
)
from evolve.strategies.deadline.pretrained.forecast import Forecast, with_pseudo_labels
from evolve.strategies.deadline.pretrained.teachers import Teachers
from evolve.strategies.deadline.pseudo_labels import had_pseudo_labels, pseudo_labeled
from evolve.strategies.deadline.scheduler import Mask, Scheduler

_LEAST_ERROR = 1e-3
_HEAD_START = 4
"""A head start must have this many times the fewest epochs. On 400 photos, those of one or two
epochs scored up to 10 points under their probes."""
_HOPE, _TRAINED_HOPE = 0.1, 0.03
"""Spare time goes to a network whose forecast error is within this share of the front's, if it
has not trained and if it has."""


class FineTuning:
    """Holds each network's donor and forecast, in the order of the candidates."""

    def __init__(
        self,
        scheduler: Scheduler,
        candidates: Candidates,
        history: History,
        forecast: Forecast,
        teachers: Teachers,
        error: Callable[[Trial], float],
    ) -> None:
        self._genomes, self._history, self._forecast = candidates.genomes, history, forecast
        self._teachers, self._distils = teachers, scheduler.settings.distils
        labeler, data = teachers.labeler(history), scheduler.space.data
        self._pool = 1 + pseudo_labeled(labeler) / data.train_size if labeler else 1
        """How many times the pseudo-labels multiply the training set."""
        self._takes_head_starts = labeler is not None or not needs_pseudo_labels(data)
        self._labelers_error = math.inf if labeler is None else error(labeler)
        self._donors = donors_of(scheduler, candidates, history, error, labeler)
        self._behind = np.array(list(map(inherited_epochs, self._donors, candidates.keys)))
        self._corrections = forecast.shortfall.copy()
        """What to add to each forecast. A network that has trained goes on from its own error."""
        self.hopes = np.full(len(self._genomes), -_HOPE)
        """The benefit of the doubt that each network gets on its log error, in spare time."""
        before = forecast.tuned_error(self._behind)
        taught = with_pseudo_labels(before, self._labelers_error)
        for row, (key, donor) in enumerate(zip(candidates.keys, self._donors, strict=True)):
            if donor is not None and donor.key == key:
                forecast_then = taught if had_pseudo_labels(donor) else before
                self._corrections[row] = error(donor) - forecast_then[row]
                self.hopes[row] = -_TRAINED_HOPE

    def log_errors(self, seconds: float) -> Array:
        """Forecast each one's log error after a trial of this length, if that is long enough."""
        errors = np.maximum(self._promised(seconds) + self._corrections, _LEAST_ERROR)
        is_enough = self._epochs_in(seconds) >= self._forecast.fewest_epochs
        return np.where(is_enough, np.log(errors), math.inf)

    def gains_from_head_start(self, seconds: float) -> Mask:
        """Tell which networks would train enough in these seconds to be worth going on from."""
        enough = self._forecast.epochs_in(seconds) >= _HEAD_START * self._forecast.fewest_epochs
        return np.asarray(enough & self._takes_head_starts)

    def teacher_among(self, open_: Mask, seconds: float) -> Proposal | None:
        """Fine-tune the open network that promises most in these seconds, and have it teach."""
        errors = np.where(open_, self.log_errors(seconds), math.inf)
        if errors.min() == math.inf:
            return None
        return replace(self.training(int(errors.argmin()), seconds), teaches=self._distils)

    def training(self, row: int, seconds: float) -> Proposal:
        """Make the trial that fine-tunes a network, with a teacher if that would not hinder it."""
        forecast, donor = self._forecast, self._donors[row]
        teacher = self._teachers.for_pupil(self._history, math.exp(self.log_errors(seconds)[row]))
        pool = self._pool if teacher else 1
        is_long = bool(self._epochs_in(seconds)[row] >= 2 * forecast.fewest_epochs)
        epochs = round(pool * forecast.most_epochs)
        return Proposal(
            self._genomes[row],
            () if donor is None else (donor.id,),
            notes={"promise": round(float(self._promised(seconds)[row]), 4)},
            budget=Budget(epochs, round(seconds, 3), validate_every=int(pool)),
            teacher=teacher.id if teacher else None,
            teaches=self._distils and teacher is None and is_long,
        )

    def _epochs_in(self, seconds: float) -> Array:
        most = self._pool * self._forecast.most_epochs
        return np.asarray(np.minimum(self._forecast.epochs_in(seconds), most))

    def _promised(self, seconds: float) -> Array:
        errors = self._forecast.tuned_error(self._behind + self._epochs_in(seconds))
        return with_pseudo_labels(errors, self._labelers_error)
