"""The built-in trainer, which trains any neural space's networks."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch

from evolve.core import Context, Job, Outcome
from evolve.core.job import Placement, Workload
from evolve_trainers.attempt import Attempt
from evolve_trainers.bench import Bench
from evolve_trainers.latency import measure_latency_ms
from evolve_trainers.retraining import RetrainingAttempt

_TIMED_STEPS = 4


class NetworkTrainer:
    """Opens its stream and loads its data once, and then builds and fits a network for each job."""

    def prepare(self, workload: Workload, placement: Placement) -> None:
        self.bench = Bench(workload, placement)
        self._test = self.bench.load_test() if workload.settings.retrain.test else None

    def train(self, job: Job, context: Context) -> Outcome:
        stream, limit = self.bench.stream, self.bench.settings.max_latency
        stream.begin_trial()
        if stream.worn_out:
            context.recycle()
        measured = self._latency(job)
        if limit is not None and measured["latency_ms"] > limit:
            reason = (
                f"its latency of {measured['latency_ms']:g} ms is over --max-latency {limit:g}ms"
            )
            return Outcome(measured, epochs=0, inherited=0, declined=reason)
        outcome = self._attempt(job, context).run()
        return replace(outcome, metrics={**outcome.metrics, **measured})

    def _attempt(self, job: Job, context: Context) -> Attempt:
        if self.bench.settings.retrain.sources:
            return RetrainingAttempt(self.bench, job, context, self._test)
        return Attempt(self.bench, job, context)

    def _latency(self, job: Job) -> dict[str, float]:
        """Before training, so that a network over the limit costs next to nothing."""
        bench, settings = self.bench, self.bench.settings
        wanted = any(name.partition(":")[0] == "latency_ms" for name in settings.objectives or ())
        if not wanted and settings.max_latency is None:
            return {}
        model, recipe = bench.space.build(job.genome), bench.recipe(job.genome)
        first = torch.zeros(1, 1, dtype=torch.int64)
        example = next(bench.task.bound(model, 0).batches([first], recipe)).inputs
        precision = bench.stream.precision(recipe.precision)
        latency_ms = measure_latency_ms(model, example, bench.stream, precision)
        return {"latency_ms": bench.group.first(latency_ms)}

    def rehearse(self, job: Job, context: Context) -> float:
        """The job's seconds, from its first steps: two that may compile, and a few after them."""
        bench, began = self.bench, time.perf_counter()
        with closing(bench.engine(bench.network(job.genome, job.seed), job.genome)) as engine:
            task, recipe = engine.task, engine.recipe
            engine.begin_epoch(0)
            seconds = time.perf_counter() - began
            updates = itertools.chain.from_iterable(map(engine.updates, itertools.count()))
            seconds += self._extrapolate(
                lambda: engine.step(next(updates), recipe.lr / 10, job.seed),
                recipe.epochs * task.steps_per_epoch(recipe),
            )
            seconds += self._extrapolate(
                lambda: engine.validate(steps=1), recipe.epochs * len(engine.valid_draws(task))
            )
        return seconds * task.folds

    def _extrapolate(self, step: Callable[[], Any], count: int) -> float:
        def timed(repeats: int) -> float:
            began = time.perf_counter()
            for _ in range(repeats):
                step()
            self.bench.stream.wait()
            return (time.perf_counter() - began) / repeats

        return 2 * timed(2) + max(count - 2, 0) * timed(_TIMED_STEPS)
