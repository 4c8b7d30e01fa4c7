"""Choosing the trials that teach a search of pretrained models, which may be over its limits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.job import Budget
from evolve.core.objectives import Array
from evolve.core.trial import Trial, is_probe
from evolve.strategies.base import Proposal
from evolve.strategies.deadline.pretrained.forecast import Forecast, is_scored
from evolve.strategies.deadline.pseudo_labels import (
    MOST_LABELINGS,
    WORTH_LABELING,
    labeled_enough,
    labeler,
)
from evolve.strategies.deadline.scheduler import Mask, Scheduler
from evolve.strategies.deadline.timing import Time

_LEAD = 0.85
"""A probe with more than this share of its pupil's expected error would hold it back."""
_TEXT_LEAD = 0.9
"""A text teacher is fine-tuned only if it promises this share of the error of its best pupil."""
_SHARE, _LEEWAY = 0.3, 1.5
"""A teacher is chosen to fit this share of the time. Its pass may take this many times as long."""
_TRAINING_SHARE = 0.75
"""The share of a fine-tuned teacher's time that is left after computing its logits."""


class Teachers:
    """Proposes the trials that exist in order to teach, and finds the best that has finished.

    For images that is a probe, which is nearly as good as a fine-tuned model. For text it is not,
    so a text teacher is fine-tuned if there is time.
    """

    def __init__(
        self, scheduler: Scheduler, genomes: Sequence[Genome], error: Callable[[Trial], float]
    ) -> None:
        self._scheduler, self._genomes, self._error = scheduler, genomes, error
        self._data = scheduler.space.data

    def best(self, history: History) -> Trial | None:
        """Find the most accurate trial whose logits are stored."""
        able = (
            t for t in history.finished if t.teaches and is_scored(t) and t.id in history.stored
        )
        return min(able, key=lambda t: (self._error(t), t.metrics["valid_loss"]), default=None)

    def labeler(self, history: History) -> Trial | None:
        """Find the trial whose pseudo-labels the finalists learn from."""
        return labeler(history, self._data, self._error)

    def is_stopgap(self, history: History) -> bool:
        """Tell whether a text probe has labelled, which a first fine-tuning is likely to beat."""
        found = self.labeler(history) if self._scheduler.space.inputs == "text" else None
        return found is not None and not any(trial.epochs for trial in history.finished)

    def for_pupil(self, history: History, error: float) -> Trial | None:
        """Choose the teacher of a finalist with this expected error, unless it would hinder it."""
        # New examples are worth learning from even if their teacher is only as good as its pupil.
        teacher, lead = self.labeler(history), 1 / _LEAD
        if teacher is None:
            teacher = self.best(history)
            lead = 1 if teacher and teacher.exempt else _LEAD
        else:  # a forecast alone is no reason to do without them
            error = max(error, min(map(self._error, history.front), default=1.0))
        return teacher if teacher and self._error(teacher) < lead * error else None

    def next_trial(
        self, history: History, forecast: Forecast, time: Time, whole: Mask, untried: Mask
    ) -> Proposal | None:
        """Propose the likeliest teacher, or else let the best so far label, if either is due.

        `whole` tells which networks are uncut and may run.
        """
        trials = (t for t in history.trials.values() if self._scheduler.is_current(t))
        earlier = [trial for trial in trials if trial.notes.get("teacher")]
        if any(trial.state == "running" for trial in earlier):
            return None
        proposal, seconds, to_beat = None, _SHARE * time.span, self._error_to_beat(history)
        if not earlier and time.left > time.span / 2:
            if self._scheduler.space.inputs == "text":
                proposal = self._fine_tuned(history, forecast, whole, seconds, to_beat)
            else:
                proposal = self._probe(forecast, whole, untried, seconds, to_beat)
        if not self._data.unlabeled_size:
            return proposal
        if proposal is None and len(earlier) < MOST_LABELINGS and time.left > time.span / 4:
            proposal = self._again(
                history, forecast, min(_LEEWAY * seconds, time.left / 2), to_beat
            )
        if proposal is None:
            return None
        assert proposal.budget is not None and proposal.budget.seconds is not None
        due = {"labels_due": round(history.seconds + proposal.budget.seconds, 3)}
        return replace(proposal, pseudo_labels=True, notes={**proposal.notes, **due})

    def _error_to_beat(self, history: History) -> float:
        """Give the error below which a new teacher is worth labelling the examples again."""
        if (found := self.labeler(history)) is None:
            return math.inf
        if labeled_enough(found, self._data):
            return _LEAD * self._error(found)
        return self._error(found) if self._scheduler.is_current(found) else math.inf

    def _labeling_seconds(self, forecast: Forecast) -> Array:
        """Predict each network's time to label the examples that a teacher is planned to label."""
        labelled = self._data.train_size + self._data.valid_size
        count = min(self._data.unlabeled_size, max(2 * WORTH_LABELING, labelled))
        return np.asarray(forecast.pass_seconds * count / labelled)

    def _probe(
        self, forecast: Forecast, whole: Mask, untried: Mask, seconds: float, to_beat: float
    ) -> Proposal | None:
        """Probe the most accurate network whose pass fits the seconds."""
        scheduler, labels = self._scheduler, bool(self._data.unlabeled_size)
        open_ = whole & (forecast.pass_seconds + self._labeling_seconds(forecast) <= seconds)
        open_ &= scheduler.settings.distils | scheduler.within_limits(self._genomes)
        # A probe that only teaches may be a gamble, since the next best stays if it disappoints.
        hopeful = np.where(untried, forecast.odds - forecast.doubt, np.inf)
        odds = forecast.odds if labels else hopeful
        odds = np.where(open_ & (expit(forecast.odds) < to_beat), odds, np.inf)
        if odds.min() == np.inf:
            return None
        return self._trial(self._genomes[int(odds.argmin())], 0, _LEEWAY * seconds)

    def _fine_tuned(
        self, history: History, forecast: Forecast, whole: Mask, seconds: float, to_beat: float
    ) -> Proposal | None:
        """Fine-tune the network that promises most, if it beats the best teacher and its pupils."""
        if (best := self.best(history)) is None:
            return None
        epochs = np.minimum(forecast.epochs_in(_TRAINING_SHARE * seconds), forecast.most_epochs)
        errors = forecast.tuned_error(epochs)
        to_beat = min(to_beat, _LEAD * self._error(best))
        if not self._data.unlabeled_size:  # or else it has new examples to offer in any case
            pupils = errors[self._scheduler.within_limits(self._genomes)]
            to_beat = min(to_beat, _TEXT_LEAD * pupils.min(initial=1))
        # Unlike a probe, a fine-tuned teacher labels once for each fold.
        labeling = self._data.folds * self._labeling_seconds(forecast)
        fits = labeling <= (1 - _TRAINING_SHARE) * seconds
        errors = np.where(whole & fits & (epochs >= 2 * forecast.fewest_epochs), errors, np.inf)
        if errors.min() >= to_beat or not self._scheduler.settings.distils:
            return None
        return self._trial(self._genomes[int(errors.argmin())], forecast.most_epochs, seconds)

    def _again(
        self, history: History, forecast: Forecast, seconds: float, to_beat: float
    ) -> Proposal | None:
        """Repeat the best teacher's probe, or briefly continue its training, so that it labels."""
        if (best := self.best(history)) is None or self._error(best) >= to_beat:
            return None
        if is_probe(best):
            return self._trial(best.genome, 0, seconds)
        return replace(
            self._trial(best.genome, forecast.fewest_epochs, seconds), parents=(best.id,)
        )

    def _trial(self, genome: Genome, epochs: float, seconds: float) -> Proposal:
        return Proposal(
            genome,
            notes={"teacher": True},
            budget=Budget(epochs, round(seconds, 3)),
            teaches=self._scheduler.settings.distils,
            exempt=bool(epochs),
        )
