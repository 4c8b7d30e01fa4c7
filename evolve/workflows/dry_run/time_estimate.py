"""Estimates a search's duration for `--dry-run`, from a few timed steps on real workers."""

from __future__ import annotations

import math
import statistics
import time
from dataclasses import dataclass
from itertools import chain

from evolve.control.scratch import run_jobs, scratch_setup
from evolve.core.job import Job
from evolve.errors import RunError
from evolve.executors.events import Finished
from evolve.strategies.base import proposal_rng
from evolve.workflows.planning.plan import Plan

_GENOMES = 3


@dataclass(frozen=True)
class Estimate:
    workers: int
    start_seconds: float
    trial_seconds: float
    """The mean time of one trial over a few random genomes, compilation included."""

    def seconds(self, trials: int) -> float:
        """Estimate the wall time of a search with this many trials."""
        return self.start_seconds + math.ceil(trials / self.workers) * self.trial_seconds


def rehearse(plan: Plan) -> Estimate | None:
    """Estimate trial time from a few random genomes, or None if the trainer gives no timing."""
    timings: list[float | None] = []
    with scratch_setup(plan.workload, plan.trainer) as setup:
        began = time.monotonic()
        with plan.executor(plan.placed(setup), plan.hardware) as executor:
            while not executor.capacity:
                executor.wait(0.05)
            start_seconds, workers = time.monotonic() - began, len(executor.workers)
            rngs = [proposal_rng(plan.settings.seed, n) for n in range(max(_GENOMES, workers))]
            genomes = [g for r in rngs if (g := plan.strategy.sampler.unseen((), r)) is not None]
            jobs = [Job(n, 0, genome, n, rehearsal=True) for n, genome in enumerate(genomes)]
            for event in chain.from_iterable(run_jobs(executor, jobs)):
                if isinstance(event, Finished):
                    if (result := event.result).state == "failed":
                        raise RunError(f"A timed trial failed: {result.error}\n{result.log}")
                    timings.append(result.outcome.metrics.get("seconds"))
    known = [seconds for seconds in timings if seconds is not None]
    return Estimate(workers, start_seconds, statistics.mean(known)) if known else None
