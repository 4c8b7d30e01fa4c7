"""The training loop, which every device, task and parallel mode uses."""

from __future__ import annotations

from collections.abc import Callable

from evolve.core import Context
from evolve_trainers.training.state import Training


def fit(
    training: Training,
    context: Context,
    checkpoint: Callable[[], None],
    after_step: Callable[[], None],
    after_epoch: Callable[[dict[str, float]], None],
) -> bool:
    """Train to the end of the last epoch. Returns False if told to stop before that."""
    while not training.finished:
        stop, save = training.group.any(context.should_stop, context.checkpoint_due)
        if stop:
            return False
        if save:
            checkpoint()
        training.step()
        after_step()
        if training.finished or training.progress.step % training.steps_per_report == 0:
            after_epoch(training.end_epoch())
    return True
