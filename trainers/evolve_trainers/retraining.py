"""What an attempt does differently in a retraining run."""

from __future__ import annotations

from evolve.core import Context, Job
from evolve_trainers.attempt import Attempt
from evolve_trainers.bench import Bench
from evolve_trainers.engine import Engine
from evolve_trainers.task import Task


class RetrainingAttempt(Attempt):
    """Checkpoints after every epoch, and scores the final weights on the `test` task."""

    def __init__(self, bench: Bench, job: Job, context: Context, test: Task | None) -> None:
        super().__init__(bench, job, context)
        self._test = test

    def report(self, engine: Engine, metrics: dict[str, float]) -> None:
        super().report(engine, metrics)
        self.checkpoint(engine)

    def finish_fold(self, engine: Engine, fold: int) -> None:
        super().finish_fold(engine, fold)
        if self._test is not None:
            scores = engine.validate(self._test.bound(engine.model, 0))
            named = {f"test_{name.removeprefix('valid_')}": value for name, value in scores.items()}
            self.folds[fold].epochs[-1] |= named
