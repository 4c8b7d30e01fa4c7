"""Fitting a training's steps into the seconds that its job has left."""

from __future__ import annotations

import time
from collections.abc import Callable

from evolve_trainers.training.state import Training

_UNTIMED_STEPS = 2
"""These may compile, or tune kernels."""
_FORWARD_SHARE = 0.4
"""About what validating on an example takes, as a share of training on it."""


class Timer:
    """Now and then, sets how many steps are left, so that the schedule ends when the time does."""

    def __init__(
        self, training: Training, seconds_left: Callable[[], float], inferred: int = 0
    ) -> None:
        """Time is left for the last validation, and for a pass over `inferred` more examples."""
        self._training, self._seconds_left = training, seconds_left
        self._next = training.progress.step + _UNTIMED_STEPS
        self._first: tuple[int, float] | None = None
        validated = inferred + sum(map(len, training.task.valid_draws(training.recipe.batch_size)))
        self._validation_steps = _FORWARD_SHARE * validated / training.recipe.batch_size

    def review(self) -> None:
        """After each step."""
        training, step = self._training, self._training.progress.step
        if step < self._next or step == training.steps or not training.stepper.settled:
            return
        training.device.wait()
        if self._first is None:
            self._first, self._next = (step, time.monotonic()), step + 2
            return
        pace = (time.monotonic() - self._first[1]) / (step - self._first[0])
        fitting = training.group.first(self._seconds_left() / pace - self._validation_steps)
        training.end_within(max(int(fitting), 1))
        self._next = step + max(min(step - self._first[0], (training.steps - step) // 4), 1)
