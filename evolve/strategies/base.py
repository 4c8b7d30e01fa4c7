"""The strategy's seam."""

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
    """A genome to try, and where its weights may come from, and how it is to be trained."""

    genome: Genome
    parents: tuple[int, ...] = ()
    """The donor is the parent that covers most of the child or, if none is kept, the closest."""
    borrow: bool = False
    """Without parents: start from the closest kept trial, and not from scratch."""
    continues: int | None = None
    """A trial whose training to continue, optimiser included, in place of inheriting."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """JSON to keep in the record, as `Trial.notes`."""
    start: Start | None = None
    """Weights that were copied from another run, in place of a donor."""


class Strategy(ABC):
    """Proposes genomes.

    A proposal must be a pure function of the problem, the history and `rng`. Caches are welcome,
    but a fresh instance given the same history has to propose the same genome: that is what makes
    a resumed run equal an unbroken one.
    """

    continues = False
    """Whether its proposals continue other trials, which therefore all keep their whole state."""
    distils: ClassVar[bool] = False
    """Whether its proposals name teachers, without which `train.distill` is refused."""
    takes_openers: ClassVar[bool] = True
    """Whether a search begins with the space's `openers`."""
    takes_imports: ClassVar[bool] = True
    """Whether it can go on from a history that it did not propose, as `--from` gives."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings by dotted name that suit the strategy. The user's override them."""
    unused: ClassVar[frozenset[str]] = frozenset()
    """Settings that the strategy decides for itself, and which a user may therefore not give."""
    ending = "the space is used up"
    """Why the run ends, when there is nothing to propose and no trial is running."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.settings = cast(StrategySettings, problem.settings)
        self.sampler = Sampler(problem)

    @abstractmethod
    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        """The next trial, whose id will be `len(history)`.

        None means nothing for now. The run ends if no trial is pending either.
        """

    def donors(self, history: History) -> Collection[int]:
        """The bounded set of trials whose blobs are worth keeping, beside the front's."""
        return ()

    def teachers(self, history: History) -> Collection[int]:
        """The trials whose logits are worth keeping."""
        return ()

    def adopt(self, proposal: Proposal) -> Proposal:
        """How to train a genome that the user or the space chose."""
        return proposal

    def explore(self, history: History, rng: np.random.Generator) -> Proposal | None:
        """A random unseen genome to train from scratch, or None if the space is used up."""
        genome = self.sampler.unseen(history.keys, rng)
        return None if genome is None else Proposal(genome)


def proposal_rng(seed: int, trial: int) -> np.random.Generator:
    """The randomness of one proposal, which depends on nothing that happened before it."""
    return np.random.default_rng([seed, trial])
