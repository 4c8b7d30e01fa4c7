"""Choosing the fine-tuned trial from whose weights each pretrained network would start."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.trial import Trial
from evolve.core.variants import HasVariants
from evolve.strategies.deadline.pseudo_labels import had_pseudo_labels
from evolve.strategies.deadline.scheduler import Scheduler

_INHERITED = 0.5
"""What an epoch is worth if it was trained at another resolution or depth."""
_NEAR = 2
"""Weights that were tuned at a resolution further off than this are worse than the published."""


def is_fine_tuned(trial: Trial) -> bool:
    """Tell whether a trial has trained to its end, even if it is over a limit."""
    return bool(trial.epochs) and (trial.state == "complete" or trial.over_limit)


def donors_of(
    scheduler: Scheduler,
    networks: Sequence[tuple[str, Genome]],
    history: History,
    error: Callable[[Trial], float],
    labeler: Trial | None,
) -> list[Trial | None]:
    """Find the best fine-tuned trial of each key and genome, or else that of a similar network."""
    space = scheduler.space
    variant_of = cast(HasVariants, space).variant_of
    tuned = [t for t in history.finished if is_fine_tuned(t) and t.id in history.stored]
    if labeler and space.data.folds > 1:
        # Fine-tuning on so few labels is worth less than a head that is fitted to the new ones.
        tuned = [trial for trial in tuned if trial is labeler or had_pseudo_labels(trial)]
    kept = sorted(tuned, key=error) if scheduler.settings.weight_init == "lamarckian" else []
    by_key = {trial.key: trial for trial in reversed(kept)}

    def suits(donor: Trial, genome: Genome) -> bool:
        ratio = variant_of(donor.genome).resolution / variant_of(genome).resolution
        return 1 / _NEAR <= ratio <= _NEAR and space.coverage(donor.trained_as, genome) > 0

    return [
        next((trial for trial in (by_key.get(key), *kept) if trial and suits(trial, genome)), None)
        for key, genome in networks
    ]


def inherited_epochs(donor: Trial | None, key: str) -> float:
    """Estimate how many epochs of its own a donor's weights are worth to the network of `key`."""
    if donor is None:
        return 0.0
    return donor.lineage_epochs if donor.key == key else _INHERITED * min(donor.lineage_epochs, 6)
