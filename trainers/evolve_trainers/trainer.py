"""The built-in trainer, which trains any neural space's networks."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import Any, cast

from evolve.core import Context, Job, Outcome
from evolve.core.job import Placement, Workload
from evolve.settings import Settings
from evolve_trainers.attempt import Attempt
from evolve_trainers.factory import TrainingFactory, is_built_in
from evolve_trainers.latency import is_worth_timing_again, latency_of
from evolve_trainers.probing.probe import probe
from evolve_trainers.quantised import Experience, QuantisedTrial
from evolve_trainers.training.state import Training

_TIMED_STEPS = 4
_STEPS_TO_SETTLE = 4
"""The number of first steps that may be slow, because they compile or capture a graph."""


class NetworkTrainer:
    """Opens its device and loads its data once, and then builds and fits a network for each job."""

    def prepare(self, workload: Workload, placement: Placement) -> None:
        self.factory = TrainingFactory(workload, placement)
        self._experience: defaultdict[object, Experience] = defaultdict(Experience)
        self._load_test = cache(self.factory.load_test)
        if workload.uses_test_split:
            self._load_test()
        if self.factory.device.traces:
            self.warm_up = self._compile

    def gains_from_sharing(self, workload: Workload, placement: Placement) -> bool:
        """Tell whether several trials should share this worker, if the user has left that open.

        Captured steps of small networks leave much of a GPU idle. Other steps would compete for
        Python, and neighbours would distort a latency or use up a trial's timeout.
        """
        settings = cast(Settings, workload.settings)
        eager = settings.train.capture == "never" or settings.train.compile or settings.parallel
        timed = settings.measures_latency or settings.trial_timeout is not None
        suited = placement.stream == "gpu" and is_built_in(workload.space)
        return suited and not (eager or timed or "train.compile" in settings.genes)

    def has_room(self, trials: int) -> bool:
        return self.factory.device.has_room(trials)

    def train(self, job: Job, context: Context) -> Outcome:
        device, limit, int8 = self.factory.device, self.factory.settings.max_latency, None
        if self.factory.settings.quantize:
            experience = self._experience[job.genome.get("model")]
            int8 = QuantisedTrial(self.factory, job, context, experience)
        with device.trial(), device.cores.shared():
            measured = self._latency(job, int8)
            too_slow = limit is not None and measured.get("latency_ms", 0) > limit
            int8 = None if too_slow else int8  # such a trial can only teach, and does so in float
            if job.budget and not job.budget.epochs:
                outcome = probe(self.factory, job, context, int8.of_probe if int8 else None)
            elif too_slow and not job.exempt:
                outcome = Outcome(epochs=0, inherited=0)
            elif int8 is None:
                outcome = self._attempt(job, context).run()
            else:
                outcome = self._train_and_quantise(job, int8)
        if device.worn_out:
            context.recycle()
        return replace(outcome, metrics={**measured, **outcome.metrics})

    def _train_and_quantise(self, job: Job, int8: QuantisedTrial) -> Outcome:
        attempt = self._attempt(job, int8.context_for_training())
        outcome = attempt.run()
        if not outcome.metrics:  # it was stopped early
            return outcome
        test = self._load_test() if job.split == "test" else None
        return int8.of_training(outcome, attempt.weights(), attempt.average(), test)

    def _attempt(self, job: Job, context: Context) -> Attempt:
        return Attempt(
            self.factory, job, context, self._load_test() if job.split == "test" else None
        )

    def _latency(self, job: Job, int8: QuantisedTrial | None) -> dict[str, float]:
        """Measure the latency before training, so that a network over the limit costs little."""
        settings = self.factory.settings
        if not settings.measures_latency:
            return {}
        if job.latency_ms and job.latency_ms > (settings.max_latency or math.inf):
            return {"latency_ms": job.latency_ms}
        if int8 is None:
            is_due = job.latency_ms is None or is_worth_timing_again(job)
            found = latency_of(self.factory, job) if is_due else math.inf
            return {"latency_ms": min(job.latency_ms or math.inf, found)}
        # An earlier trial's graph may have had other layers in int8. Timing this one now spares a
        # training whose result would be too slow, or could not be converted to ONNX.
        begins_training = (not job.budget or job.budget.epochs) and job.checkpoint is None
        return {"latency_ms": int8.expected_latency()} if begins_training else {}

    def _scratch(self, job: Job) -> closing[Training]:
        model = self.factory.network(job.genome, job.seed)
        return closing(self.factory.start(model, self.factory.recipe(job.genome, job), job.seed))

    def _compile(self, job: Job) -> None:
        """Compile the job's XLA programs ahead of time, by running a few throwaway steps."""
        if self.factory.settings.measures_latency:  # another trial may be measuring its own
            return
        with self.factory.device.trial(), self._scratch(job) as training:
            for _ in range(2):  # in the first step's graph, the norms' counters are constants
                # An odd rate, so that XLA does not merge it with another constant of the same
                # value.
                training.step(training.engine.recipe.lr / 7)
            training.evaluate(batches=1)

    def rehearse(self, job: Job, context: Context) -> float:
        """Estimate how many seconds the job will take, by timing its first steps."""
        began = time.perf_counter()
        with self.factory.device.trial(), self._scratch(job) as training:
            recipe, seconds = training.engine.recipe, time.perf_counter() - began
            seconds += self._extrapolate(
                lambda: training.step(recipe.lr / 10), training.schedule.steps
            )
            batches = recipe.epochs * len(training.validator.draws(training.task))
            seconds += self._extrapolate(lambda: training.evaluate(batches=1), batches)
        return seconds * self.factory.task.folds

    def _extrapolate(self, step: Callable[[], Any], count: int) -> float:
        def timed(repeats: int) -> float:
            began = time.perf_counter()
            for _ in range(repeats):
                step()
            self.factory.device.wait()
            return time.perf_counter() - began

        first = min(count, _STEPS_TO_SETTLE)
        return timed(first) + (count - first) * timed(_TIMED_STEPS) / _TIMED_STEPS
