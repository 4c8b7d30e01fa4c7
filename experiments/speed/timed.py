"""The built-in trainer, noting when each trial is inside the training loop."""

import time

from evolve_trainers.attempt import Attempt
from evolve_trainers.trainer import NetworkTrainer


class Timed(NetworkTrainer):
    def _attempt(self, job, context):
        return TimedAttempt(self.factory, job, context)


class TimedAttempt(Attempt):
    """Validation is inside the loop."""

    def _fit(self, training):
        began = time.time()
        finished = super()._fit(training)
        self.details |= {"loop_began": began, "loop_seconds": time.time() - began}
        return finished


def span(trials):
    """From the first loop's beginning to the last one's end."""
    loops = [(t.details["loop_began"], t.details["loop_seconds"]) for t in trials]
    return min(began for began, _ in loops), max(began + seconds for began, seconds in loops)
