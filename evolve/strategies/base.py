"""The base class of search strategies, and the proposals that they return."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

import numpy as np

from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.job import JobSpec, Start
from evolve.core.problem import Problem
from evolve.strategies.config import StrategySettings
from evolve.strategies.sampling import Sampler


@dataclass(frozen=True)
class Proposal(JobSpec):
    """Describes the next trial: its genome, where its weights come from, and how it is trained."""

    genome: Genome
    parents: tuple[int, ...] = ()
    """Ids of the parent trials. The trial inherits weights from the one that covers most."""
    borrow: bool = False
    """Whether a trial without parents inherits from the most similar trial with weights."""
    continues: int | None = None
    """The id of a trial to resume, optimiser state included, in place of inheriting weights."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """The strategy's own JSON data about the trial, which the record keeps as `Trial.notes`."""
    start: Start | None = None
    """Initial weights that were copied from another run, used in place of a donor's."""


class Strategy(ABC):
    """The base class of search algorithms, which choose the next genome to try.

    A proposal must be a pure function of the problem, the history and `rng`. Caches are welcome,
    but a fresh instance given the same history has to propose the same genome: that is what makes
    a resumed run equal an unbroken one.
    """

    continues = False
    """Whether proposals resume other trials, so every trial must save its optimiser state too."""
    distils: ClassVar[bool] = False
    """Whether proposals name teacher trials. If they do not, `train.distill` is refused."""
    takes_openers: ClassVar[bool] = True
    """Whether a search first tries the genomes that the space recommends (its `openers`)."""
    takes_imports: ClassVar[bool] = True
    """Whether the strategy can continue from trials imported from another run with `--from`."""
    trains_few: ClassVar[bool] = False
    """Whether most of the time goes to a few long trials, which then want several cores each."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Default settings for this strategy, by dotted name. The user's settings override them."""
    unused: ClassVar[frozenset[str]] = frozenset()
    """Settings that the strategy decides for itself, and which a user may therefore not give."""
    ending = "the space is used up"
    """The reason shown when the run ends because the strategy has nothing left to propose."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.settings = cast(StrategySettings, problem.settings)
        self.sampler = Sampler(problem)

    @abstractmethod
    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        """Propose the next trial, whose id will be `len(history)`.

        Return None if there is nothing to try now. The run then ends, unless a trial is pending.
        """

    def donors(self, history: History) -> Collection[int]:
        """Return the ids of the few trials whose weights to keep, besides the Pareto front's."""
        return ()

    def teachers(self, history: History) -> Collection[int]:
        """Return the ids of the trials whose blobs to keep in any case, such as for distilling."""
        return ()

    def adopt(self, proposal: Proposal) -> Proposal:
        """Decide how to train a genome that the user or the space chose, not the strategy."""
        return proposal

    def explore(self, history: History, rng: np.random.Generator) -> Proposal | None:
        """Propose a random untried genome to train from scratch, or None if none is left."""
        genome = self.sampler.unseen(history.keys, rng)
        return None if genome is None else Proposal(genome)


def proposal_rng(seed: int, trial: int) -> np.random.Generator:
    """Return the random generator for one proposal, seeded only by the run's seed and trial id."""
    return np.random.default_rng([seed, trial])
