"""Our surrogate on a benchmark task, with simulated workers in place of real ones."""

from __future__ import annotations

import heapq
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from tasks import Table, Task

from evolve.control.proposer import Proposer
from evolve.core import Genome, Space, Trial
from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.settings import Settings
from evolve.strategies.surrogate import Surrogate


class TaskSpace(Space):
    """A task's genes and metrics. With `free_cost`, a table's cost is known before training.

    With `inherit`, a trial lasts one epoch, starts from a donor, and scores better the longer its
    lineage has trained: by up to half the range of the true front's errors.
    """

    def __init__(self, task: Task, seed: int, free_cost: bool, inherit: bool) -> None:
        super().__init__(Settings(seed=seed, weight_init="lamarckian" if inherit else "kaiming"))
        self.task, self.genes = task, task.genes
        self.objectives = ["error", "flops"][: task.objectives]
        self._free_cost = free_cost and task.objectives > 1
        self._bonus = np.ptp(task.front[:, 0]) / 2 if inherit else 0.0

    def valid(self, genome: Genome) -> bool:
        return not isinstance(self.task, Table) or self.task.row(genome) is not None

    def cost(self, genome: Genome) -> Mapping[str, float]:
        return {"flops": self.task.costs[self.task.row(genome)]} if self._free_cost else {}

    def coverage(self, donor: Genome, child: Genome) -> float:
        return sum(donor[name] == value for name, value in child.items()) / len(child)

    def train(self, trial: Trial) -> Trial:
        error, *log_cost = self.task.losses(trial.genome)
        metrics = {"error": error - self._bonus * (1 - math.exp(-trial.prior_epochs / 3))}
        if log_cost:
            metrics["flops"] = 10 ** log_cost[0]
        metrics.update(trial.metrics)
        return replace(trial, state="complete", metrics=metrics, epochs=1, blobs={"weights": None})


def surrogate(
    task: Task,
    trials: int,
    seed: int,
    *,
    free_cost: bool = True,
    workers: int = 1,
    inherit: bool = False,
    lineage: bool = True,
) -> list[Genome]:
    """A whole search. A trial lasts a log-normal time, so results come back out of order."""
    space = TaskSpace(task, seed, free_cost, inherit)
    problem = Problem(space)
    proposer, history = Proposer(Surrogate(problem, lineage=lineage)), History(problem.objectives)
    durations = np.random.default_rng(seed).lognormal(sigma=0.5, size=trials)
    running: list[tuple[float, int]] = []
    now = 0.0
    while True:
        while len(running) < workers and len(history) < trials:
            if (trial := proposer.next_trial(history)) is None:
                break
            history.put(trial)
            heapq.heappush(running, (now + durations[trial.id], trial.id))
        if not running:
            return [trial.genome for trial in history.finished]
        now, number = heapq.heappop(running)
        history.put(space.train(history.trials[number]))
