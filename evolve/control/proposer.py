"""Turns a strategy's proposal into a trial, and chooses the donor whose weights it inherits."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

from evolve.control.guides import GuideScaler
from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.trial import Trial
from evolve.strategies.base import Proposal, Strategy, proposal_rng
from evolve.strategies.variation import distance

_log = logging.getLogger("evolve")

_CLOSEST = 3
"""How many of the nearest genomes are compared as donors by coverage, which is expensive."""


class Proposer:
    """Creates new trials: first from the seed genomes, and then from the strategy's proposals."""

    def __init__(
        self, strategy: Strategy, seeds: Sequence[Genome] = (), inherits: bool = True
    ) -> None:
        self.problem, self.ending = strategy.problem, strategy.ending
        self._strategy, self._seeds = strategy, seeds
        self._guides = GuideScaler(self.problem)
        self._inherits = inherits and strategy.settings.weight_init == "lamarckian"

    def next_trial(self, history: History, enqueued: Genome | None = None) -> Trial | None:
        """Make a running trial with the next id, or return None if there is nothing to try now."""
        problem, number = self.problem, len(history)
        problem.observe(history.finished)
        if enqueued is not None:
            proposal: Proposal | None = self._strategy.adopt(Proposal(enqueued, borrow=True))
        elif (place := _place(number, history)) < len(self._seeds):
            proposal = self._strategy.adopt(Proposal(self._seeds[place]))
        else:
            proposal = self._strategy.propose(
                self._guides.view(history), proposal_rng(self._strategy.settings.seed, number)
            )
        if proposal is None:
            return None
        donor, coverage = self._donor(proposal, history)
        origin = donor or proposal.start
        if self._strategy.continues:
            proposal = replace(proposal, keep="state")
        if proposal.teacher is not None and not self._can_teach(proposal.teacher, history):
            _log.warning(
                "Trial %d has no teacher, since no logits of trial %d are stored. A strategy must "
                "wait for a trial that `teaches` to complete, and list it in `teachers`.",
                *(number, proposal.teacher),
            )
            proposal = replace(proposal, teacher=None)
        return Trial(
            id=number,
            genome=proposal.genome,
            key=problem.key(proposal.genome),
            metrics=dict(problem.cost(proposal.genome)),
            parents=proposal.parents,
            generation=max((history.trials[p].generation + 1 for p in proposal.parents), default=0),
            donor=donor.id if donor else None,
            start_mode="inherit" if proposal.continues is None else "continue",
            start=proposal.start,
            inherited=coverage,
            prior_epochs=origin.lineage_epochs if origin else 0,
            notes=proposal.notes,
            **proposal.spec(),
        )

    def is_seed(self, trial: Trial, history: History) -> bool:
        return _place(trial.id, history) < len(self._seeds)

    def needed(self, history: History) -> set[int]:
        """Return the ids of the trials whose blobs must be kept."""
        needed = {trial.id for trial in (*history.front, *history.outdated_front)}
        for trial in history.pending.values():
            sources = (trial.donor, trial.teacher)
            needed.update(n for n in sources if n is not None and n in history.stored)
        needed.update(self._strategy.teachers(history))
        gives = self._inherits and any(self._gives(history.trials[n]) for n in history.stored)
        if gives or self._strategy.continues:
            needed.update(self._strategy.donors(self._guides.view(history)))
        return needed

    def _gives(self, trial: Trial) -> bool:
        return self.problem.space.hands_on(trial.blobs)

    def _same_split(self, donor: Trial, child: Genome) -> bool:
        """Whether the child would validate on the donor's data. Changed code may split anew."""
        if donor.outdated and self.problem.space.code_draws_split:
            return False
        return self.problem.space.same_split(donor.trained_as, child)

    def _can_teach(self, number: int, history: History) -> bool:
        return number in history.stored and "logits" in history.trials[number].blobs

    def _donor(self, proposal: Proposal, history: History) -> tuple[Trial | None, float]:
        if proposal.start is not None:
            return None, 1.0
        if proposal.continues is not None:
            kept = proposal.continues in history.stored
            return (history.trials[proposal.continues], 1.0) if kept else (None, 0.0)
        if not self._inherits or not history.stored:
            return None, 0.0
        # Donors come only from trials that are kept anyway, so `keep_blobs=all` changes no result.
        kept_anyway = history.stored & self.needed(history)
        available = {number for number in kept_anyway if self._gives(history.trials[number])}
        available = {n for n in available if self._same_split(history.trials[n], proposal.genome)}
        candidates = [history.trials[p] for p in proposal.parents if p in available]
        if not candidates and (proposal.parents or proposal.borrow):
            candidates = sorted(
                (history.trials[number] for number in sorted(available, reverse=True)),
                key=lambda trial: distance(self.problem.genes, trial.genome, proposal.genome),
            )[:_CLOSEST]
        space = self.problem.space
        coverages = [space.coverage(trial.trained_as, proposal.genome) for trial in candidates]
        if not any(coverages):
            return None, 0.0
        return candidates[coverages.index(max(coverages))], max(coverages)


def _place(number: int, history: History) -> int:
    """Count the trials before this one that were neither imported nor enqueued."""
    return number - history.imported - sum(other < number for other in history.enqueued.values())
