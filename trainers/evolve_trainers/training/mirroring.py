"""Test whether flipping images is a safe augmentation, as for photographs but not digits."""

from __future__ import annotations

from evolve_trainers.tasks.images import ImageTask
from evolve_trainers.training.state import Training

_BATCHES = 4
_KEPT = 0.9
"""The share of its lead over chance that a network must keep on mirrored images."""
_LEAST_LEAD = 10.0


def mirroring_is_harmless(training: Training, classes: int) -> bool:
    """Tell whether a network that has learnt something does about as well on mirrored images."""
    if not isinstance(task := training.task, ImageTask):
        return False
    plain, mirrored = (
        training.evaluate(version, _BATCHES)["valid_acc"] - 100 / classes
        for version in (task, task.mirrored())
    )
    return plain >= _LEAST_LEAD and mirrored >= _KEPT * plain
