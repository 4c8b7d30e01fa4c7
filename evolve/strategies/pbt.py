"""Population-based training (Jaderberg et al., 2017), for any number of objectives."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.objectives import best_first, losses
from evolve.core.problem import Problem
from evolve.core.space import NeuralSpace
from evolve.core.trial import Trial
from evolve.errors import UsageError
from evolve.strategies.base import Proposal, Strategy
from evolve.strategies.variation import mutate_value

_TOP = 0.25
"""The best share of a generation, from which the losing members copy a checkpoint."""
_KEPT = 0.5
"""The best share of a generation that continues training with unchanged hyperparameters."""
_RESAMPLE = 0.25
_TRIES = 20


class Pbt(Strategy):
    """Population-based training, in which each trial is one round of one member's training.

    After a round, a member in the better half goes on from its own checkpoint. Any other goes on
    from the checkpoint of one in the best quarter, with that one's hyperparameters perturbed.
    Trials are compared only within a generation, and so only at equal amounts of training.
    """

    continues = True
    takes_imports = False  # each imported trial would be mistaken for a member
    # The trials are shared among the members as rounds, and the population finds the schedule.
    defaults: ClassVar = {"evolution.population": 8, "train.schedule": "constant"}

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._size = self.settings.evolution.population
        # A checkpoint fits only the architecture that made it, and rounds must be equally long.
        frozen = {gene.name for gene in problem.genes if not gene.perturb}
        frozen.update(problem.space.split_genes())
        if isinstance(problem.space, NeuralSpace):
            frozen.update(g.name for g in problem.genes if not g.name.startswith("train."))
            frozen.add("train.epochs")
        self._perturbed = [gene for gene in problem.genes if gene.name not in frozen]
        self._read = 0
        self._latest: dict[int, int] = {}
        """Maps each member of the population to the id of its newest trial."""
        self._generations: dict[int, list[int]] = defaultdict(list)

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        if history.complete and not history.stored:
            raise UsageError(
                "pbt continues trials from their checkpoints, and these trials save none. Call "
                "trial.save and trial.load in a function, or keep a script's in ${trial_dir}."
            )
        if len(history) < self._size:
            return self._founder(len(history), rng)
        heads = self._heads(history)
        for member, head in sorted(heads.items(), key=lambda pair: (pair[1].generation, pair[0])):
            peers = [history.trials[number] for number in self._generations[head.generation]]
            finished = [trial for trial in peers if trial.state != "running"]
            # Wait until half of the generation has finished, so that the member can be ranked.
            if head.state != "running" and 2 * len(finished) >= len(peers):
                proposal = self._next_round(head, finished, history, rng)
                return proposal and replace(proposal, notes={"member": member})
        return None

    def donors(self, history: History) -> Collection[int]:
        """Keep the checkpoints of the generations that any member is still in."""
        current = {head.generation for head in self._heads(history).values()}
        numbers = (number for generation in current for number in self._generations[generation])
        return [number for number in numbers if history.trials[number].state == "complete"]

    def _heads(self, history: History) -> dict[int, Trial]:
        for number in range(self._read, len(history)):
            trial = history.trials[number]
            self._latest[trial.notes.get("member", number)] = number
            self._generations[trial.generation].append(number)
        self._read = len(history)
        return {member: history.trials[number] for member, number in self._latest.items()}

    def _founder(self, member: int, rng: np.random.Generator) -> Proposal | None:
        genome = self.sampler.unseen((), rng)
        return None if genome is None else Proposal(genome, notes={"member": member})

    def _next_round(
        self, head: Trial, peers: Sequence[Trial], history: History, rng: np.random.Generator
    ) -> Proposal | None:
        complete = [trial for trial in peers if trial.state == "complete"]
        order = best_first(losses(complete, self.problem.objectives))
        ranked = [complete[row] for row in order if complete[row].id in history.stored]
        if any(trial is head for trial in ranked[: math.ceil(_KEPT * len(peers))]):
            return Proposal(head.genome, (head.id,), continues=head.id)
        best = ranked[: math.ceil(_TOP * len(peers))]
        best = best or [trial for trial in history.front if trial.id in history.stored]
        if not best:
            return self._founder(head.id, rng)
        parent = best[rng.integers(len(best))]
        return Proposal(self._perturb(parent.genome, rng), (parent.id,), continues=parent.id)

    def _perturb(self, genome: Genome, rng: np.random.Generator) -> Genome:
        """Return a copy of `genome` with its hyperparameters slightly moved or redrawn."""
        for _ in range(_TRIES):
            child = dict(genome)
            for gene in self._perturbed:
                if gene.name in child and rng.random() < _RESAMPLE:
                    child[gene.name] = gene.from_unit(rng.random())
                elif gene.name in child and gene.ordered:
                    child[gene.name] = mutate_value(gene, child[gene.name], rng)
            child = self.problem.fill(child, rng)
            if child != genome and self.problem.admits(child):
                return child
        return genome
