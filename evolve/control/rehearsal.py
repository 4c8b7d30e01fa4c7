"""`--dry-run`: how long a search would take, from a few timed steps on real workers."""

from __future__ import annotations

import math
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from evolve.blobs import FolderStore
from evolve.control.plan import Plan
from evolve.core.job import Job
from evolve.errors import RunError
from evolve.executors import Setup
from evolve.executors.events import Finished, Lost
from evolve.strategies.base import proposal_rng

_GENOMES = 3


@dataclass(frozen=True)
class Estimate:
    workers: int
    start_seconds: float
    trial_seconds: float
    """The mean over a few random genomes, compilation included."""

    def seconds(self, trials: int) -> float:
        """The wall time of that many trials."""
        return self.start_seconds + math.ceil(trials / self.workers) * self.trial_seconds


def rehearse(plan: Plan) -> Estimate | None:
    """Time a few random genomes, on all workers at once. None if the trainer cannot rehearse."""
    timings: list[float | None] = []
    with tempfile.TemporaryDirectory(prefix="evolve-dry-run-") as scratch:
        folder = Path(scratch)
        setup = Setup(plan.workload, plan.trainer, FolderStore(folder), folder, rehearsal=True)
        began = time.monotonic()
        with plan.executor(setup, plan.hardware) as executor:
            while not executor.capacity:
                executor.wait(0.05)
            start_seconds, workers = time.monotonic() - began, len(executor.workers)
            rngs = [proposal_rng(plan.settings.seed, n) for n in range(max(_GENOMES, workers))]
            genomes = [g for r in rngs if (g := plan.strategy.sampler.unseen((), r)) is not None]
            jobs = [Job(n, 0, genome, n, rehearsal=True) for n, genome in enumerate(genomes)]
            while len(timings) < len(genomes):
                while jobs and executor.capacity:
                    executor.submit(jobs.pop())
                for event in executor.wait(0.2):
                    if isinstance(event, Lost):
                        raise RunError(f"A timed trial failed: {event.cause}.\n{event.log}")
                    if isinstance(event, Finished):
                        if (result := event.result).state == "failed":
                            raise RunError(f"A timed trial failed: {result.error}\n{result.log}")
                        timings.append(result.outcome.metrics.get("seconds"))
    known = [seconds for seconds in timings if seconds is not None]
    return Estimate(workers, start_seconds, statistics.mean(known)) if known else None
