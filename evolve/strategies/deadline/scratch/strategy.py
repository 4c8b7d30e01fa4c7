"""Deciding the next trial of a search of new networks: a probe, a finalist or a child."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.job import Resources
from evolve.core.problem import Problem
from evolve.core.trial import Trial, is_final
from evolve.errors import UsageError
from evolve.strategies.base import Proposal
from evolve.strategies.deadline.planner import Finalist
from evolve.strategies.deadline.pseudo_labels import labeler
from evolve.strategies.deadline.scheduler import COSTS, Scheduler
from evolve.strategies.deadline.scratch import recipe
from evolve.strategies.deadline.scratch.children import JUDGING_EPOCHS, breed, can_be_judged
from evolve.strategies.deadline.scratch.forecast import enough_epochs, error_of
from evolve.strategies.deadline.scratch.portfolio import portfolio
from evolve.strategies.deadline.scratch.survey import Survey, best_of_each, contenders
from evolve.strategies.deadline.scratch.teacher import with_teacher
from evolve.strategies.deadline.timing import Time, slowdown

_FIRST_FLOPS = {"cpu": 3e6, "gpu": 40e6, "tpu": 40e6}
"""The size of the first probe, which takes a few seconds on one core or a weak accelerator."""
_PROBE_SHARE = 0.04
"""The most of the time left that a probe takes, beside its start-up. Tuned in simulation."""
_FIRST_PROBE_SHARE = 0.15
"""The same on an accelerator before any start-up is known, which this must therefore cover."""
_FOLLOWERS_PROBE_SHARE = 0.15
"""The most of a finalist's own time that its probe takes."""
_AT_ONCE = 4
"""The most probes on one accelerator. On an H100, four gave most of the throughput of eight."""
_LEEWAY = 3
"""A finalist may train this many times its forecast epochs, so that its seconds end it."""
_LARGEST_PUPIL = 0.5e6
"""In FLOPs. Distillation gained 1.7 points at 0.3 MFLOPs, and nothing from 0.9 on."""


