"""Finding the teacher that has labelled a run's unlabelled examples, or is labelling them."""

from __future__ import annotations

from collections.abc import Callable

from evolve.core.data import DataInfo
from evolve.core.history import History
from evolve.core.trial import Trial

MOST_LABELINGS = 2
"""The most trials that label under one deadline. A second replaces one that failed or was weak."""
WORTH_LABELING = 1000
"""A teacher that labels fewer examples than this, if there are more, is too slow to be of use."""


def labeler(history: History, data: DataInfo, error: Callable[[Trial], float]) -> Trial | None:
    """Find the most accurate trial whose pseudo-labels are stored, even if it is over a limit."""
    stored = (history.trials[number] for number in sorted(history.stored))
    able = (t for t in stored if data.pseudo_labels_blob in t.blobs and not t.guide)
    return min(able, key=lambda t: (not labeled_enough(t, data), error(t)), default=None)


def pseudo_labeled(trial: Trial) -> int:
    """Count the unlabelled examples that a finished teacher has labelled."""
    return int(trial.details.get("pseudo_labeled", 0))


def had_pseudo_labels(trial: Trial) -> bool:
    """Tell whether a finished trial has learnt from unlabelled examples."""
    return "pseudo_labels_used" in trial.details


def labeled_enough(trial: Trial, data: DataInfo) -> bool:
    """Tell whether a finished teacher had the time to label a useful number of examples."""
    return pseudo_labeled(trial) >= min(data.unlabeled_size, WORTH_LABELING)


def seconds_until_labeled(history: History) -> float | None:
    """Forecast how long the running teacher will take to label, or give None if there is none."""
    due = [t.notes["labels_due"] for t in history.pending.values() if "labels_due" in t.notes]
    return max(min(due) - history.seconds, 0.0) if due else None
