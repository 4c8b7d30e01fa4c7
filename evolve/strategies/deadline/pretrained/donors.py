"""Choosing the fine-tuned trial from whose weights each pretrained network would start."""

from __future__ import annotations

from collections.abc import Callable

from evolve.core.data import DataInfo
from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.trial import Trial
from evolve.strategies.deadline.pretrained.candidates import Candidates
from evolve.strategies.deadline.pseudo_labels import had_pseudo_labels
from evolve.strategies.deadline.scheduler import Scheduler

_INHERITED = 0.5
"""What an epoch is worth if it was trained at another resolution or depth."""
_NEAR = 2
"""Weights that were tuned at a resolution further off than this are worse than the published."""


def is_fine_tuned(trial: Trial) -> bool:
    """Tell whether a trial has trained to its end, even if it is over a limit."""
    return bool(trial.epochs) and (trial.state == "complete" or trial.over_limit)


def needs_pseudo_labels(data: DataInfo) -> bool:
    """Tell whether the labels are so few that a donor must have learnt from a teacher's too.

    Fine-tuning on so few is worth less than a head that is fitted to the teacher's.
    """
    return bool(data.unlabeled_size) and data.folds > 1


def donors_of(
    scheduler: Scheduler,
    candidates: Candidates,
    history: History,
    error: Callable[[Trial], float],
    labeler: Trial | None,
) -> list[Trial | None]:
    """Find the best fine-tuned trial of each candidate, or else that of a similar network."""
    space, variant_of = scheduler.space, candidates.variant_of
    tuned = [t for t in history.finished if is_fine_tuned(t) and t.id in history.stored]
    if labeler and needs_pseudo_labels(space.data):
        tuned = [trial for trial in tuned if trial is labeler or had_pseudo_labels(trial)]
    kept = sorted(tuned, key=error) if scheduler.settings.weight_init == "lamarckian" else []
    by_key = {trial.key: trial for trial in reversed(kept)}

    def suits(donor: Trial, genome: Genome) -> bool:
        ratio = variant_of(donor.genome).resolution / variant_of(genome).resolution
        return 1 / _NEAR <= ratio <= _NEAR and space.coverage(donor.trained_as, genome) > 0

    return [
        next((trial for trial in (by_key.get(key), *kept) if trial and suits(trial, genome)), None)
        for key, genome in zip(candidates.keys, candidates.genomes, strict=True)
    ]


def inherited_epochs(donor: Trial | None, key: str) -> float:
    """Estimate how many epochs of its own a donor's weights are worth to the network of `key`."""
    if donor is None:
        return 0.0
    return donor.lineage_epochs if donor.key == key else _INHERITED * min(donor.lineage_epochs, 6)