class Timed(Scheduler):
    """Probes the space's designs up to the largest that pays, and then trains the best to the end.

    If the finalists cannot use all the time, the rest first goes to mutations of them.
    """

    defaults: ClassVar = {"train.distill": 0.4}
    ending = "the time is spent"
    requirement = (
        "The strategy timed fits a space of networks to a deadline. Give --time and such a space, "
        "or choose another --strategy."
    )

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        if self.settings.distils and self.space.inputs == "tensors":
            raise UsageError("Only classifiers of images or text can distil. Remove train.distill.")
        self._score = min(problem.objectives, key=lambda objective: objective.name in COSTS)
        self._stream = self.settings.stream

    @cached_property
    def _portfolio(self) -> dict[str, tuple[Genome, int]]:
        return portfolio(self)

    def next_trial(self, history: History, time: Time, rng: np.random.Generator) -> Proposal | None:
        if len(history.pending) >= history.workers:  # a plan made ahead would be out of date
            return None
        if any(trial.epochs and not trial.imported for trial in history.complete):
            designs = {key: genome for key, (genome, _) in self._portfolio.items()}
            survey = Survey(self, self._score, designs, history, time.left)
            proposal = self._planned(history, survey, rng)
            if self.space.data.unlabeled_size:
                proposal = with_teacher(self, history, survey, self._score, proposal)
        else:
            proposal = self._first_probe(history, time.left, rng)
        if proposal is None or "until" in proposal.notes:
            return proposal
        at_once = self._probes_at_once(history)
        # Followers that train side by side leave room to probe those that will join them.
        busy = sum(
            trial.resources.alone or not is_final(trial) for trial in history.pending.values()
        )
        if busy >= at_once * history.devices:
            return None
        alone = at_once == 1 and history.workers > history.devices
        return replace(proposal, resources=Resources(alone=alone))

    def adopt(self, proposal: Proposal) -> Proposal:
        probe = recipe.probe(self, proposal.genome, math.inf, _PROBE_SHARE * self.deadline)
        return replace(proposal, **probe.spec())

    def donors(self, history: History) -> Collection[int]:
        best = best_of_each(history, self._score)
        designs = [trial for key, trial in best.items() if key in self._portfolio]
        return {t.id for t in (*designs, *contenders(self, list(best.values()), self._score))}

    def teachers(self, history: History) -> Collection[int]:
        if found := labeler(history, self.space.data, lambda t: error_of(t, self._score)):
            return [found.id]
        able = (trial for trial in history.complete if trial.teaches and self.is_current(trial))
        return [trial.id for trial in able if trial.id in history.stored]

    def _probes_at_once(self, history: History) -> int:
        """Count the probes for one device. Those that share a CPU core only slow each other."""
        room = max(history.workers // history.devices, 1)
        return 1 if self._stream == "cpu" else min(room, _AT_ONCE)

    def _first_probe(
        self, history: History, left: float, rng: np.random.Generator
    ) -> Proposal | None:
        """Choose a network before any speed is known: the best families' nearest to a safe size."""

        def distance(genome: Genome, family: int) -> float:
            size = math.log2(
                self.problem.flops(genome) / _FIRST_FLOPS.get(self._stream, _FIRST_FLOPS["cpu"])
            )
            return family + (-size if size <= 0 else 3 + size)

        untried = [entry for key, entry in self._portfolio.items() if key not in history.keys]
        untried = [entry for entry in untried if self.problem.admits(entry[0])]
        if untried:
            genome: Genome | None = min(untried, key=lambda entry: distance(*entry))[0]
        else:
            genome = self.sampler.unseen(history.keys, rng)
        if genome is None:
            return None
        share = _PROBE_SHARE if self._stream == "cpu" else _FIRST_PROBE_SHARE
        return recipe.probe(self, genome, math.inf, share * left)

    def _planned(
        self, history: History, survey: Survey, rng: np.random.Generator
    ) -> Proposal | None:
        """Follow the plan: start its first finalist, or else probe one that is still untried."""
        finalists, crowding = survey.plan(), slowdown(self._probes_at_once(history))
        if not finalists:
            allowed = survey.open & survey.tried & ~survey.running
            extra = survey.finalists.extra(np.where(allowed, 0, math.inf))
            final = self._final(history, survey, extra) if extra else None
            return final or self._child(history, survey, survey.left, crowding, rng)
        first = finalists[0]
        if survey.tried[first.row] and survey.may_try and not survey.finalists.started:
            needs = survey.candidates.enough_seconds[[finalist.row for finalist in finalists]]
            need = max(needs[0] * survey.left / first.seconds, needs.sum() / history.devices)
            if proposal := self._explore(history, survey, finalists, need, crowding, rng):
                return proposal
        if survey.running[first.row]:
            finalists = survey.plan(trust_running=False)
        elif survey.tried[first.row]:
            return self._final(history, survey, finalists)
        for row, seconds, _ in finalists:
            if not (survey.tried[row] or survey.running[row]):
                networks = survey.candidates
                allowed = crowding * min(
                    _PROBE_SHARE * survey.left, _FOLLOWERS_PROBE_SHARE * seconds
                )
                allowed = min(allowed + 2 * survey.speed.startup, survey.left)
                return recipe.probe(
                    self, networks.genomes[row], networks.epochs_in(seconds)[row], allowed
                )
        return None

    def _explore(
        self,
        history: History,
        survey: Survey,
        finalists: Sequence[Finalist],
        need: float,
        crowding: float,
        rng: np.random.Generator,
    ) -> Proposal | None:
        """Spend the time that the finalists do not `need` on long probes of them and children."""
        networks, spare = survey.candidates, survey.left - need
        fitting = survey.open & ~survey.running & can_be_judged(networks, spare / crowding)
        judged = {t.key for t in history.complete if t.lineage_epochs >= JUDGING_EPOCHS / 2}
        for row, _, _ in finalists:
            if fitting[row] and networks.keys[row] not in judged:
                return self._long_probe(networks.genomes[row], networks.donors[row], spare)
        return self._child(history, survey, spare, crowding, rng)

    def _child(
        self,
        history: History,
        survey: Survey,
        seconds: float,
        crowding: float,
        rng: np.random.Generator,
    ) -> Proposal | None:
        found = breed(self, history, survey, seconds / crowding, rng)
        return None if found is None else self._long_probe(*found, seconds)

    def _long_probe(self, genome: Genome, parent: Trial | None, seconds: float) -> Proposal:
        return recipe.training(self, genome, parent, JUDGING_EPOCHS, JUDGING_EPOCHS, seconds)

    def _final(
        self, history: History, survey: Survey, finalists: Sequence[Finalist]
    ) -> Proposal | None:
        """Make the trial of the first of these finalists, unless it must wait for a device."""
        if not survey.finalists.can_start(finalists[0]):
            return None
        (row, seconds, shares), networks = finalists[0], survey.candidates
        genome, donor = networks.genomes[row], networks.donors[row]
        seconds = min(seconds, _LEEWAY * float(networks.enough_seconds[row]))
        epochs = float(networks.epochs_in(seconds)[row])
        most = math.ceil(_LEEWAY * epochs)
        if shares:  # one that has had enough leaves the device to the others
            most, seconds = min(most, enough_epochs(self.space.data)), survey.left
        teacher = self._teacher(history, error_of(donor, self._score) if donor else math.inf)
        taught = any(t.teaches for t in history.trials.values() if self.is_current(t))
        pupils = [self._distils(networks.genomes[finalist.row]) for finalist in finalists]
        training = recipe.training(self, genome, donor, epochs, most, seconds)
        return replace(
            survey.finalists.trial(finalists[0], training),
            teacher=teacher if pupils[0] else None,
            teaches=not taught and any(pupils[1:]) and seconds < survey.left,
        )

    def _distils(self, genome: Genome) -> bool:
        small = self.problem.flops(genome) <= _LARGEST_PUPIL
        return bool(self.settings.distils and (small or not recipe.adapts(self, "distill", genome)))

    def _teacher(self, history: History, error: float) -> int | None:
        """Find the most accurate finalist that has left its logits, if its error is below this."""
        errors = {n: error_of(history.trials[n], self._score) for n in self.teachers(history)}
        return min((n for n in errors if errors[n] < error), key=errors.__getitem__, default=None)
