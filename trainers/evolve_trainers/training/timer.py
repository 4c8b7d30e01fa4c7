"""Fitting a training's steps into the seconds that its job has left."""

from __future__ import annotations

from collections.abc import Callable

from evolve_trainers.training.state import Training

_FORWARD_SHARE = 0.4
"""The time to validate on an example, as a share of the time to train on it."""
_TEACHING_SHARE = 0.3
"""The most of a teacher's time that goes to computing its logits, after its training."""


class Timer:
    """Adjusts a training's number of steps as it runs, so that it ends at its deadline."""

    def __init__(
        self, training: Training, seconds_left: Callable[[], float], inferred: int = 0
    ) -> None:
        """Reserve time for the last validation, and for inference on `inferred` more examples."""
        self._training, self._seconds_left = training, seconds_left
        self._next = 0
        self._first: tuple[int, float] | None = None
        steps_per_example = _FORWARD_SHARE / training.engine.recipe.batch_size
        self._validation_steps = steps_per_example * len(training.task.fold.valid)
        self._inference_steps = steps_per_example * inferred
        self.inference_seconds = _TEACHING_SHARE * max(seconds_left(), 0)
        """The most time that is reserved for the `inferred` examples."""

    def review(self) -> None:
        """Measure the pace now and then, and adjust the number of steps.

        Call it after each step.
        """
        training, step = self._training, self._training.progress.step
        if step < self._next or step == training.steps or not training.stepper.settled:
            return
        training.device.wait()
        if self._first is None:
            self._first, self._next = (step, self._seconds_left()), step + 2
            return
        left = self._seconds_left()
        pace = max(self._first[1] - left, 1e-6) / (step - self._first[0])
        reserved = self._validation_steps + min(
            self._inference_steps, self.inference_seconds / pace
        )
        fitting = training.group.first(left / pace - reserved)
        training.end_within(max(int(fitting), 1))
        self._next = step + max(min(step - self._first[0], (training.steps - step) // 4), 1)
