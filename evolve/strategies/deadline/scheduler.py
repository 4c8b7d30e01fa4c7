"""What every search to a deadline does, whatever its networks are."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.objectives import Array
from evolve.core.problem import Problem
from evolve.core.space import NeuralSpace
from evolve.core.trial import Trial
from evolve.errors import UsageError
from evolve.strategies.base import Proposal, Strategy
from evolve.strategies.config import StrategySettings
from evolve.strategies.deadline.timing import Time, time_left

Mask = NDArray[np.bool_]

COSTS = ("flops", "params", "latency_ms")


class SchedulerSettings(StrategySettings):
    """The settings of other layers that a scheduler reads, which a run's `Settings` all has."""

    stream: str
    parallel: str | None
    distils: bool
    train: Any


class Scheduler(Strategy):
    """Plans each trial from the time that is left, so that a resume is no special case.

    A subclass says which networks to probe, and forecasts which of them will repay a long training.
    """

    settings: SchedulerSettings
    distils = True
    trains_few = True
    unused: ClassVar = frozenset({"train.epochs"})
    requirement: ClassVar[str]
    """The message for a run that has no deadline, or a space that the subclass cannot search."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        if not isinstance(problem.space, NeuralSpace) or self.settings.time is None:
            raise UsageError(self.requirement)
        self.space, self.deadline = problem.space, self.settings.time
        self.cost_name = next((o.name for o in problem.objectives if o.name in COSTS), None)
        """The objective along which the finalists are spread, if there is one."""
        limits = {**problem.limits, "latency_ms": problem.settings.max_latency}
        self.cost_limit = limits.get(self.cost_name or "")
        """The user's limit on that cost, if there is one."""

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        time = time_left(history, self.deadline)
        if not time.left or (proposal := self.next_trial(history, time, rng)) is None:
            return None
        notes = {**proposal.notes, "deadline": self.deadline, "span": time.span}
        return replace(proposal, notes=notes)

    @abstractmethod
    def next_trial(self, history: History, time: Time, rng: np.random.Generator) -> Proposal | None:
        """Choose a probe or a finalist, or give None to wait for a running trial."""

    def is_current(self, trial: Trial) -> bool:
        """Tell whether a trial was planned for this run's present deadline."""
        return trial.notes.get("deadline") == self.deadline and not trial.imported

    def completed(self, design: Genome, seed: int) -> Genome:
        """Give a design the genes that the user has added, with the same values at every call."""
        known = {
            gene.name: design[gene.name]
            for gene in self.problem.genes
            if gene.name in design and gene.allows(design[gene.name])
        }
        return self.problem.fill(known, np.random.default_rng([self.settings.seed, seed]))

    def costs(self, genomes: Sequence[Genome]) -> Array:
        """Give each network's cost, with a forecast for a latency that is not yet measured."""
        if self.cost_name == "latency_ms":
            return np.maximum(self.problem.latencies.expected(genomes), 1e-6)
        return np.array([self.problem.cost(g).get(self.cost_name or "", 1.0) for g in genomes])

    def within_limits(self, genomes: Sequence[Genome]) -> Mask:
        """Tell which networks are within the limits on cost, or are expected to be."""
        problem = self.problem
        within = np.array([problem.broken_limit(problem.cost(g)) is None for g in genomes])
        if (most := problem.settings.max_latency) is None:
            return within
        return np.asarray(within & (problem.latencies.expected(genomes) <= most))
